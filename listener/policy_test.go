package listener_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

var errFailed = errors.New("failed")

// newFailingHandler returns a handler that calls fail for values starting with "!".
func newFailingHandler(seen *recorder, fail func(ctx context.Context) error) listener.Func[string] {
	return func(ctx context.Context, r *textRecord) error {
		seen.add(r.Value)
		if r.Value[0] == '!' {
			return fail(ctx)
		}
		return nil
	}
}

func failWith(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func TestDefaultPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		fail func(context.Context) error
		kind string
	}{
		"error":           {failWith(errFailed), "hark.HandlerError"},
		"panic":           {func(context.Context) error { panic("boom") }, "hark.Panic"},
		"goexit":          {func(context.Context) error { runtime.Goexit(); return nil }, "hark.Panic"},
		"typed nil error": {failWith((*url.Error)(nil)), "hark.Panic"},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var seen recorder
			s := newShareFixture(t).startContainer(newFailingHandler(&seen, c.fail), listener.Concurrency(1))
			s.deliverRecords("!bad", "good")
			s.assertOutcome(ack.Accept, "good") // the retry holds no worker
			advanceTime(3500 * time.Millisecond)
			s.assertOutcome(0, "!bad")
			advanceTime(2 * time.Second)
			s.assertOutcome(ack.Reject, "!bad")
			s.assertDeadLetters("!bad")
			assertEqual(t, "attempts", len(seen.snapshot()), 1+5)
			assertEqual(t, "last retry", s.eventsOfKind(listener.Retrying)[3].Record.Attempt, 4)
			_, failure, _ := deadletter.ReadHeaders(s.deadLetters()[0].Headers)
			assertEqual(t, "exception", failure.Type, c.kind)
			assertEqual(t, "topic", s.deadLetters()[0].Topic, "t-dlt")
		})
	}
}

func TestMarkedErrors(t *testing.T) {
	runWithFakeClock(t, "permanent", func(t *testing.T) {
		var seen recorder
		s := newShareFixture(t).startContainer(newFailingHandler(&seen, failWith(fmt.Errorf("wrapped: %w", ack.Permanent(errFailed)))))
		s.deliverRecords("!bad")
		s.assertDeadLetters("!bad")
		assertEqual(t, "attempts", len(seen.snapshot()), 1)
	})
	runWithFakeClock(t, "retry after", func(t *testing.T) {
		var seen recorder
		s := newShareFixture(t).startContainer(newFailingHandler(&seen, failWith(ack.RetryAfter(errFailed, time.Minute))), listener.Attempts(2))
		s.deliverRecords("!bad")
		advanceTime(time.Minute - time.Second)
		assertEqual(t, "attempts", len(seen.snapshot()), 1)
		advanceTime(time.Second)
		s.assertDeadLetters("!bad")
	})
	runWithFakeClock(t, "outage", func(t *testing.T) {
		var down atomic.Bool
		down.Store(true)
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), func(context.Context) error {
			if down.Load() {
				return ack.Outage(errFailed)
			}
			return nil
		}))
		s.deliverRecords("!waits")
		advanceTime(time.Hour)
		assertEqual(t, "stalled", s.hasProblem(listener.PartitionStalled), true)
		down.Store(false)
		advanceTime(15 * time.Second)
		s.assertOutcome(ack.Accept, "!waits")
		assertEqual(t, "stalled", s.hasProblem(listener.PartitionStalled), false)
	})
}

func TestRecoveryPolicies(t *testing.T) {
	runWithFakeClock(t, "discard", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), failWith(errFailed)), listener.OnFailure(listener.Discard), listener.Attempts(1))
		s.deliverRecords("!bad")
		s.assertOutcome(ack.Reject, "!bad")
		s.assertDeadLetters()
		assertEqual(t, "events", len(s.eventsOfKind(listener.Discarded)), 1)
	})
	runWithFakeClock(t, "stop", func(t *testing.T) {
		s := newConsumerFixture(t, listener.ByPartition).startContainer(newFailingHandler(new(recorder), failWith(errFailed)), listener.OnFailure(listener.StopContainer))
		s.deliverRecords("first", "!bad", "behind")
		if err := s.waitForRun(); !errors.Is(err, errFailed) || !strings.Contains(err.Error(), "t/0@1") {
			t.Errorf("Run: %v", err)
		}
		assertEqual(t, "Status.Err", s.Status().Err, s.waitForRun())
		s.assertOutcome(ack.Accept, "first")
		s.assertOutcome(ack.Release, "!bad", "behind")
		s.assertDeadLetters()
	})
}

