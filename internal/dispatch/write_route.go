package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

// routeQueue passes the writes of one route to the publisher in order, on one goroutine,
// since that may block. It exists while it has a write. The container's mutex guards it.
type routeQueue struct {
	queue  *writeQueue
	route  deadletter.Route
	ctx    context.Context // ends with its last write
	cancel context.CancelFunc

	writeCount  int
	waiting     []*taskWrite // those that the publisher does not have yet
	isEnqueuing bool         // runEnqueueLoop runs

	isRecreating bool
	recreateErr  error // of the last attempt to create the topic again
}

func (r *routeQueue) addWrite(w *taskWrite) {
	w.route, r.waiting = r, append(r.waiting, w)
	r.writeCount++
	if !r.isEnqueuing {
		r.isEnqueuing = true
		r.queue.lifecycle.background.Go(r.runEnqueueLoop)
	}
}

func (r *routeQueue) removeWrite() {
	r.writeCount--
	if r.writeCount == 0 {
		r.cancel()
		delete(r.queue.routes, r.route)
	}
}

// runEnqueueLoop runs until no write is waiting.
func (r *routeQueue) runEnqueueLoop() {
	var writes []*deadletter.PendingWrite
	var observers []source.WriteObserver
	for failureCount := 0; ; {
		taken := r.takeWaiting()
		if len(taken) == 0 {
			return
		}
		writes, observers = writes[:0], observers[:0]
		for _, w := range taken {
			writes, observers = append(writes, &w.write), append(observers, w)
		}
		count, err := r.queue.writer.EnqueueAll(r.ctx, r.route, writes, observers)
		if err == nil {
			failureCount = 0
			continue
		}
		r.queue.lock.Lock()
		r.waiting = append(taken[count:], r.waiting...)
		for _, w := range r.waiting {
			w.recordFailure(writes[count].Topic, err)
		}
		r.queue.lock.Unlock()
		failureCount++
		retry.Sleep(r.ctx, writeBackoff.ComputeDelay(failureCount))
	}
}

// takeWaiting returns the waiting writes that have not ended. If there are none, the loop must end.
func (r *routeQueue) takeWaiting() []*taskWrite {
	r.queue.lock.mu.Lock()
	defer r.queue.lock.mu.Unlock()
	taken := slices.DeleteFunc(r.waiting, (*taskWrite).IsCancelled)
	r.waiting, r.isEnqueuing = nil, len(taken) > 0
	return taken
}

// recreateTopic creates the topic in the background, while the publisher keeps its writes in order.
func (r *routeQueue) recreateTopic() {
	if r.isRecreating {
		return
	}
	r.isRecreating = true
	r.queue.lifecycle.background.Go(func() {
		err := r.queue.writer.RecreateTopic(r.ctx, r.route)
		r.queue.lock.mu.Lock()
		defer r.queue.lock.mu.Unlock()
		r.isRecreating, r.recreateErr = false, err
	})
}

// taskWrite is the write of one task, and its [source.WriteObserver]. The container's
// mutex guards it: the exported methods take it, and the callers of the others hold it.
type taskWrite struct {
	queue *writeQueue
	task  *task
	write deadletter.PendingWrite

	route        *routeQueue        // nil in a job
	cancelLoop   context.CancelFunc // nil unless runWriteLoop has started
	failingTopic string             // counted in writeQueue.failingCounts; empty for none
	hasEnded     atomic.Bool        // it is confirmed, or its task has been released
}

// endWrite may be called repeatedly.
func (w *taskWrite) endWrite() {
	if w.hasEnded.Swap(true) {
		return
	}
	w.queue.countPending(w.task, -1)
	if w.failingTopic != "" {
		w.queue.removeFailure(w.failingTopic)
	}
	if w.route != nil {
		w.route.removeWrite()
	}
	if w.cancelLoop != nil {
		w.cancelLoop()
	}
}

func (w *taskWrite) IsCancelled() bool { return w.hasEnded.Load() }

func (w *taskWrite) ObserveRetry(topic string, err error) {
	w.queue.lock.Lock()
	defer w.queue.lock.Unlock()
	if !w.IsCancelled() && errors.Is(err, source.ErrTopicMissing) {
		w.route.recreateTopic()
		err = cmp.Or(w.route.recreateErr, err)
	}
	w.recordFailure(topic, err)
}

func (w *taskWrite) Complete(err error) {
	w.queue.lock.Lock()
	defer w.queue.lock.Unlock()
	switch {
	case w.IsCancelled():
	case err == nil:
		w.confirmWrite()
	default:
		w.startWriteLoop()
	}
}

func (w *taskWrite) confirmWrite() {
	w.endWrite()
	w.queue.settleWritten(w.task, &w.write)
}

// recordFailure reports a failed attempt, or releases the task if its partition is closing.
func (w *taskWrite) recordFailure(topic string, err error) {
	q, t := w.queue, w.task
	switch {
	case w.IsCancelled():
		return
	case t.Group.Partition.IsClosing && !t.IsFinalDelivery():
		q.settler.releaseUnfinished(t, errRevoked)
		return
	case topic != w.failingTopic:
		q.failingCounts[topic]++
		if w.failingTopic != "" {
			q.removeFailure(w.failingTopic)
		}
		w.failingTopic = topic
	}
	q.monitor.Report(monitor.Problem{Cause: monitor.DeadLettersFailing, Subject: topic, Err: fmt.Errorf("writing %v: %w", t.Record(), err)})
}

// startWriteLoop is for a write that the broker has refused as it is, and for that of a job or a transaction.
func (w *taskWrite) startWriteLoop() {
	ctx, cancel := context.WithCancel(w.queue.lifecycle.handlerCtx)
	w.cancelLoop = cancel
	w.queue.lifecycle.background.Go(func() { w.runWriteLoop(ctx) })
}

// runWriteLoop repeats Writer.Write until the write has ended. Its caller does not hold the mutex.
func (w *taskWrite) runWriteLoop(ctx context.Context) {
	for attempt := 1; !w.IsCancelled(); attempt++ {
		var err error
		if stager := w.queue.settler.stager; stager != nil {
			err = stager.stageWrite(ctx, w.queue.writer, w)
		} else {
			err = w.queue.writer.Write(ctx, &w.write)
		}
		w.queue.lock.Lock()
		if err != nil {
			w.recordFailure(w.write.Topic, err)
		} else if !w.IsCancelled() {
			w.confirmWrite()
		}
		w.queue.lock.Unlock()
		retry.Sleep(ctx, writeBackoff.ComputeDelay(attempt))
	}
}
