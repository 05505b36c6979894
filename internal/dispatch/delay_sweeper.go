package dispatch

import (
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

const (
	// longDuration is how long a record may run or wait in its partition when that is
	// not seen to hold up others: a member cannot see every stall that it causes.
	longDuration       = 15 * time.Second
	longSweepInterval  = time.Second
	idleSweepInterval  = 100 * time.Millisecond
	inUseSweepInterval = 10 * time.Millisecond

	// A record that blocks a window is moved at this age. The first is long, so that
	// a pause of the process creates no queue.
	firstBlockingAge = 500 * time.Millisecond
	inUseBlockingAge = 10 * time.Millisecond

	// Shorter jobs start the use of the queue if they stall a partition repeatedly: in
	// about one sweep of twenty. A pause of the process counts as one sweep.
	minStallAge     = 50 * time.Millisecond
	stallCountDecay = 0.99
	maxStallCount   = 5
)

// delaySweeper finds the unordered records that hold up their partition, and takes
// them out of its window: a running one by a lease, and a waiting one by a move. The
// container's mutex guards it.
type delaySweeper struct {
	policy    *failure.Policy
	lock      *runLock
	scheduler *taskScheduler
	timers    *timerQueue
	circuit   *circuit
	mover     *delayMover
	outcomes  *outcomeHandler
	workers   *workerPool
	flow      *flowControl
	fairness  *fairness

	sweepAt, longSweepAt time.Time
	hasMovedQueued       bool
	stallCount           float64 // sweeps that found a stall before the queue was in use, decayed
}

// armTimer schedules the next sweep if there is a task to look at.
func (s *delaySweeper) armTimer() {
	if s.mover.feed != nil && s.scheduler.InFlight() > 0 {
		s.timers.wakeBy(s.lock.now, s.sweepAt)
	}
}

// sweepIfDue is called at each expiry of the timer.
func (s *delaySweeper) sweepIfDue(now time.Time) {
	defer s.armTimer()
	if now.Before(s.sweepAt) {
		return
	}
	s.sweepAt = now.Add(idleSweepInterval)
	if s.mover.isInUse {
		s.sweepAt = now.Add(inUseSweepInterval)
	}
	s.fairness.updateLoad(s.workers.busyCount(), s.flow.acceptsWork() && !s.circuit.isOpen())
	if s.mover.countFreeMoves() == 0 {
		return
	}
	s.fairness.moveOverflow()
	minAge := s.updateBlockingAge(now)
	for p := range s.scheduler.Partitions() {
		s.sweepWindow(p, now, minAge)
	}
	if !now.Before(s.longSweepAt) {
		s.longSweepAt = now.Add(longSweepInterval)
		s.sweepLongTasks(now)
	}
	if s.hasMovedQueued {
		s.hasMovedQueued = false
		s.scheduler.RebuildReadyList()
	}
}

// updateBlockingAge counts a stall, and returns the age at which a record that blocks a window is evicted.
func (s *delaySweeper) updateBlockingAge(now time.Time) time.Duration {
	if s.mover.isInUse {
		return inUseBlockingAge
	}
	s.stallCount *= stallCountDecay
	if s.hasStall(now) {
		s.stallCount++
	}
	if s.stallCount >= maxStallCount {
		return minStallAge
	}
	return firstBlockingAge
}

// hasStall reports whether handlers lack records while one that has run for minStallAge
// is nearly a window behind the latest of its partition. Other members may have the rest.
func (s *delaySweeper) hasStall(now time.Time) bool {
	if s.scheduler.QueuedCount() > 0 {
		return false
	}
	for _, u := range s.workers.units {
		if len(u.current) == 0 || now.Sub(u.startedAt) < minStallAge {
			continue
		}
		t := u.current[0]
		if window := int64(t.Group.Window); window > 0 && t.Group.Partition.LastOffset-t.Record().Offset >= window*7/8 {
			return true
		}
	}
	return false
}

// sweepWindow evicts the tasks of minAge that are half a window behind the latest record
// of p, if most records since then are finished. Otherwise the handlers are the limit.
func (s *delaySweeper) sweepWindow(p *partition, now time.Time, minAge time.Duration) {
	if !p.IsMovable || p.IsQueue {
		return
	}
	for group := range p.Groups() {
		lastBlockingOffset := p.LastOffset - int64(max(group.Window/2, 2*p.InFlight()))
		if group.Window == 0 || group.Records[0].Offset > lastBlockingOffset || now.Sub(group.ArrivedAt) < minAge {
			continue
		}
		for t := range group.Unfinished() {
			isAlmostDue := t.Stage() == scheduler.Delayed && t.State.dueAt.Sub(now) < minAge
			if t.Record().Offset <= lastBlockingOffset && !isAlmostDue {
				s.evictTask(t)
			}
		}
	}
}

// sweepLongTasks evicts the tasks that have run, have been queued or are to wait for longDuration.
func (s *delaySweeper) sweepLongTasks(now time.Time) {
	for _, u := range s.workers.units {
		if now.Sub(u.startedAt) >= longDuration {
			for _, t := range u.current {
				s.evictTask(t)
			}
		}
	}
	var longTasks []*task // an eviction changes timers.tasks
	for _, t := range s.timers.tasks {
		duration := t.State.dueAt.Sub(now)
		if t.Stage() == scheduler.Active {
			duration = now.Sub(t.State.ack.startedAt)
		}
		if duration >= longDuration && t.Group.Partition.IsMovable {
			longTasks = append(longTasks, t)
		}
	}
	for _, t := range longTasks {
		s.evictTask(t)
	}
	for p := range s.scheduler.Partitions() {
		for group := range p.Groups() {
			if group.DeliveryLimit <= 0 || now.Sub(group.ArrivedAt) < longDuration {
				continue
			}
			for t := range group.Unfinished() {
				if t.Stage() == scheduler.Queued {
					s.evictTask(t)
				}
			}
		}
	}
}

// evictTask leases or moves t, where that is allowed and of use.
func (s *delaySweeper) evictTask(t *task) {
	p, isBusy := t.Group.Partition, t.State != nil && (t.State.move.isLeasing || t.State.move.isTooLarge)
	if !p.IsMovable || isBusy || t.IsFinalDelivery() || s.mover.countFreeMoves() == 0 {
		return
	}
	switch stage := t.Stage(); {
	case s.circuit.isOpen():
		// The backlog of an outage would follow it into the delay queue.
	case stage == scheduler.Active && !p.IsQueue:
		if !isSuspect(t) { // its crash score is in the commit metadata
			s.leaseRunning(t)
		}
	case !s.flow.acceptsWork() || t.IsRunning():
		// The records behind it would not be handled either.
	case stage == scheduler.Queued && t.Group.DeliveryLimit > 0: // other members can handle what is behind it
		s.mover.moveTask(t, source.Backlogged, s.lock.now)
		s.hasMovedQueued = true
	case stage == scheduler.Delayed && t.State.isReleasing:
		s.moveReleasing(t)
	case stage == scheduler.Delayed && t.State.move.retryReason == 0:
		s.mover.moveTask(t, source.Retrying, t.State.dueAt)
	}
}

// leaseRunning leases t. Its record stays in its source's buffer until the lease is settled.
func (s *delaySweeper) leaseRunning(t *task) {
	claim, ok := t.Group.Claim.(source.BufferClaim)
	if !ok {
		s.mover.leaseTask(t, source.Running, nil)
		return
	}
	release := claim.RetainBuffer()
	s.mover.leaseTask(t, source.Running, func(error) {
		if t.Group.Partition.IsQueue {
			t.Group.Claim = retainingLease{t.Group.Claim, release}
		} else {
			release()
		}
	})
}

// retainingLease is the claim of a lease on one record, which releases its buffer when it is settled.
type retainingLease struct {
	source.Claim
	releaseBuffer func()
}

func (l retainingLease) Settle(from, to int, outcome ack.Outcome) {
	l.Claim.Settle(from, to, outcome)
	l.releaseBuffer()
}

// moveReleasing moves a share record that waits for its release, and counts that release.
func (s *delaySweeper) moveReleasing(t *task) {
	history := failure.History{Progress: computeProgress(t)}
	if _, err := s.policy.RecordRelease(&history, 0); err != nil {
		s.timers.cancelTask(t)
		s.outcomes.rejectTask(t, err)
		return
	}
	s.mover.moveWithProgress(t, source.Retrying, t.State.dueAt, history.Progress)
}
