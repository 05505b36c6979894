package share

import (
	"errors"
	"slices"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/listener"
)

// ackLinger is how long an outcome waits for a fetch to carry it, or for other
// outcomes to share its request.
const ackLinger = 20 * time.Millisecond

var errClosed = errors.New("the member closed before the broker responded")

// planner chooses the next request of the share session with one broker, and
// records the results. It does no I/O. flowControl.mu guards it.
type planner struct {
	broker int32
	wake   chan struct{} // makes the session plan again

	// keepAliveInterval is the longest time between requests while records are
	// acquired: the broker releases them when the connection closes.
	keepAliveInterval time.Duration

	partitions  partitionMap
	acks        ackTracker
	sizer       fetchSizer
	throttle    throttleState
	suspension  suspension
	isUrgent    bool // a Confirm is waiting
	hasDeferred bool // some outcomes are deferred; see scheduleOutcomes

	fetchAt    time.Time // no fetch before this
	ackAt      time.Time // when unsent outcomes are due; zero if there are none
	lastBusyAt time.Time // when a fetch last carried outcomes or returned records; zero after an assignment
}

// suspension stops a session's fetches, and closes it once it has no acquisitions.
type suspension struct{ isRequested, isComplete bool }

func newPlanner(broker int32, keepAliveInterval time.Duration) *planner {
	return &planner{broker: broker, wake: make(chan struct{}, 1), keepAliveInterval: keepAliveInterval, partitions: partitionMap{}}
}

// planInput is what a planner needs from outside for one decision.
type planInput struct {
	transportState
	now            time.Time
	records, bytes int   // the session's allocation
	capacity       int   // its part of the records that MaxInFlight still allows
	surplusRecords int   // its part of maxSurplusTime of work, at most capacity
	window         int64 // share.partition.max.record.locks
	isClosing      bool
	isCancelled    bool // no further request can be sent
}

// step is one request, or else the time at which to plan again.
type step struct {
	kind    stepKind
	wakeAt  time.Time // for stepWait
	acks    []pendingAcks
	size    fetchSize
	maxWait time.Duration
	only    *partitionID // the one partition to fetch or probe; nil for all
}

type stepKind uint8

const (
	stepWait stepKind = iota
	stepFetch
	stepAcknowledge
	stepRenew
	stepProbe
	stepCloseSession
	stepExit
)

// schedule finds the earliest of the future deadlines that a decision depends on.
type schedule struct{ now, wakeAt time.Time }

// checkDue reports whether deadline has passed, and otherwise lowers wakeAt to it.
func (s *schedule) checkDue(deadline time.Time) bool {
	if !deadline.After(s.now) {
		return true
	}
	if deadline.Before(s.wakeAt) {
		s.wakeAt = deadline
	}
	return false
}

// planStep returns the next step. The acknowledgments in it are in flight from then on.
func (p *planner) planStep(in planInput) step {
	deadlines := &schedule{now: in.now, wakeAt: in.now.Add(time.Hour)}
	assignedCount, fetchableCount := 0, 0
	for _, part := range p.partitions {
		if part.isAssigned {
			assignedCount++
			if deadlines.checkDue(part.fetchAt) && part.probe == nil {
				fetchableCount++
			}
		}
	}
	p.suspension.isComplete = p.suspension.isRequested && in.epoch == 0 && !in.isStale
	isUnused := (assignedCount == 0 || p.suspension.isRequested) && len(p.acks.acquisitions) == 0

	var next step
	switch {
	case in.isCancelled || in.isClosing && in.epoch == 0:
		p.acks.loseAll(errClosed)
		next.kind = stepExit
	case !deadlines.checkDue(p.throttle.mutedUntil):
	case in.epoch != 0 && (in.isClosing && p.acks.unsentCount == 0 || isUnused):
		next.kind = stepCloseSession
	case !deadlines.checkDue(in.retryAt):
	case in.isStale:
		next.kind = stepCloseSession
	default:
		next = p.planRequest(in, deadlines, assignedCount, fetchableCount)
	}
	next.wakeAt = deadlines.wakeAt
	return next
}

// planRequest chooses, in this order: renewals, recovery from throttling, a fetch
// that carries outcomes, outcomes alone, and a keep-alive.
func (p *planner) planRequest(in planInput, deadlines *schedule, assignedCount, fetchableCount int) step {
	acks, now := &p.acks, in.now
	maySend := func(a *acquisition) bool { return deadlines.checkDue(p.partitions[a.partition].ackAt) }
	deferred := p.scheduleOutcomes(in, deadlines)

	var renewalLead time.Duration
	if p.throttle.pacer.isActive() {
		renewalLead = acks.lockDuration / 4 // leaves more of the lock for a throttle time
	}
	if slices.ContainsFunc(acks.acquisitions, func(a *acquisition) bool {
		return a.isRenewable() && deadlines.checkDue(a.renewAt.Add(-renewalLead)) && maySend(a)
	}) {
		return step{kind: stepRenew, acks: acks.takeRenewals(now.Add(acks.lockDuration/4), maySend)}
	}

	// A fetch would add a partition that it acknowledges to the session.
	mayPiggyback := func(a *acquisition) bool { return maySend(a) && p.partitions[a.partition].isFetchable(now) }
	needsOwnRequest := slices.ContainsFunc(acks.acquisitions, func(a *acquisition) bool {
		return len(a.unsentRanges) > 0 && !deferred.acquisitions[a] && maySend(a) && !mayPiggyback(a)
	})
	hasDemand := in.records > 0 && assignedCount > 0 && !needsOwnRequest && deadlines.checkDue(p.fetchAt) && !p.shouldAwaitBatch(in.window, deadlines)
	recovery, mayFetch := p.throttle.planRecovery(p.partitions, deadlines, hasDemand, in.epoch != 0 && len(acks.acquisitions) == 0)
	if recovery.kind != stepWait {
		return recovery
	}
	if mayFetch && fetchableCount > 0 {
		next := step{kind: stepFetch, acks: p.takeOutcomes(deferred, mayPiggyback), maxWait: maxFetchWait}
		next.size = p.throttle.limitSize(p.sizer.computeSize(in, fetchableCount), p.sizer.wireBytes)
		if len(next.acks) > 0 || p.lastBusyAt.IsZero() {
			p.lastBusyAt = now
		}
		if len(acks.acquisitions) > 0 {
			next.maxWait = computeFetchWait(now.Sub(p.lastBusyAt), acks.lockDuration)
		} else if fetchableCount == assignedCount {
			next.maxWait = min(max(now.Sub(p.lastBusyAt)/2, maxFetchWait), maxIdleFetchWait)
		}
		return next
	}
	if acks.unsentCount > deferred.rangeCount && (needsOwnRequest || p.isUrgent || in.isClosing || acks.openCount == 0 || deadlines.checkDue(p.ackAt)) {
		if outcomes := p.takeOutcomes(deferred, maySend); len(outcomes) > 0 {
			return step{kind: stepAcknowledge, acks: outcomes}
		}
	}
	if len(acks.acquisitions) > 0 && deadlines.checkDue(in.lastRequestAt.Add(p.keepAliveInterval)) {
		return step{kind: stepAcknowledge}
	}
	return step{}
}

