package listener_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

func TestOpenBreakerLimitsExplicitHandlers(t *testing.T) {
	t.Parallel()
	const probeInterval = 5 * time.Second
	for name, settleProbe := range map[string]func(ack.Acknowledgment){
		"released later":   func(a ack.Acknowledgment) { time.AfterFunc(time.Second, func() { _ = a.Release() }) },
		"rejected later":   func(a ack.Acknowledgment) { time.AfterFunc(time.Second, func() { _ = a.Reject() }) },
		"released at once": func(a ack.Acknowledgment) { _ = a.Release() },
		"never settled":    func(ack.Acknowledgment) {},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var callCount atomic.Int32
			var recovered atomic.Bool
			s := newShareFixture(t).startContainer(listener.Explicit[string](func(_ context.Context, _ *textRecord, a ack.Acknowledgment) error {
				switch {
				case callCount.Add(1) == 1:
					return errFailed
				case recovered.Load():
					time.AfterFunc(time.Second, func() { _ = a.Accept() })
				default:
					settleProbe(a)
				}
				return nil
			}), listener.CircuitBreaker(listener.Breaker{Failures: 1, Wait: probeInterval}), listener.TimeLimit(time.Minute))
			s.deliverRecords("first")
			values := generateValues("v", 100)
			s.deliverRecords(values...)
			advanceTime(4*probeInterval + time.Millisecond)
			if probeCount := callCount.Load() - 1; probeCount < 1 || probeCount > 4 {
				t.Errorf("%d records started in four probe intervals, expected 1 to 4", probeCount)
			}
			recovered.Store(true)
			advanceTime(2 * time.Minute)
			assertEqual(t, "breaker is open", s.hasProblem(listener.BreakerOpen), false)
			unaccepted := slices.DeleteFunc(values, func(v string) bool { return s.outcomeOf(v) == ack.Accept })
			if len(unaccepted) > 4 {
				t.Errorf("%q are not accepted, expected only the probes", unaccepted)
			}
		})
	}
}
