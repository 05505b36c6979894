package listener_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

type rawRecords = []*listener.Raw

func newMiddlewareOption(call func(ctx context.Context, rs rawRecords, next listener.Next) error) listener.Option {
	return listener.Use(func(next listener.Next) listener.Next {
		return func(ctx context.Context, rs rawRecords) error { return call(ctx, rs, next) }
	})
}

var dropErrors = newMiddlewareOption(func(ctx context.Context, rs rawRecords, next listener.Next) error {
	_ = next(ctx, rs)
	return nil
})

// newRecordingHandlers returns a handler of each form that adds its values to handled.
func newRecordingHandlers(handled *recorder) map[string]listener.Handler {
	return map[string]listener.Handler{
		"func": listener.Func[string](func(_ context.Context, r *textRecord) error { handled.add(r.Value); return nil }),
		"explicit": listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
			handled.add(r.Value)
			return a.Accept()
		}),
		"batch": listener.Batch[string](func(_ context.Context, rs []*textRecord) error {
			for _, r := range rs {
				handled.add(r.Value)
			}
			return nil
		}),
	}
}

func assertHandledOnce(t *testing.T, handled *recorder, expected []string) {
	t.Helper()
	if actual := slices.Sorted(slices.Values(handled.snapshot())); !slices.Equal(actual, expected) {
		t.Errorf("handled %d records %q, expected each of %d once", len(actual), actual, len(expected))
	}
}

func TestMiddlewareCannotAcceptRateLimitedRecord(t *testing.T) {
	t.Parallel()
	middlewares := map[string]listener.Option{
		"drops errors": dropErrors,
		"makes errors permanent": newMiddlewareOption(func(ctx context.Context, rs rawRecords, next listener.Next) error {
			return ack.Permanent(next(ctx, rs))
		}),
		"flattens errors for another that drops them": listener.Options(dropErrors,
			newMiddlewareOption(func(ctx context.Context, rs rawRecords, next listener.Next) error {
				if err := next(ctx, rs); err != nil {
					return errors.New(err.Error())
				}
				return nil
			})),
		"splits the batch": newMiddlewareOption(func(ctx context.Context, rs rawRecords, next listener.Next) error {
			for i := range rs {
				_ = next(ctx, rs[i:i+1])
			}
			return nil
		}),
		"retries": newMiddlewareOption(func(ctx context.Context, rs rawRecords, next listener.Next) error {
			for try := 0; try < 3 && next(ctx, rs) != nil; {
				try++
			}
			return nil
		}),
		"renames the topic": newMiddlewareOption(func(ctx context.Context, rs rawRecords, next listener.Next) error {
			copies := make(rawRecords, len(rs))
			for i, r := range rs {
				copies[i] = new(*r)
				copies[i].Topic = "renamed"
			}
			_ = next(ctx, copies)
			return nil
		}),
		"replaces the context": newMiddlewareOption(func(_ context.Context, rs rawRecords, next listener.Next) error {
			_ = next(context.Background(), rs)
			return nil
		}),
	}
	for name, middleware := range middlewares {
		for form := range newRecordingHandlers(nil) {
			if form == "explicit" && name == "replaces the context" {
				continue // see TestExplicitRecordWithReplacedContextIsNotAccepted
			}
			runWithFakeClock(t, name+"/"+form, func(t *testing.T) {
				handled, values := new(recorder), generateValues("v", 60)
				s := newShareFixture(t).startContainer(newRecordingHandlers(handled)[form], middleware,
					listener.Timeout(10*time.Second), listener.RateLimit(2, 1), listener.BatchLimits(3, 0, 0), listener.Attempts(1))
				s.deliverRecords(values...)
				advanceTime(10 * time.Minute)
				s.assertOutcome(ack.Accept, values...)
				s.assertDeadLetters()
				assertHandledOnce(t, handled, values)
				if s.Status().Totals.Retries == 0 && name != "retries" {
					t.Error("the rate limit held back no record")
				}
			})
		}
	}
}

