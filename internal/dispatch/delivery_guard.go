package dispatch

import (
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

const (
	// A share record moves to the delay queue with spareDeliveries left, and at the
	// latest on delivery maxMoveDelivery, which bounds the crashes that it can cause.
	spareDeliveries = 2
	maxMoveDelivery = 4

	// restartPeriod is the first part of a run, in which a record that crashed the
	// previous run is likely to crash this one.
	restartPeriod = 10 * time.Second

	// nextFetchTime is how long handlers wait after an urgent move. A broker gives few
	// records in each fetch when their deliveries run out, and a crash would spend one.
	nextFetchTime = 200 * time.Millisecond

	// urgentMoveTimeout is how long handlers wait for an urgent move. A final delivery is then dead-lettered.
	urgentMoveTimeout = 5 * time.Second

	maxRememberedReleases = 4096
)

// deliveryGuard keeps share records from running out of deliveries. It moves one
// that has few left to the delay queue, which counts none. If the queue fails, it
// spends the final delivery on a dead letter. The container's mutex guards it.
type deliveryGuard struct {
	policy    *failure.Policy
	lock      *runLock
	timers    *timerQueue
	writes    *writeQueue
	mover     *delayMover
	startedAt time.Time

	urgentCount  int // moves in progress during which no handler starts
	blockedUntil time.Time
	releases     map[failure.Position]int16 // the delivery that a handler of this run last released
}

// blocksHandlers reports whether a crash now could spend one of a record's last deliveries.
func (g *deliveryGuard) blocksHandlers() bool {
	return g.urgentCount > 0 || g.lock.now.Before(g.blockedUntil)
}

func (g *deliveryGuard) hasNoUrgentMove() bool { return g.urgentCount == 0 }

func (g *deliveryGuard) armTimer() {
	if g.blockedUntil.After(g.lock.now) {
		g.timers.wakeBy(g.lock.now, g.blockedUntil)
	}
}

// observeRelease is for a share record that its handler releases. Its next delivery
// was asked for, so it needs no delay queue.
func (g *deliveryGuard) observeRelease(t *task) {
	if g.releases == nil || len(g.releases) >= maxRememberedReleases {
		g.releases = map[failure.Position]int16{}
	}
	g.releases[getPosition(t)] = t.Record().DeliveryCount
}

// divertTask takes the new share record t out of the queue, and returns true, if it
// has too few deliveries left to be handled here.
func (g *deliveryGuard) divertTask(t *task) bool {
	r, limit := t.Record(), t.Group.DeliveryLimit
	deliveryCount := int(r.DeliveryCount)
	if deliveryCount < min(max(limit-spareDeliveries, 2), maxMoveDelivery, limit) {
		return false
	}
	if g.policy.Recovery != failure.Discard && deliveryCount >= limit-spareDeliveries {
		g.writes.prepareDeadLetterTopic(r.Topic)
	}
	releasedCount, isReleased := g.releases[getPosition(t)]
	isQueueFailing := g.lock.now.Before(g.mover.retryAt) && !t.IsFinalDelivery()
	if isReleased && r.DeliveryCount == releasedCount+1 || g.mover.feed == nil || isQueueFailing {
		return g.saveFinalDelivery(t)
	}
	g.moveTask(t, deliveryCount > limit-spareDeliveries || g.lock.now.Sub(g.startedAt) < restartPeriod)
	return true
}

// saveFinalDelivery dead-letters t, and returns true, if the broker would drop it after this delivery.
func (g *deliveryGuard) saveFinalDelivery(t *task) bool {
	if !t.IsFinalDelivery() || g.policy.Recovery == failure.Discard {
		return false
	}
	g.writes.writeDeadLetter(t, fmt.Errorf("%w: the record came for delivery %d of %d", record.ErrDeliveryLimit, t.Record().DeliveryCount, t.Group.DeliveryLimit))
	return true
}

func (g *deliveryGuard) moveTask(t *task, isUrgent bool) {
	ensureState(t)
	entry := g.mover.buildEntry(t, source.Interrupted, g.lock.now, computeProgress(t))
	if !isUrgent && !t.IsFinalDelivery() {
		g.mover.putEntry(t, entry, nil)
		return
	}
	isPending, isDeadLettered := true, false
	endUrgency := func(hasFailed bool) {
		if isPending {
			isPending = false
			g.urgentCount--
			isDeadLettered = hasFailed && t.Stage() == scheduler.Writing && g.saveFinalDelivery(t)
		}
	}
	g.urgentCount++
	timer := time.AfterFunc(urgentMoveTimeout, func() {
		g.lock.Lock()
		defer g.lock.Unlock()
		if isPending {
			g.mover.retryAt = g.lock.now.Add(moveRetryInterval)
			endUrgency(true)
		}
	})
	g.mover.putEntry(t, entry, func(err error) (isHandled bool) {
		timer.Stop()
		if isPending && err == nil {
			g.blockedUntil = g.lock.now.Add(nextFetchTime)
			g.armTimer()
		}
		endUrgency(err != nil)
		return isDeadLettered
	})
}
