package batch_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/listener"
)

type workFunc = func(context.Context) error

// wrappedStore is a store with a wrapper around its Save.
type wrappedStore struct {
	batch.Store
	wrapSave func(ctx context.Context, work workFunc, save func(workFunc) error) error
}

func (s wrappedStore) Save(ctx context.Context, plan batch.Plan, moves []batch.Move, work workFunc) error {
	return s.wrapSave(ctx, work, func(work workFunc) error { return s.Store.Save(ctx, plan, moves, work) })
}

func (f *fixture) wrapSave(wrapper func(ctx context.Context, work workFunc, save func(workFunc) error) error) {
	f.config.Store = wrappedStore{f.config.Store, wrapper}
}

// delayFirstSave delays the first call of Save by d.
func (f *fixture) delayFirstSave(d time.Duration) {
	var delayed atomic.Bool
	f.wrapSave(func(_ context.Context, work workFunc, save func(workFunc) error) error {
		if !delayed.Swap(true) {
			time.Sleep(d)
		}
		return save(work)
	})
}

func TestStoreWaitUsesNoAttempt(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	for name, c := range map[string]struct {
		option listener.Option
		calls  int32
	}{"Timeout": {listener.Timeout(timeout), 1}, "TimeLimit": {listener.TimeLimit(timeout), 2}} {
		t.Run(name, func(t *testing.T) {
			runWithEachStore(t, func(f *fixture) {
				f.fillTopic(1, 1)
				f.delayFirstSave(timeout * 3 / 4)
				var callCount atomic.Int32
				f.requireNoError(f.runJob(func(ctx context.Context, rs records) error {
					callCount.Add(1)
					select {
					case <-time.After(timeout / 3):
						return f.writeRecords(ctx, rs)
					case <-ctx.Done():
						return ctx.Err()
					}
				}, c.option, listener.Attempts(1)))
				f.assertWritten(0)
				if n := callCount.Load(); n > c.calls {
					f.t.Errorf("the handler was called %d times", n)
				}
			}, "sqlite", "postgres")
		})
	}
}

func TestExtendedDeadlineStillEndsWithAttempt(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 1)
		f.assertError(f.runJob(func(ctx context.Context, _ records) error {
			<-ctx.Done()
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				f.t.Error("the call ran until its own deadline")
			}
			return ctx.Err()
		}, listener.TimeLimit(time.Second), listener.Timeout(4*time.Second), listener.Attempts(1)), listener.ErrTimeLimit)
	}, "sqlite")
}

func TestChunkThatTimesOutBeforeHandlerIsSplit(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 10)
		f.requireNoError(f.runJob(f.writeRecords, listener.TimeLimit(time.Second), useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
			if len(rs) > 5 {
				<-ctx.Done()
			}
			return next(ctx, rs)
		})))
		f.ignoreDuplicates()
		f.assertWritten(listNumbersBelow(10)...)
	})
}

func TestAbandonedHandlerIsRolledBack(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(2, 20)
		unblock, lateWriteErr := make(chan struct{}), make(chan error, 1)
		var hasBlocked atomic.Bool
		err := f.runJob(func(ctx context.Context, rs records) error {
			if hasBlocked.Swap(true) {
				return f.writeRecords(ctx, rs)
			}
			<-unblock
			lateWriteErr <- f.writeRecords(context.WithoutCancel(ctx), rs)
			return nil
		}, listener.TimeLimit(time.Second))
		close(unblock)
		f.requireNoError(err)
		if <-lateWriteErr == nil {
			f.t.Error("the abandoned handler could still write")
		}
		f.assertWritten(listNumbersBelow(20)...)
	}, "sqlite", "postgres")
}

func TestContextValuePrecedence(t *testing.T) {
	type key string
	withValues := func(ctx context.Context, value string, keys ...key) context.Context {
		for _, k := range keys {
			ctx = context.WithValue(ctx, k, []string{value}) //nolint:fatcontext // that is the purpose
		}
		return ctx
	}
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		f.wrapSave(func(_ context.Context, work workFunc, save func(workFunc) error) error {
			return save(func(ctx context.Context) error { return work(withValues(ctx, "store", "store", "middleware")) })
		})
		f.requireNoError(batch.Run(withValues(f.newContext(), "job", "job", "store", "middleware"), f.newJob(), func(ctx context.Context, rs records) error {
			for _, k := range []key{"job", "store", "middleware"} {
				if actual := ctx.Value(k).([]string)[0]; actual != string(k) {
					f.t.Errorf("the handler's context has the value %q, expected %q", actual, k)
				}
			}
			return f.writeRecords(ctx, rs)
		}, fastOptions, useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
			return next(withValues(ctx, "middleware", "middleware"), rs)
		})))
		f.assertWritten(listNumbersBelow(5)...)
	}, "sqlite")
}

func TestJobInsideAHandlerHasItsOwnTransaction(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 1)
		inner := newFixture(f.t, "sqlite")
		inner.fillTopic(1, 5)
		f.requireNoError(f.runJob(func(ctx context.Context, _ records) error {
			return batch.Run(ctx, inner.newJob(), inner.writeRecords, fastOptions)
		}))
		inner.assertWritten(listNumbersBelow(5)...)
		f.assertWritten()
	}, "sqlite")
}

func TestStorePanicIsOutage(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 1)
		var saveCount atomic.Int32
		f.wrapSave(func(_ context.Context, work workFunc, save func(workFunc) error) error {
			n := saveCount.Add(1)
			if n == 1 {
				panic("before the work")
			}
			return save(func(ctx context.Context) error {
				err := work(ctx)
				if n == 2 {
					panic("after the work")
				}
				return err
			})
		})
		f.requireNoError(f.runJob(f.writeRecords, listener.Attempts(1)))
		f.assertWritten(0)
	}, "sqlite")
}

func TestStoreThatRepeatsItsWorkStopsTheJob(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		f.wrapSave(func(_ context.Context, work workFunc, save func(workFunc) error) error {
			return save(func(ctx context.Context) error { return errors.Join(work(ctx), work(ctx)) })
		})
		f.assertError(f.runJob(f.writeRecords), listener.ErrConfig, "twice")
		f.assertWritten()
	}, "sqlite")
}

func TestTimeoutExemptionsAreLimited(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 1)
		f.wrapSave(func(_ context.Context, work workFunc, save func(workFunc) error) error {
			time.Sleep(200 * time.Millisecond)
			return save(work)
		})
		f.assertError(f.runJob(func(ctx context.Context, _ records) error {
			<-ctx.Done()
			return ctx.Err()
		}, listener.TimeLimit(500*time.Millisecond), listener.Attempts(1)), listener.ErrTimeLimit)
	}, "sqlite")
}

func TestStoreThatHidesAFailureStopsTheJob(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		f.wrapSave(func(_ context.Context, work workFunc, save func(workFunc) error) error {
			_ = save(work)
			return nil
		})
		f.assertError(f.runJob(f.newFailingHandler(2)), listener.ErrConfig, "returned nil")
		f.assertWritten()
	}, "sqlite")
}
