package scheduler

import (
	"math"
	"time"
)

// The window is the duration of the work that is queued ahead of the handlers:
// several round trips to a broker, and short enough to leave records for other members.
const (
	minWindow           = 150 * time.Millisecond
	maxWindow           = 5 * time.Second
	roundTripsPerWindow = 4
)

// PrefetchSizer sizes the prefetch from the settlement rate. Until the handlers
// limit that rate, the prefetch doubles with each round trip.
type PrefetchSizer struct {
	settledInWindow float64 // decayed exponentially, so that it equals rate × window
	decayedAt       time.Time
	roundTrip       time.Duration // a moving average
}

// ObserveRoundTrip records the duration of one fetch.
func (p *PrefetchSizer) ObserveRoundTrip(roundTrip time.Duration) {
	p.roundTrip += (roundTrip - p.roundTrip) / 4
}

// ObserveSettled records that settledCount records, possibly none, were settled at now.
func (p *PrefetchSizer) ObserveSettled(now time.Time, settledCount int) {
	if age := now.Sub(p.decayedAt); age >= minWindow/64 {
		p.settledInWindow *= math.Exp(-float64(age) / float64(p.computeWindow()))
		p.decayedAt = now
	}
	p.settledInWindow += float64(settledCount)
}

// Rate returns the recent number of settlements a second.
func (p *PrefetchSizer) Rate() float64 { return p.settledInWindow / p.computeWindow().Seconds() }

// PrefetchCount returns how many records to keep queued.
func (p *PrefetchSizer) PrefetchCount() int { return max(int(p.settledInWindow)-1, 0) }

func (p *PrefetchSizer) computeWindow() time.Duration {
	return min(max(roundTripsPerWindow*p.roundTrip, minWindow), maxWindow)
}

// ComputeDemand returns how many more records to fetch when the handlers can start
// freeCount more and queuedCount are queued. It is zero while the queue is three
// quarters full, so that requests are few and large.
func (p *PrefetchSizer) ComputeDemand(freeCount, queuedCount int) int {
	prefetchCount := p.PrefetchCount()
	if demand := freeCount + prefetchCount - queuedCount; demand > prefetchCount/4 {
		return demand
	}
	return 0
}
