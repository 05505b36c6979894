package retry_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/internal/retry"
)

var (
	errTransient = errors.New("transient")
	errPermanent = errors.New("permanent")
)

func TestDoStopsAtSuccessPermanentErrorOrMaxAttempts(t *testing.T) {
	for name, results := range map[string][]error{
		"success":         {errTransient, nil},
		"permanent error": {errTransient, errPermanent},
		"MaxAttempts":     {errTransient, errTransient, errTransient},
	} {
		synctest.Test(t, func(t *testing.T) {
			policy := retry.Policy{
				IsPermanent: func(err error) bool { return errors.Is(err, errPermanent) },
				MaxAttempts: 3, Backoff: retry.ConstantBackoff(time.Second),
			}
			startedAt, attemptCount := time.Now(), 0
			err := retry.Do(t.Context(), policy, func(context.Context) error {
				attemptCount++
				return results[attemptCount-1]
			})
			last := len(results) - 1
			if elapsed := time.Since(startedAt); !errors.Is(err, results[last]) || elapsed != time.Duration(last)*time.Second {
				t.Errorf("%s: error %v after %v, expected %v after %d s", name, err, elapsed, results[last], last)
			}
		})
	}
}

func TestDoKeepsErrorOfLastCompletedAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attemptCount := 0
		err := retry.Do(t.Context(), retry.Policy{Timeout: time.Minute}, func(ctx context.Context) error {
			attemptCount++
			if attemptCount == 1 {
				return errTransient
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, errTransient) {
			t.Errorf("Do returned %v, expected the first attempt's error and a timeout", err)
		}
		if lastErr := retry.LastError(err); !errors.Is(lastErr, errTransient) || errors.Is(lastErr, context.DeadlineExceeded) {
			t.Errorf("LastError returned %v, expected only the first attempt's error", lastErr)
		}
	})
}

func TestWithTimeoutExcludesThrottleTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startedAt := time.Now()
		ctx, cancel := retry.WithTimeout(t.Context(), time.Second, func() time.Time { return startedAt.Add(time.Minute) })
		defer cancel()
		child, cancelChild := context.WithCancel(ctx)
		defer cancelChild()
		<-child.Done()
		if elapsed := time.Since(startedAt); elapsed != 61*time.Second || !errors.Is(child.Err(), context.DeadlineExceeded) {
			t.Errorf("the child context failed with %v after %v, expected a timeout after 61 s", child.Err(), elapsed)
		}
	})
}

func TestWithTimeoutReportsCancellation(t *testing.T) {
	ctx, cancel := retry.WithTimeout(t.Context(), time.Hour, func() time.Time { return time.Time{} })
	cancel()
	if !errors.Is(ctx.Err(), context.Canceled) {
		t.Errorf("the context's error is %v, expected context.Canceled", ctx.Err())
	}
}

func TestUntilNextTickAlignsLoopsThatStartAtDifferentTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the clock starts at midnight
		for _, step := range []struct{ elapsed, expected time.Duration }{
			{0, time.Second}, {300 * time.Millisecond, 700 * time.Millisecond}, {1699 * time.Millisecond, time.Millisecond},
		} {
			time.Sleep(step.elapsed)
			if actual := retry.UntilNextTick(time.Second); actual != step.expected {
				t.Errorf("UntilNextTick at %v is %v, expected %v", time.Now(), actual, step.expected)
			}
		}
	})
}
