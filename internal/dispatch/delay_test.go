package dispatch_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

var errFailed = errors.New("failed")

func TestSnoozeUsesNoAttemptAndLeavesTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log callLog
		start, snoozeCount := time.Now(), 0
		f := startFixture(t, "consumer", listener.ByPartition, listener.Func[string](func(_ context.Context, r *textRecord) error {
			if r.Value != "snoozed" {
				return nil
			}
			if elapsed := time.Since(start); elapsed < time.Duration(snoozeCount)*time.Hour || r.Attempt != 1 || r.DeliveryCount != 1 {
				t.Errorf("after %d snoozes and %v: attempt %d, delivery %d", snoozeCount, elapsed, r.Attempt, r.DeliveryCount)
			}
			if snoozeCount < 20 {
				snoozeCount++
				return ack.Snooze(time.Hour)
			}
			log.addCall(r)
			return nil
		}))
		f.deliverValues("snoozed", "next")
		assertEqual(t, "before the entry is confirmed", f.listSettled(), "[next:accept]")
		advanceTime(time.Second)
		assertEqual(t, "settled", f.listSettled(), "[next:accept snoozed:accept]")
		advanceTime(21 * time.Hour)
		assertEqual(t, "the last call", log.String(), "[t/0@0]")
		assertEqual(t, "entries", f.countEntries(), 0)
		assertEqual(t, "totals", f.Status().Totals, listener.Totals{Received: 22, Accepted: 2, Delayed: 20})
		last := f.listWritten()[19]
		assertEqual(t, "the last entry", fmt.Sprint(last.Generation, last.Reason, last.SourceTopic, last.TopicID[0]), "19 snoozedt7")
	})
}

func TestSnoozeInABatchAffectsOnlyItsRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log callLog
		f := startFixture(t, "consumer", listener.ByPartition, listener.Batch[string](func(_ context.Context, rs []*textRecord) error {
			if log.addCall(rs) == 1 {
				return listener.Failed(rs[1], ack.Snooze(time.Minute))
			}
			return nil
		}))
		f.deliverValues("a", "b", "c")
		advanceTime(2 * time.Minute)
		assertEqual(t, "batches", log.String(), "[[t/0@0 t/0@1 t/0@2] [t/0@1]]")
		assertEqual(t, "retries", f.Status().Totals.Retries, 0)
	})
}

func TestSnoozeWaitsInPlaceUntilTheQueueWorks(t *testing.T) {
	for _, writeErr := range []error{record.ErrAuthorization, record.ErrTooLarge} {
		synctest.Test(t, func(t *testing.T) {
			var log callLog
			start := time.Now()
			f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(context.Context, *textRecord) error {
				if log.addCall(time.Since(start).Round(time.Second)) == 1 {
					return ack.Snooze(time.Hour)
				}
				return nil
			}))
			f.setWriteError(writeErr)
			f.deliverValues("a")
			advanceTime(time.Minute)
			assertEqual(t, "outcome while the queue fails", f.getOutcome("a"), 0)
			f.setWriteError(nil)
			advanceTime(time.Minute)
			assertEqual(t, "has an entry", f.countEntries() == 1, !errors.Is(writeErr, record.ErrTooLarge))
			advanceTime(time.Hour)
			assertEqual(t, "calls", log.String(), "[0s 1h0m0s]")
			assertEqual(t, "outcome", f.getOutcome("a"), ack.Accept)
		})
	}
}

func TestFailingEntryWaitsForTheRecordsOfAnAssignment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log callLog
		f := startFixture(t, "consumer", listener.ByKey, listener.Func[string](func(context.Context, *textRecord) error {
			if log.addCall() == 1 {
				return ack.Snooze(0)
			}
			return errFailed
		}))
		f.deliverValues("a")
		advanceTime(45 * time.Second)
		assertEqual(t, "dead letters before the assignment", f.listDeadLetters(), "[]")
		f.sink.Emit(monitor.Event{Kind: monitor.Assigned})
		advanceTime(15 * time.Second)
		assertEqual(t, "dead letters once no other record has come", f.listDeadLetters(), "[a]")
	})
}

func TestSnoozeAboveTheLimitIsDeadLettered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(context.Context, *textRecord) error {
			return ack.Snooze(record.MaxDelay + 1)
		}))
		f.deliverValues("a")
		advanceTime(time.Second)
		assertEqual(t, "dead letters", f.listDeadLetters(), "[a]")
	})
}

