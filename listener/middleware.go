package listener

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hark-go/hark/internal/dispatch"
)

// Filter adds a middleware that passes on only the records for which keep returns
// true. The others are accepted without being decoded.
func Filter(keep func(*Raw) bool) Option {
	isExcluded := func(r *Raw) bool { return !keep(r) }
	return func(s *settings) {
		s.require(keep != nil, "Filter: the function is nil")
		useUnguarded(func(next Next) Next {
			return func(ctx context.Context, rs []*Raw) error {
				if i := slices.IndexFunc(rs, isExcluded); i >= 0 {
					rs = slices.Concat(rs[:i], slices.DeleteFunc(slices.Clone(rs[i+1:]), isExcluded))
				}
				if len(rs) == 0 {
					dispatch.MarkFiltered(ctx)
					return nil
				}
				return next(ctx, rs)
			}
		})(s)
	}
}

// Timeout adds a middleware that cancels a handler's context when a call has
// run for d, with [ErrTimeLimit] as the cause. If the handler still returns nil,
// the record is accepted. A record that an [Explicit] handler leaves pending keeps its
// context, and only [TimeLimit] bounds it.
func Timeout(d time.Duration) Option {
	expired := fmt.Errorf("%w of %v", ErrTimeLimit, d)
	return func(s *settings) {
		s.requirePositive("Timeout", d)
		useUnguarded(func(next Next) Next {
			return func(ctx context.Context, rs []*Raw) error {
				ctx, stop := withCallTimeout(ctx, d, expired)
				defer stop()
				err := next(ctx, rs)
				if err != nil && errors.Is(context.Cause(ctx), expired) && (len(rs) > 1 || !isSnoozed(err)) {
					return &timeoutError{d, err}
				}
				return err
			}
		})(s)
	}
}

// withCallTimeout returns a context that ends after d unless stop is called first.
// Where the record may stay pending, stop leaves the context alive: it ends
// with its parent, when the record is settled.
func withCallTimeout(parent context.Context, d time.Duration, cause error) (ctx context.Context, stop func()) {
	if !dispatch.HasAcknowledgment(parent) {
		return context.WithTimeoutCause(parent, d, cause)
	}
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(d, func() { cancel(cause) })
	return context.WithValue(ctx, callDeadlineKey{}, time.Now().Add(d)), func() { timer.Stop() }
}

// callDeadlineKey holds a deadline that the context cannot report, since it may be removed.
type callDeadlineKey struct{}

func getCallDeadline(ctx context.Context) (time.Time, bool) {
	if deadline, ok := ctx.Value(callDeadlineKey{}).(time.Time); ok {
		return deadline, true
	}
	return ctx.Deadline()
}

// timeoutError wraps only the handler's error, since a second one would read as
// a failure of the records of a batch that [Failed] does not name.
type timeoutError struct {
	timeout time.Duration
	err     error
}

func (e *timeoutError) Error() string        { return fmt.Sprintf("timed out after %v: %v", e.timeout, e.err) }
func (e *timeoutError) Unwrap() error        { return e.err }
func (e *timeoutError) Is(target error) bool { return target == ErrTimeLimit }
