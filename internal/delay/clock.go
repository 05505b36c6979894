package delay

import "time"

const (
	// sampleMaxAge is how long one timestamp stands for the broker's clock.
	sampleMaxAge = time.Minute

	// driftDivisor allows for a local clock that is 200 ppm faster than the broker's.
	driftDivisor = 5000
)

// brokerClock is a lower bound on the clock of a partition's leader. A record that has
// been read was appended in the past, so the clock is at least at its timestamp plus
// the monotonic time since the read. The zero value is the local clock.
type brokerClock struct {
	appendTime int64 // in Unix milliseconds
	readAt     time.Time
}

// estimateAt returns the bound at local, in Unix milliseconds.
func (c brokerClock) estimateAt(local time.Time) int64 {
	if c.appendTime == 0 {
		return local.UnixMilli()
	}
	elapsed := local.Sub(c.readAt)
	return time.UnixMilli(c.appendTime).Add(elapsed - elapsed.Abs()/driftDivisor).UnixMilli()
}

// observeRecord takes the append time of a record that was read at local, or zero if
// it has none. It keeps a recent sample that gives a higher bound.
func (c *brokerClock) observeRecord(appendTime int64, local time.Time) {
	if appendTime == 0 || c.appendTime == 0 || appendTime > c.estimateAt(local) || local.Sub(c.readAt) >= sampleMaxAge {
		*c = brokerClock{appendTime, local}
	}
}

// convertMillis returns a duration of millis, within the limits of time.Duration.
func convertMillis(millis int64) time.Duration { return time.UnixMilli(millis).Sub(time.UnixMilli(0)) }
