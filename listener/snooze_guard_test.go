package listener_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

func TestMiddlewareCannotAcceptOrFailSnoozedRecord(t *testing.T) {
	t.Parallel()
	replaceErrors := func(replace func(error) error) listener.Option {
		return newMiddlewareOption(func(ctx context.Context, rs rawRecords, next listener.Next) error {
			if err := next(ctx, rs); err != nil {
				return replace(err)
			}
			return nil
		})
	}
	for name, c := range map[string]struct {
		middleware listener.Option
		delay      time.Duration
	}{
		"drops errors":           {dropErrors, time.Minute},
		"makes errors permanent": {replaceErrors(ack.Permanent), time.Minute},
		"flattens errors":        {replaceErrors(func(err error) error { return errors.New(err.Error()) }), time.Minute},
		"wraps errors":           {replaceErrors(func(err error) error { return fmt.Errorf("wrapped: %w", err) }), time.Minute},
		"changes the delay":      {replaceErrors(func(error) error { return ack.Snooze(2 * time.Minute) }), 2 * time.Minute},
	} {
		for _, form := range []string{"func", "batch", "named in a batch"} {
			runWithFakeClock(t, name+"/"+form, func(t *testing.T) {
				startTime, handled := time.Now(), new(recorder)
				handle := func(_ context.Context, r *textRecord) error {
					if time.Since(startTime) < time.Second {
						return ack.Snooze(time.Minute)
					}
					handled.add(r.Value)
					return nil
				}
				var h listener.Handler = listener.Func[string](handle)
				if form != "func" {
					h = listener.Batch[string](func(ctx context.Context, rs []*textRecord) (err error) {
						for _, r := range rs {
							if form == "batch" {
								err = handle(ctx, r)
							} else {
								err = errors.Join(err, listener.Failed(r, handle(ctx, r)))
							}
						}
						return err
					})
				}
				s := newConsumerFixture(t, listener.Unordered).startContainer(h, c.middleware, listener.Attempts(1))
				s.deliverRecords("a", "b")
				advanceTime(c.delay - time.Second)
				assertHandledOnce(t, handled, nil)
				advanceTime(5 * time.Second)
				assertHandledOnce(t, handled, []string{"a", "b"})
				s.assertDeadLetters()
				assertEqual(t, "retries", s.Status().Totals.Retries, 0)
			})
		}
	}
}
