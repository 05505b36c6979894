package listener_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// pollRecords starts a puller, polls values in one call and accepts the first. It must be
// called in a synctest bubble.
func pollRecords(t *testing.T, values []string) (*memoryFixture, *listener.Puller, []listener.Delivery) {
	t.Helper()
	f := newConsumerFixture(t, listener.ByPartition)
	wiring := source.Wiring{Source: f, Publisher: memoryPublisher{f}, Logger: zap.NewNop()}
	puller, err := listener.NewPuller(t.Context(), wiring, listener.TimeLimit(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { assertEqual(t, "Close", puller.Close(context.Background()), nil) })
	f.deliverRecords(values...)
	deliveries, err := puller.Poll(t.Context(), len(values))
	if err != nil || len(deliveries) != len(values) {
		t.Fatalf("%d records, error %v", len(deliveries), err)
	}
	assertEqual(t, "first Accept", deliveries[0].Accept(), nil)
	return f, puller, deliveries
}

func TestLargePollSettlesLikeASmallOne(t *testing.T) {
	values := generateValues("v", 100)
	runWithFakeClock(t, "an acceptance reaches the source while the others are pending", func(t *testing.T) {
		f, puller, deliveries := pollRecords(t, values)
		advanceTime(5 * time.Millisecond)
		f.assertOutcome(ack.Accept, values[0])
		assertEqual(t, "second Accept", errors.Is(deliveries[0].Accept(), ack.ErrSettled), true)
		assertEqual(t, "in flight", puller.Container().Status().InFlight, 99)
	})
	runWithFakeClock(t, "the last acceptance does not wait", func(t *testing.T) {
		f, _, deliveries := pollRecords(t, values)
		for _, d := range deliveries[1:] {
			assertEqual(t, "Accept", d.Accept(), nil)
		}
		f.assertOutcome(ack.Accept, values...)
	})
	runWithFakeClock(t, "Confirm and Status do not wait", func(t *testing.T) {
		f, puller, deliveries := pollRecords(t, values)
		assertEqual(t, "Confirm", deliveries[0].Confirm(t.Context()), nil)
		f.assertOutcome(ack.Accept, values[0])
		assertEqual(t, "Accept", deliveries[1].Accept(), nil)
		assertEqual(t, "accepted", puller.Container().Status().Totals.Accepted, 2)
	})
	runWithFakeClock(t, "a rejection and a release", func(t *testing.T) {
		f, puller, deliveries := pollRecords(t, values)
		assertEqual(t, "Reject and Release", errors.Join(deliveries[1].Reject(), deliveries[2].Release()), nil)
		synctest.Wait()
		f.assertDeadLetters(values[1])
		again, err := puller.Poll(t.Context(), 100)
		if err != nil || len(again) != 1 || again[0].Offset != 2 || again[0].DeliveryCount != 2 {
			t.Errorf("polled %v, error %v", again, err)
		}
	})
	runWithFakeClock(t, "a lost partition", func(t *testing.T) {
		f, _, deliveries := pollRecords(t, values)
		f.sink.Abandon(errFailed, partition0)
		assertEqual(t, "late Accept", errors.Is(deliveries[1].Accept(), ack.ErrLost), true)
		f.assertOutcome(ack.Accept, values[0])
		f.assertOutcome(ack.Release, values[1:]...)
	})
	runWithFakeClock(t, "the attempt timeout", func(t *testing.T) {
		_, _, deliveries := pollRecords(t, values)
		advanceTime(time.Minute)
		assertEqual(t, "late Accept", errors.Is(deliveries[1].Accept(), listener.ErrTimeLimit), true)
	})
}
