package listener_test

import (
	"context"
	"encoding/json"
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

func TestOutage(t *testing.T) {
	t.Parallel()
	failAll := func(seen *recorder) listener.Handler { return newFailingHandler(seen, failWith(errFailed)) }
	runWithFakeClock(t, "is in the status, without the handler's error in JSON", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), failWith(errors.New("secret"))))
		s.deliverRecords(generateValues("!", 100)...)
		advanceTime(10 * time.Second)
		outage := s.Status().Outage
		if !s.hasProblem(listener.Outage) || !outage.IsActive || outage.FailingCount < 10 || outage.ProbeCount < 9 || !outage.NextProbe.After(outage.Since) {
			t.Errorf("status %+v", s.Status())
		}
		if encoded, err := json.Marshal(s.Status()); err != nil || strings.Contains(string(encoded), "secret") {
			t.Errorf("JSON %s, error %v", encoded, err)
		}
		s.deliverRecords("good")
		advanceTime(2 * time.Second)
		s.assertOutcome(ack.Accept, "good")
	})
	runWithFakeClock(t, "ends when its records are gone", func(t *testing.T) {
		s := newConsumerFixture(t, listener.Unordered).startContainer(failAll(new(recorder)))
		s.deliverRecords(generateValues("!", 100)...)
		advanceTime(10 * time.Second)
		s.sink.Revoke(t.Context(), partition0)
		advanceTime(5 * time.Second)
		assertEqual(t, "problem", s.hasProblem(listener.Outage), false)
	})
	runWithFakeClock(t, "is not ended by filtered records", func(t *testing.T) {
		s := newShareFixture(t).startContainer(failAll(new(recorder)), listener.Filter(func(r *listener.Raw) bool { return r.Value[0] == '!' }))
		for _, value := range generateValues("", 200) {
			s.deliverRecords("!"+value, "filtered"+value)
		}
		advanceTime(time.Minute)
		s.assertDeadLetters()
		assertEqual(t, "problem", s.hasProblem(listener.Outage), true)
	})
	runWithFakeClock(t, "is not begun by a rate limit", func(t *testing.T) {
		s := newShareFixture(t).startContainer(failAll(new(recorder)), listener.RateLimit(0.01, 1), listener.TimeLimit(time.Second))
		s.deliverRecords(generateValues("v", 100)...)
		advanceTime(time.Minute)
		assertEqual(t, "is active", s.Status().Outage.IsActive, false)
		assertEqual(t, "has requeues", len(s.eventsOfKind(listener.Retrying)) > 100, true)
	})
	runWithFakeClock(t, "does not delay permanent errors", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), failWith(ack.Permanent(errFailed))))
		values := generateValues("!", 100)
		s.deliverRecords(values...)
		s.assertDeadLetters(values...)
	})
	runWithFakeClock(t, "does not exist with StrictAttempts", func(t *testing.T) {
		var seen recorder
		s := newShareFixture(t).startContainer(failAll(&seen), listener.StrictAttempts(), listener.Attempts(3))
		values := generateValues("!", 100)
		s.deliverRecords(values...)
		advanceTime(2 * time.Second)
		s.assertDeadLetters(values...)
		assertEqual(t, "attempts", len(seen.snapshot()), 300)
	})
	runWithFakeClock(t, "has probes while earlier ones hang", func(t *testing.T) {
		var isDown atomic.Bool
		isDown.Store(true)
		s := newShareFixture(t).startContainer(newFailingHandler(new(recorder), func(context.Context) error {
			if isDown.Load() {
				time.Sleep(10 * time.Second)
				return errFailed
			}
			return nil
		}))
		values := generateValues("!", 500)
		s.deliverRecords(values...)
		advanceTime(2 * time.Minute)
		assertEqual(t, "problem", s.hasProblem(listener.Outage), true)
		isDown.Store(false)
		advanceTime(2 * time.Second)
		assertEqual(t, "problem", s.hasProblem(listener.Outage), false)
		advanceTime(30 * time.Second)
		s.assertOutcome(ack.Accept, values...)
	})
	runWithFakeClock(t, "is not mistaken for bad records on a quiet topic", func(t *testing.T) {
		s := newShareFixture(t).startContainer(failAll(new(recorder)))
		for _, value := range generateValues("!", 10) {
			s.deliverRecords(value)
			advanceTime(6 * time.Second)
			s.assertOutcome(ack.Reject, value)
			advanceTime(6 * time.Minute)
		}
	})
	runWithFakeClock(t, "adds no attempt to a bad record among good ones", func(t *testing.T) {
		var seen recorder
		s := newShareFixture(t).startContainer(failAll(&seen), listener.Attempts(1), listener.Concurrency(1))
		for _, value := range generateValues("", 50) {
			s.deliverRecords("!"+value, "good"+value)
		}
		assertEqual(t, "dead letters", len(s.deadLetters()), 50)
		assertEqual(t, "attempts", len(seen.snapshot()), 100)
	})
	runWithFakeClock(t, "limits a puller whose records time out", func(t *testing.T) {
		s := newShareFixture(t)
		puller, err := listener.NewPuller(t.Context(), source.Wiring{Source: s, Publisher: memoryPublisher{s}, Logger: zap.NewNop()}, listener.TimeLimit(time.Second))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { assertEqual(t, "Close", puller.Close(t.Context()), nil) }()
		pollRecords := func() []listener.Delivery {
			deliveries, err := puller.Poll(t.Context(), 50)
			assertEqual(t, "Poll", err, nil)
			return deliveries
		}
		s.deliverRecords(generateValues("v", 100)...)
		pollRecords()
		advanceTime(time.Minute)
		probes := pollRecords()
		assertEqual(t, "records in a probe", len(probes), 1)
		assertEqual(t, "Accept", probes[0].Accept(), nil)
		synctest.Wait()
		assertEqual(t, "records after the outage", len(pollRecords()), 50)
	})
}
