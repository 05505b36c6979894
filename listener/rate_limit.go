package listener

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
)

var errThrottled = holdBack(ack.Outage(record.ErrThrottled))

// RateLimit adds a middleware that passes perSecond records on average, retries
// included, and up to burst at once after an idle period. A batch larger than
// burst passes whole, and the records after it wait that much longer. Listeners
// that are given the same Option share its rate.
//
// Waiting uses no attempt and is no sign of an outage. A record that would
// wait for more than half of its [TimeLimit] is requeued instead. Give RateLimit
// before [Timeout], or the wait may take half of the timed call.
func RateLimit(perSecond float64, burst int) Option {
	limiter := &rateLimiter{bucket: rate.NewLimiter(rate.Limit(perSecond), burst), burst: burst}
	return func(s *settings) {
		s.require(perSecond >= 0.001 && perSecond <= 1e9, "RateLimit needs from 0.001 to 1e9 records a second, not %v", perSecond)
		s.require(burst >= 1 && burst <= 1<<20, "RateLimit needs a burst from 1 to %d, not %d", 1<<20, burst)
		useUnguarded(func(next Next) Next {
			return func(ctx context.Context, rs []*Raw) error {
				if !limiter.waitForTokens(ctx, len(rs), s.AttemptTimeout/2) {
					return errThrottled
				}
				return next(ctx, rs)
			}
		})(s)
	}
}

// rateLimiter is a token bucket that also grants requests above its burst.
type rateLimiter struct {
	mu     sync.Mutex // makes the calls on bucket in reserveTokens one step
	bucket *rate.Limiter
	burst  int
}

// waitForTokens blocks until tokenCount records may pass. It returns false after
// timeout, or half way to ctx's deadline so that the handler has time left.
func (l *rateLimiter) waitForTokens(ctx context.Context, tokenCount int, timeout time.Duration) bool {
	if deadline, ok := getCallDeadline(ctx); ok {
		timeout = max(min(timeout, time.Until(deadline)/2), 0)
	}
	delay, isGranted := l.reserveTokens(tokenCount, timeout)
	if delay <= 0 {
		return isGranted
	}
	select {
	case <-time.After(delay + time.Nanosecond): // package rate rounds the delay down
		return isGranted
	case <-ctx.Done():
		return false
	}
}

// reserveTokens returns the delay until one burst of the tokens is available. The
// remaining tokens delay later callers. If the delay exceeds timeout, it reserves
// nothing and returns timeout.
func (l *rateLimiter) reserveTokens(tokenCount int, timeout time.Duration) (delay time.Duration, isGranted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	reservation := l.bucket.ReserveN(now, min(tokenCount, l.burst))
	delay = reservation.DelayFrom(now)
	if delay > timeout {
		reservation.CancelAt(now)
		return timeout, false
	}
	for remaining := tokenCount - l.burst; remaining > 0; remaining -= l.burst {
		l.bucket.ReserveN(now, min(remaining, l.burst))
	}
	return delay, true
}
