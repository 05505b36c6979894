package factory_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
)

// newHandlerForms returns f as each form of handler.
func newHandlerForms(f listener.Func[int]) map[string]listener.Handler {
	return map[string]listener.Handler{
		"func": f,
		"explicit": listener.Explicit[int](func(ctx context.Context, r *listener.Record[int], a ack.Acknowledgment) error {
			if err := f(ctx, r); err != nil {
				return err
			}
			return a.Accept()
		}),
		"batch": listener.Batch[int](func(ctx context.Context, rs []*listener.Record[int]) (err error) {
			for _, r := range rs {
				err = errors.Join(err, listener.Failed(r, f(ctx, r)))
			}
			return err
		}),
	}
}

func TestBuiltInMiddlewareSupportsEveryHandlerType(t *testing.T) {
	t.Parallel()
	for form := range newHandlerForms(nil) {
		t.Run(form, func(t *testing.T) {
			runOnEachGroupType(t, func(t *testing.T, s *fixture) {
				var seen recorder[string]
				s.order = listener.Unordered
				sent := s.sendValues("1", "not a number", "2", "3")
				l := s.startWatchedListener(newHandlerForms(func(ctx context.Context, r *listener.Record[int]) error {
					seen.add(fmt.Sprint(r.Value))
					if r.Value == 2 {
						<-ctx.Done()
						return context.Cause(ctx)
					}
					return nil
				})[form], listener.Attempts(1), listener.Filter(func(r *listener.Raw) bool { return len(r.Value) == 1 }),
					listener.RateLimit(100, 1), listener.Timeout(20*time.Millisecond))
				if r := l.WaitDeadLetter(sent[2]); !errors.Is(r.Err, listener.ErrTimeLimit) {
					t.Errorf("unexpected result: %v", r)
				}
				s.waitUntilSettled("2")
				assertSameItems(t, seen.snapshot(), "1", "2", "3")
			})
		})
	}
}

func TestTimeoutDoesNotCancelPendingRecordContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handlerCtx context.Context
		r := listenertest.Handle(t, listener.Explicit[int](func(ctx context.Context, _ *listener.Record[int], a ack.Acknowledgment) error {
			handlerCtx = ctx
			time.AfterFunc(10*time.Second, func() {
				if err := errors.Join(ctx.Err(), a.Accept()); err != nil {
					t.Error(err)
				}
			})
			return nil
		}), listenertest.JSON(1), listener.Timeout(time.Second))
		if r.Outcome != ack.Accept || handlerCtx.Err() == nil {
			t.Errorf("actual %v; after it the context has %v", r, handlerCtx.Err())
		}
	})
}

func TestRateLimitWaitIsNotAFailure(t *testing.T) {
	for form := range newHandlerForms(nil) {
		for name, limit := range map[string]listener.Option{
			"plain": listener.Options(), "time limit": listener.TimeLimit(time.Second), "timeout": listener.Timeout(time.Second),
		} {
			t.Run(form+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					start := time.Now()
					var times recorder[time.Duration]
					h := newHandlerForms(func(context.Context, *listener.Record[int]) error { times.add(time.Since(start)); return nil })[form]
					results := listenertest.HandleAll(t, h, slices.Repeat([]listener.Message{listenertest.JSON(1)}, 9),
						limit, listener.RateLimit(2, 2), listener.Attempts(1), listener.BatchLimits(3, 0, 0),
						listener.CircuitBreaker(listener.Breaker{Failures: 1, Wait: time.Hour}))
					for _, r := range results {
						if r.Outcome != ack.Accept {
							t.Errorf("unexpected result: %v", r)
						}
					}
					// Two records at once and then two a second; the last batch starts before its tokens accrue.
					if last := slices.Max(times.snapshot()); last < 3*time.Second || last > 4*time.Second {
						t.Errorf("handled at %v", times.snapshot())
					}
				})
			})
		}
	}
}

func TestBreakerKeepsTheBacklogOutOfTheDeadLetterTopic(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		var up atomic.Bool
		var failures, handled atomic.Int32
		s.FillTopic(s.topic, 200)
		l := s.startWatchedListener(newTextHandler(func(*textRecord) error {
			if !up.Load() {
				failures.Add(1)
				return errDownstream
			}
			handled.Add(1)
			return nil
		}), listener.Attempts(3), listener.CircuitBreaker(listener.Breaker{Failures: 3, Wait: 10 * time.Millisecond}))
		open := func() bool {
			return slices.ContainsFunc(l.Container.Status().Problems, func(p listener.Problem) bool { return p.Cause == listener.BreakerOpen })
		}
		kafkatest.WaitUntil(t, "many probes of the open breaker", func() bool { return open() && failures.Load() > 50 })
		up.Store(true)
		s.waitUntilSettled()
		if handled.Load() != 200 || open() {
			t.Errorf("%d records handled; open: %t", handled.Load(), open())
		}
	})
}

// With every setting at its default, an ordered partition has one failing record at a time.
func TestDefaultBreakerLimitsDeadLettersDuringOutage(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		var failures atomic.Int32
		s.FillTopic(s.topic, 100)
		l := s.startWatchedListener(newTextHandler(func(*textRecord) error { failures.Add(1); return errDownstream }),
			listener.CircuitBreaker(listener.Breaker{Wait: time.Millisecond}))
		kafkatest.WaitUntil(t, "many probes", func() bool { return failures.Load() > 60 })
		if n := l.Container.Status().Totals.DeadLetters; n > 1 {
			t.Errorf("%d dead letters", n)
		}
	})
}
