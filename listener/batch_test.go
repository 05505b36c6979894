package listener_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// newBatchHandler returns a handler that records each batch as one string.
func newBatchHandler[T any](seen *recorder, result func(rs []*listener.Record[T]) error) listener.Batch[T] {
	return func(_ context.Context, rs []*listener.Record[T]) error {
		var values []string
		for _, r := range rs {
			values = append(values, fmt.Sprint(r.Value))
		}
		seen.add(strings.Join(values, ","))
		if result == nil {
			return nil
		}
		return result(rs)
	}
}

func (l *recorder) String() string { return strings.Join(l.snapshot(), " ") }

func TestBatchLimits(t *testing.T) {
	runWithFakeClock(t, "count, then wait", func(t *testing.T) {
		var seen recorder
		s := newShareFixture(t).startContainer(newBatchHandler[string](&seen, nil), listener.BatchLimits(3, 0, time.Second), listener.Concurrency(1))
		s.deliverRecords("a", "b")
		s.deliverRecords("c", "d")
		advanceTime(time.Second - time.Millisecond)
		assertEqual(t, "batches", seen.String(), "a,b,c")
		advanceTime(time.Millisecond)
		assertEqual(t, "batches", seen.String(), "a,b,c d")
	})
	runWithFakeClock(t, "bytes, with a larger record alone", func(t *testing.T) {
		var seen recorder
		s := newShareFixture(t).startContainer(newBatchHandler[string](&seen, nil), listener.BatchLimits(0, 8, time.Hour), listener.Concurrency(1))
		s.deliverRecords("aaa", "bbb", "cccccccccc", "d")
		assertEqual(t, "batches", seen.String(), "aaa,bbb cccccccccc")
	})
}

func TestBatchFailures(t *testing.T) {
	failsOnce := func(rs []*textRecord) error {
		for _, r := range rs {
			if r.Value == "a2" && r.Attempt == 1 {
				return fmt.Errorf("storing: %w", listener.Failed(r, errFailed))
			}
		}
		return nil
	}
	for order, expected := range map[listener.Order]string{
		listener.Unordered:   "a1,a2,a3,b1 a2",
		listener.ByKey:       "a1,a2,a3,b1 a2,a3",
		listener.ByPartition: "a1,a2,a3,b1 a2,a3,b1",
	} {
		runWithFakeClock(t, fmt.Sprint("record error, order ", order), func(t *testing.T) {
			var seen recorder
			newConsumerFixture(t, order).startContainer(newBatchHandler(&seen, failsOnce)).deliverRecords("a1", "a2", "a3", "b1")
			advanceTime(time.Minute)
			assertEqual(t, "batches", seen.String(), expected)
		})
	}
	runWithFakeClock(t, "record error for a record outside the batch accepts nothing", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newBatchHandler(new(recorder), func([]*textRecord) error { return listener.Failed(&textRecord{Offset: 99}, errFailed) }))
		s.deliverRecords("a", "b")
		advanceTime(time.Minute)
		s.assertDeadLetters("a", "b")
	})
	runWithFakeClock(t, "permanent batch error isolates the poison record by bisection", func(t *testing.T) {
		var seen recorder
		s := newShareFixture(t).startContainer(newBatchHandler(&seen, func(rs []*textRecord) error {
			for _, r := range rs {
				if r.Value == "a0321" {
					return ack.Permanent(errors.New("constraint violated"))
				}
			}
			return nil
		}))
		s.deliverRecords(generateValues("a", 500)...)
		advanceTime(time.Minute)
		s.assertDeadLetters("a0321")
		if calls := len(seen.snapshot()); s.Status().Totals.Accepted != 499 || calls > 2*10 {
			t.Errorf("%d calls, totals %+v", calls, s.Status().Totals)
		}
	})
	for order, expected := range map[listener.Order]string{listener.Unordered: "1,3", listener.ByPartition: "1 3"} {
		runWithFakeClock(t, fmt.Sprint("undecodable, order ", order), func(t *testing.T) {
			var seen recorder
			s := newConsumerFixture(t, order).startContainer(newBatchHandler[int](&seen, nil))
			s.deliverRecords("1", "x", "3")
			advanceTime(time.Minute)
			assertEqual(t, "batches", seen.String(), expected)
			s.assertDeadLetters("x")
		})
	}
}

// A handler may stop at a failed record: the records after it are redelivered.
func TestRecordsAfterFailedRecordAreNotAccepted(t *testing.T) {
	stopsAtBad := func(handled *recorder) listener.Batch[string] {
		return func(_ context.Context, rs []*textRecord) error {
			time.Sleep(time.Second)
			for _, r := range rs {
				if r.Value == "bad" {
					return listener.Failed(r, errFailed)
				}
				handled.add(r.Value)
			}
			return nil
		}
	}
	runWithFakeClock(t, "when it is discarded", func(t *testing.T) {
		var handled recorder
		s := newConsumerFixture(t, listener.ByPartition).startContainer(stopsAtBad(&handled), listener.OnFailure(listener.Discard), listener.Attempts(1))
		s.deliverRecords("a", "bad", "c", "d")
		advanceTime(time.Minute)
		assertEqual(t, "handled", handled.String(), "a c d")
	})
	runWithFakeClock(t, "at shutdown", func(t *testing.T) {
		s := newConsumerFixture(t, listener.ByPartition).startContainer(stopsAtBad(new(recorder)))
		s.deliverRecords("a", "bad", "c", "d")
		advanceTime(500 * time.Millisecond)
		s.Stop()
		assertEqual(t, "Run", s.waitForRun(), nil)
		s.assertOutcome(ack.Accept, "a")
		s.assertOutcome(ack.Release, "bad", "c", "d")
	})
}

func TestBatchErrorMarks(t *testing.T) {
	runWithFakeClock(t, "around joined errors apply to each", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newBatchHandler(new(recorder), func(rs []*textRecord) error {
			var errs []error
			for _, r := range rs {
				errs = append(errs, listener.Failed(r, errFailed))
			}
			return ack.Outage(errors.Join(errs...))
		}))
		s.deliverRecords("a", "b")
		advanceTime(time.Minute)
		s.assertOutcome(0, "a", "b")
	})
	runWithFakeClock(t, "on one record do not apply to the others", func(t *testing.T) {
		s := newShareFixture(t).startContainer(newBatchHandler(new(recorder), func(rs []*listener.Record[int]) error {
			if rs[0].Attempt == 1 {
				return listener.Failed(&textRecord{Topic: "other"}, errFailed)
			}
			return nil
		}))
		s.deliverRecords("undecodable", "1")
		advanceTime(time.Minute)
		s.assertDeadLetters("undecodable")
	})
}
