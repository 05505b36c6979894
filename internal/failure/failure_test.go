package failure_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

var (
	errFailed = errors.New("failed")
	policy    = failure.Policy{MaxAttempts: 3, Backoff: retry.ExponentialBackoff{Initial: time.Second, Max: 4 * time.Second}}
)

func assertEqual[T comparable](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: %v, expected %v", description, actual, expected)
	}
}

func TestOnlyCountedFailuresUseAttempts(t *testing.T) {
	t.Parallel()
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var history failure.History
		for countedCount := 0; countedCount < policy.MaxAttempts; {
			err, decision := errFailed, failure.Counted
			switch random.IntN(3) {
			case 0:
				err = ack.Outage(err)
			case 1:
				decision = failure.Exempt
			default:
				countedCount++
			}
			action, delay := policy.RecordFailure(&history, err, decision)
			if countedCount == policy.MaxAttempts {
				assertEqual(t, fmt.Sprint("last action of seed ", seed), action, failure.Defer)
				break
			}
			backoff := time.Second << min(history.FailureCount-1, 2)
			if decision == failure.Counted && !ack.IsOutage(err) {
				backoff = time.Second << (countedCount - 1)
			}
			if action != failure.Retry || delay < backoff*8/10 || delay > backoff*12/10 {
				t.Fatalf("seed %d: action %d after %v, expected Retry after about %v", seed, action, delay, backoff)
			}
		}
	}
}

func TestMarksAndBreakerDecideTheFirstFailure(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		err      error
		decision failure.Decision
		expected failure.Action
	}{
		"permanent":         {ack.Permanent(errFailed), failure.Exempt, failure.Recover},
		"exhausted":         {errFailed, failure.Exhausted, failure.Defer},
		"exhausted, outage": {ack.Outage(errFailed), failure.Exhausted, failure.Retry},
	} {
		action, _ := policy.RecordFailure(new(failure.History), testCase.err, testCase.decision)
		assertEqual(t, name, action, testCase.expected)
	}
	_, delay := policy.RecordFailure(new(failure.History), ack.RetryAfter(errFailed, time.Hour), failure.Counted)
	assertEqual(t, "requested delay", delay, time.Hour)
}

func TestReleaseResetsFailuresUntilTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	var history failure.History
	for releaseCount := 1; releaseCount <= 5; releaseCount++ {
		action, _ := policy.RecordFailure(&history, errFailed, failure.Counted)
		assertEqual(t, "action", action, failure.Retry)
		_, err := policy.RecordRelease(&history, 0)
		assertEqual(t, "limit is reached", errors.Is(err, record.ErrDeliveryLimit), releaseCount == 5)
	}
}

func TestBatchIsRetriedOnceAndThenBisected(t *testing.T) {
	t.Parallel()
	var history failure.History
	limit, recordCount := 0, 9
	for _, expected := range []int{9, 5, 3, 2, 1} {
		outage := policy.RecordBatchFailure(&history, limit, recordCount, ack.Outage(errFailed), failure.Counted)
		assertEqual(t, "limit in an outage", outage.Limit, limit)
		next := policy.RecordBatchFailure(&history, limit, recordCount, errFailed, failure.Counted)
		assertEqual(t, "limit", next.Limit, expected)
		assertEqual(t, "has a backoff", next.Delay > 0, limit == 0)
		limit, recordCount = next.Limit, next.Limit
	}
}

func TestBreakerOpensAtConsecutiveFailures(t *testing.T) {
	t.Parallel()
	withBreaker := policy
	withBreaker.Breaker = &failure.BreakerConfig{FailureThreshold: 3, ProbeInterval: time.Second, MaxOpenDuration: 4 * time.Second}
	detector, random := failure.NewDetector(&withBreaker), rand.New(rand.NewPCG(1, 0))
	now, failureCount := time.Unix(0, 0), 0
	for range 1000 {
		now = now.Add(time.Second)
		attempt := detector.BeginAttempt(now)
		if random.IntN(8) == 0 {
			detector.RecordSuccess(attempt, 1)
			assertEqual(t, "is open after a success", detector.Outage().IsActive(), false)
			failureCount = 0
			continue
		}
		failureCount++
		expected := failure.Exempt
		if openSeconds := failureCount - 3; openSeconds < 0 {
			expected = failure.Counted
		} else if openSeconds > 0 && openSeconds%4 == 0 {
			expected = failure.Exhausted
		}
		decision := detector.RecordFailure(now, new(failure.History), failure.Failure{Class: failure.Ambiguous, Attempt: attempt}, failure.Load{})
		assertEqual(t, "decision", decision, expected)
		assertEqual(t, "is open", detector.Outage().IsActive(), failureCount >= 3)
		assertEqual(t, "probe is delayed", detector.Outage().ProbeAt().Equal(now.Add(time.Second)), failureCount >= 3)
	}
}

func TestEarlierAttemptsDoNotRaiseTheThreshold(t *testing.T) {
	t.Parallel()
	detector, now := failure.NewDetector(&policy), time.Unix(1, 0)
	slowAttempt := detector.BeginAttempt(now)
	for range 5 {
		failureCount := 0
		for ; !detector.Outage().IsActive(); failureCount++ {
			detector.RecordFailure(now, new(failure.History), failure.Failure{Class: failure.Ambiguous, Attempt: detector.BeginAttempt(now)}, failure.Load{})
		}
		assertEqual(t, "failures before the outage", failureCount, 10)
		detector.RecordSuccess(slowAttempt, 1)
	}
}

// offsetError is a failure.RecordError.
type offsetError int64

func (e offsetError) Error() string                    { return fmt.Sprint("offset ", int64(e)) }
func (e offsetError) RecordPosition() failure.Position { return failure.Position{Offset: int64(e)} }

func TestAttributeErrors(t *testing.T) {
	t.Parallel()
	records := []offsetError{0, 1, 2}
	for name, testCase := range map[string]struct {
		err                error
		expectedNamedCount int
		expectedCommon     bool
	}{
		"unnamed":           {errFailed, 0, true},
		"named":             {errors.Join(records[0], fmt.Errorf("wrapped: %w", records[2])), 2, false},
		"named and unnamed": {errors.Join(records[1], errFailed), 1, true},
		"outside the batch": {errors.Join(records[1], offsetError(7)), 1, true},
	} {
		named, common := failure.AttributeErrors(ack.Permanent(testCase.err), records, offsetError.RecordPosition)
		assertEqual(t, name+": named count", len(named), testCase.expectedNamedCount)
		assertEqual(t, name+": has a marked common error", ack.IsPermanent(common), testCase.expectedCommon)
		for _, err := range named {
			assertEqual(t, name+": keeps the mark", ack.IsPermanent(err), true)
		}
	}
}
