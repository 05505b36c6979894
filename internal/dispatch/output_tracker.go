package dispatch

import (
	"fmt"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/scheduler"
)

// waitingTask is a task whose handler has succeeded, and whose writes are pending.
type waitingTask struct {
	task *task
	call *callContext
}

// outputTracker accepts the records of a work unit once the broker has confirmed what
// their handlers have sent. The container's mutex guards it. The methods that a
// callContext calls take it, and the callers of the others hold it.
type outputTracker struct {
	lock      *runLock
	lifecycle *lifecycle
	settler   *settler
	outcomes  *outcomeHandler
	monitor   *monitor.Monitor

	waitingUnits  map[*unitContext]struct{} // those that have a waitingTask
	failingCounts map[string]int            // by topic, the units with a write that is being retried
}

// acceptTasks is outcomeHandler.acceptTasks for tasks that calls have handled, one each.
func (k *outputTracker) acceptTasks(tasks []*task, calls []callContext) {
	if k.settler.stager != nil {
		k.settler.stager.stageCalls(tasks, calls)
	}
	if len(tasks) == 0 || k.settler.stager != nil || !calls[0].hasOutputs() {
		k.outcomes.acceptTasks(tasks)
		return
	}
	unit := calls[0].unitContext
	if unit.waiting == nil {
		unit.waiting = make([]waitingTask, 0, len(tasks))
	}
	for i, t := range tasks {
		t.ClearRunning()
		k.holdTask(t, &calls[i])
	}
	k.awaitUnit(unit)
}

// acceptExplicitly settles t, whose handler may still be running. call is nil in a Puller.
func (k *outputTracker) acceptExplicitly(t *task, call *callContext) {
	if stager := k.settler.stager; stager != nil {
		if call.hasFailed.Load() {
			k.failTask(t, call.errs[call])
			return
		}
		stager.retainMessages(t, call.getBuffer().TakeMessages()...)
	}
	if call == nil || k.settler.stager != nil || !call.hasOutputs() {
		k.settler.settleTask(t, ack.Accept)
		return
	}
	k.holdTask(t, call)
	k.awaitUnit(call.unitContext)
}

// hasOutputs reports whether a write is pending or has failed. The caller holds the container's mutex.
func (u *unitContext) hasOutputs() bool { return u.pendingCount.Load() > 0 || u.errs != nil }

func (k *outputTracker) holdTask(t *task, call *callContext) {
	k.settler.holdTask(t, scheduler.Writing)
	call.waiting = append(call.waiting, waitingTask{t, call})
}

func (k *outputTracker) awaitUnit(unit *unitContext) {
	k.waitingUnits[unit] = struct{}{}
	unit.isWatched.Store(true)
	k.settleIfComplete(unit) // the last write may have completed before isWatched was set
}

func (k *outputTracker) settleIfComplete(unit *unitContext) {
	if unit.pendingCount.Load() > 0 {
		return
	}
	for _, w := range unit.waiting {
		switch {
		case w.task.Stage() != scheduler.Writing: // a drain has released it
		case w.call.hasFailed.Load():
			k.failTask(w.task, unit.errs[w.call])
		default:
			k.settler.settleTask(w.task, ack.Accept)
		}
	}
	unit.waiting = nil
	delete(k.waitingUnits, unit)
	if unit.completed != nil {
		close(unit.completed)
		unit.completed = nil
	}
	if topic := unit.failingTopic; topic != "" {
		unit.failingTopic = ""
		k.failingCounts[topic]--
		if k.failingCounts[topic] == 0 {
			delete(k.failingCounts, topic)
			k.monitor.Report(monitor.Problem{Cause: monitor.OutputFailing, Subject: topic})
		}
	}
}

// failTask is for t, whose write failed with err after its handler had succeeded.
func (k *outputTracker) failTask(t *task, err error) {
	switch {
	case ack.IsPermanent(err):
		k.outcomes.recoverTask(t, err)
	case t.Group.Partition.IsClosing:
		k.settler.releaseUnfinished(t, errRevoked)
	case !t.IsHeld:
		k.outcomes.failAttempt(t, attemptResult{err: err})
	default:
		// Its successors have run, so only a new run can repeat it in order.
		if !k.lifecycle.isStopRequested() {
			k.lifecycle.failRun(fmt.Errorf("a message that the handler sent for %v was not written: %w", t.Record(), err))
		}
		k.settler.releaseUnfinished(t, errStopped)
	}
}

// cancelReleased cancels the writes of the waiting tasks that a drain has released,
// so that they do not follow those of the records' next handler.
func (k *outputTracker) cancelReleased() {
	for unit := range k.waitingUnits {
		for _, w := range unit.waiting {
			if w.task.Stage() == scheduler.Done {
				w.call.isCancelled.Store(true)
			}
		}
	}
}

func (k *outputTracker) completeUnit(unit *unitContext) {
	k.lock.Lock()
	defer k.lock.Unlock()
	k.settleIfComplete(unit)
}

// watchUnit returns a channel that is closed when unit has no pending write.
func (k *outputTracker) watchUnit(unit *unitContext) <-chan struct{} {
	k.lock.Lock()
	defer k.lock.Unlock()
	if unit.completed == nil {
		unit.completed = make(chan struct{})
	}
	completed := unit.completed
	unit.isWatched.Store(true)
	k.settleIfComplete(unit)
	return completed
}

func (k *outputTracker) recordFailure(call *callContext, err error) {
	k.lock.mu.Lock()
	defer k.lock.mu.Unlock()
	if call.errs == nil {
		call.errs = map[*callContext]error{}
	}
	if call.errs[call] == nil {
		call.errs[call] = err
	}
	call.hasFailed.Store(true)
}

func (k *outputTracker) reportRetry(unit *unitContext, topic string, err error) {
	k.lock.Lock()
	defer k.lock.Unlock()
	unit.isWatched.Store(true)
	if unit.failingTopic == "" && unit.pendingCount.Load() > 0 {
		unit.failingTopic = topic
		k.failingCounts[topic]++
	}
	if unit.failingTopic == topic {
		k.monitor.Report(monitor.Problem{Cause: monitor.OutputFailing, Subject: topic, Err: err})
	}
}
