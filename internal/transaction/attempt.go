package transaction

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/internal/record"
)

// attempt is one run of the middleware chain. mu is held during each call that
// passes the last middleware, and guards the fields below it. After closeCalls,
// the transaction and its fields belong to the goroutine that runs the attempt.
type attempt struct {
	ctx     context.Context
	records []*record.Raw
	values  atomic.Pointer[context.Context] // from Transaction.Begin

	mu           sync.Mutex
	lastCall     []*record.Raw     // the records of the latest call, before decoding
	earlierCalls map[position]bool // the records of the calls before it
	callErr      error             // of the first call that failed

	tx            Transaction
	begun, ended  bool
	beginDuration time.Duration
	beginDeadline time.Time // of the call that waited for Begin
}

type position struct {
	topic     string
	partition int32
	offset    int64
}

func positionOf(r *record.Raw) position { return position{r.Topic, r.Partition, r.Offset} }

func (a *attempt) runCall(ctx context.Context, records []*record.Raw, decode Next) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.callErr != nil || len(records) == 0 {
		return a.callErr
	}
	a.trackCall(records)
	if a.earlierCalls != nil && slices.ContainsFunc(records, func(r *record.Raw) bool { return a.earlierCalls[positionOf(r)] }) {
		a.callErr = errRepeatedRecord
		return a.callErr
	}
	a.callErr = errIncompleteCall // remains if decode panics
	a.callErr = decode(ctx, records)
	return a.callErr
}

// trackCall makes records the latest call.
func (a *attempt) trackCall(records []*record.Raw) {
	if a.lastCall != nil && a.earlierCalls == nil {
		a.earlierCalls = map[position]bool{}
	}
	for _, r := range a.lastCall {
		a.earlierCalls[positionOf(r)] = true
	}
	a.lastCall = records
	if &records[0] != &a.records[0] { // a middleware's own slice is valid only during the call
		a.lastCall = slices.Clone(records)
	}
}

// closeCalls waits for a running call, makes later ones fail, and returns the
// error of the first that failed.
func (a *attempt) closeCalls() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.callErr
	a.callErr = errIncompleteCall
	return err
}

// callHandler runs handle in the transaction, and rolls that back if handle fails.
// It extends the deadline of ctx by the time that Begin has taken from it.
func (a *attempt) callHandler(ctx context.Context, handle func(context.Context) error) error {
	deadline, hasDeadline := ctx.Deadline()
	if !a.begun {
		if err := a.beginTransaction(deadline); err != nil {
			return err
		}
	}
	if hasDeadline && deadline.Equal(a.beginDeadline) {
		var cancel context.CancelFunc
		ctx, cancel = extendDeadline(ctx, a.ctx, deadline.Add(a.beginDuration))
		defer cancel()
	}
	err := handle(ctx)
	if err == nil {
		return nil
	}
	if findTimeoutCause(ctx) != nil {
		err = timeoutError{err}
	}
	return a.endTransaction(err)
}

func (a *attempt) beginTransaction(callDeadline time.Time) error {
	if timeout := findTimeoutCause(a.ctx); timeout != nil { // Begin would report it as an outage
		return timeout
	}
	startedAt := time.Now()
	values, err := a.tx.Begin()
	a.begun, a.beginDuration, a.beginDeadline = true, time.Since(startedAt), callDeadline
	if values != nil {
		a.values.Store(new(context.WithoutCancel(values))) // or context.Cause would find its cause
	}
	return err
}

// endTransaction commits if cause is nil, and otherwise rolls back. Once the
// transaction has ended, it returns cause.
func (a *attempt) endTransaction(cause error) error {
	if a.ended {
		return cause
	}
	a.ended = true
	if cause == nil {
		return a.tx.Commit()
	}
	return cmp.Or(a.tx.Rollback(cause), cause)
}

// timeoutError tells Rollback that a timeout, and not the store, ended the handler's call.
type timeoutError struct{ error }

func (e timeoutError) Unwrap() error        { return e.error }
func (e timeoutError) Is(target error) bool { return target == record.ErrTimeLimit }
