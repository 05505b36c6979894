package dispatch_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// deliverRedelivery delivers value from the share source with deliveryCount.
func (f *delayFixture) deliverRedelivery(value string, deliveryCount int16) {
	chunk := f.newChunk(value)
	chunk.Records[0].DeliveryCount = deliveryCount
	f.sink.Deliver(chunk)
	synctest.Wait()
}

// deliverSuspect delivers value from the delay queue, as an earlier process left it with score.
func (f *delayFixture) deliverSuspect(value string, score int) {
	fixtureQueue{delayFixture: f}.Put(&source.DelayEntry{Record: f.newChunk(value).Records[0], DelayState: source.DelayState{
		SourceTopic: "t", Due: time.Now(), Reason: source.Interrupted, Progress: record.Progress{CrashCount: score},
	}}, func(error) {})
}

// getStoredScore returns the crash score that another process would read for value, or -1 if it has no entry.
func (f *delayFixture) getStoredScore(value string) int {
	return readLocked(f, func() int {
		score, generation := -1, uint64(0)
		for _, entry := range f.entries {
			if string(entry.Record.Value) == value && entry.Generation >= generation {
				score, generation = entry.Progress.CrashCount, entry.Generation
			}
		}
		return score
	})
}

// newTimedHandler returns a handler that takes duration, unless it is cancelled, and then returns err.
func newTimedHandler(calls *callLog, duration time.Duration, err error) listener.Func[string] {
	return func(ctx context.Context, r *textRecord) error {
		calls.addCall(r.Value)
		select {
		case <-ctx.Done():
		case <-time.After(duration):
		}
		return err
	}
}

func TestShareRecordMovesBeforeItsDeliveriesRunOut(t *testing.T) {
	for deliveryCount := int16(1); deliveryCount <= 5; deliveryCount++ {
		for _, writeErr := range []error{nil, record.ErrAuthorization} {
			t.Run(fmt.Sprint(deliveryCount, " ", writeErr), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var calls callLog
					f := startFixture(t, "share", listener.Unordered, newTimedHandler(&calls, 0, nil))
					f.setWriteError(writeErr)
					f.deliverRedelivery("a", deliveryCount)
					advanceTime(time.Second)
					expectedCalls, expectedLetters := "[a]", "[]"
					if deliveryCount == 5 && writeErr != nil {
						expectedCalls, expectedLetters = "[]", "[a]"
					}
					assertEqual(t, "calls", calls.String(), expectedCalls)
					assertEqual(t, "dead letters", f.listDeadLetters(), expectedLetters)
					assertEqual(t, "is moved", len(f.listWritten()) > 0, deliveryCount >= 3 && writeErr == nil)
					assertEqual(t, "entries", f.countEntries(), 0)
				})
			})
		}
	}
}

func TestNoHandlerStartsWhileALateDeliveryMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls callLog
		f := startFixture(t, "share", listener.Unordered, newTimedHandler(&calls, 0, nil))
		advanceTime(time.Minute)
		f.deliverRedelivery("late", 4)
		f.deliverValues("new")
		advanceTime(100 * time.Millisecond)
		assertEqual(t, "calls", calls.String(), "[]")
		advanceTime(time.Second)
		assertEqual(t, "accepted records", f.Status().Totals.Accepted, 2)
	})
}

func TestReleasedRecordReachesItsLimitInTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls callLog
		f := startFixture(t, "share", listener.Unordered, listener.Explicit[string](func(_ context.Context, r *textRecord, a ack.Acknowledgment) error {
			calls.addCall(r.DeliveryCount)
			return a.Release()
		}))
		f.deliverRedelivery("a", 3) // other members have released it twice
		advanceTime(time.Minute)
		assertEqual(t, "delivery counts", calls.String(), "[3 4]")
		assertEqual(t, "dead letters", f.listDeadLetters(), "[a]")
		assertEqual(t, "entries", f.countEntries(), 0)
	})
}

func TestSuspectHasItsScoreStoredFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f *delayFixture
		var scores callLog
		f = startFixture(t, "share", listener.Unordered, listener.Func[string](func(_ context.Context, r *textRecord) error {
			scores.addCall(f.getStoredScore("a"))
			time.Sleep(time.Second)
			scores.addCall(f.getStoredScore("a"))
			if r.Attempt == 1 {
				return errors.New("failed")
			}
			return nil
		}))
		f.deliverSuspect("a", 16)
		advanceTime(time.Minute)
		assertEqual(t, "scores at the start and the end of each attempt", scores.String(), "[32 17 0 0]")
		assertEqual(t, "entries", f.countEntries(), 0)
	})
}

func TestSuspectWithACrashRunsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runningCount, handledCount atomic.Int32
		f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(_ context.Context, r *textRecord) error {
			defer handledCount.Add(1)
			defer runningCount.Add(-1)
			startCount := runningCount.Add(1)
			time.Sleep(100 * time.Millisecond)
			if r.Value[0] == 's' && max(startCount, runningCount.Load()) > 1 {
				t.Errorf("%s ran beside another record", r.Value)
			}
			return nil
		}))
		for _, value := range generateValues("s", 5) {
			f.deliverSuspect(value, 16)
		}
		for _, value := range generateValues("other", 50) {
			f.deliverValues(value)
			advanceTime(30 * time.Millisecond)
		}
		advanceTime(5 * time.Second)
		assertEqual(t, "handled records", handledCount.Load(), 55)
	})
}

func TestSlowSuspectStopsNoOtherRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls callLog
		f := startFixture(t, "share", listener.Unordered, newTimedHandler(&calls, time.Minute, nil))
		f.deliverSuspect("suspect", 32)
		advanceTime(time.Second)
		f.deliverValues("other")
		assertEqual(t, "calls", calls.String(), "[suspect other]")
	})
}

func TestLongJobsWithOneCrashOverlap(t *testing.T) {
	for score, expectedCount := range map[int]int{16: 5, 32: 1} {
		synctest.Test(t, func(t *testing.T) {
			f := startFixture(t, "share", listener.Unordered, newTimedHandler(new(callLog), time.Minute, nil))
			for _, value := range generateValues("job", 5) {
				f.deliverSuspect(value, score)
			}
			advanceTime(30 * time.Second)
			assertEqual(t, fmt.Sprint("running jobs with score ", score), f.Status().Busy, expectedCount)
		})
	}
}

func TestScoreIsClearedOnceTheQueueRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "share", listener.Unordered, newTimedHandler(new(callLog), 100*time.Millisecond, ack.RetryAfter(errors.New("failed"), 14*time.Second)))
		f.deliverSuspect("a", 0)
		advanceTime(50 * time.Millisecond)
		f.setWriteError(record.ErrUnreachable)
		advanceTime(7 * time.Second)
		assertEqual(t, "score while the queue fails", f.getStoredScore("a"), 16)
		f.setWriteError(nil)
		advanceTime(2 * time.Second)
		assertEqual(t, "score", f.getStoredScore("a"), 0)
	})
}

func TestStopDuringAnOutputClearsTheScore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(ctx context.Context, _ *textRecord) error {
			dispatch.TrackOutput(ctx) // it is never confirmed
			return nil
		}))
		f.deliverSuspect("a", 16)
		advanceTime(10 * time.Second)
		assertEqual(t, "Run", f.stop(), nil)
		assertEqual(t, "score", f.getStoredScore("a"), 0)
	})
}

func TestUnconfirmedMoveBlocksHandlersBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls callLog
		f := startFixture(t, "share", listener.Unordered, newTimedHandler(&calls, 0, nil))
		f.setWriteDelay(time.Minute)
		f.deliverRedelivery("late", 4)
		f.deliverRedelivery("final", 5)
		f.deliverValues("new")
		advanceTime(6 * time.Second)
		assertEqual(t, "calls", calls.String(), "[new]")
		assertEqual(t, "dead letters", f.listDeadLetters(), "[final]")
		advanceTime(2 * time.Minute)
		assertEqual(t, "outcome", f.getOutcome("final"), ack.Reject)
	})
}

func TestFinalDeliveryIsMovedAfterAnEarlierFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls callLog
		f := startFixture(t, "share", listener.Unordered, newTimedHandler(&calls, 0, nil))
		f.setWriteError(record.ErrUnreachable)
		f.deliverRedelivery("third", 3)
		advanceTime(time.Second)
		f.setWriteError(nil)
		f.deliverRedelivery("final", 5)
		advanceTime(time.Second)
		assertEqual(t, "calls", calls.String(), "[third final]")
	})
}

func TestFatalScoreDeadLettersWithoutAnAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls callLog
		f := startFixture(t, "share", listener.Unordered, newTimedHandler(&calls, 0, nil))
		f.deliverSuspect("fatal", 48)
		f.deliverSuspect("not fatal", 47)
		advanceTime(time.Second)
		assertEqual(t, "calls", calls.String(), "[not fatal]")
		assertEqual(t, "dead letters", f.listDeadLetters(), "[fatal]")
		_, failure, _ := deadletter.ReadHeaders(readLocked(f, func() []record.Header { return f.deadLetters[0].Headers }))
		assertEqual(t, "exception", failure.Type, "hark.Crashed")
		assertEqual(t, "names the cause", strings.Contains(failure.Message, "crashed"), true)
	})
}

func TestStopRestoresTheScore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "share", listener.Unordered, newTimedHandler(new(callLog), time.Hour, nil), listener.DrainTimeout(time.Millisecond))
		f.deliverSuspect("a", 0)
		advanceTime(100 * time.Millisecond)
		assertEqual(t, "score during the attempt", f.getStoredScore("a"), 16)
		assertEqual(t, "Run", f.stop(), nil)
		assertEqual(t, "score", f.getStoredScore("a"), 0)
	})
}

func TestProbesReachEveryTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "consumer", listener.Unordered, listener.Func[string](func(_ context.Context, r *textRecord) error {
			if r.Value != "b-good" {
				return errors.New("failed")
			}
			return nil
		}), listener.Concurrency(1), listener.FairBy(func(r *listener.Raw) string { return string(r.Key) }))
		f.deliverValues(append(generateValues("a", 20), generateValues("b", 20)...)...)
		advanceTime(time.Minute)
		assertEqual(t, "is an outage", f.Status().Outage.IsActive, true)
		f.deliverValues("b-good")
		advanceTime(2 * time.Second)
		assertEqual(t, "outcome", f.getOutcome("b-good"), ack.Accept)
	})
}

func TestOutageMovesNothingToTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "share", listener.Unordered, newTimedHandler(new(callLog), time.Millisecond, errors.New("failed")))
		f.deliverValues(generateValues("v", 2000)...)
		advanceTime(3 * time.Minute)
		assertEqual(t, "is an outage", f.Status().Outage.IsActive, true)
		assertEqual(t, "entries written", len(f.listWritten()), 0)
		assertEqual(t, "dead letters", f.listDeadLetters(), "[]")
	})
}
