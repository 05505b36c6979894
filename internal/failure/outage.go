package failure

import (
	"math/rand/v2"
	"time"
)

const (
	// The probe interval doubles from firstProbeInterval, so that a false outage costs little.
	firstProbeInterval = time.Millisecond
	maxProbeInterval   = time.Second

	// The lookahead is how many records an outage fetches for its probes. It doubles
	// until it passes a long run of bad records, and a short outage acquires few.
	initialLookahead  = 32
	maxLookaheadShift = 6
	lookaheadPeriod   = 3 * time.Second
)

// Outage paces the probes of one outage, and chooses their records. The zero value is inactive.
type Outage struct {
	isActive      bool
	isConfirmed   bool
	since         time.Time
	startStamp    stamp
	fixedInterval time.Duration // of a breaker; zero for one that doubles

	probeAt        time.Time
	probeCount     int
	deliveredCount int
	hasNewRecord   bool // a record has been delivered since the last probe
}

// IsActive reports whether only probes may run.
func (o *Outage) IsActive() bool { return o.isActive }

// IsConfirmed reports whether the outage is to be reported as a problem.
func (o *Outage) IsConfirmed() bool { return o.isConfirmed }

// Since returns when the outage began.
func (o *Outage) Since() time.Time { return o.since }

// ProbeAt returns the earliest time of the next probe.
func (o *Outage) ProbeAt() time.Time { return o.probeAt }

// ProbeCount returns how many probes have started.
func (o *Outage) ProbeCount() int { return o.probeCount }

// BeginProbe records that a probe starts at now. A breaker's interval starts at its end instead.
func (o *Outage) BeginProbe(now time.Time) {
	o.probeCount++
	if o.fixedInterval == 0 {
		o.DelayProbe(now)
	}
}

// DelayProbe schedules the next probe one interval after now.
func (o *Outage) DelayProbe(now time.Time) {
	interval := o.fixedInterval
	if interval == 0 {
		interval = min(firstProbeInterval<<min(o.probeCount, 16), maxProbeInterval)
	}
	o.probeAt, o.hasNewRecord = now.Add(interval), false
}

// CancelDelay makes the next probe due, after one that did not reach the handler.
func (o *Outage) CancelDelay() { o.probeAt = time.Time{} }

// RecordDelivery records that the source has delivered recordCount records.
func (o *Outage) RecordDelivery(recordCount int) {
	o.deliveredCount += recordCount
	o.hasNewRecord = true
}

// ComputeDemand returns how many records to fetch. All queuedCount queued records
// may be bad, so each probe adds at least one.
func (o *Outage) ComputeDemand(now time.Time, queuedCount int) int {
	lookahead := initialLookahead << min(max(now.Sub(o.since), 0)/lookaheadPeriod, maxLookaheadShift)
	if missingCount := lookahead - max(o.deliveredCount, queuedCount); missingCount > 0 {
		return missingCount
	}
	if (!o.hasNewRecord || queuedCount == 0) && !now.Before(o.probeAt) {
		return 1
	}
	return 0
}

// SelectProbe returns the index of the next probe among untriedCount records that
// have not failed, in order of arrival. The newest is the likeliest to lie behind
// a run of bad records, and a random one finds good records between two runs.
func (o *Outage) SelectProbe(untriedCount int) int {
	if o.probeCount%2 == 0 {
		return untriedCount - 1
	}
	return rand.New(rand.NewPCG(uint64(o.since.UnixNano()), uint64(o.probeCount))).IntN(untriedCount)
}
