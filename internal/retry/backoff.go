package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff returns the delay after failureCount consecutive failures. It grows
// exponentially from about 20 ms to 1 s, with jitter.
func Backoff(failureCount int) time.Duration {
	d := min(20*time.Millisecond<<min(failureCount, 6), time.Second)
	return d/2 + rand.N(d/2)
}

// ConstantBackoff returns a [Policy.Backoff] that is always interval.
func ConstantBackoff(interval time.Duration) func(int) time.Duration {
	return func(int) time.Duration { return interval }
}

// Sleep blocks until d has elapsed or ctx is done, and reports whether ctx.Err is nil.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// UntilNextTick returns the time until the clock's next multiple of interval, which is
// positive and at most interval. Periodic checks that wait for it wake the process once,
// however many listeners it runs. It is not for loops that send requests, which would
// arrive in bursts.
func UntilNextTick(interval time.Duration) time.Duration {
	interval = max(interval, 1)
	return interval - time.Duration(time.Now().UnixNano())%interval
}
