package listener_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

func newSleepingHandler(d time.Duration) listener.Func[string] {
	return func(context.Context, *textRecord) error {
		time.Sleep(d)
		return nil
	}
}

func TestConcurrencyChangesWhileRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShareFixture(t).startContainer(newSleepingHandler(time.Second))
		assertEqual(t, "initial demand", s.sink.Demand(), 16)
		s.deliverRecords(generateValues("a", 200)...)
		assertEqual(t, "busy", s.Status().Busy, 16)
		assertEqual(t, "SetConcurrency", s.SetConcurrency(40), nil)
		synctest.Wait()
		assertEqual(t, "busy", s.Status().Busy, 40)
		assertEqual(t, "SetConcurrency", s.SetConcurrency(3), nil)
		advanceTime(time.Second)
		assertEqual(t, "busy", s.Status().Busy, 3)
		assertEqual(t, "accepted", s.Status().Totals.Accepted, 40)
		assertError(t, "SetConcurrency(0)", s.SetConcurrency(0), listener.ErrConfig)
	})
}

func TestPrefetchFollowsTheHandlingRate(t *testing.T) {
	for name, c := range map[string]struct {
		handlerDuration      time.Duration
		minQueued, maxQueued int
	}{
		"slow handlers queue nothing":                {10 * time.Second, 0, 0},
		"fast handlers queue a fraction of a second": {5 * time.Millisecond, 3200 / 20, 3200 / 4},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			s := newShareFixture(t).startContainer(newSleepingHandler(c.handlerDuration))
			for round := range 500 {
				if n := s.sink.Demand(); n > 0 {
					s.deliverRecords(generateValues(generateValues("r", 500)[round], n)...)
				}
				advanceTime(7 * time.Millisecond)
			}
			if status := s.Status(); status.InFlight-16 < c.minQueued || status.InFlight-16 > c.maxQueued || status.Busy != 16 {
				t.Errorf("%d in flight, %d busy", status.InFlight, status.Busy)
			}
		})
	}
}

func TestSlowHandlerDoesNotBlockOtherRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), func(context.Context) error { time.Sleep(time.Minute); return nil }))
		s.deliverRecords(generateValues("a", 5000)...) // workers now take many records at once
		s.deliverRecords("before", "!slow", "after")
		advanceTime(10 * time.Millisecond)
		s.assertOutcome(ack.Accept, "before", "after")
		s.assertOutcome(0, "!slow")
	})
}

func TestPause(t *testing.T) {
	runWithFakeClock(t, "from a handler starts no further record", func(t *testing.T) {
		s := newConsumerFixture(t, listener.ByPartition)
		s.startContainer(newFailingHandler(new(recorder), func(context.Context) error { s.Pause(); return nil }))
		s.deliverRecords(generateValues("a", 5000)...)
		s.deliverRecords("!pauses", "next")
		advanceTime(time.Hour)
		s.assertOutcome(0, "next")
		assertEqual(t, "state", s.Status().State, listener.StatePaused)
		assertEqual(t, "problems", len(s.Status().Problems), 0)
		s.Resume()
		synctest.Wait()
		s.assertOutcome(ack.Accept, "next")
	})
	runWithFakeClock(t, "releases prefetched share records, unless their next delivery is the final one", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newSleepingHandler(0))
		s.Pause()
		c := s.newChunk(0, "fresh", "redelivered")
		c.Records[1].DeliveryCount = 4
		s.sink.Deliver(c)
		advanceTime(4 * time.Second)
		s.assertOutcome(0, "fresh")
		advanceTime(2 * time.Second)
		s.assertOutcome(ack.Release, "fresh")
		s.assertOutcome(0, "redelivered")
	})
	runWithFakeClock(t, "of a partition outlives its assignment", func(t *testing.T) {
		s := newConsumerFixture(t, listener.ByPartition).startContainer(newSleepingHandler(0))
		assertEqual(t, "PausePartitions", s.PausePartitions(partition0), nil)
		s.deliverRecords("before")
		s.sink.Revoke(t.Context(), partition0)
		s.sink.Deliver(s.newChunk(1, "other"))
		s.deliverRecords("after")
		s.assertOutcome(ack.Accept, "other")
		s.assertOutcome(0, "after")
		assertEqual(t, "ResumePartitions", s.ResumePartitions(partition0), nil)
		synctest.Wait()
		s.assertOutcome(ack.Accept, "after")
	})
}