// deferredOutcomes is the acquisitions whose outcomes are not to be sent yet.
type deferredOutcomes struct {
	acquisitions map[*acquisition]bool
	rangeCount   int
}

// scheduleOutcomes finds the deferred outcomes, and sets ackAt for the others.
func (p *planner) scheduleOutcomes(in planInput, deadlines *schedule) (deferred deferredOutcomes) {
	if !p.isUrgent && !in.isClosing {
		deferred.acquisitions = p.acks.findDeferred(in.window, in.now)
		p.deferPartialBatches(&deferred, deadlines)
	}
	for a := range deferred.acquisitions {
		deferred.rangeCount += len(a.unsentRanges)
		deadlines.checkDue(a.ackDeadline)
	}
	p.hasDeferred = deferred.rangeCount > 0
	if p.acks.unsentCount == deferred.rangeCount {
		p.ackAt, p.isUrgent = time.Time{}, false
	} else if p.ackAt.IsZero() {
		p.ackAt = in.now.Add(p.throttle.lingerTime())
	}
	return deferred
}

func (p *planner) takeOutcomes(deferred deferredOutcomes, maySend func(*acquisition) bool) []pendingAcks {
	outcomes := p.acks.takeOutcomes(func(a *acquisition) bool { return !deferred.acquisitions[a] && maySend(a) })
	for _, pending := range outcomes {
		p.partitions[pending.acquisition.partition].finished.addFinished(pending.ranges)
		if batch := pending.acquisition.batch; batch != nil && batch.openCount > 0 {
			batch.isSplit = true
		}
	}
	if p.acks.unsentCount == deferred.rangeCount {
		p.ackAt, p.isUrgent = time.Time{}, false
	}
	return outcomes
}

// settleRecords gives a.chunk.Records[from:to] their outcome, and reports whether
// that can change the plan.
func (p *planner) settleRecords(a *acquisition, from, to int, outcome ack.Outcome) (needsPlan bool) {
	isFirst := p.acks.unsentCount == 0 || p.hasDeferred && p.ackAt.IsZero()
	p.acks.settleRecords(a, from, to, outcome)
	if b := a.batch; b != nil && !b.isSplit {
		return b.openCount == 0 || b.splitAt.IsZero() // otherwise the session wakes at splitAt
	}
	return isFirst || p.acks.openCount == 0
}

func (p *planner) assignPartition(id partitionID, name listener.TopicPartition) {
	if p.partitions[id] == nil {
		p.partitions[id] = &partition{name: name}
		p.lastBusyAt = time.Time{}
	}
	p.partitions[id].isAssigned = true
}

// revokeMoved revokes the partitions that routes no longer gives to this broker.
// Those that have another leader lose their locks.
func (p *planner) revokeMoved(routes map[partitionID]route) {
	for id, part := range p.partitions {
		if r, ok := routes[id]; !ok || r.leader != p.broker {
			part.isAssigned = false
		}
	}
	p.acks.loseAcquisitions(errLeaderMoved, func(a *acquisition) bool {
		r, ok := routes[a.partition]
		return ok && r.leader >= 0 && r.leader != p.broker
	})
}

// prunePartitions deletes the revoked partitions that have no state left on the
// broker, and returns the problems that this clears.
func (p *planner) prunePartitions() (cleared []monitor.Problem) {
	p.acks.pruneFinished()
	for id, part := range p.partitions {
		if part.isAssigned || part.isInSession || p.acks.hasPartition(id) {
			continue
		}
		delete(p.partitions, id)
		if part.probe != nil {
			cleared = append(cleared, newProbeProblem(part.name, nil))
		}
		if part.failureCount > 0 {
			cleared = append(cleared, monitor.Problem{Cause: monitor.PartitionStalled, Subject: part.name.String()})
		}
	}
	return cleared
}

// listAcquiredOffsets returns the offsets of a partition that the session has acquired or finished.
func (p *planner) listAcquiredOffsets(id partitionID) offsetSet {
	acquired := slices.Clone(p.partitions[id].finished)
	for _, a := range p.acks.acquisitions {
		if a.partition == id {
			acquired.addFinished(a.unsentRanges)
			acquired.addFinished(a.appendOpenRanges(nil, 0, len(a.states), ack.Accept))
		}
	}
	return acquired
}
