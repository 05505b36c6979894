package kafkatest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/retry"
)

// WaitTimeout is how long a test waits for anything. It is long enough for an overloaded machine.
const WaitTimeout = 60 * time.Second

// WaitUntil polls condition until it returns true, and fails the test after [WaitTimeout].
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	retryUntilSuccess(t, description, func() error {
		if condition() {
			return nil
		}
		return errors.New("the condition is false")
	})
}

// ReceiveValue waits for a value from ch, and fails the test after [WaitTimeout].
func ReceiveValue[T any](t testing.TB, description string, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(WaitTimeout):
		t.Fatalf("waited %v for %s", WaitTimeout, description)
	}
	return value
}

// retryUntilSuccess calls attempt until it succeeds, and fails the test with its last error after [WaitTimeout].
func retryUntilSuccess(t testing.TB, description string, attempt func() error) {
	t.Helper()
	policy := retry.Policy{Timeout: WaitTimeout, Backoff: retry.ExponentialBackoff{Initial: time.Millisecond, Max: 100 * time.Millisecond}.ComputeDelay}
	if err := retry.Do(context.Background(), policy, func(context.Context) error { return attempt() }); err != nil {
		t.Fatalf("waited %v for %s: %v", WaitTimeout, description, retry.LastError(err))
	}
}