func TestMiddlewareCannotAcceptRecordDuringDecoderOutage(t *testing.T) {
	t.Parallel()
	for form := range newRecordingHandlers(nil) {
		runWithFakeClock(t, form, func(t *testing.T) {
			var available atomic.Bool
			handled, values := new(recorder), generateValues("v", 5)
			s := newConsumerFixture(t, listener.ByPartition).startContainer(newRecordingHandlers(handled)[form], dropErrors,
				listener.Decode(func(_ context.Context, r *listener.Raw, data []byte) (string, error) {
					if r.Offset == 2 && !available.Load() {
						return "", ack.Outage(errors.New("the schema registry is down"))
					}
					return string(data), nil
				}))
			s.deliverRecords(values...)
			advanceTime(time.Minute)
			s.assertOutcome(ack.Accept, values[:2]...)
			s.assertOutcome(0, values[2:]...)
			available.Store(true)
			advanceTime(time.Minute)
			s.assertOutcome(ack.Accept, values...)
			assertHandledOnce(t, handled, values)
		})
	}
}

func TestDroppedDecodeErrorAcceptsOnlyItsOwnRecord(t *testing.T) {
	t.Parallel()
	runWithFakeClock(t, "ordered batch", func(t *testing.T) {
		handled := new(recorder)
		s := newConsumerFixture(t, listener.ByPartition).startContainer(listener.Batch[int](func(_ context.Context, rs []*listener.Record[int]) error {
			for _, r := range rs {
				handled.add(fmt.Sprint(r.Value))
			}
			return nil
		}), dropErrors)
		s.deliverRecords("1", "x", "2", "y", "3")
		advanceTime(time.Minute)
		s.assertOutcome(ack.Accept, "1", "x", "2", "y", "3")
		assertEqual(t, "handled values", fmt.Sprint(handled.snapshot()), "[1 2 3]")
	})
}

func TestMiddlewareCannotAcceptRecordThatTimedOutBeforeItsHandler(t *testing.T) {
	t.Parallel()
	timeout := listener.Timeout(time.Second)
	sleepThenCall := newMiddlewareOption(func(ctx context.Context, rs rawRecords, next listener.Next) error {
		<-ctx.Done()
		return next(ctx, rs)
	})
	for name, options := range map[string]listener.Option{
		"dropped outside the timeout": listener.Options(dropErrors, timeout, sleepThenCall),
		"dropped inside the timeout":  listener.Options(timeout, dropErrors, sleepThenCall),
		"handler not called": listener.Options(dropErrors, timeout, newMiddlewareOption(func(ctx context.Context, _ rawRecords, _ listener.Next) error {
			<-ctx.Done()
			return ctx.Err()
		})),
		"decoder interrupted": listener.Options(dropErrors, timeout, listener.Decode(func(ctx context.Context, _ *listener.Raw, _ []byte) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		})),
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			s := newShareFixture(t).startContainer(listener.Func[string](func(ctx context.Context, _ *textRecord) error { return ctx.Err() }), options)
			s.deliverRecords("a")
			advanceTime(time.Minute)
			s.assertDeadLetters("a")
			assertEqual(t, "retry count", s.Status().Totals.Retries, 4)
		})
	}
}

func TestExplicitRecordWithReplacedContextIsNotAccepted(t *testing.T) {
	t.Parallel()
	runWithFakeClock(t, "share", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newRecordingHandlers(new(recorder))["explicit"],
			newMiddlewareOption(func(_ context.Context, rs rawRecords, next listener.Next) error {
				_ = next(context.Background(), rs)
				return nil
			}))
		s.deliverRecords("a")
		advanceTime(time.Minute)
		s.assertDeadLetters("a")
	})
}

func TestMiddlewareCanDropHandlerError(t *testing.T) {
	t.Parallel()
	runWithFakeClock(t, "share", func(t *testing.T) {
		s := newShareFixture(t).startContainer(listener.Func[string](func(context.Context, *textRecord) error { return errFailed }),
			dropErrors, listener.RateLimit(100, 10), listener.Timeout(time.Second))
		s.deliverRecords("a")
		s.assertOutcome(ack.Accept, "a")
	})
}