func TestStop(t *testing.T) {
	runWithFakeClock(t, "meets its deadline despite a handler that ignores its context", func(t *testing.T) {
		unblock := make(chan struct{})
		defer close(unblock)
		s := newShareFixture(t).startContainer(listener.Func[string](func(ctx context.Context, r *textRecord) error {
			switch r.Value {
			case "stuck":
				<-unblock
			case "cancelled":
				<-ctx.Done()
				return errFailed
			}
			time.Sleep(19 * time.Second)
			return ctx.Err()
		}), listener.Concurrency(3), listener.Attempts(1))
		s.deliverRecords("stuck", "cancelled", "finishes", "queued")
		startTime := time.Now()
		s.Stop()
		assertEqual(t, "Run", s.waitForRun(), nil)
		assertEqual(t, "took", time.Since(startTime).Truncate(time.Second), 20*time.Second)
		s.assertOutcome(ack.Accept, "finishes")
		s.assertOutcome(ack.Release, "stuck", "cancelled", "queued")
		s.assertDeadLetters()
		assertEqual(t, "interrupted", len(s.eventsOfKind(listener.Interrupted)), 2)
	})
	runWithFakeClock(t, "from inside a handler", func(t *testing.T) {
		s := newConsumerFixture(t, listener.ByPartition)
		s.startContainer(newFailingHandler(new(recorder), func(ctx context.Context) error { listener.FromContext(ctx).Stop(); return nil }))
		s.deliverRecords(generateValues("a", 5000)...)
		s.deliverRecords("!stops", "next")
		assertEqual(t, "Run", s.waitForRun(), nil)
		s.assertOutcome(ack.Accept, "!stops")
		s.assertOutcome(ack.Release, "next")
		var kinds []string
		for _, e := range s.events {
			kinds = append(kinds, string(e.Kind))
		}
		assertEqual(t, "events", strings.Join(kinds, " "), "started stopping stopped")
	})
}

func TestRevoke(t *testing.T) {
	runWithFakeClock(t, "does not wait for a backoff", func(t *testing.T) {
		s := newConsumerFixture(t, listener.ByKey).startContainer(newFailingHandler(new(recorder), failWith(ack.RetryAfter(errFailed, time.Minute))))
		s.deliverRecords("!1", "!2", "a")
		startTime := time.Now()
		s.sink.Revoke(t.Context(), partition0)
		assertEqual(t, "took", time.Since(startTime), 0)
		s.assertOutcome(ack.Release, "!1", "!2")
	})
	runWithFakeClock(t, "of a lost partition discards later results", func(t *testing.T) {
		s := newConsumerFixture(t, listener.Unordered).startContainer(listener.Func[string](func(_ context.Context, r *textRecord) error {
			time.Sleep(time.Minute)
			if r.Value == "fails" {
				return ack.Permanent(errFailed)
			}
			return nil
		}))
		s.deliverRecords("succeeds", "fails")
		s.sink.Abandon(errFailed, partition0)
		advanceTime(time.Hour)
		s.assertOutcome(ack.Release, "succeeds", "fails")
		s.assertDeadLetters()
	})
}

func TestEvents(t *testing.T) {
	runWithFakeClock(t, "report idle periods", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newSleepingHandler(90*time.Second), listener.IdleAfter(time.Minute))
		s.deliverRecords("a")
		advanceTime(2 * time.Minute)
		assertEqual(t, "idle events", len(s.eventsOfKind(listener.Idle)), 0)
		advanceTime(91 * time.Second)
		assertEqual(t, "idle events", len(s.eventsOfKind(listener.Idle)), 2)
	})
	runWithFakeClock(t, "that wait for a stuck observer are a problem", func(t *testing.T) {
		unblock := make(chan struct{})
		defer close(unblock)
		s := newShareFixture(t).startContainer(newSleepingHandler(0), listener.SettledEvents(), listener.OnEvent(func(listener.Event) { <-unblock }))
		s.deliverRecords(generateValues("a", 10_000)...)
		advanceTime(6 * time.Minute)
		assertEqual(t, "problem", s.hasProblem(listener.ObserversStuck), true)
	})
	runWithFakeClock(t, "all reach a slow observer, also after it panics", func(t *testing.T) {
		var waiting atomic.Int64
		s := newShareFixture(t)
		s.startContainer(newSleepingHandler(0), listener.SettledEvents(), listener.OnEvent(func(e listener.Event) {
			time.Sleep(time.Millisecond)
			if e.Kind == listener.Started {
				panic("boom")
			}
			waiting.Store(max(waiting.Load(), int64(e.Container.Status().InFlight)))
		}))
		s.deliverRecords(generateValues("a", 20_000)...)
		advanceTime(time.Minute)
		assertEqual(t, "events", len(s.eventsOfKind(listener.Settled)), 20_000)
		assertEqual(t, "handlers were blocked", waiting.Load() > 0, true)
	})
}

func TestConcurrentRunReturnsErrRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assertError(t, "Run", newShareFixture(t).startContainer(newSleepingHandler(0)).Run(t.Context()), listener.ErrRunning)
	})
}

func TestDecoderTypeMismatchIsConfigError(t *testing.T) {
	type order struct{ ID int }
	s := newShareFixture(t)
	_, err := listener.New(source.Wiring{Source: s, Publisher: memoryPublisher{s}, Logger: zap.NewNop()},
		listener.Func[order](func(context.Context, *listener.Record[order]) error { return nil }), listener.Decode(listener.JSON[*order]))
	if !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), "*listener_test.order") {
		t.Errorf("unexpected result: %v", err)
	}
}
