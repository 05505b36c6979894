package dispatch

import (
	"cmp"
	"errors"

	"github.com/hark-go/hark/internal/failure"
)

// failBatch applies the error of a batch to its tasks, and ends their attempts.
func (h *outcomeHandler) failBatch(tasks []*task, result attemptResult) {
	named, common := failure.AttributeErrors(result.err, tasks, getPosition)
	first, unnamedCount := tasks[0], len(tasks)-len(named)
	isGroupFailure := common != nil && !isSnooze(common) && unnamedCount > 1

	// A task that has failed blocks its successors until all have been decided.
	var failed []*task
	acceptedCount := 0
	for i, t := range tasks {
		switch err := cmp.Or(named[getPosition(t)], common); {
		case t.IsBlocked():
			failed = append(failed, t)
		case err == nil:
			h.acceptTasks(tasks[i : i+1])
			acceptedCount++
		case isSnooze(err):
			t.ClearRunning() // it leaves the order at once, so its successors may be accepted
			h.snoozeTask(t, err)
		default:
			failed = append(failed, t)
		}
	}
	if acceptedCount > 0 {
		h.circuit.recordSuccess(result.attempt, acceptedCount)
	}

	f := failure.Failure{Attempt: result.attempt, HasSuccessful: acceptedCount > 0}
	var retry failure.BatchRetry
	if isGroupFailure {
		retry = h.failGroup(first, unnamedCount, common, result)
		f.IsRepeat = true
	}
	for i, t := range failed {
		switch err := named[getPosition(t)]; {
		case err == nil && isGroupFailure:
			ensureState(t).history.ObserveBatchFailure(result.attempt)
			h.retryInBatch(t, retry)
		case t.IsBlocked() || errors.Is(err, failure.ErrNotReached):
			h.settler.requeueTask(t)
		default:
			err = cmp.Or(err, common)
			f.Class = h.policy.ClassifyPart(err, result.class)
			h.decideFailure(t, err, f, i+1 < len(failed) && !failed[i+1].IsBlocked())
			f.IsRepeat = f.IsRepeat || f.Class != failure.Unrelated
		}
	}
	for _, t := range failed {
		h.scheduler.EndAttempt(t)
	}
}

// failGroup plans the retry of recordCount records that have failed together with
// err, in the batch that begins with first.
func (h *outcomeHandler) failGroup(first *task, recordCount int, err error, result attemptResult) failure.BatchRetry {
	decision := h.circuit.recordFailure(first, err, failure.Failure{
		Class: h.policy.ClassifyPart(err, result.class), Attempt: result.attempt,
		IsOrdered: first.IsOrdered(), IsBatch: true, IsRepeat: first.BatchLimit > 0,
	}, false)
	h.reportRetry(viewNextAttempt(first), recordCount, err)
	return h.policy.RecordBatchFailure(&ensureState(first).history, int(first.BatchLimit), recordCount, err, decision)
}

func (h *outcomeHandler) retryInBatch(t *task, retry failure.BatchRetry) {
	t.BatchLimit = int32(retry.Limit)
	if t.IsBlocked() || retry.Delay == 0 {
		h.settler.requeueTask(t)
	} else {
		h.settler.delayTask(t, retry.Delay)
	}
}
