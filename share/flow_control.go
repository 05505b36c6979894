package share

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hark-go/hark/internal/retry"
)

const (
	sessionDrainTimeout = time.Minute
	suspendPollInterval = 100 * time.Millisecond
)

// flowControl divides the container's demand and the in-flight limits among the
// sessions, and tells them when to stop.
type flowControl struct {
	maxRecords, maxBytes int
	buffers              bufferBudget

	// mu guards the fields below, and every planner with its ackTracker. Settle and
	// Wake take it under the container's mutex, so its holder may call only the
	// sink's getters. Methods named ...Locked require it.
	mu         sync.Mutex
	planners   []*planner
	settled    settlementRate
	isStopping bool
	isClosing  bool
	fetches    sync.WaitGroup // in flight; incremented under mu, and not after isStopping
}

// computeCapacityLocked returns how many more records and bytes the limits allow.
func (c *flowControl) computeCapacityLocked() (records, bytes int) {
	records, bytes = c.maxRecords, c.maxBytes
	for _, p := range c.planners {
		records -= p.acks.openCount
		bytes -= p.acks.openBytes
	}
	return records, bytes
}

// allocateDemandLocked returns the records and bytes that target may fetch, out
// of demand records. Every broker has its own fetch in flight, and those that
// return nothing do not reduce the allocation of the others.
func (c *flowControl) allocateDemandLocked(target *planner, demand int) (records, bytes int) {
	records, bytes = c.computeCapacityLocked()
	records = min(records, demand)
	if c.isStopping || target.suspension.isRequested || records <= 0 || bytes <= 0 {
		return 0, 0
	}
	sessionCount := c.countCompetingLocked(target)
	return (records + sessionCount - 1) / sessionCount, (bytes + sessionCount - 1) / sessionCount
}

// allocateSurplusLocked returns the limits of a fetch that exceeds the demand: target's
// part of maxSurplusTime of work, and its part of the records that maxRecords still allows.
func (c *flowControl) allocateSurplusLocked(target *planner, now time.Time) (surplusRecords, capacity int) {
	records, _ := c.computeCapacityLocked()
	sessionCount := c.countCompetingLocked(target)
	return min(records, c.settled.estimateCount(now, maxSurplusTime)) / sessionCount, records / sessionCount
}

// countCompetingLocked returns the number of sessions, at least 1, that share an allocation with target.
func (c *flowControl) countCompetingLocked(target *planner) (sessionCount int) {
	for _, other := range c.planners {
		if len(other.partitions) > 0 && (other.sizer.isProductive || !target.sizer.isProductive) {
			sessionCount++
		}
	}
	return max(sessionCount, 1)
}

func (c *flowControl) wakeSessionsLocked() {
	for _, p := range c.planners {
		sendSignal(p.wake)
	}
}

func (c *flowControl) stopFetching() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isStopping = true
}

// closeSessions makes every session send its outcomes, close and exit.
func (c *flowControl) closeSessions() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isStopping, c.isClosing = true, true
	c.wakeSessionsLocked()
}

// markRequestLimited tells every pacer that request_percentage is in force.
func (c *flowControl) markRequestLimited() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.planners {
		p.throttle.pacer.isRequestLimited = true
	}
}

func (c *flowControl) setSuspended(p *planner, isSuspended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.suspension = suspension{isRequested: isSuspended}
	sendSignal(p.wake)
}

// suspendSession returns once p's session has settled its records and closed. The
// caller ends the suspension with setSuspended, also after an error.
func (c *flowControl) suspendSession(ctx context.Context, p *planner) error {
	ctx, cancel := context.WithTimeout(ctx, sessionDrainTimeout)
	defer cancel()
	c.setSuspended(p, true)
	for retry.Sleep(ctx, suspendPollInterval) {
		c.mu.Lock()
		isComplete := p.suspension.isComplete
		c.mu.Unlock()
		if isComplete {
			return nil
		}
	}
	return fmt.Errorf("the records acquired from broker %d were not settled within %v", p.broker, sessionDrainTimeout)
}
