package transaction

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/internal/record"
)

// valuesContext is the parent of the middleware's contexts, which exist before
// the transaction begins. It gains the transaction's values once they are stored.
type valuesContext struct {
	context.Context
	values *atomic.Pointer[context.Context]
}

func (c *valuesContext) Value(key any) any {
	if values := c.values.Load(); values != nil {
		if value := (*values).Value(key); value != nil {
			return value
		}
	}
	return c.Context.Value(key)
}

// extendDeadline returns callCtx with a later deadline. The result still ends when
// callCtx is cancelled, or attemptCtx, from which callCtx derives.
func extendDeadline(callCtx, attemptCtx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	cancelable, cancel := context.WithCancelCause(context.WithoutCancel(callCtx))
	propagateCancel := func(ctx context.Context) (stop func() bool) {
		return context.AfterFunc(ctx, func() {
			if errors.Is(ctx.Err(), context.Canceled) {
				cancel(context.Cause(ctx))
			}
		})
	}
	stopCall, stopAttempt := propagateCancel(callCtx), propagateCancel(attemptCtx)
	extended, stopTimer := context.WithDeadlineCause(cancelable, deadline, record.ErrTimeLimit)
	return extended, func() {
		stopCall()
		stopAttempt()
		stopTimer()
	}
}

// findTimeoutCause returns the cause of ctx if that matches record.ErrTimeLimit, or else nil.
func findTimeoutCause(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, record.ErrTimeLimit) {
		return cause
	}
	return nil
}
