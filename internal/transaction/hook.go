package transaction

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
)

var (
	errDropped         = errors.New("a middleware dropped the record's error")
	errRepeatedRecord  = errors.New("a middleware passed a record on twice in one attempt")
	errIncompleteCall  = errors.New("the handler panicked, or was called after its middleware had returned")
	errOutsideHandler  = errors.New("the attempt has failed outside its handler")
	errDetachedContext = fmt.Errorf("%w: a middleware passed on a context that does not derive from the one it was given", record.ErrConfig)
)

// Next runs the rest of a middleware chain.
type Next = func(ctx context.Context, records []*record.Raw) error

// Hook runs the attempts of one listener in transactions. It is safe for
// concurrent use. It is also the context key of its attempts, so a listener that
// runs inside a handler never sees the attempt of the outer one.
type Hook struct {
	transactor Transactor
	detached   atomic.Bool // a call arrived without its attempt, so no attempt's result can be trusted
}

// NewHook returns a Hook for one listener.
func NewHook(transactor Transactor) *Hook { return &Hook{transactor: transactor} }

// WrapAttempt is the outermost middleware.
func (h *Hook) WrapAttempt(middleware Next) Next {
	return func(ctx context.Context, records []*record.Raw) error {
		err := h.runTransaction(ctx, records, middleware)
		if err == nil || errors.Is(err, errDropped) {
			return nil
		}
		h.transactor.ReportFailure(records, err)
		if h.transactor.IsFatal(err) {
			err = ack.Outage(err)
		}
		if len(records) > 1 {
			return atomicError{err}
		}
		return err
	}
}

// WrapDecoder is the innermost middleware. It serializes the calls of an attempt,
// and runs none after the first that fails.
func (h *Hook) WrapDecoder(decode Next) Next {
	return func(ctx context.Context, records []*record.Raw) error {
		a, ok := ctx.Value(h).(*attempt)
		if !ok {
			h.detached.Store(true)
			return errDetachedContext
		}
		return a.runCall(ctx, records, decode)
	}
}

// CallHandler runs handle within the attempt's transaction. ctx must come from
// the decoder that WrapDecoder wraps.
func (h *Hook) CallHandler(ctx context.Context, handle func(context.Context) error) error {
	return ctx.Value(h).(*attempt).callHandler(ctx, handle)
}

// CallBatchHandler is CallHandler for decodedCount records. If the decoder was
// given more, the call fails in any case, so handle is left for a smaller batch.
func (h *Hook) CallBatchHandler(ctx context.Context, decodedCount int, handle func(context.Context) error) error {
	a := ctx.Value(h).(*attempt)
	if decodedCount < len(a.lastCall) {
		return nil
	}
	return a.callHandler(ctx, handle)
}

func (h *Hook) runTransaction(ctx context.Context, records []*record.Raw, middleware Next) error {
	tx, pending, err := h.transactor.NewTransaction(ctx, records)
	if err != nil || len(pending) == 0 {
		return err
	}
	a := &attempt{ctx: ctx, records: pending, tx: tx}
	defer a.endTransaction(errOutsideHandler) //nolint:errcheck // the attempt's own error or panic takes precedence
	startedAt := time.Now()
	err = h.runMiddleware(a, middleware)

	timeout := findTimeoutCause(ctx)
	switch {
	case timeout != nil && !h.isExempt(err) && a.beginDuration > time.Since(startedAt)/10 && tx.ExemptTimeout():
		return a.endTransaction(ack.Outage(fmt.Errorf("%w, of which the store took %v", timeout, a.beginDuration.Round(time.Millisecond))))
	case err != nil:
		return err
	default:
		return a.endTransaction(timeout)
	}
}

// runMiddleware returns nil only if every call that middleware made has succeeded.
func (h *Hook) runMiddleware(a *attempt, middleware Next) (err error) {
	defer func() { // also after a panic, since middleware may have left a call running
		callErr := a.closeCalls()
		switch {
		case h.detached.Load():
			err = errDetachedContext
		case callErr == nil:
		case h.isExempt(callErr), err == nil && len(a.records) > 1:
			err = callErr
		case err == nil:
			err = errDropped // the record is accepted, and its writes are rolled back
		}
	}()
	return middleware(context.WithValue(&valuesContext{a.ctx, &a.values}, h, a), a.records)
}

// isExempt reports whether err uses no attempt.
func (h *Hook) isExempt(err error) bool { return ack.IsOutage(err) || h.transactor.IsFatal(err) }

// atomicError fails all the records of a batch. It has no Unwrap method, which
// hides listener.Failed from the container: that would accept the records that
// are not named, although their writes were rolled back.
type atomicError struct{ error }

func (e atomicError) Is(target error) bool { return errors.Is(e.error, target) }
func (e atomicError) As(target any) bool   { return errors.As(e.error, target) }