func TestDeadLetters(t *testing.T) {
	permanent := failWith(ack.Permanent(errFailed))
	runWithFakeClock(t, "that cannot be written stop new work", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), permanent))
		s.setPublishHook(func(listener.Message) error { return errFailed })
		s.deliverRecords("!bad")
		s.deliverRecords("good")
		advanceTime(time.Hour)
		s.assertOutcome(0, "!bad", "good")
		assertEqual(t, "demand", s.sink.Demand(), 0)
		assertEqual(t, "problem", s.hasProblem(listener.DeadLettersFailing), true)
		assertEqual(t, "log lines", s.logs.FilterMessage(string(listener.DeadLettersFailing)).Len(), 1)

		s.setPublishHook(nil)
		advanceTime(3 * time.Second)
		s.assertOutcome(ack.Reject, "!bad")
		s.assertOutcome(ack.Accept, "good")
		assertEqual(t, "problems", len(s.Status().Problems), 0)
	})
	runWithFakeClock(t, "that cannot be written are released at shutdown", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), permanent))
		s.setPublishHook(func(listener.Message) error { return errFailed })
		s.deliverRecords("!bad")
		s.Stop()
		assertEqual(t, "Run", s.waitForRun(), nil)
		s.assertOutcome(ack.Release, "!bad")
	})
	runWithFakeClock(t, "of last deliveries come before any handler, even in a pause", func(t *testing.T) {
		var seen recorder
		s := newShareFixture(t).startContainer(newFailingHandler(&seen, nil))
		s.setPublishHook(func(listener.Message) error { return errFailed })
		c := s.newChunk(0, "fresh", "last")
		c.Records[1].DeliveryCount = 5
		s.sink.Deliver(c)
		advanceTime(time.Second)
		s.Pause()
		s.setPublishHook(nil)
		advanceTime(3 * time.Second)
		s.assertDeadLetters("last")
		assertEqual(t, "handled", len(seen.snapshot()), 0)
	})
	runWithFakeClock(t, "of last deliveries are written during a stop", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newSleepingHandler(10 * time.Second))
		s.deliverRecords("running")
		s.Stop()
		synctest.Wait()
		c := s.newChunk(1, "last")
		c.Records[0].DeliveryCount = 5
		s.sink.Deliver(c)
		assertEqual(t, "Run", s.waitForRun(), nil)
		s.assertDeadLetters("last")
	})
	runWithFakeClock(t, "that fail stop no work once their partition is revoked", func(t *testing.T) {
		s := newConsumerFixture(t, listener.ByPartition).startContainer(newFailingHandler(new(recorder), permanent))
		s.setPublishHook(func(listener.Message) error { return errFailed })
		s.deliverRecords("!bad")
		advanceTime(10 * time.Second)
		s.sink.Revoke(t.Context(), partition0)
		s.deliverRecords("good")
		s.assertOutcome(ack.Accept, "good")
	})
	runWithFakeClock(t, "keep the bytes that a handler replaced", func(t *testing.T) {
		s := newShareFixture(t).startContainer(listener.Func[[]byte](func(_ context.Context, r *listener.Raw) error {
			r.Value, r.Offset = []byte("changed"), 99
			return ack.Permanent(errFailed)
		}))
		s.deliverRecords("raw")
		s.assertDeadLetters("raw")
	})
	runWithFakeClock(t, "are not dead-lettered again by the listener that wrote them", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), permanent))
		s.deliverRecords("!bad")
		again := s.newChunk(0, "!bad again")
		again.Records[0].Topic, again.Records[0].Headers = "t-dlt", s.deadLetters()[0].Headers
		s.sink.Deliver(again)
		synctest.Wait()
		s.assertOutcome(ack.Reject, "!bad again")
		s.assertDeadLetters("!bad")
	})
	runWithFakeClock(t, "are logged without the payload", func(t *testing.T) {
		s := newShareFixture(t).startContainer(listener.Func[time.Time](func(context.Context, *listener.Record[time.Time]) error { return nil }))
		s.deliverRecords(`"secret"`)
		s.assertDeadLetters(`"secret"`)
		if logged := fmt.Sprint(s.logs.FilterMessage(string(listener.DeadLettered)).All()[0].ContextMap()); strings.Contains(logged, "secret") {
			t.Error(logged)
		}
	})
}

