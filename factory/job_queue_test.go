package factory_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func (s *fixture) sendNumbered(prefix string, count int) {
	values := make([]string, count)
	for i := range values {
		values[i] = fmt.Sprint(prefix, i)
	}
	for chunk := range slices.Chunk(values, 500) {
		s.sendValues(chunk...)
	}
}

func waitForEmptyQueue(t *testing.T, c *listener.Container) {
	t.Helper()
	kafkatest.WaitUntil(t, "an empty delay queue", func() bool {
		status := c.Status().DelayQueue
		return status.IsActive && status.PendingCount == 0
	})
}

func TestSnoozedRecordSurvivesARestart(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		var handled recorder[string]
		var due atomic.Pointer[time.Time]
		handler := newTextHandler(func(r *textRecord) error {
			if r.Value == "snoozed" && due.CompareAndSwap(nil, new(time.Now().Add(3*time.Second))) {
				return ack.Snooze(3 * time.Second)
			}
			header, _ := r.Header("h")
			isEarly := r.Value == "snoozed" && time.Now().Before(*due.Load())
			handled.add(fmt.Sprintf("%s %v %s %d %d %t", r.Value, r, header, r.Attempt, r.DeliveryCount, isEarly))
			return nil
		})
		c, stop := f.startListener(handler)
		f.sendRecords(newRecord("snoozed", "h", "x"), newRecord("next", "h", "y"))
		kafkatest.WaitUntil(t, "the snooze", func() bool { return c.Status().Totals.Delayed == 1 && len(handled.snapshot()) > 0 })
		stop()

		c, _ = f.startListener(handler)
		waitForValue(t, &handled, "snoozed "+f.topic+"/0@0 x 1 1 false")
		waitForEmptyQueue(t, c)
		assertSameItems(t, handled.snapshot(), "next "+f.topic+"/0@1 y 1 1 false", "snoozed "+f.topic+"/0@0 x 1 1 false")
	})
}

func TestScheduledRecordsRunWhenTheyAreDue(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		sender, err := factory.NewSender(f.cluster, listener.Output[string]{Topic: f.topic})
		if err != nil {
			t.Fatal(err)
		}
		defer sender.Close()
		var handled recorder[string]
		start := time.Now()
		c, _ := f.startListener(newTextHandler(func(r *textRecord) error {
			if wait, _ := time.ParseDuration(r.Value); time.Since(start) < wait {
				t.Errorf("the record for %s ran after %v", r.Value, time.Since(start))
			}
			handled.add(r.Value)
			return nil
		}))
		for _, wait := range []time.Duration{8760 * time.Hour, 4 * time.Second, 5 * time.Millisecond} {
			if err := sender.Send(t.Context(), wait.String(), listener.NotBefore(start.Add(wait))); err != nil {
				t.Fatal(err)
			}
		}
		f.sendRecords(newRecord("malformed", listener.NotBeforeHeader, "tomorrow"))
		waitForValue(t, &handled, "4s")
		kafkatest.WaitUntil(t, "one pending entry", func() bool {
			status := c.Status().DelayQueue
			return status.PendingCount == 1 && status.NextDue.Sub(start).Round(time.Minute) == 8760*time.Hour
		})
		f.waitUntilSettled("malformed")
		assertSameItems(t, handled.snapshot(), "5ms", "4s")
	})
}

func TestLongJobsAndWaitsLeaveTheLockWindow(t *testing.T) {
	t.Parallel()
	const recordCount = 5000
	f := &failureFixture{fixture: newFixture(t, "share")}
	f.sendValues("running", "waiting")
	f.sendNumbered("", recordCount)

	var calls recorder[string]
	var handledCount atomic.Int32
	finish := make(chan struct{})
	c, _ := f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
		switch r.Value {
		case "running":
			select {
			case <-finish:
			case <-ctx.Done():
			}
			calls.add(fmt.Sprint(r.Value, " ", ctx.Err()))
		case "waiting":
			calls.add(r.Value)
			return ack.RetryAfter(context.DeadlineExceeded, 10*time.Minute)
		default:
			handledCount.Add(1)
		}
		return nil
	}))
	kafkatest.WaitUntil(t, "the other records", func() bool { return handledCount.Load() == recordCount })
	f.WaitShareLag(f.group, f.topic, 0)
	close(finish)
	kafkatest.WaitUntil(t, "only the waiting record's entry", func() bool { return c.Status().DelayQueue.PendingCount == 1 && c.Status().InFlight == 0 })
	assertSameItems(t, calls.snapshot(), "running <nil>", "waiting")
}

func TestSecondTenantOvertakesABacklog(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, f *fixture) {
		const backlogCount = 6000 // three lock windows
		f.order = listener.Unordered
		f.sendNumbered("a", backlogCount)
		f.sendValues("b")

		var handledCount atomic.Int32
		secondTenantRan := make(chan struct{})
		l := f.startWatchedListener(newTextHandler(func(r *textRecord) error {
			if r.Value == "b" {
				close(secondTenantRan)
			}
			select {
			case <-secondTenantRan:
			case <-time.After(time.Second):
			}
			handledCount.Add(1)
			return nil
		}), listener.FairBy(func(r *listener.Raw) string { return string(r.Value[:1]) }), listener.Concurrency(4))
		kafkatest.ReceiveValue(t, "the second tenant", secondTenantRan)
		kafkatest.WaitUntil(t, "the backlog", func() bool {
			return handledCount.Load() >= backlogCount+1 && l.Container.Status().DelayQueue.PendingCount == 0
		})
		if actual := handledCount.Load(); actual != backlogCount+1 {
			t.Errorf("%d calls for %d records", actual, backlogCount+1)
		}
	})
}

func TestListenerWithNoDelayCreatesNoQueue(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		f.sendNumbered("", 3000)
		c, stop := f.startListener(acceptText)
		kafkatest.WaitUntil(t, "the records", func() bool { return c.Status().Totals.Accepted == 3000 })
		stop()
		if topics, err := delay.FindTopics(t.Context(), f.Client, f.group); err != nil || len(topics) > 0 {
			t.Errorf("queue topics %v, error %v", topics, err)
		}
	})
}
