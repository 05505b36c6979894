package listener_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// controlFixture is a memoryFixture whose test acts as the control agent.
type controlFixture struct {
	*memoryFixture
	target atomic.Pointer[source.ControlTarget] // nil until the container calls the agent
}

func startControlled(s *memoryFixture, h listener.Handler, opts ...listener.Option) *controlFixture {
	f := &controlFixture{memoryFixture: s}
	agent := func(ctx context.Context, _ string, _ source.Publisher, target source.ControlTarget) {
		f.target.Store(&target)
		<-ctx.Done()
	}
	core, logs := observer.New(zap.InfoLevel)
	container, err := listener.New(source.Wiring{Source: s, Publisher: memoryPublisher{s}, Logger: zap.New(core), ControlAgent: agent}, h, opts...)
	if err != nil {
		s.t.Fatal(err)
	}
	s.Container, s.logs = container, logs
	result := make(chan error, 1)
	go func() { result <- s.Run(s.t.Context()) }()
	s.t.Cleanup(func() {
		if err := <-result; err != nil {
			s.t.Error(err)
		}
		time.Sleep(24 * time.Hour) // for abandoned handlers
	})
	synctest.Wait()
	return f
}

// requestSkip returns the outcomes of a request, in the 10 seconds after it.
func (f *controlFixture) requestSkip(offset int64, heldBefore time.Time) string {
	target, requestID := *f.target.Load(), fmt.Sprint(time.Now())
	for range 2 { // a request is repeated
		target.SkipRecord(requestID, record.Position{Topic: "t", Offset: offset}, heldBefore)
	}
	advanceTime(10 * time.Second)
	var outcomes []source.SkipOutcome
	for _, result := range target.TakeUpdate().Results {
		outcomes = append(outcomes, result.Outcome)
	}
	return fmt.Sprint(slices.Compact(outcomes))
}

// handleBadWith accepts every record but "bad".
func handleBadWith(handle func(context.Context) error) listener.Func[string] {
	return func(ctx context.Context, r *textRecord) error {
		if r.Value == "bad" {
			return handle(ctx)
		}
		return nil
	}
}

func failWithOutage(context.Context) error { return ack.Outage(errors.New("no connection")) }

func waitForCancellation(ctx context.Context) error {
	<-ctx.Done()
	return nil // the result is void
}

func TestStuckRecordIsNamedInStatusAndLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attemptCount atomic.Int32
		f := startControlled(newConsumerFixture(t, listener.ByPartition), handleBadWith(func(ctx context.Context) error {
			attemptCount.Add(1)
			return failWithOutage(ctx)
		}))
		f.deliverRecords("a", "bad", "c")
		advanceTime(5 * time.Second)
		assertEqual(t, "stuck after 5 seconds", f.hasProblem(listener.RecordStuck), false)
		assertEqual(t, "the agent is idle after 5 seconds", f.target.Load() == nil, true)

		advanceTime(35 * time.Second)
		oldest := f.Status().Oldest
		if oldest == nil || oldest.Offset != 1 || oldest.Age < 39*time.Second || oldest.Attempts != int(attemptCount.Load()) || oldest.State != "retrying" || !oldest.IsStuck {
			t.Fatalf("the oldest record is %+v after %d attempts", oldest, attemptCount.Load())
		}
		warnings := f.logs.FilterMessage(string(listener.RecordStuck)).FilterField(zap.String("subject", "t/0@1"))
		assertEqual(t, "warnings", warnings.Len(), 1)

		assertEqual(t, "outcomes", f.requestSkip(1, time.Now()), "[started dead-lettered]")
		assertEqual(t, "stuck after the skip", f.hasProblem(listener.RecordStuck), false)
		assertEqual(t, "oldest after the skip", f.Status().Oldest, nil)
		assertEqual(t, "idle after the skip", (*f.target.Load()).TakeUpdate().IsIdle, true)
		_, failure, _ := deadletter.ReadHeaders(f.deadLetters()[0].Headers)
		assertEqual(t, "failure", failure.Type+": "+failure.Message, "hark.Skipped: skipped by an operator; the last attempt failed: no connection")
	})
}

