package transaction_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/transaction"
)

type (
	records    = []*record.Raw
	middleware = func(ctx context.Context, rs records, next transaction.Next) error
)

var errHandler = errors.New("handler error")

// fakeTransactor is a Transactor and its Transaction. It logs their calls.
type fakeTransactor struct {
	calls      []string
	beginDelay time.Duration
	beginErr   error
}

type transactionKey struct{}

func (f *fakeTransactor) logCall(name string) { f.calls = append(f.calls, name) }

func (f *fakeTransactor) NewTransaction(_ context.Context, rs records) (transaction.Transaction, records, error) {
	return f, rs, nil
}
func (f *fakeTransactor) IsFatal(err error) bool       { return errors.Is(err, record.ErrConfig) }
func (f *fakeTransactor) ReportFailure(records, error) { f.logCall("report") }
func (f *fakeTransactor) ExemptTimeout() bool          { return true }

func (f *fakeTransactor) Begin() (context.Context, error) {
	f.logCall("begin")
	time.Sleep(f.beginDelay)
	return context.WithValue(context.Background(), transactionKey{}, f), f.beginErr
}

func (f *fakeTransactor) Commit() error {
	f.logCall("commit")
	return nil
}

func (f *fakeTransactor) Rollback(cause error) error {
	f.logCall("rollback")
	return cause
}

// runAttempt passes recordCount records through a new Hook and m to handle.
func (f *fakeTransactor) runAttempt(ctx context.Context, recordCount int, m middleware, handle func(context.Context) error) error {
	hook := transaction.NewHook(f)
	decode := hook.WrapDecoder(func(ctx context.Context, rs records) error {
		return hook.CallBatchHandler(ctx, len(rs), func(ctx context.Context) error {
			f.logCall("handle")
			return handle(ctx)
		})
	})
	rs := make(records, recordCount)
	for i := range rs {
		rs[i] = &record.Raw{Offset: int64(i)}
	}
	return hook.WrapAttempt(func(ctx context.Context, rs records) error {
		defer f.logCall("return")
		return m(ctx, rs, decode)
	})(ctx, rs)
}

func (f *fakeTransactor) assertCalls(t *testing.T, expected string) {
	t.Helper()
	if actual := strings.Join(f.calls, " "); actual != expected {
		t.Errorf("calls are %q, expected %q", actual, expected)
	}
}

func callNext(ctx context.Context, rs records, next transaction.Next) error { return next(ctx, rs) }

func dropError(ctx context.Context, rs records, next transaction.Next) error {
	_ = next(ctx, rs)
	return nil
}

func returnNil(context.Context) error { return nil }

func TestCallOrderAndResult(t *testing.T) {
	const rolledBack = "begin handle rollback return report"
	for name, c := range map[string]struct {
		recordCount          int
		middleware           middleware
		beginErr, handlerErr error
		expectedCalls        string
		expectedErr          error
		expectsOutage        bool
	}{
		"split batch": {
			recordCount: 2, expectedCalls: "begin handle handle return commit",
			middleware: func(ctx context.Context, rs records, next transaction.Next) error {
				return errors.Join(next(ctx, rs[1:]), next(ctx, rs[:1]))
			},
		},
		"filtered batch": {
			recordCount: 2, expectedCalls: "return commit",
			middleware: func(context.Context, records, transaction.Next) error { return nil },
		},
		"middleware error after the handler": {
			recordCount: 1, expectedCalls: "begin handle return rollback report", expectedErr: errHandler,
			middleware: func(ctx context.Context, rs records, next transaction.Next) error {
				return errors.Join(next(ctx, rs), errHandler)
			},
		},
		"retry by middleware": {
			recordCount: 1, handlerErr: errHandler, expectedCalls: rolledBack, expectedErr: errHandler,
			middleware: func(ctx context.Context, rs records, next transaction.Next) error {
				_ = next(ctx, rs)
				return next(ctx, rs)
			},
		},
		"detached context": {
			recordCount: 1, expectedCalls: "return rollback report", expectedErr: record.ErrConfig, expectsOutage: true,
			middleware: func(_ context.Context, rs records, next transaction.Next) error {
				return dropError(context.Background(), rs, next)
			},
		},
		"dropped error of one record": {recordCount: 1, middleware: dropError, handlerErr: errHandler, expectedCalls: "begin handle rollback return"},
		"dropped error of a batch":    {recordCount: 2, middleware: dropError, handlerErr: errHandler, expectedCalls: rolledBack, expectedErr: errHandler},
		"dropped fatal error": {
			recordCount: 1, middleware: dropError, handlerErr: record.ErrConfig,
			expectedCalls: rolledBack, expectedErr: record.ErrConfig, expectsOutage: true,
		},
		"dropped outage of Begin": {
			recordCount: 1, middleware: dropError, beginErr: ack.Outage(errHandler),
			expectedCalls: "begin return rollback report", expectedErr: errHandler, expectsOutage: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := &fakeTransactor{beginErr: c.beginErr}
			err := f.runAttempt(t.Context(), c.recordCount, c.middleware, func(context.Context) error { return c.handlerErr })
			if !errors.Is(err, c.expectedErr) || ack.IsOutage(err) != c.expectsOutage {
				t.Errorf("error is %v with outage %t, expected %v with outage %t", err, ack.IsOutage(err), c.expectedErr, c.expectsOutage)
			}
			f.assertCalls(t, c.expectedCalls)
		})
	}
}

