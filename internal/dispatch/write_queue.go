package dispatch

import (
	"context"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/scheduler"
)

// maxPendingWrites is the number of writes in progress at which no more handlers start.
const maxPendingWrites = 4096

var writeBackoff = retry.ExponentialBackoff{Initial: 100 * time.Millisecond, Max: 2 * time.Second}

// writeQueue writes dead letters and retries, and settles a task once the broker
// has confirmed its write. The container's mutex guards it.
type writeQueue struct {
	lock         *runLock
	lifecycle    *lifecycle
	scheduler    *taskScheduler
	timers       *timerQueue
	settler      *settler
	monitor      *monitor.Monitor
	topics       *deadletter.Topics
	writer       *deadletter.Writer
	topicMonitor *deadletter.TopicMonitor
	isPipelined  bool // the successors of a task run during its write

	routes             map[deadletter.Route]*routeQueue // those that have a write
	pendingCount       int
	finalDeliveryCount int             // of pendingCount, the records on their final delivery
	failingCounts      map[string]int  // by topic, the writes whose last attempt failed
	isPrepared         map[string]bool // by source topic; see prepareDeadLetterTopic
}

// blocksHandlers reports whether no handler may start. That includes the write of
// a final delivery, which would be lost if a handler crashed the process.
func (q *writeQueue) blocksHandlers() bool {
	return q.finalDeliveryCount > 0 || len(q.failingCounts) > 0 || q.pendingCount >= maxPendingWrites
}

func (q *writeQueue) hasNoFinalDelivery() bool { return q.finalDeliveryCount == 0 }

// prepareDeadLetterTopic creates the dead-letter topic of sourceTopic in the
// background, once in a run.
func (q *writeQueue) prepareDeadLetterTopic(sourceTopic string) {
	if q.isPrepared[sourceTopic] {
		return
	}
	q.isPrepared[sourceTopic] = true
	q.lifecycle.background.Go(func() { q.writer.PrepareDeadLetterTopic(q.lifecycle.runCtx, sourceTopic) })
}

// writeDeadLetter writes t, which failed with err, to its dead-letter topic and then rejects it.
func (q *writeQueue) writeDeadLetter(t *task, err error) {
	q.startWrite(t, q.topics.PlanDeadLetter(t.Record(), resolveSourceTopic(t), err, q.lock.now))
}

// writeRetry writes t to its next retry topic and then accepts it. It returns
// false if t has no retry topic left.
func (q *writeQueue) writeRetry(t *task, err error, minDelay time.Duration) bool {
	write := q.topics.PlanRetry(t.Record(), resolveSourceTopic(t), err, q.lock.now, minDelay)
	if write != nil {
		q.startWrite(t, write)
	}
	return write != nil
}

// scheduleRenewal writes t, a Delayed retry from topic, to the end of that topic
// if retention could delete it before it is due.
func (q *writeQueue) scheduleRenewal(t *task, topic deadletter.RetryTopic, headers deadletter.Retry) {
	renewAt := t.Record().Timestamp.Add(topic.MaxRecordAge())
	if !headers.Due.After(renewAt) {
		return
	}
	timer := time.AfterFunc(renewAt.Sub(q.lock.now), func() {
		q.lock.Lock()
		defer q.lock.Unlock()
		if t.Stage() == scheduler.Delayed && headers.Due.After(q.lock.now) {
			q.timers.cancelTask(t)
			q.startWrite(t, topic.PlanRenewal(t.Record(), headers))
		}
	})
	ensureState(t).cancelWrite = func() { timer.Stop() }
}

func (q *writeQueue) startWrite(t *task, write *deadletter.PendingWrite) {
	w := &taskWrite{queue: q, task: t, write: *write}
	w.write.TopicID = getTopicID(t)
	ensureState(t).cancelWrite = w.endWrite
	q.countPending(t, 1)
	if q.isPipelined {
		q.settler.holdTask(t, scheduler.Writing)
		q.openRoute(write.Route()).addWrite(w)
	} else {
		q.scheduler.SetStage(t, scheduler.Writing)
		w.startWriteLoop()
	}
}

func (q *writeQueue) openRoute(route deadletter.Route) *routeQueue {
	r := q.routes[route]
	if r == nil {
		if q.routes == nil {
			q.routes = map[deadletter.Route]*routeQueue{}
		}
		r = &routeQueue{queue: q, route: route}
		r.ctx, r.cancel = context.WithCancel(q.lifecycle.handlerCtx)
		q.routes[route] = r
	}
	return r
}

func (q *writeQueue) countPending(t *task, delta int) {
	q.pendingCount += delta
	if t.IsFinalDelivery() {
		q.finalDeliveryCount += delta
	}
}

func (q *writeQueue) removeFailure(topic string) {
	q.failingCounts[topic]--
	if q.failingCounts[topic] == 0 {
		delete(q.failingCounts, topic)
		q.monitor.Report(monitor.Problem{Cause: monitor.DeadLettersFailing, Subject: topic})
	}
}

// settleWritten settles t after its write.
func (q *writeQueue) settleWritten(t *task, write *deadletter.PendingWrite) {
	q.topicMonitor.ObserveWrite(write.Topic, q.lock.now)
	kind, outcome := monitor.Discarded, ack.Reject
	switch write.Result {
	case deadletter.RenewedRetry:
		q.settler.settleTask(t, ack.Accept)
		return
	case deadletter.WroteRetry:
		kind, outcome = monitor.Deferred, ack.Accept // so that the broker does not dead-letter it too
		q.monitor.Totals.Retries++
	case deadletter.WroteDeadLetter:
		kind = monitor.DeadLettered
		q.monitor.Totals.DeadLetters++
	}
	q.monitor.Emit(monitor.Event{Kind: kind, Record: t.Record(), Count: 1, Err: write.Err})
	q.settler.settleTask(t, outcome)
}
