package factory_test

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestRateLimitedRecordsAreHandledDespiteDroppedErrors(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		const recordCount = 200
		var handledOffsets sync.Map
		s.order = listener.Unordered
		s.FillTopic(s.topic, recordCount)
		l := s.startWatchedListener(newTextHandler(func(r *textRecord) error { handledOffsets.Store(r.Offset, true); return nil }),
			listener.Use(func(next listener.Next) listener.Next {
				return func(ctx context.Context, rs []*listener.Raw) error {
					_ = next(ctx, rs)
					return nil
				}
			}), listener.Timeout(100*time.Millisecond), listener.RateLimit(100, 1))
		s.waitUntilSettled()
		handledCount := 0
		for range handledOffsets.Range {
			handledCount++
		}
		if retryCount := l.Container.Status().Totals.Retries; handledCount != recordCount || retryCount == 0 {
			t.Errorf("%d of %d records were handled, with %d retries", handledCount, recordCount, retryCount)
		}
	})
}

func TestJSONOfAnotherTypeIsDeadLettered(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		type payment struct{ ID string }
		var handled recorder[string]
		s.sendValues("null", `{"refund":1}`, "\ufeff"+`{"id":"a"}`, `{"id":"b","refund":1}`, "{}")
		handler := listener.Func[payment](func(_ context.Context, r *listener.Record[payment]) error { handled.add(r.Value.ID); return nil })
		l := s.startWatchedListener(listener.Router{Routes: map[string]listener.Handler{"payment": handler}, Fallback: handler})
		s.waitUntilSettled("null", `{"refund":1}`)
		assertSameItems(t, handled.snapshot(), "a", "b", "")

		if s.groupType == "share" && !s.IsVersionAtLeast("4.2") {
			return // the broker reports no lag
		}
		kafkatest.WaitUntil(t, "the lag", func() bool { return len(l.Container.Status().Lag) > 0 })
		if encoded, err := json.Marshal(l.Container.Status()); err != nil || !strings.Contains(string(encoded), `"`+s.topic+`/0":`) {
			t.Errorf("status as JSON: %s, %v", encoded, err)
		}
	})
}
