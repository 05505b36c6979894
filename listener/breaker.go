package listener

import (
	"cmp"
	"time"

	"github.com/hark-go/hark/internal/failure"
)

// Breaker replaces the adaptive detection of outages, which every listener has, with
// fixed numbers. While it is open, one record is tried as a probe at each interval,
// failures use no attempts, and the first success closes it. A zero field takes its default.
type Breaker struct {
	// Failures is the number of consecutive failed attempts that open the breaker.
	// Those of a record that has already failed before another's success do not count.
	// Keep it above Attempts, or one poison record opens it. The default is 10.
	Failures int

	// Wait is the probe interval. The default is 5 seconds.
	Wait time.Duration

	// Patience is the maximum open duration, so that poison records cannot keep the
	// breaker open indefinitely: each time it elapses, one record that fails its
	// probe gets no further attempt. The default is 15 minutes.
	Patience time.Duration

	// Counts is the failure predicate: it reports whether an error may mean an
	// outage. By default all do. One that is marked with ack.Permanent never does.
	Counts func(error) bool
}

// CircuitBreaker guards the listener with b.
func CircuitBreaker(b Breaker) Option {
	config := &failure.BreakerConfig{
		FailureThreshold: cmp.Or(b.Failures, 10), ProbeInterval: cmp.Or(b.Wait, 5*time.Second),
		MaxOpenDuration: cmp.Or(b.Patience, 15*time.Minute), Predicate: b.Counts,
	}
	return func(s *settings) {
		s.require(b.Failures >= 0 && b.Wait >= 0 && b.Patience >= 0, "CircuitBreaker: Failures, Wait and Patience must not be negative")
		s.Policy.Breaker = config
	}
}
