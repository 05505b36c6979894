package retry

import (
	"math/rand/v2"
	"time"
)

// ExponentialBackoff is a delay that doubles from Initial up to Max, with a
// jitter of 20% in both directions.
type ExponentialBackoff struct{ Initial, Max time.Duration }

// ComputeDelay returns the delay after failureCount failures, which is at least 1.
func (b ExponentialBackoff) ComputeDelay(failureCount int) time.Duration {
	delay := min(float64(b.Initial)*float64(uint64(1)<<min(failureCount-1, 62)), float64(b.Max), 1<<62)
	return time.Duration(delay * (0.8 + 0.4*rand.Float64()))
}
