package listener

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hark-go/hark/ack"

	"github.com/hark-go/hark/internal/failure"
)

// heldBackError says that Hark's own code kept a record from its handler, or
// could not finish the handler's work. No middleware can accept such a record.
type heldBackError struct{ error }

func (e *heldBackError) Unwrap() error { return e.error }

// holdBack marks err so that it outlives a middleware that drops it. The text of
// err and its mark from package ack stay as they are. holdBack(nil) is nil.
func holdBack(err error) error {
	if err == nil {
		return nil
	}
	return &heldBackError{err}
}

func isHeldBack(err error) bool {
	_, found := errors.AsType[*heldBackError](err)
	return found
}

func isSnoozed(err error) bool {
	_, snoozed := ack.SnoozeDelay(err)
	return snoozed
}

// hasTimedOut reports whether [Timeout] or [TimeLimit] has ended ctx.
func hasTimedOut(ctx context.Context) bool {
	return ctx.Err() != nil && errors.Is(context.Cause(ctx), ErrTimeLimit)
}

// holdBackAfterTimeout holds back the records that fail in a call of next whose
// context had timed out before the call.
func holdBackAfterTimeout(next Next) Next {
	return func(ctx context.Context, rs []*Raw) error {
		timedOut := hasTimedOut(ctx)
		err := next(ctx, rs)
		if err == nil || !timedOut {
			return err
		}
		return holdBackEach(err)
	}
}

// holdBackEach is holdBack for an error that may name records with [Failed].
func holdBackEach(err error) error {
	named := map[failure.Position]error{}
	unnamed := failure.SplitBatchError(err, named)
	if len(named) == 0 {
		return holdBack(err)
	}
	errs := slices.AppendSeq(unnamed, maps.Values(named))
	for i := range errs {
		errs[i] = holdBack(errs[i])
	}
	return errors.Join(errs...)
}

// middlewareGuard surrounds one middleware. It tracks the records that are held
// back or snoozed beneath it, and restores their errors if the middleware drops them.
type middlewareGuard struct {
	// detached serves the calls of next whose context does not derive from the
	// middleware's, so that only a record's position identifies its attempt.
	detached heldRecords
}

// guardedCall is the context of one call of a guarded middleware.
type guardedCall struct {
	context.Context
	guard      *middlewareGuard
	nextCalled atomic.Bool
	held       heldRecords
}

// Value returns the call itself for the key c.guard.
func (c *guardedCall) Value(key any) any {
	if key == any(c.guard) {
		return c
	}
	return c.Context.Value(key)
}

// guardMiddleware returns m, unable to accept a record that is held back.
func guardMiddleware(m Middleware) Middleware {
	return func(next Next) Next {
		g := new(middlewareGuard)
		return g.wrapOuter(m(g.wrapInner(next)))
	}
}

func (g *middlewareGuard) wrapInner(next Next) Next {
	return func(ctx context.Context, rs []*Raw) error {
		held := &g.detached
		if call, ok := ctx.Value(g).(*guardedCall); ok {
			call.nextCalled.Store(true)
			held = &call.held
		}
		// A middleware may retry by itself. Records are compared by address,
		// since it may also derive several records with one position.
		held.remove(func(h heldRecord) bool { return slices.Contains(rs, h.record) })
		err := next(ctx, rs)
		if err != nil && (len(rs) > 1 || isHeldBack(err) || isSnoozed(err)) {
			held.add(findHeldRecords(rs, err))
		}
		return err
	}
}

func (g *middlewareGuard) wrapOuter(middleware Next) Next {
	return func(ctx context.Context, rs []*Raw) error {
		call := &guardedCall{Context: ctx, guard: g}
		err := middleware(call, rs)
		held := append(call.held.remove(func(heldRecord) bool { return true }),
			g.detached.remove(func(h heldRecord) bool {
				return slices.ContainsFunc(rs, func(r *Raw) bool { return failure.PositionOf(r) == h.position })
			})...)
		switch {
		case len(held) > 0:
			return restoreErrors(rs, err, held)
		case err != nil && !call.nextCalled.Load() && hasTimedOut(ctx):
			return holdBackEach(err)
		}
		return err
	}
}

// heldRecord is a record that was held back or snoozed with err.
type heldRecord struct {
	record   *Raw
	position failure.Position
	err      error
}

// heldRecords is a list that takes no lock while it is empty. mu guards records,
// and writes to count, which is their number.
type heldRecords struct {
	count   atomic.Int32
	mu      sync.Mutex
	records []heldRecord
}

func (l *heldRecords) add(records []heldRecord) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records, records...)
	l.count.Store(int32(len(l.records)))
}

// remove deletes the records that match, and returns them.
func (l *heldRecords) remove(match func(heldRecord) bool) (removed []heldRecord) {
	if l.count.Load() == 0 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = slices.DeleteFunc(l.records, func(h heldRecord) bool {
		matches := match(h)
		if matches {
			removed = append(removed, h)
		}
		return matches
	})
	l.count.Store(int32(len(l.records)))
	return removed
}

// errorsByRecord returns the error that err gives each of rs, or nil for one that it accepts.
func errorsByRecord(rs []*Raw, err error) []error {
	if len(rs) == 1 || err == nil {
		return slices.Repeat([]error{err}, len(rs))
	}
	named, common := failure.AttributeErrors(err, rs, failure.PositionOf)
	errs := make([]error, len(rs))
	for i, r := range rs {
		errs[i] = cmp.Or(named[failure.PositionOf(r)], common)
	}
	return errs
}

func findHeldRecords(rs []*Raw, err error) (held []heldRecord) {
	for i, recordErr := range errorsByRecord(rs, err) {
		if isHeldBack(recordErr) || isSnoozed(recordErr) {
			held = append(held, heldRecord{rs[i], failure.PositionOf(rs[i]), recordErr})
		}
	}
	return held
}

// restoreErrors returns err, which a middleware returned for rs, with a failure
// for each held record. The middleware may replace a record's error with another,
// except that a wait for the rate limit never uses up an attempt, and a snooze
// never becomes a failure.
func restoreErrors(rs []*Raw, err error, held []heldRecord) error {
	heldErrors := make(map[failure.Position]error, len(rs))
	for _, r := range rs {
		heldErrors[failure.PositionOf(r)] = nil
	}
	var unmatched error // of a record whose position the middleware changed, so it may be any of rs
	for _, h := range held {
		if _, known := heldErrors[h.position]; known {
			heldErrors[h.position] = h.err
		} else {
			unmatched = h.err
		}
	}

	var restored []error
	throttledCount := 0
	for i, returned := range errorsByRecord(rs, err) {
		heldErr := cmp.Or(heldErrors[failure.PositionOf(rs[i])], unmatched)
		throttled := errors.Is(heldErr, errThrottled)
		switch {
		case isSnoozed(heldErr):
			if isSnoozed(returned) {
				continue
			}
		case heldErr == nil, isHeldBack(returned) && (!throttled || ack.IsOutage(returned)):
			continue
		case throttled:
			heldErr = errThrottled
			throttledCount++
		case returned != nil:
			heldErr = holdBack(returned)
		}
		if len(rs) == 1 || throttledCount == len(rs) {
			return heldErr
		}
		restored = append(restored, Failed(rs[i], heldErr))
	}
	if len(restored) == 0 {
		return err
	}
	return errors.Join(append([]error{err}, restored...)...)
}
