// Package failure decides what follows a failed attempt: the retry policy, the
// detection of outages and crashes, and the attribution of a batch's error to its
// records. It does no I/O and has no lock: the caller serializes the calls on each value.
//
//	decision := detector.RecordFailure(now, &history, failure.Failure{Class: policy.Classify(err)}, load)
//	action, delay := policy.RecordFailure(&history, err, decision)
//	if action == failure.Retry {
//		// run the record again after delay
//	}
package failure

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

// localDeliveryLimit bounds the releases of a record whose broker has no delivery limit.
const localDeliveryLimit = 5

// Recovery is what happens to a record that has no retry left.
type Recovery uint8

// The recoveries, which package listener documents.
const (
	DeadLetter Recovery = iota
	Discard
	StopContainer
)

// Policy is the retry configuration of a container.
type Policy struct {
	MaxAttempts int // in memory, the first included
	Backoff     retry.ExponentialBackoff
	Recovery    Recovery
	Breaker     *BreakerConfig // nil for adaptive numbers
	IsStrict    bool           // without a Breaker, only a marked error can mean an outage
}

// History counts the failures and releases of one delivered record.
type History struct {
	record.Progress

	batchFailureCount int // failures of the batches whose first record it was

	batchFailedAt stamp // the start of the first failed batch that it was in
	lastFailedAt  stamp
	rejoinedAt    stamp // see Detector.RejoinStreak
	isProven      bool  // it has failed before and after another record's success
	wasInOutage   bool  // an outage has exempted one of its attempts
}

// ObserveBatchFailure records that the record was among several that failed together in attempt.
func (h *History) ObserveBatchFailure(attempt Attempt) {
	h.batchFailedAt = cmp.Or(h.batchFailedAt, attempt.startedAt)
}

// hasFailedBeforeSuccess reports whether another record succeeded between its first failure and attempt.
func (h *History) hasFailedBeforeSuccess(attempt Attempt) bool {
	firstFailedAt := cmp.Or(h.batchFailedAt, h.FirstFailedAt)
	return firstFailedAt != 0 && attempt.clearedAt > firstFailedAt
}

// Action is the next step for a record whose attempt has failed.
type Action uint8

// The actions.
const (
	Retry   Action = iota // run it again in memory
	Defer                 // write it to its next retry topic, or Recover if it has none
	Recover               // apply Policy.Recovery
)

// RecordFailure adds an attempt that failed with err to history. decision is not
// Held. delay is the backoff for Retry, and the minimum delay for Defer.
func (p *Policy) RecordFailure(history *History, err error, decision Decision) (action Action, delay time.Duration) {
	isOutage := ack.IsOutage(err)
	history.FailureCount++
	if isOutage || decision == Exempt {
		history.ExemptCount++
	}
	delay, hasDelay := ack.RetryDelay(err)
	switch {
	case ack.IsPermanent(err):
		return Recover, 0
	case !isOutage && (decision == Exhausted || history.FailureCount-history.ExemptCount >= p.MaxAttempts):
		return Defer, delay
	case hasDelay:
		return Retry, delay
	case isOutage || decision == Exempt:
		return Retry, p.Backoff.ComputeDelay(history.FailureCount)
	}
	return Retry, p.Backoff.ComputeDelay(history.FailureCount - history.ExemptCount)
}

// RecordRelease adds a release to history, for a source that does not redeliver.
// It returns requestedDelay if that is positive, and otherwise the backoff. At the
// delivery limit it returns an error that wraps ErrDeliveryLimit.
func (p *Policy) RecordRelease(history *History, requestedDelay time.Duration) (time.Duration, error) {
	if history.ReleaseCount+1 >= cmp.Or(history.DeliveryLimit, localDeliveryLimit) {
		return 0, fmt.Errorf("%w: the record was released %d times", record.ErrDeliveryLimit, history.ReleaseCount+1)
	}
	history.ReleaseCount++
	history.FailureCount, history.ExemptCount = 0, 0
	if requestedDelay > 0 {
		return requestedDelay, nil
	}
	return p.Backoff.ComputeDelay(history.ReleaseCount), nil
}

// BatchRetry says how to retry records that failed together.
type BatchRetry struct {
	Limit int // the size of their next batches; zero for no limit
	Delay time.Duration
}

// RecordBatchFailure plans the retry of recordCount records that failed with an
// err that names none of them. history and limit are those of the batch's first
// record. The records are retried together once, in case err is transient, and are
// then bisected. None uses an attempt until it fails alone.
func (p *Policy) RecordBatchFailure(history *History, limit, recordCount int, err error, decision Decision) BatchRetry {
	delay, hasDelay := ack.RetryDelay(err)
	switch {
	case decision == Exempt || ack.IsOutage(err):
	case limit == 0 && !ack.IsPermanent(err):
		limit = recordCount
	default:
		return BatchRetry{(recordCount + 1) / 2, delay}
	}
	history.batchFailureCount++
	if !hasDelay {
		delay = p.Backoff.ComputeDelay(history.batchFailureCount)
	}
	return BatchRetry{limit, delay}
}

// StopError is the failure of a record that ended a run under [StopContainer].
type StopError struct {
	Record string // topic/partition@offset
	Cause  error
}

// Summary is the text of the error without that of Cause, which may quote the record.
func (e *StopError) Summary() string { return "stopped by the failure of " + e.Record }

func (e *StopError) Error() string { return fmt.Sprintf("%s: %v", e.Summary(), e.Cause) }
func (e *StopError) Unwrap() error { return e.Cause }
