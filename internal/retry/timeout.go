package retry

import (
	"context"
	"errors"
	"time"
)

var errTimeout = errors.New("the timeout has elapsed")

// WithTimeoutCause returns a context that is canceled with cause once timeout has
// elapsed since both the call and the time that throttledUntil returns. It starts
// no goroutine before timeout has elapsed, and that one ends with the context.
func WithTimeoutCause(parent context.Context, timeout time.Duration, throttledUntil func() time.Time, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(timeout, func() {
		for Sleep(ctx, time.Until(throttledUntil().Add(timeout))) {
			if time.Since(throttledUntil()) >= timeout {
				cancel(cause)
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// WithTimeout is like [WithTimeoutCause], but the context and its children fail
// with [context.DeadlineExceeded]. With a nil throttledUntil it is [context.WithTimeout].
func WithTimeout(parent context.Context, timeout time.Duration, throttledUntil func() time.Time) (context.Context, context.CancelFunc) {
	if throttledUntil == nil {
		return context.WithTimeout(parent, timeout)
	}
	inner, cancel := WithTimeoutCause(parent, timeout, throttledUntil, errTimeout)
	ctx := &timeoutContext{Context: parent, done: make(chan struct{})}
	context.AfterFunc(inner, func() {
		ctx.err = inner.Err()
		if errors.Is(context.Cause(inner), errTimeout) {
			ctx.err = context.DeadlineExceeded
		}
		close(ctx.done)
	})
	return ctx, func() {
		cancel()
		<-ctx.done
	}
}

// timeoutContext has a deadline that is not known in advance. err is set before
// done is closed.
type timeoutContext struct {
	context.Context
	done chan struct{}
	err  error
}

func (c *timeoutContext) Done() <-chan struct{} { return c.done }

func (c *timeoutContext) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}