func TestNotBeforeHeader(t *testing.T) {
	for _, order := range []listener.Order{listener.ByPartition, listener.ByKey, listener.Unordered} {
		synctest.Test(t, func(t *testing.T) {
			var log callLog
			start := time.Now()
			f := startFixture(t, "consumer", order, listener.Func[string](func(_ context.Context, r *textRecord) error {
				log.addCall(r.Value, " ", time.Since(start).Round(10*time.Millisecond))
				return nil
			}), listener.Concurrency(1))
			chunk := f.newChunk("k-day", "k-soon", "k-rfc", "k-past", "k-text", "k-seconds", "k-century", "k-none")
			for i, value := range [][]byte{
				record.FormatNotBefore(start.Add(24 * time.Hour)), record.FormatNotBefore(start.Add(50 * time.Millisecond)),
				start.Add(time.Hour).AppendFormat(nil, time.RFC3339), record.FormatNotBefore(start.Add(-time.Hour)),
				[]byte("tomorrow"), fmt.Append(nil, start.Add(time.Hour).Unix()), record.FormatNotBefore(start.AddDate(100, 0, 0)),
			} {
				chunk.Records[i].Headers = []record.Header{{Key: record.NotBeforeHeader, Value: value}}
			}
			f.sink.Deliver(chunk)
			advanceTime(25 * time.Hour)
			assertEqual(t, "calls", log.String(), "[k-past 0s k-none 0s k-soon 50ms k-rfc 1h0m0s k-day 24h0m0s]")
			assertEqual(t, "dead letters", f.Status().Totals.DeadLetters, 3)
			assertEqual(t, "in flight", f.Status().InFlight, 0)
		})
	}
}

func (f *delayFixture) deliverScheduled(delay time.Duration, values ...string) {
	chunk := f.newChunk(values...)
	for i := range chunk.Records {
		chunk.Records[i].Headers = []record.Header{{Key: record.NotBeforeHeader, Value: record.FormatNotBefore(time.Now().Add(delay))}}
	}
	f.sink.Deliver(chunk)
}

func TestScheduledRecordLeavesTheOrderOfOthersIntact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log callLog
		f := startFixture(t, "consumer", listener.ByKey, listener.Func[string](func(_ context.Context, r *textRecord) error {
			if r.Value == "k-slow" {
				time.Sleep(time.Second)
			}
			log.addCall(r.Value)
			return nil
		}))
		f.deliverValues("k-slow")
		f.deliverScheduled(time.Minute, "k-scheduled")
		f.deliverValues("k-next")
		advanceTime(time.Hour)
		assertEqual(t, "calls", log.String(), "[k-slow k-next k-scheduled]")
	})
}

func TestRecordsThatBecomeDueInAPausedPartitionRunOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "consumer", listener.Unordered, listener.Func[string](func(context.Context, *textRecord) error { return nil }))
		_ = f.PausePartitions(listener.TopicPartition{Topic: "t"})
		f.deliverScheduled(50*time.Millisecond, "a", "b")
		advanceTime(time.Second)
		_ = f.ResumePartitions(listener.TopicPartition{Topic: "t"})
		advanceTime(time.Second)
		assertEqual(t, "totals", f.Status().Totals, listener.Totals{Received: 2, Accepted: 2})
	})
}

func TestPausedPartitionHoldsItsEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log callLog
		f := startFixture(t, "consumer", listener.ByPartition, listener.Func[string](func(context.Context, *textRecord) error {
			if log.addCall("call") == 1 {
				return ack.Snooze(time.Minute)
			}
			return nil
		}))
		f.deliverValues("a")
		_ = f.PausePartitions(listener.TopicPartition{Topic: "t"})
		advanceTime(time.Hour)
		assertEqual(t, "while paused", log.String(), "[call]")
		_ = f.ResumePartitions(listener.TopicPartition{Topic: "t"})
		advanceTime(11 * time.Second)
		assertEqual(t, "after the pause", log.String(), "[call call]")
	})
}

// newLongJobHandler runs the record "long" for duration, and logs how that call ends.
func newLongJobHandler(log *callLog, duration time.Duration) listener.Handler {
	return listener.Func[string](func(ctx context.Context, r *textRecord) error {
		if r.Value == "long" {
			select {
			case <-time.After(duration):
			case <-ctx.Done():
			}
			log.addCall(ctx.Err())
		}
		return nil
	})
}

func TestJobThatBlocksTheWindowGetsALease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log callLog
		f := startFixture(t, "share", listener.Unordered, newLongJobHandler(&log, time.Minute))
		f.deliverValues("long")
		f.deliverValues(generateValues("a", 900)...)
		advanceTime(2 * time.Second)
		assertEqual(t, "entries while the window has room", f.countEntries(), 0)

		f.deliverValues(generateValues("b", 900)...)
		advanceTime(200 * time.Millisecond)
		assertEqual(t, "outcome in the source", f.getOutcome("long"), ack.Accept)
		assertEqual(t, "reason", f.listWritten()[0].Reason, source.Running)

		f.sink.Abandon(errFailed, record.TopicPartition{Topic: "t"})
		advanceTime(time.Minute)
		assertEqual(t, "calls", log.String(), "[<nil>]")
		assertEqual(t, "entries", f.countEntries(), 0)
		assertEqual(t, "accepted", f.Status().Totals.Accepted, 1801)
	})
}

