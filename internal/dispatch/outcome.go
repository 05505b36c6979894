package dispatch

import (
	"fmt"
	"slices"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

// attemptResult is the result of one call of a handler.
type attemptResult struct {
	err     error
	class   failure.Class
	attempt failure.Attempt
}

// heldFailure is a record's last attempt, which waits for the results of other records.
type heldFailure struct {
	err     error
	failure failure.Failure
}

// outcomeHandler carries out the decisions of the failure policy. The container's
// mutex guards it.
type outcomeHandler struct {
	policy     *failure.Policy
	lifecycle  *lifecycle
	scheduler  *taskScheduler
	settler    *settler
	circuit    *circuit
	writes     *writeQueue
	mover      *delayMover
	isJob      bool
	monitor    *monitor.Monitor
	deliveries *deliveryGuard

	retryTopicCount int
	heldTasks       []*task // Delayed, with a heldFailure
}

// acceptTasks settles tasks, whose handler has returned nil, and ends their attempts.
func (h *outcomeHandler) acceptTasks(tasks []*task) {
	for _, t := range tasks {
		t.ClearRunning()
		h.settler.settleTask(t, ack.Accept)
	}
}

// newTimeoutResult returns the result of attempt, which has exceeded AttemptTimeout.
func (h *outcomeHandler) newTimeoutResult(attempt failure.Attempt) attemptResult {
	return attemptResult{record.ErrTimeLimit, h.policy.DefaultClass(), attempt}
}

// failAttempt applies the outage detector and the policy to a failed attempt at t alone.
func (h *outcomeHandler) failAttempt(t *task, result attemptResult) {
	if isSnooze(result.err) {
		h.snoozeTask(t, result.err)
		return
	}
	h.decideFailure(t, result.err, failure.Failure{Class: result.class, Attempt: result.attempt}, false)
}

// decideFailure completes f for t, which has failed with err, and applies the
// decision on it. hasMore is as for circuit.recordFailure.
func (h *outcomeHandler) decideFailure(t *task, err error, f failure.Failure, hasMore bool) {
	f.IsOrdered, f.HasRetryTopic = t.IsOrdered(), t.Record().Attempt <= h.retryTopicCount
	decision := h.circuit.recordFailure(t, err, f, hasMore)
	if decision != failure.Held {
		h.applyPolicy(t, err, decision)
		return
	}
	t.State.endAcknowledgment()
	t.State.held, t.State.lastErr = &heldFailure{err, f}, err
	h.heldTasks = append(h.heldTasks, t)
	h.settler.delayTask(t, h.circuit.detector.HoldDeadline().Sub(h.settler.lock.now))
}

// reviewHeld applies the decisions that have become possible on the held tasks. It
// must follow each result, and precede the timers of those tasks.
func (h *outcomeHandler) reviewHeld() {
	if len(h.heldTasks) == 0 {
		return
	}
	timers, now := h.settler.timers, h.settler.lock.now
	for _, t := range h.heldTasks {
		h.circuit.detector.RejoinStreak(now, &t.State.history, t.State.held.failure)
	}
	h.heldTasks = slices.DeleteFunc(h.heldTasks, func(t *task) bool {
		held := t.State.held
		if t.Stage() != scheduler.Delayed { // it has been released or moved
			t.State.held = nil
			return true
		}
		decision := h.circuit.reviewHeld(t, held)
		if decision != failure.Held {
			timers.cancelTask(t)
			t.State.held = nil
			h.applyPolicy(t, held.err, decision)
		} else if !t.State.dueAt.After(now) {
			timers.cancelTask(t)
			timers.scheduleTask(now, t, h.circuit.detector.HoldDeadline())
		}
		return decision != failure.Held
	})
}

func isSnooze(err error) bool {
	_, isSnoozed := ack.SnoozeDelay(err)
	return isSnoozed
}

// snoozeTask is for t, which is not blocked and whose handler has returned the snooze err.
func (h *outcomeHandler) snoozeTask(t *task, err error) {
	delay, _ := ack.SnoozeDelay(err)
	if delay > record.MaxDelay {
		h.applyPolicy(t, ack.Permanent(fmt.Errorf("a snooze of %v is above the limit of 10 years", delay)), failure.Counted)
		return
	}
	ensureState(t).endAcknowledgment()
	if !h.isJob {
		t.LeaveOrder()
	}
	h.mover.moveTask(t, source.Snoozed, h.mover.lock.now.Add(delay))
}

func (h *outcomeHandler) applyPolicy(t *task, err error, decision failure.Decision) {
	state := ensureState(t)
	state.endAcknowledgment()
	state.lastErr = err
	attempt := viewNextAttempt(t)
	action, delay := h.policy.RecordFailure(&state.history, err, decision)
	if action == failure.Defer && h.writes.writeRetry(t, err, delay) {
		return
	}
	if action == failure.Retry {
		h.reportRetry(attempt, 1, err)
		h.settler.delayTask(t, delay)
	} else {
		h.recoverTask(t, err)
	}
}

// recoverTask applies Policy.Recovery to t, which failed with err and gets no further attempt.
func (h *outcomeHandler) recoverTask(t *task, err error) {
	if h.policy.Recovery != failure.StopContainer {
		h.rejectTask(t, err)
		return
	}
	h.lifecycle.failRun(&failure.StopError{Record: t.Record().String(), Cause: err})
	h.settler.delayTask(t, time.Hour) // blocks its successors until the drain releases it
}

func (h *outcomeHandler) reportRetry(first *record.Raw, recordCount int, err error) {
	h.monitor.Totals.Retries++
	h.monitor.Emit(monitor.Event{Kind: monitor.Retrying, Record: first, Count: recordCount, Err: err})
}

func getPosition(t *task) failure.Position {
	return failure.PositionOf(t.Record())
}

// rejectTask dead-letters or discards t, which failed with err.
func (h *outcomeHandler) rejectTask(t *task, err error) {
	if h.policy.Recovery != failure.Discard {
		h.writes.writeDeadLetter(t, err)
		return
	}
	h.monitor.Emit(monitor.Event{Kind: monitor.Discarded, Record: t.Record(), Count: 1, Err: err})
	h.settler.settleTask(t, ack.Reject)
}

// releaseTask has t, which has an acknowledgment, delivered again after delay.
func (h *outcomeHandler) releaseTask(t *task, delay time.Duration) {
	if t.Group.DeliveryLimit <= 0 {
		h.redeliverLocally(t, delay)
		return
	}
	h.deliveries.observeRelease(t)
	if delay <= 0 || t.Group.Partition.IsClosing {
		h.settler.settleTask(t, ack.Release)
		return
	}
	t.State.isReleasing = true
	h.settler.delayTask(t, delay)
}

// redeliverLocally is releaseTask for a source that does not redeliver.
func (h *outcomeHandler) redeliverLocally(t *task, requestedDelay time.Duration) {
	delay, err := h.policy.RecordRelease(&t.State.history, requestedDelay)
	if err != nil {
		h.rejectTask(t, err)
		return
	}
	t.State.ack.endLocally()
	t.State.ack = nil
	h.monitor.Totals.Released++
	h.monitor.Totals.Redelivered++
	if h.settler.emitsSettled {
		h.settler.emitSettled(t, ack.Release)
	}
	h.settler.delayTask(t, delay)
}
