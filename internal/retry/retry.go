// Package retry has the backoff and the retry loop of requests to Kafka.
//
//	err := retry.Do(ctx, retry.Policy{IsPermanent: isPermanent, MaxAttempts: 5}, sendRequest)
package retry

import (
	"context"
	"errors"
	"time"
)

// Policy configures [Do]. The zero value retries every error until the context is done.
type Policy struct {
	// IsPermanent reports whether an error ends the loop. It is called once for
	// each failed attempt.
	IsPermanent func(error) bool

	// MaxAttempts limits the number of attempts, if it is positive.
	MaxAttempts int

	// Backoff returns the delay after failureCount failures, counted from 1. The
	// default is [Backoff].
	Backoff func(failureCount int) time.Duration

	// Timeout, if positive, is applied to the context of the whole loop. With
	// ThrottledUntil set it excludes throttle time, as in [WithTimeout].
	Timeout        time.Duration
	ThrottledUntil func() time.Time
}

// Do calls operation until it returns nil. A permanent error, or the error of
// attempt MaxAttempts, is returned unchanged. If ctx is done or Timeout elapses
// first, the error is an [*InterruptedError]. operation runs at least once.
func Do(ctx context.Context, policy Policy, operation func(context.Context) error) error {
	if policy.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = WithTimeout(ctx, policy.Timeout, policy.ThrottledUntil)
		defer cancel()
	}
	if policy.Backoff == nil {
		policy.Backoff = Backoff
	}
	var lastErr error
	for attempt := 1; ; attempt++ {
		err := operation(ctx)
		if err == nil || policy.IsPermanent != nil && policy.IsPermanent(err) || attempt == policy.MaxAttempts {
			return err
		}
		if lastErr == nil || ctx.Err() == nil {
			lastErr = err
		}
		if !Sleep(ctx, policy.Backoff(attempt)) {
			return &InterruptedError{LastErr: lastErr, ContextErr: ctx.Err()}
		}
	}
}

// InterruptedError is the result of a [Do] whose context was done before the
// operation succeeded. It wraps both fields, and formats like [errors.Join].
type InterruptedError struct {
	// LastErr is the error of the last attempt that returned before the context
	// was done, or else of the first attempt.
	LastErr    error
	ContextErr error
}

func (e *InterruptedError) Error() string { return errors.Join(e.Unwrap()...).Error() }

func (e *InterruptedError) Unwrap() []error { return []error{e.LastErr, e.ContextErr} }

// LastError returns the LastErr of an [*InterruptedError], and any other err unchanged.
func LastError(err error) error {
	if interrupted, ok := errors.AsType[*InterruptedError](err); ok {
		return interrupted.LastErr
	}
	return err
}
