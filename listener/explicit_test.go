package listener_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

type pendingRecord struct {
	*textRecord
	ack.Acknowledgment
	ctx context.Context
}

func newPendingHandler() (listener.Explicit[string], chan pendingRecord) {
	ch := make(chan pendingRecord, 100)
	return func(ctx context.Context, r *textRecord, a ack.Acknowledgment) error {
		ch <- pendingRecord{r, a, ctx}
		return nil
	}, ch
}

func assertError(t *testing.T, description string, actual, expected error) {
	t.Helper()
	if !errors.Is(actual, expected) {
		t.Errorf("%s: %v, expected %v", description, actual, expected)
	}
}

func TestPendingRecord(t *testing.T) {
	runWithFakeClock(t, "is named in a warning and can still be settled, once", func(t *testing.T) {
		h, ch := newPendingHandler()
		s := newShareFixture(t).startContainer(h)
		s.deliverRecords("a")
		p := <-ch
		assertError(t, "Confirm", p.Confirm(t.Context()), ack.ErrUnsettled)
		advanceTime(29 * time.Second)
		assertEqual(t, "warnings", len(s.eventsOfKind(listener.Unsettled)), 0)
		advanceTime(time.Minute)
		assertEqual(t, "warnings", len(s.eventsOfKind(listener.Unsettled)), 1)
		assertEqual(t, "record", s.logs.FilterMessage(string(listener.Unsettled)).All()[0].ContextMap()["record"].(string), "t/0@0")
		assertEqual(t, "context", p.ctx.Err(), nil)

		assertEqual(t, "Accept", p.Accept(), nil)
		assertError(t, "Reject", p.Reject(), ack.ErrSettled)
		s.assertOutcome(ack.Accept, "a")
		assertEqual(t, "context", p.ctx.Err(), context.Canceled)
	})
	runWithFakeClock(t, "fails at the time limit", func(t *testing.T) {
		h, ch := newPendingHandler()
		s := newShareFixture(t).startContainer(h)
		s.deliverRecords("a")
		first := <-ch
		second := <-ch
		assertError(t, "cause", context.Cause(first.ctx), listener.ErrTimeLimit)
		assertError(t, "late Accept", first.Accept(), ack.ErrLost)
		assertEqual(t, "attempt", second.Attempt, 2)
		assertEqual(t, "Accept", second.Accept(), nil)
	})
	runWithFakeClock(t, "blocks only its own key", func(t *testing.T) {
		h, ch := newPendingHandler()
		s := newConsumerFixture(t, listener.ByKey).startContainer(h, listener.Concurrency(1))
		s.deliverRecords("a1", "a2", "b1")
		a1, b1 := <-ch, <-ch
		assertEqual(t, "pending values", a1.Value+b1.Value, "a1b1")
		assertEqual(t, "waiting", len(ch), 0)
		assertEqual(t, "Accept", a1.Accept(), nil)
		assertEqual(t, "next", (<-ch).Value, "a2")
	})
	runWithFakeClock(t, "is cancelled when its lock is lost", func(t *testing.T) {
		h, ch := newPendingHandler()
		s := newShareFixture(t).startContainer(h)
		c := s.deliverRecords("a")
		p := <-ch
		s.sink.Lose(c, 0, 1, errFailed)
		assertError(t, "cause", context.Cause(p.ctx), errFailed)
		assertError(t, "Reject", p.Reject(), ack.ErrLost)
		synctest.Wait()
		s.assertDeadLetters()
		assertEqual(t, "in flight", s.Status().InFlight, 0)
	})
}

func TestRelease(t *testing.T) {
	runWithFakeClock(t, "after a delay holds a share record until then", func(t *testing.T) {
		h, ch := newPendingHandler()
		s := newShareFixture(t).startContainer(h)
		s.deliverRecords("a")
		p, startTime := <-ch, time.Now()
		assertEqual(t, "ReleaseAfter", p.ReleaseAfter(time.Minute), nil)
		s.assertOutcome(0, "a")
		assertEqual(t, "Confirm", p.Confirm(t.Context()), nil)
		assertEqual(t, "waited", time.Since(startTime), time.Minute)
		s.assertOutcome(ack.Release, "a")
	})
	runWithFakeClock(t, "in a consumer group keeps the order, up to the limit", func(t *testing.T) {
		var seen recorder
		s := newConsumerFixture(t, listener.ByPartition).startContainer(listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
			seen.add(r.Value + string('0'+rune(r.DeliveryCount)))
			if r.Value == "a" {
				return a.Release()
			}
			return a.Accept()
		}))
		s.deliverRecords("a", "b")
		advanceTime(time.Minute)
		if actual := seen.snapshot(); !slices.Equal(actual, []string{"a1", "a2", "a3", "a4", "a5", "b1"}) {
			t.Errorf("saw %v", actual)
		}
		s.assertDeadLetters("a")
	})
}

func TestExplicitHandlerThatReturnsAnError(t *testing.T) {
	runWithFakeClock(t, "unsettled is retried", func(t *testing.T) {
		s := newShareFixture(t).startContainer(listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
			if r.Attempt == 1 {
				return errFailed
			}
			return a.Accept()
		}))
		s.deliverRecords("a")
		advanceTime(time.Second)
		s.assertOutcome(ack.Accept, "a")
	})
	runWithFakeClock(t, "settled keeps its outcome, and blocks its partition until it returns", func(t *testing.T) {
		var seen recorder
		s := newConsumerFixture(t, listener.ByPartition).startContainer(listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
			seen.add(r.Value)
			assertEqual(t, "Accept", a.Accept(), nil)
			time.Sleep(time.Second)
			return errFailed
		}))
		s.deliverRecords("a", "b")
		s.assertOutcome(ack.Accept, "a")
		assertEqual(t, "started", len(seen.snapshot()), 1)
		advanceTime(time.Minute)
		assertEqual(t, "attempts", len(seen.snapshot()), 2)
	})
}