func TestDeliberateWaitsAreNotStuck(t *testing.T) {
	for name, test := range map[string]struct {
		handler listener.Func[string]
		options []listener.Option
	}{
		"long job":   {handleBadWith(waitForCancellation), []listener.Option{listener.TimeLimit(time.Hour)}},
		"RetryAfter": {handleBadWith(func(context.Context) error { return ack.RetryAfter(errors.New("busy"), time.Hour) }), nil},
		"snooze":     {handleBadWith(func(context.Context) error { return ack.Snooze(5 * time.Second) }), nil},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			f := startControlled(newConsumerFixture(t, listener.Unordered), test.handler, test.options...)
			f.deliverRecords("bad")
			for _, value := range generateValues("v", 20) {
				advanceTime(30 * time.Second)
				f.deliverRecords(value)
				assertEqual(t, "problems", fmt.Sprint(f.Status().Problems), "[]")
			}
			if target := f.target.Load(); target != nil {
				assertEqual(t, "reported as stuck", (*target).TakeUpdate().Records[0].IsStuck, false)
				assertEqual(t, "log lines", f.logs.FilterMessage("oldest unsettled record").Len(), 1)
			}
		})
	}
}

func TestSkipDeadLettersARecordInAnyState(t *testing.T) {
	pending := listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
		if r.Value == "bad" {
			return nil
		}
		return a.Accept()
	})
	batch := listener.Batch[string](func(ctx context.Context, records []*textRecord) error {
		if records[0].Value == "bad" {
			return waitForCancellation(ctx)
		}
		return nil
	})
	for name, handler := range map[string]listener.Handler{
		"running": handleBadWith(waitForCancellation),
		"ignoring its context": handleBadWith(func(context.Context) error {
			time.Sleep(time.Hour)
			return nil
		}),
		"outage":     handleBadWith(failWithOutage),
		"RetryAfter": handleBadWith(func(context.Context) error { return ack.RetryAfter(errors.New("busy"), time.Hour) }),
		"pending":    pending,
		"batch":      batch,
	} {
		for _, order := range []listener.Order{listener.ByPartition, listener.Unordered} {
			runWithFakeClock(t, fmt.Sprint(name, "/", order), func(t *testing.T) {
				f := startControlled(newConsumerFixture(t, order), handler, listener.Concurrency(1))
				f.deliverRecords("bad", "b", "c")
				advanceTime(12 * time.Second)
				assertEqual(t, "outcomes", f.requestSkip(0, time.Now()), "[started dead-lettered]")
				f.assertDeadLetters("bad")
				f.assertOutcome(ack.Reject, "bad")
				f.assertOutcome(ack.Accept, "b", "c")
			})
		}
	}
}

func TestSkipLeavesOtherRecordsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startControlled(newConsumerFixture(t, listener.ByPartition), handleBadWith(waitForCancellation), listener.OnFailure(listener.Discard))
		beforeDelivery := time.Now()
		f.deliverRecords("a", "bad", "c")
		advanceTime(12 * time.Second)
		assertEqual(t, "a settled record", f.requestSkip(0, time.Now()), "[]")
		assertEqual(t, "a record that arrived after the request", f.requestSkip(1, beforeDelivery), "[]")
		assertEqual(t, "a successor", f.requestSkip(2, time.Now()), "[blocked]")
		f.assertOutcome(0, "bad", "c")
		assertEqual(t, "with Discard", f.requestSkip(1, time.Now()), "[started discarded]")
		f.assertOutcome(ack.Accept, "a", "c")
	})
}

func TestSkipIsConfirmedOnlyAfterItsDeadLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startControlled(newShareFixture(t), handleBadWith(waitForCancellation))
		f.setPublishHook(func(listener.Message) error { return errors.New("denied") })
		f.deliverRecords("bad")
		advanceTime(12 * time.Second)
		assertEqual(t, "while the write fails", f.requestSkip(0, time.Now()), "[started]")
		assertEqual(t, "another request", f.requestSkip(0, time.Now()), "[writing]")
		f.assertOutcome(0, "bad")
		f.sink.Abandon(errors.New("lost"), partition0)
		assertEqual(t, "after the partition is lost", f.requestSkip(0, time.Now()), "[interrupted]")
	})
}
