package dispatch

import (
	"cmp"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

const (
	maxPendingMoves   = 8192             // entry writes in progress, at which no automatic move starts
	moveRetryInterval = 10 * time.Second // after a write to the delay queue has failed
)

// leasePartition has the tasks that run under a lease. It is no partition of Kafka's.
var leasePartition = record.TopicPartition{Topic: "leases", Partition: -1}

// moveState is the part of a taskState that concerns the delay queue.
type moveState struct {
	writeCount uint64 // entries that have been written for the task, or may have been
	isLeasing  bool
	isTooLarge bool

	isReleaseDeferred bool      // see deferRelease
	snoozedUntil      time.Time // the end of its latest snooze

	// A task whose requested move has failed waits in place until due, and its timer retries the move.
	retryReason source.DelayReason
	due         time.Time
}

// delayMover moves tasks to the delay queue, and settles each in its source once
// the broker has confirmed its entry. The container's mutex guards it.
//
// An entry is deleted only when its record has been accepted or rejected, or has a
// later entry. Another member may have written the same entry, and rely on it.
type delayMover struct {
	log       *zap.Logger
	lock      *runLock
	scheduler *taskScheduler
	timers    *timerQueue
	settler   *settler
	monitor   *monitor.Monitor

	feed         source.DelayFeed        // nil if the listener has no delay queue
	intake       scheduler.PrefetchSizer // of the source records that are scheduled or snoozed
	pendingCount int
	isInUse      bool      // an entry has been written or delivered in this run
	retryAt      time.Time // until then the queue counts as failing
}

// countFreeMoves returns how many more moves or leases the container may start on its own.
func (m *delayMover) countFreeMoves() int {
	if m.feed == nil || m.settler.stager != nil || m.lock.now.Before(m.retryAt) {
		return 0
	}
	return max(maxPendingMoves-m.pendingCount, 0)
}

func (m *delayMover) isIdle() bool { return m.pendingCount == 0 }

// moveTask has t, whose handler is not to run again before due, wait in the delay
// queue, or else in place. If t was Queued, the caller must call RebuildReadyList.
func (m *delayMover) moveTask(t *task, reason source.DelayReason, due time.Time) {
	m.moveWithProgress(t, reason, due, computeProgress(t))
}

func (m *delayMover) moveWithProgress(t *task, reason source.DelayReason, due time.Time, progress record.Progress) {
	state := ensureState(t)
	m.timers.cancelTask(t)
	if reason == source.Snoozed {
		state.move.snoozedUntil = due
	}
	if m.feed == nil || state.move.isTooLarge {
		m.storeSnooze(t)
		m.settler.delayTask(t, due.Sub(m.lock.now))
		return
	}
	m.putEntry(t, m.buildEntry(t, reason, due, progress), nil)
}

// putEntry writes entry, and then settles t or has it wait in place. onResult, unless
// it is nil, is called first, under the container's mutex, and may take over t instead.
func (m *delayMover) putEntry(t *task, entry *source.DelayEntry, onResult func(error) (isHandled bool)) {
	reason := entry.Reason
	m.scheduler.SetStage(t, scheduler.Writing)
	m.pendingCount++
	if m.settler.stager != nil {
		m.settler.stager.stageEntry(m, t, entry)
		return
	}
	m.feed.Put(entry, func(err error) {
		m.lock.Lock()
		defer m.lock.Unlock()
		m.observeResult(t, err)
		switch {
		case onResult != nil && onResult(err):
		case t.Stage() != scheduler.Writing: // a drain has released it
		case err == nil:
			m.settleMoved(t, reason, entry.Due)
		default:
			m.waitInPlace(t, reason, entry.Due)
		}
	})
}

func (m *delayMover) settleMoved(t *task, reason source.DelayReason, due time.Time) {
	m.monitor.Totals.Delayed++
	if reason != source.Backlogged {
		m.monitor.Emit(monitor.Event{Kind: monitor.Delayed, Record: t.Record(), Count: 1, Due: due})
	}
	if (reason == source.Scheduled || reason == source.Snoozed) && !t.Group.Partition.IsQueue {
		m.intake.ObserveSettled(m.lock.now, 1)
	}
	m.settler.handOverTask(t)
}

// computeIntakeDemand returns how many records to fetch beyond the handlers' demand,
// because they will probably leave for the delay queue.
func (m *delayMover) computeIntakeDemand() int {
	if m.intake.PrefetchCount() == 0 {
		return 0
	}
	m.intake.ObserveSettled(m.lock.now, 0)
	return min(m.intake.PrefetchCount(), m.countFreeMoves())
}

func (m *delayMover) waitInPlace(t *task, reason source.DelayReason, due time.Time) {
	delay := due.Sub(m.lock.now)
	if (reason == source.Snoozed || reason == source.Scheduled) && delay > moveRetryInterval {
		t.State.move.retryReason, t.State.move.due, delay = reason, due, moveRetryInterval
	}
	m.storeSnooze(t)
	m.settler.delayTask(t, delay)
}

func (m *delayMover) isSnoozed(t *task) bool {
	return t.State != nil && t.State.move.snoozedUntil.After(m.lock.now)
}

// storeSnooze passes a snooze of t that has no entry to its source, if that can keep it.
func (m *delayMover) storeSnooze(t *task) {
	if claim, canStore := t.Group.Claim.(source.SnoozeClaim); canStore && m.isSnoozed(t) {
		claim.StoreSnooze(t.Record().Offset, t.State.move.snoozedUntil)
	}
}

// stopWaiting precedes the release of t by a drain that has timed out, and waits for no write.
func (m *delayMover) stopWaiting(t *task) {
	if t.State != nil {
		t.State.move.isLeasing = false
		m.storeSnooze(t)
	}
}

// retryMove is for a Delayed task whose timer has expired. It returns false if that ends its delay.
func (m *delayMover) retryMove(t *task) bool {
	move := &t.State.move
	reason := move.retryReason
	if reason == 0 {
		return false
	}
	move.retryReason = 0
	m.moveTask(t, reason, move.due)
	return true
}

// leaseTask gives t, which is in an unordered partition, an entry that this member
// keeps from becoming due, and settles t in its source. The task goes on in whichever
// stage it is. onResult, unless it is nil, is then called under the container's mutex.
func (m *delayMover) leaseTask(t *task, reason source.DelayReason, onResult func(error)) {
	ensureState(t).move.isLeasing = true
	entry := m.buildEntry(t, reason, m.lock.now, computeProgress(t))
	state := entry.DelayState
	m.pendingCount++
	m.feed.Lease(entry, func(lease source.Claim, err error) {
		m.lock.Lock()
		defer m.lock.Unlock()
		t.State.move.isLeasing = false
		m.observeResult(t, err)
		switch {
		case err != nil:
		case t.Stage() == scheduler.Done:
			lease.Settle(0, 1, cmp.Or(t.Outcome, ack.Release))
		default:
			m.transferToLease(t, lease, state)
		}
		if t.State.move.isReleaseDeferred && t.Stage() == scheduler.Writing {
			m.settler.settleTask(t, ack.Release)
		}
		if onResult != nil {
			onResult(err)
		}
	})
}

// deferRelease has t wait for the result of its lease write, if one is in progress, and then be
// released from its lease or else from its source. Released now, it would be delivered by both.
// A Writing task is not deferred, since its release is what cancels its other write.
func (s *settler) deferRelease(t *task) (isDeferred bool) {
	if t.State == nil || !t.State.move.isLeasing || t.Stage() == scheduler.Writing {
		return false
	}
	t.State.move.isReleaseDeferred = true
	s.timers.cancelTask(t)
	s.scheduler.SetStage(t, scheduler.Writing)
	return true
}

func (m *delayMover) transferToLease(t *task, lease source.Claim, state source.DelayState) {
	index := int(t.Index)
	t.Group.Claim.Settle(index, index+1, ack.Accept)
	t.State.history.DeliveryLimit = state.Progress.DeliveryLimit

	p := m.scheduler.FindPartition(leasePartition)
	if p == nil {
		p = m.scheduler.AddPartition(leasePartition, source.Unordered)
		p.IsQueue, p.IsMovable = true, true
	}
	m.scheduler.TransferTask(t, p, &source.Chunk{
		Records: t.Group.Records[index : index+1], Claim: lease,
		Queue: &source.QueueChunk{Partition: leasePartition, States: []source.DelayState{state}},
	}, m.lock.now)
}

func (m *delayMover) observeResult(t *task, err error) {
	m.pendingCount--
	switch {
	case err == nil:
		m.isInUse = true
	case errors.Is(err, record.ErrTooLarge):
		t.State.move.isTooLarge = true
		m.log.Warn("record is too large for the delay queue, and waits in its partition", zap.Stringer("record", t.Record()), zap.Error(err))
	default:
		m.retryAt = m.lock.now.Add(moveRetryInterval)
	}
}

// buildEntry returns the next entry of t, which has a State.
func (m *delayMover) buildEntry(t *task, reason source.DelayReason, due time.Time, progress record.Progress) *source.DelayEntry {
	entry := &source.DelayEntry{Record: *t.Record(), DelayState: source.DelayState{
		SourceTopic: resolveSourceTopic(t), TopicID: getTopicID(t), Generation: t.State.move.writeCount,
		Due: due, Reason: reason, Tenant: t.Tenant(), Progress: progress,
	}}
	t.State.move.writeCount++
	if queue := t.Group.Queue; queue != nil {
		entry.Generation += queue.States[t.Index].Generation + 1
	} else if notBefore, _ := readNotBefore(t.Record(), m.lock.now); notBefore.After(due) {
		entry.Due = notBefore // whatever the reason for the move
	}
	return entry
}

// computeProgress returns the progress of t as an entry stores it.
func computeProgress(t *task) (progress record.Progress) {
	if t.State != nil {
		progress = t.State.history.Progress
	}
	if limit := t.Group.DeliveryLimit; limit > 0 {
		progress.DeliveryLimit = max(limit-int(t.Record().DeliveryCount), 1)
	}
	return progress
}
