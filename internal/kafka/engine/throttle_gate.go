package engine

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
)

// ThrottleGate delays requests until the throttle time of an earlier response
// has passed (KIP-219). It tracks each broker and API key separately, so that a
// fetch quota delays no heartbeat or commit. The zero value is ready, and safe
// for concurrent use.
type ThrottleGate struct {
	mu        sync.Mutex // guards the map, but not its values
	deadlines map[throttleKey]*kafka.ThrottleDeadline
}

type throttleKey struct {
	broker int32
	apiKey int16
}

// Observe records the throttle time of resp, which may be nil, and returns it.
// A response from [AnyBroker] delays requests to every broker.
func (g *ThrottleGate) Observe(broker int32, resp kmsg.Response) time.Duration {
	throttled, ok := resp.(kmsg.ThrottleResponse)
	if !ok {
		return 0
	}
	millis, clientWaits := throttled.Throttle()
	if millis <= 0 || !clientWaits { // before KIP-219 the broker delayed the response itself
		return 0
	}
	throttleTime := time.Duration(millis) * time.Millisecond
	g.lookUpDeadline(broker, resp.Key()).Extend(throttleTime)
	return throttleTime
}

// WaitForThrottle implements the method of [Conn].
func (g *ThrottleGate) WaitForThrottle(ctx context.Context, broker int32, req kmsg.Request) error {
	ownDeadline, sharedDeadline := g.lookUpDeadline(broker, req.Key()), g.lookUpDeadline(AnyBroker, req.Key())
	for {
		remaining := max(time.Until(ownDeadline.ThrottledUntil()), time.Until(sharedDeadline.ThrottledUntil()))
		if remaining <= 0 {
			return nil
		}
		if !retry.Sleep(ctx, remaining) {
			return ctx.Err()
		}
	}
}

func (g *ThrottleGate) lookUpDeadline(broker int32, apiKey int16) *kafka.ThrottleDeadline {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.deadlines == nil {
		g.deadlines = map[throttleKey]*kafka.ThrottleDeadline{}
	}
	key := throttleKey{broker, apiKey}
	if g.deadlines[key] == nil {
		g.deadlines[key] = new(kafka.ThrottleDeadline)
	}
	return g.deadlines[key]
}
