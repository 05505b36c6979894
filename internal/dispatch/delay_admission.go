package dispatch

import (
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

const (
	// maxScheduleInPlace is the longest wait for NotBefore that an unordered record spends in its partition.
	maxScheduleInPlace = time.Second

	// pausedEntryInterval is for how long an entry of a paused partition returns to the
	// queue. In memory it would use up the bytes that other partitions' entries need.
	pausedEntryInterval = 10 * time.Second
)

// scheduledTask is a new task whose NotBefore header is in the future or is invalid, or
// that a previous owner of its partition has snoozed.
type scheduledTask struct {
	task   *task
	reason source.DelayReason
	due    time.Time
	err    error
}

// readNotBefore returns the zero time if r has no such header.
func readNotBefore(r *record.Raw, now time.Time) (time.Time, error) {
	value, ok := r.Header(record.NotBeforeHeader)
	if !ok {
		return time.Time{}, nil
	}
	return record.ParseNotBefore(value, now)
}

// findScheduled returns the tasks of group that may not run at now, and takes them
// out of their order. It must precede Scheduler.Add.
func findScheduled(group *taskGroup, now time.Time) (scheduled []scheduledTask) {
	for _, index := range group.Scheduled {
		t := &group.Tasks[index]
		due, err := readNotBefore(t.Record(), now)
		if due.After(now) || err != nil && !isDeadLetter(t.Record()) { // the header may be why it is one
			t.LeaveOrder()
			scheduled = append(scheduled, scheduledTask{t, source.Scheduled, due, err})
		}
	}
	return scheduled
}

// findSnoozed is findScheduled for the snoozes that the source of group has kept.
func findSnoozed(group *taskGroup, now time.Time) (snoozed []scheduledTask) {
	claim, canStore := group.Claim.(source.SnoozeClaim)
	if !canStore || len(claim.InheritedSnoozes()) == 0 {
		return nil
	}
	for i := range group.Tasks {
		t := &group.Tasks[i]
		if due := claim.InheritedSnoozes()[t.Record().Offset]; due.After(now) {
			t.LeaveOrder()
			snoozed = append(snoozed, scheduledTask{t, source.Snoozed, due, nil})
		}
	}
	return snoozed
}

func isDeadLetter(r *record.Raw) bool {
	_, _, hasOrigin := deadletter.ReadHeaders(r.Headers)
	return hasOrigin
}

// rejectInvalid is for the result of findScheduled, after Scheduler.Add.
func (a *admission) rejectInvalid(scheduled []scheduledTask) {
	for _, s := range scheduled {
		if s.err != nil {
			a.outcomes.rejectTask(s.task, fmt.Errorf("%w: %w", record.ErrDecode, s.err))
		}
	}
}

// admitScheduled follows rejectInvalid.
func (a *admission) admitScheduled(s scheduledTask) {
	switch delay := s.due.Sub(a.lock.now); {
	case s.task.Stage() != scheduler.Queued:
	case s.reason == source.Scheduled && delay <= maxScheduleInPlace && s.task.Group.Partition.IsMovable:
		a.settler.delayTask(s.task, delay)
	default:
		a.mover.moveTask(s.task, s.reason, s.due)
	}
}

// admitEntry is for the new task t from the delay queue.
func (a *admission) admitEntry(t *task) {
	a.mover.isInUse = true
	state := &t.Group.Queue.States[t.Index]
	if state.Progress != (record.Progress{}) {
		ensureState(t).history.Progress = state.Progress
	}
	if state.Reason == source.Skipped {
		a.outcomes.rejectTask(t, record.ErrSkipped)
		return
	}
	a.delayIfPaused(t)
}

// delayIfPaused delays t, and returns true, if it is from the delay queue and its
// record's partition is paused. If t was Queued, the caller must call RebuildReadyList.
func (a *admission) delayIfPaused(t *task) bool {
	isPaused := t.Group.Queue != nil && a.controls.pausedPartitions[getPosition(t).TopicPartition]
	if isPaused {
		a.mover.moveTask(t, source.Backlogged, a.lock.now.Add(pausedEntryInterval))
	}
	return isPaused
}

// delayPausedEntries applies delayIfPaused to the Queued tasks.
func (a *admission) delayPausedEntries() {
	for p := range a.scheduler.Partitions() {
		if !p.IsQueue {
			continue
		}
		for t := range p.Unfinished() {
			if t.Stage() == scheduler.Queued {
				a.delayIfPaused(t)
			}
		}
	}
	a.scheduler.RebuildReadyList()
}
