package dispatch_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

var fairByKey = listener.FairBy(func(r *listener.Raw) string { return string(r.Key) })

// deliverOnDemand delivers values as a share feed does, until none is left.
func (f *delayFixture) deliverOnDemand(values []string) {
	for len(values) > 0 {
		count := min(f.sink.Demand(), len(values))
		if count > 0 {
			f.sink.Deliver(f.newChunk(values[:count]...))
		}
		values = values[count:]
		advanceTime(5 * time.Millisecond)
	}
}

func TestTenantBehindABacklogStartsSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backlogCount = 3000
		start := time.Now()
		startedAfter := make(chan time.Duration, 1)
		f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(_ context.Context, r *textRecord) error {
			if r.Value == "b" {
				startedAfter <- time.Since(start)
			}
			time.Sleep(50 * time.Millisecond)
			return nil
		}), fairByKey)
		f.deliverOnDemand(append(generateValues("a", backlogCount), "b"))
		if elapsed := <-startedAfter; elapsed > time.Second { // the backlog takes 9 s
			t.Errorf("the second tenant started after %v", elapsed)
		}
		advanceTime(time.Minute)
		assertEqual(t, "accepted", f.Status().Totals.Accepted, backlogCount+1)
		assertEqual(t, "entries", f.countEntries(), 0)
	})
}

func TestFastHandlersMoveNoBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(context.Context, *textRecord) error {
			time.Sleep(time.Millisecond)
			return nil
		}), fairByKey, listener.Concurrency(32))
		f.deliverOnDemand(generateValues("a", 20_000))
		assertEqual(t, "entries written", len(f.listWritten()), 0)
	})
}

func TestMaxConcurrencyPerKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		running, peaks := map[string]int{}, map[string]int{}
		addRunning := func(key string, delta int) {
			mu.Lock()
			defer mu.Unlock()
			running[key] += delta
			peaks[key] = max(peaks[key], running[key])
		}
		f := startFixture(t, "consumer", listener.Unordered, listener.Func[string](func(_ context.Context, r *textRecord) error {
			addRunning(string(r.Key), 1)
			time.Sleep(20 * time.Millisecond)
			addRunning(string(r.Key), -1)
			return nil
		}), fairByKey, listener.MaxConcurrencyPerKey(3))
		f.deliverValues(append(generateValues("a", 300), generateValues("b", 300)...)...)
		advanceTime(time.Minute)
		assertEqual(t, "accepted", f.Status().Totals.Accepted, 600)
		assertEqual(t, "peaks", [2]int{peaks["a"], peaks["b"]}, [2]int{3, 3})
	})
}

func TestPanicOfFairByLosesNoRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(context.Context, *textRecord) error { return nil }),
			listener.FairBy(func(r *listener.Raw) string { return r.Headers[0].Key }))
		f.deliverValues("a")
		assertEqual(t, "settled", f.listSettled(), "[a:accept]")
	})
}

func TestInvalidFairnessIsRefused(t *testing.T) {
	t.Parallel()
	for expected, option := range map[string]listener.Option{"would break the order": fairByKey, "needs FairBy": listener.MaxConcurrencyPerKey(1)} {
		f := &delayFixture{info: source.Info{Kind: "consumer", Group: "g", Order: listener.ByKey}}
		_, err := listener.New(source.Wiring{Source: fixtureSource{f}, Publisher: fixturePublisher{f}, Logger: zap.NewNop()},
			listener.Func[string](func(context.Context, *textRecord) error { return nil }), option)
		if !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), expected) {
			t.Errorf("error %v, expected %q", err, expected)
		}
	}
}