func TestTimeLimit(t *testing.T) {
	runWithFakeClock(t, "cancels the handler, whose nil result is then a failure", func(t *testing.T) {
		var cause atomic.Value
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), func(ctx context.Context) error {
			<-ctx.Done()
			cause.Store(context.Cause(ctx))
			return nil
		}), listener.Attempts(1))
		s.deliverRecords("!slow")
		advanceTime(5*time.Minute - time.Second)
		s.assertOutcome(0, "!slow")
		advanceTime(time.Second)
		s.assertDeadLetters("!slow")
		assertEqual(t, "cause", cause.Load().(error), listener.ErrTimeLimit)
	})
	runWithFakeClock(t, "uses no attempt of a handler that returns an outage", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), func(ctx context.Context) error {
			<-ctx.Done()
			return ack.Outage(ctx.Err())
		}), listener.Attempts(1))
		s.deliverRecords("!waits")
		advanceTime(time.Hour)
		s.assertOutcome(0, "!waits")
	})
	runWithFakeClock(t, "abandons a handler that ignores it", func(t *testing.T) {
		unblock := make(chan struct{})
		defer close(unblock)
		s := newConsumerFixture(t, listener.ByPartition).startContainer(newFailingHandler(new(recorder), func(context.Context) error { <-unblock; return nil }),
			listener.Attempts(1), listener.Concurrency(1), listener.TimeLimit(time.Second))
		s.deliverRecords("!stuck", "next")
		advanceTime(6 * time.Second)
		s.assertDeadLetters("!stuck")
		s.assertOutcome(ack.Accept, "next")
	})
}

func TestCircuitBreaker(t *testing.T) {
	for name, order := range map[string]listener.Order{"unordered": listener.Unordered, "by partition": listener.ByPartition} {
		runWithFakeClock(t, "keeps the backlog in an outage, "+name, func(t *testing.T) {
			var down atomic.Bool
			down.Store(true)
			var seen recorder
			s := newConsumerFixture(t, order).startContainer(newFailingHandler(&seen, func(context.Context) error {
				if down.Load() {
					return errFailed
				}
				return nil
			}), listener.CircuitBreaker(listener.Breaker{}))
			s.deliverRecords(generateValues("!", 200)...)
			advanceTime(10 * time.Minute)
			assertEqual(t, "open", s.hasProblem(listener.BreakerOpen), true)
			if lost, attempts := len(s.deadLetters()), len(seen.snapshot()); lost > 1 || attempts > 10+16+120 {
				t.Errorf("%d dead letters after %d attempts", lost, attempts)
			}
			down.Store(false)
			advanceTime(time.Minute)
			assertEqual(t, "in flight", s.Status().InFlight, 0)
			assertEqual(t, "open", s.hasProblem(listener.BreakerOpen), false)
		})
	}
	runWithFakeClock(t, "requests a probe record when it has lost its records", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), failWith(errFailed)), listener.CircuitBreaker(listener.Breaker{}))
		for _, c := range []*source.Chunk{s.deliverRecords(generateValues("!", 12)...), s.deliverRecords("!late")} {
			s.sink.Lose(c, 0, len(c.Records), errFailed)
		}
		advanceTime(time.Minute)
		assertEqual(t, "has a demand", s.sink.Demand() > 0, true)
	})
	runWithFakeClock(t, "dead-letters poison records after the maximum open duration", func(t *testing.T) {
		s := newConsumerFixture(t, listener.ByPartition).startContainer(newFailingHandler(new(recorder), failWith(errFailed)), listener.CircuitBreaker(listener.Breaker{}))
		s.deliverRecords("!1", "!2", "good")
		advanceTime(16 * time.Minute)
		s.assertDeadLetters("!1", "!2")
		s.assertOutcome(ack.Accept, "good")
	})
}
