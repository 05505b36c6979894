package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/retry"
)

// ThrottleDeadline is the time until which brokers delay a client's requests to
// enforce a quota. The zero value is ready for concurrent use, and may be given
// to kgo.WithHooks.
type ThrottleDeadline struct {
	mu    sync.Mutex // guards until
	until time.Time
}

// OnBrokerThrottle implements kgo.HookBrokerThrottle.
func (d *ThrottleDeadline) OnBrokerThrottle(_ kgo.BrokerMetadata, throttleTime time.Duration, _ bool) {
	d.Extend(throttleTime)
}

// Extend records the throttle time of a response that has just arrived.
func (d *ThrottleDeadline) Extend(throttleTime time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if until := time.Now().Add(throttleTime); throttleTime > 0 && until.After(d.until) {
		d.until = until
	}
}

// ThrottledUntil returns the deadline, which may have passed, or the zero time.
func (d *ThrottleDeadline) ThrottledUntil() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.until
}

// WithTimeout is [retry.WithTimeout] with this deadline.
func (d *ThrottleDeadline) WithTimeout(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return retry.WithTimeout(parent, timeout, d.ThrottledUntil)
}
