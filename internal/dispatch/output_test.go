package dispatch_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// outputRecorder is a handler that starts one write for each record whose value ends with "+".
type outputRecorder struct {
	callLog
	observers sync.Map // the latest source.WriteObserver of each value
}

func (o *outputRecorder) handleRecord(ctx context.Context, r *textRecord) error {
	o.addCall(r.Value)
	if r.Value[len(r.Value)-1] == '+' {
		o.observers.Store(r.Value, dispatch.TrackOutput(ctx))
	}
	return nil
}

func (o *outputRecorder) getObserver(value string) source.WriteObserver {
	observer, _ := o.observers.Load(value)
	return observer.(source.WriteObserver)
}

func (o *outputRecorder) completeWrite(value string, err error) {
	o.getObserver(value).Complete(err)
	synctest.Wait()
}

// startRecorder delivers values one at a time, so that each has its own work unit.
func startRecorder(t *testing.T, order listener.Order, values ...string) (*delayFixture, *outputRecorder) {
	o := new(outputRecorder)
	f := startFixture(t, "consumer", order, listener.Func[string](o.handleRecord))
	for _, value := range values {
		f.deliverValues(value)
	}
	return f, o
}

func TestSuccessorsRunDuringAWriteAndAreSettledAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, o := startRecorder(t, listener.ByPartition, "a+", "b", "c+", "d+")
		assertEqual(t, "calls", o.String(), "[a+ b c+ d+]")
		o.completeWrite("c+", nil)
		assertEqual(t, "settled before the first write", f.listSettled(), "[]")
		o.completeWrite("a+", nil)
		assertEqual(t, "settled", f.listSettled(), "[a+:accept b:accept c+:accept]")
		o.completeWrite("d+", nil)
		assertEqual(t, "in flight", f.Status().InFlight, 0)
	})
}

func TestRefusedOutputDeadLettersOnlyItsRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, o := startRecorder(t, listener.ByPartition)
		f.deliverValues(generateValues("warm-up", 100)...) // so that the next records share a work unit
		f.mu.Lock()
		f.settled = nil
		f.mu.Unlock()
		f.deliverValues("a+", "b+", "c+")
		o.completeWrite("b+", record.ErrTooLarge)
		o.completeWrite("c+", nil)
		o.completeWrite("a+", nil)
		advanceTime(time.Second)
		assertEqual(t, "settled", f.listSettled(), "[a+:accept b+:reject c+:accept]")
		assertEqual(t, "dead letters", f.listDeadLetters(), "[b+]")
	})
}

func TestRetriedOutputIsAProblemUntilItIsConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, o := startRecorder(t, listener.Unordered, "a+", "b")
		o.getObserver("a+").ObserveRetry("out", errFailed)
		assertEqual(t, "problem", f.Status().Problems[0].String(), "output failing: out: failed")
		assertEqual(t, "settled", f.listSettled(), "[b:accept]")
		o.completeWrite("a+", nil)
		assertEqual(t, "problems", len(f.Status().Problems), 0)
		assertEqual(t, "calls", o.String(), "[a+ b]")
	})
}

func TestRevocationReleasesTheSuccessorsOfAnUnconfirmedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, o := startRecorder(t, listener.ByKey, "a1+", "a2")
		f.sink.Revoke(t.Context(), record.TopicPartition{Topic: "t"})
		assertEqual(t, "outcomes", [2]ack.Outcome{f.getOutcome("a1+"), f.getOutcome("a2")}, [2]ack.Outcome{ack.Release, ack.Release})
		assertEqual(t, "the write is cancelled", o.getObserver("a1+").IsCancelled(), true)
		o.completeWrite("a1+", nil)
	})
}

func TestClosedSenderFailsNoGoodRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, o := startRecorder(t, listener.Unordered, "a+")
		o.completeWrite("a+", record.ErrClosed)
		advanceTime(time.Second)
		o.completeWrite("a+", nil)
		assertEqual(t, "unordered", o.String()+f.listSettled(), "[a+ a+][a+:accept]")

		f, o = startRecorder(t, listener.ByPartition, "a+", "b")
		o.completeWrite("a+", record.ErrClosed)
		assertEqual(t, "ordered", o.String()+f.listSettled(), "[a+ b][a+:release b:release]")
		assertEqual(t, "the run fails", errors.Is(f.stop(), record.ErrClosed), true)
	})
}

func TestExplicitAcceptWaitsForTheOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := new(outputRecorder)
		f := startFixture(t, "share", listener.Unordered, listener.Explicit[string](func(ctx context.Context, r *textRecord, a ack.Acknowledgment) error {
			return errors.Join(o.handleRecord(ctx, r), a.Accept())
		}))
		f.deliverValues("a+")
		assertEqual(t, "before the write", f.listSettled(), "[]")
		o.completeWrite("a+", nil)
		assertEqual(t, "after it", f.listSettled(), "[a+:accept]")
	})
}

func TestEndedAttemptTracksNoOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		contexts := make(chan context.Context, 1)
		f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(ctx context.Context, _ *textRecord) error {
			contexts <- context.WithoutCancel(ctx)
			return nil
		}))
		f.deliverValues("a")
		assertEqual(t, "observer", dispatch.TrackOutput(<-contexts), nil)
	})
}

func TestBatchIsBisectedToTheRecordOfARefusedOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "consumer", listener.ByPartition, listener.Batch[string](func(ctx context.Context, rs []*textRecord) error {
			for _, r := range rs {
				err := map[string]error{"large": record.ErrTooLarge}[r.Value]
				observer := dispatch.TrackOutput(ctx)
				time.AfterFunc(writeLatency, func() { observer.Complete(err) })
				assertEqual(t, "topic ID", dispatch.FindTopicID(ctx, &record.Raw{Topic: r.Topic, Offset: r.Offset})[0], 7)
			}
			return nil
		}))
		f.deliverValues("a", "b", "large", "c")
		advanceTime(time.Minute)
		assertEqual(t, "settled", f.listSettled(), "[a:accept b:accept large:reject c:accept]")
	})
}