func TestLongJobIsLeasedOnlyWhereThereIsNoOrder(t *testing.T) {
	for order, expectedCount := range map[listener.Order]int{listener.Unordered: 1, listener.ByKey: 0, listener.ByPartition: 0} {
		synctest.Test(t, func(t *testing.T) {
			var log callLog
			f := startFixture(t, "consumer", order, newLongJobHandler(&log, 4*time.Minute))
			f.deliverValues("long")
			advanceTime(20 * time.Second)
			assertEqual(t, "entries", f.countEntries(), expectedCount)
			assertEqual(t, "stop", f.stop(), nil)
			assertEqual(t, "entries after the job was interrupted", f.countEntries(), expectedCount)
		})
	}
}

func TestLeaseThatIsConfirmedAfterItsTaskHasEnded(t *testing.T) {
	for _, isLost := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			finish := make(chan struct{})
			f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(context.Context, *textRecord) error {
				<-finish
				return nil
			}))
			chunk := f.newChunk("long")
			f.sink.Deliver(chunk)
			advanceTime(15*time.Second + writeLatency/2)
			f.Pause()
			if isLost {
				f.sink.Lose(chunk, 0, 1, errFailed)
			}
			close(finish)
			advanceTime(time.Second)
			assertEqual(t, "entries written", len(f.listWritten()), 1)
			// Another member may rely on the entry of a record that was not handled here.
			assertEqual(t, "the entry remains", f.countEntries() == 1, isLost)
		})
	}
}

func TestReleaseDuringALeaseWriteGoesToTheLeaseOrTheSource(t *testing.T) {
	for _, testCase := range []struct {
		writeErr        error
		expectedOutcome ack.Outcome
		expectedCalls   string
	}{{nil, ack.Accept, "[long long]"}, {errFailed, ack.Release, "[long]"}} {
		synctest.Test(t, func(t *testing.T) {
			var calls callLog
			f := startFixture(t, "share", listener.Unordered, listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
				if calls.addCall(r.Value) > 1 {
					return a.Accept()
				}
				time.Sleep(20 * time.Second)
				return a.Release()
			}))
			f.setWriteDelay(10 * time.Second)
			f.setWriteError(testCase.writeErr)
			f.deliverValues("long")
			advanceTime(21 * time.Second)
			assertEqual(t, "outcome in the source during the write", f.getOutcome("long"), 0)
			advanceTime(time.Minute)
			assertEqual(t, "outcome in the source", f.getOutcome("long"), testCase.expectedOutcome)
			assertEqual(t, "calls", calls.String(), testCase.expectedCalls)
			assertEqual(t, "entries", f.countEntries(), 0)
		})
	}
}

func TestLongWaitsMoveWithTheirCounts(t *testing.T) {
	for name, testCase := range map[string]struct {
		handler  func(log *callLog) listener.Handler
		expected string
	}{
		"RetryAfter": {func(log *callLog) listener.Handler {
			return listener.Func[string](func(_ context.Context, r *textRecord) error {
				log.addCall(r.Attempt)
				return ack.RetryAfter(errFailed, 10*time.Minute)
			})
		}, "[1 2 3 4 5]"},
		"ReleaseAfter": {func(log *callLog) listener.Handler {
			return listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
				log.addCall(r.DeliveryCount)
				return a.ReleaseAfter(10 * time.Minute)
			})
		}, "[1 2 3 4]"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log callLog
				f := startFixture(t, "share", listener.Unordered, testCase.handler(&log))
				f.deliverValues("a")
				advanceTime(9 * time.Minute)
				assertEqual(t, "outcome in the source", f.getOutcome("a"), ack.Accept)
				assertEqual(t, "calls before the due time", log.String(), "[1]")
				advanceTime(time.Hour)
				assertEqual(t, "calls", log.String(), testCase.expected)
				assertEqual(t, "dead letters", f.listDeadLetters(), "[a]")
				assertEqual(t, "entries", f.countEntries(), 0)
			})
		})
	}
}

func TestDrainTimeoutInterruptsAHandlerDuringItsLeaseWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls callLog
		start := time.Now()
		f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(ctx context.Context, _ *textRecord) error {
			<-ctx.Done()
			calls.addCall(time.Since(start).Round(time.Second))
			return ctx.Err()
		}), listener.DrainTimeout(time.Second))
		f.setWriteDelay(time.Minute)
		f.deliverValues("long")
		advanceTime(20 * time.Second)
		f.Stop()
		advanceTime(1100 * time.Millisecond)
		assertEqual(t, "interruptions", calls.String(), "[21s]")
		assertEqual(t, "outcome", f.getOutcome("long"), ack.Release)
	})
}

func TestStopRetriesTheWriteOfASnooze(t *testing.T) {
	for writeErr, expected := range map[error]ack.Outcome{nil: ack.Accept, errFailed: ack.Release} {
		synctest.Test(t, func(t *testing.T) {
			f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(context.Context, *textRecord) error {
				return ack.Snooze(5 * time.Second)
			}))
			f.setWriteError(errFailed)
			f.deliverValues("a")
			advanceTime(time.Second)
			f.setWriteError(writeErr)
			assertEqual(t, "result of Run", f.stop(), nil)
			assertEqual(t, "outcome", f.getOutcome("a"), expected)
			assertEqual(t, "has an entry", f.countEntries() == 1, writeErr == nil)
		})
	}
}