func TestRepeatedRecordRollsBack(t *testing.T) {
	f := new(fakeTransactor)
	err := f.runAttempt(t.Context(), 2, func(ctx context.Context, rs records, next transaction.Next) error {
		return errors.Join(next(ctx, rs), dropError(ctx, rs[1:], next))
	}, returnNil)
	if err == nil || !strings.Contains(err.Error(), "twice") {
		t.Errorf("error is %v, expected one for a repeated record", err)
	}
	f.assertCalls(t, "begin handle return rollback report")
}

func TestPanicRollsBack(t *testing.T) {
	f := new(fakeTransactor)
	defer func() {
		if recover() == nil {
			t.Error("the panic did not reach the caller")
		}
		f.assertCalls(t, "begin handle return rollback")
	}()
	_ = f.runAttempt(t.Context(), 1, callNext, func(context.Context) error { panic("in the handler") })
}

func TestNestedAttemptHasItsOwnTransaction(t *testing.T) {
	outer, inner := new(fakeTransactor), new(fakeTransactor)
	err := outer.runAttempt(t.Context(), 1, callNext, func(ctx context.Context) error {
		return inner.runAttempt(ctx, 1, callNext, func(ctx context.Context) error {
			if ctx.Value(transactionKey{}) != inner {
				return errors.New("the inner handler has the outer transaction")
			}
			return nil
		})
	})
	if err != nil {
		t.Error(err)
	}
	inner.assertCalls(t, "begin handle return commit")
}

func TestBeginTimeIsAddedToCallDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeTransactor{beginDelay: time.Minute}
		err := f.runAttempt(t.Context(), 1, func(ctx context.Context, rs records, next transaction.Next) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return next(ctx, rs)
		}, func(ctx context.Context) error {
			if deadline, _ := ctx.Deadline(); time.Until(deadline) != time.Second {
				return fmt.Errorf("the handler has %v, expected 1s", time.Until(deadline))
			}
			return ctx.Err()
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestTimeoutIsOutageOnlyAfterLongBegin(t *testing.T) {
	for beginDelay, expectsOutage := range map[time.Duration]bool{time.Second: false, 10 * time.Second: true} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(time.Minute, func() { cancel(record.ErrTimeLimit) })
			f := &fakeTransactor{beginDelay: beginDelay}
			err := f.runAttempt(ctx, 1, callNext, func(ctx context.Context) error {
				<-ctx.Done()
				return nil
			})
			if !errors.Is(err, record.ErrTimeLimit) || ack.IsOutage(err) != expectsOutage {
				t.Errorf("after a Begin of %v the error is %v, expected ErrTimeLimit with outage %t", beginDelay, err, expectsOutage)
			}
			f.assertCalls(t, "begin handle return rollback report")
		})
	}
}
