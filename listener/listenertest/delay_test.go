package listenertest_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
	"github.com/hark-go/hark/share"
)

// newSnoozingHandler snoozes for a day in its first snoozeCount calls, which it counts.
func newSnoozingHandler(callCount *atomic.Int32, snoozeCount int32) listener.Handler {
	return listener.Func[string](func(context.Context, *listener.Record[string]) error {
		if callCount.Add(1) <= snoozeCount {
			return ack.Snooze(24 * time.Hour)
		}
		return nil
	})
}

func TestHandleSkipsTheTimeOfDelays(t *testing.T) {
	t.Parallel()
	m := listenertest.JSON("a", listenertest.NotBefore(time.Now().AddDate(1, 0, 0)))
	r := listenertest.Handle(t, newSnoozingHandler(new(atomic.Int32), 2), m)
	if r.Outcome != ack.Accept || r.Delays != 3 || r.Retries != 0 || !slices.Equal(r.Snoozes, []time.Duration{24 * time.Hour, 24 * time.Hour}) {
		t.Errorf("result %v with %d delays and the snoozes %v", r, r.Delays, r.Snoozes)
	}

	r = listenertest.Handle(t, newSnoozingHandler(new(atomic.Int32), 1000), newTextMessage("a"))
	if r.Outcome != 0 || len(r.Snoozes) != 100 {
		t.Errorf("a record that is always snoozed: %v after %d snoozes", r, len(r.Snoozes))
	}
}

func TestAdvancePassesASnooze(t *testing.T) {
	t.Parallel()
	var callCount atomic.Int32
	b := listenertest.NewBroker(t)
	l := b.Share(share.Config{Group: "reminders", Topics: []string{"invoices"}}, newSnoozingHandler(&callCount, 2))
	sent := b.Send("invoices", newTextMessage("a"))

	l.WaitDelay(sent)
	b.Advance(24 * time.Hour)
	l.WaitDelay(sent)
	b.Advance(23 * time.Hour)
	kafkatest.WaitUntil(t, "the new due time", func() bool { return time.Until(l.Container.Status().DelayQueue.NextDue).Round(time.Hour) == time.Hour })
	if actual := callCount.Load(); actual != 2 {
		t.Errorf("%d calls an hour before the due time, expected 2", actual)
	}
	b.Advance(time.Hour)
	l.WaitAccept(sent)
}
