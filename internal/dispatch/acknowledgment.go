package dispatch

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
)

type acknowledgmentKey struct{}

// HasAcknowledgment reports whether ctx derives from the context of an attempt
// whose record may stay pending after the handler returns.
func HasAcknowledgment(ctx context.Context) bool { return ctx.Value(acknowledgmentKey{}) != nil }

// ClaimAcknowledgment returns the acknowledgment of the attempt of ctx. The
// attempt's record then stays pending when the handler returns nil.
func ClaimAcknowledgment(ctx context.Context) (ack.Acknowledgment, bool) {
	a, ok := ctx.Value(acknowledgmentKey{}).(*acknowledgment)
	if !ok {
		return nil, false
	}
	a.isClaimed.Store(true)
	return a, true
}

// ackScope is what the acknowledgments of one poll or one handler call share. The
// container's mutex guards startedAt and untrackedCount.
type ackScope struct {
	tracker        *ackTracker
	cancel         context.CancelCauseFunc // of the handler's context; nil in a Puller
	call           *callContext            // nil in a Puller
	attempt        failure.Attempt
	startedAt      time.Time
	untrackedCount int
}

// acknowledgment settles one attempt at a task. The container's mutex guards
// outcome and the fields after it.
type acknowledgment struct {
	*ackScope
	task      *task
	record    *record.Raw // of task, which needs the mutex
	isClaimed atomic.Bool

	outcome     ack.Outcome
	isUntracked bool  // it is pending, and task.State does not refer to it; see beginPoll
	isEnded     bool  // the outcome has gone to the source, or never will
	isLocal     bool  // the outcome is not for the broker to store
	isWarned    bool  // Unsettled has been emitted
	err         error // why it cannot settle the task, or why its outcome was dropped
}

func (a *acknowledgment) Accept() error {
	if a.call == nil && a.tracker.acceptUntracked(a) {
		return nil
	}
	return a.tracker.applyOutcome(a, ack.Accept, 0)
}

func (a *acknowledgment) Release() error { return a.tracker.applyOutcome(a, ack.Release, 0) }
func (a *acknowledgment) Reject() error  { return a.tracker.applyOutcome(a, ack.Reject, 0) }

func (a *acknowledgment) ReleaseAfter(delay time.Duration) error {
	return a.tracker.applyOutcome(a, ack.Release, delay)
}

func (a *acknowledgment) Confirm(ctx context.Context) error {
	isLocal, err := a.tracker.waitForEnd(ctx, a)
	if err == nil && !isLocal {
		err = a.task.Group.Claim.Confirm(ctx, int(a.task.Index))
	}
	if err != nil {
		return fmt.Errorf("%v: %w", a.record, err)
	}
	return nil
}

func (a *acknowledgment) isPending() bool { return a.outcome == 0 && !a.isEnded }

// endAttempt ends a. lost is nil if its outcome went to the source, and otherwise the reason.
func (a *acknowledgment) endAttempt(lost error) {
	a.isEnded = true
	if lost != nil {
		a.err = lost
	}
	// A handler that is still running keeps its context until it returns.
	if a.cancel != nil && !a.task.IsRunning() {
		a.cancel(lost)
	}
}

func (a *acknowledgment) endLocally() {
	a.isLocal = true
	a.endAttempt(nil)
}

// ackTracker applies manual acknowledgments, and times the records that are
// pending. The container's mutex guards it. applyOutcome, acceptUntracked and
// waitForEnd take it, and the callers of the other methods hold it.
type ackTracker struct {
	config   *Config
	lock     *runLock
	timers   *timerQueue
	circuit  *circuit
	outcomes *outcomeHandler
	outputs  *outputTracker
	monitor  *monitor.Monitor

	polls [][]acknowledgment // those that may have an untracked acknowledgment, oldest first
}

// beginAttempt returns the acknowledgment of a handler's attempt at t.
func (k *ackTracker) beginAttempt(t *task, attempt failure.Attempt, cancel context.CancelCauseFunc) *acknowledgment {
	scope := &ackScope{tracker: k, cancel: cancel, attempt: attempt, startedAt: k.lock.now}
	a := &acknowledgment{ackScope: scope, task: t, record: t.Record()}
	k.attachToTask(a)
	return a
}

func (k *ackTracker) attachToTask(a *acknowledgment) {
	ensureState(a.task).ack = a
	k.circuit.trackProbe(a)
}

func (k *ackTracker) applyOutcome(a *acknowledgment, outcome ack.Outcome, delay time.Duration) error {
	t := a.task
	k.lock.Lock()
	defer k.lock.Unlock()
	switch {
	case a.outcome != 0:
		return fmt.Errorf("%v: %w (%v)", t.Record(), ack.ErrSettled, a.outcome)
	case a.err != nil:
		return fmt.Errorf("%v: %w", t.Record(), a.err)
	case a.isEnded:
		return fmt.Errorf("%v: %w", t.Record(), ack.ErrSettled)
	}
	k.trackPolled(a)
	a.outcome = outcome
	k.timers.cancelTask(t)
	k.circuit.observeOutcome(a, outcome)
	switch outcome {
	case ack.Accept:
		k.outputs.acceptExplicitly(t, a.call)
		k.circuit.recordSuccess(a.attempt, 1)
		k.outcomes.reviewHeld()
	case ack.Release:
		k.outcomes.releaseTask(t, delay)
	case ack.Reject:
		k.outcomes.rejectTask(t, record.ErrRejected)
	}
	return nil
}

// waitForEnd waits until the outcome of a has gone to the source, and returns the
// reason if it will not.
func (k *ackTracker) waitForEnd(ctx context.Context, a *acknowledgment) (isLocal bool, err error) {
	k.lock.Lock()
	defer k.lock.unlockUnchanged()
	if a.isPending() {
		return false, ack.ErrUnsettled
	}
	k.outcomes.settler.flushRange() // see acceptUntracked
	if !k.lock.waitUntil(ctx, func() bool { return a.isEnded }) {
		return false, ctx.Err()
	}
	return a.isLocal, a.err
}

// startPendingTimer schedules checkPending for a, which has no outcome yet.
func (k *ackTracker) startPendingTimer(a *acknowledgment) {
	timeout := k.config.AttemptTimeout
	if !a.isWarned {
		timeout = min(timeout, k.config.WarnUnsettledAfter)
	}
	k.timers.scheduleTask(k.lock.now, a.task, a.startedAt.Add(timeout))
}

// checkPending emits Unsettled for a, or fails its attempt at AttemptTimeout.
func (k *ackTracker) checkPending(a *acknowledgment) {
	elapsed := k.lock.now.Sub(a.startedAt)
	if elapsed >= k.config.AttemptTimeout {
		a.endAttempt(errAttemptTimeout)
		a.task.State.ack = nil
		k.outcomes.failAttempt(a.task, k.outcomes.newTimeoutResult(a.attempt))
		return
	}
	a.isWarned = true
	k.monitor.Emit(monitor.Event{Kind: monitor.Unsettled, Record: a.task.Record(), Count: 1,
		Err: fmt.Errorf("pending for %v: call Accept, Release or Reject", elapsed.Round(time.Millisecond))})
	k.startPendingTimer(a)
}
