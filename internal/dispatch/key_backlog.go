package dispatch

import (
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

const (
	// The interval between sweeps doubles from the minimum, to which each delivery resets it.
	minKeySweepInterval = 5 * time.Millisecond
	maxKeySweepInterval = 100 * time.Millisecond

	// sweepIntervalPerGroup raises both, so that a sweep of many small groups holds the mutex
	// for a small fraction of the time.
	sweepIntervalPerGroup = 4 * time.Microsecond

	// backlogAge is how long the first record of a key has waited before its queue is reported.
	backlogAge = time.Second
)

// keyBacklog keeps the records that wait for a slow key from holding back other keys. It
// replaces them by copies, which frees their fetches, and reports a partition whose limits
// they have reached. The container's mutex guards it.
type keyBacklog struct {
	isEnabled bool // the source is ordered by key; immutable
	lock      *runLock
	controls  *controls
	scheduler *taskScheduler
	timers    *timerQueue
	monitor   *monitor.Monitor

	sweepAt     time.Time
	notBefore   time.Time // see sweepIntervalPerGroup
	requestedAt time.Time // the last sweep that requested records
	interval    time.Duration
	reported    map[string]bool // the subjects of the raised problems
}

// observeDelivery follows each Sink.Deliver.
func (k *keyBacklog) observeDelivery() {
	if !k.isEnabled || k.scheduler.InFlight() < 2 {
		return
	}
	k.interval = minKeySweepInterval
	if dueAt := k.lock.now.Add(k.interval); dueAt.Before(k.sweepAt) {
		k.sweepAt = dueAt
	}
	k.armTimer()
}

func (k *keyBacklog) armTimer() {
	if k.sweepAt.Before(k.notBefore) {
		k.sweepAt = k.notBefore
	}
	k.timers.wakeBy(k.lock.now, k.sweepAt)
}

// sweepIfDue is called at each expiry of the timer.
func (k *keyBacklog) sweepIfDue(now time.Time) {
	if !k.isEnabled || k.scheduler.InFlight() == 0 {
		return
	}
	if !now.Before(k.sweepAt) {
		k.interval = max(k.interval, minKeySweepInterval)
		k.sweepAt, k.interval = now.Add(k.interval), min(2*k.interval, maxKeySweepInterval)
		// Each request scans a partition's records in flight, so they are rare while handlers have work.
		needsRecords := k.scheduler.FirstReady() == nil || now.Sub(k.requestedAt) >= maxKeySweepInterval
		if needsRecords {
			k.requestedAt = now
		}
		groupCount := 0
		for p := range k.scheduler.Partitions() {
			if !p.IsClosing {
				groupCount += k.sweepPartition(p, now, needsRecords)
			}
		}
		k.notBefore = now.Add(time.Duration(groupCount) * sweepIntervalPerGroup)
	}
	k.armTimer()
}

// sweepPartition returns the number of groups that it has examined.
func (k *keyBacklog) sweepPartition(p *partition, now time.Time, needsRecords bool) (groupCount int) {
	var claim source.KeyedClaim
	for group := range p.Groups() {
		groupCount++
		if group.Keyed == nil || now.Sub(group.ArrivedAt) < minKeySweepInterval {
			continue
		}
		claim = group.Keyed
		if claim.IsSparse() {
			k.copyWaitingTasks(group)
		}
	}
	// A feed waits for a fraction of its records to finish, which blocked records may never allow.
	if claim != nil && needsRecords {
		claim.RequestRecords()
	}
	return groupCount
}

// copyWaitingTasks replaces the waiting tasks of group, unless one of its tasks is ready to run.
func (k *keyBacklog) copyWaitingTasks(group *taskGroup) {
	if _, hasSuspects := group.Claim.(source.SuspectClaim); hasSuspects {
		return
	}
	var indexes []int
	for t := range group.Unfinished() {
		if t.Stage() == scheduler.Queued && !t.IsBlocked() {
			return
		}
		if isReplaceable(t) {
			indexes = append(indexes, int(t.Index))
		}
	}
	if len(indexes) == 0 {
		return
	}
	if chunk := group.Keyed.CopyRecords(indexes); chunk != nil {
		for t := range k.scheduler.ReplaceTasks(group, indexes, chunk).Unfinished() {
			k.timers.replaceTask(t)
		}
	}
}

// isReplaceable reports whether t waits, and only the scheduler and the timerQueue act on it.
func isReplaceable(t *task) bool {
	if t.IsRunning() || !t.IsOrdered() || t.Stage() != scheduler.Queued && t.Stage() != scheduler.Delayed {
		return false
	}
	return t.State == nil || t.State.held == nil && t.State.ack == nil && t.State.cancelWrite == nil
}

// reportBacklogs raises and clears the problems. It is called about once a second.
func (k *keyBacklog) reportBacklogs(now time.Time) {
	if !k.isEnabled {
		return
	}
	previous := k.reported
	k.reported = map[string]bool{}
	for p := range k.scheduler.Partitions() {
		if p.IsClosing || p.IsPaused() || k.controls.isPaused {
			continue
		}
		if err := checkBacklog(p, now); err != nil {
			k.reported[p.String()] = true
			k.monitor.Report(monitor.Problem{Cause: monitor.KeyBacklogFull, Subject: p.String(), Err: err})
		}
	}
	for subject := range previous {
		if !k.reported[subject] {
			k.monitor.Report(monitor.Problem{Cause: monitor.KeyBacklogFull, Subject: subject})
		}
	}
}

// checkBacklog returns an error if p is at its limits, and keys with at least an eighth
// of its tasks each have seven eighths of them.
func checkBacklog(p *partition, now time.Time) error {
	var longest *task
	longestCount, totalCount := 0, 0
	for group := range p.Groups() {
		if group.Keyed == nil || now.Sub(group.ArrivedAt) < backlogAge {
			continue
		}
		for t := range group.Unfinished() {
			if t.IsBlocked() {
				continue
			}
			if taskCount := t.CountQueue(); taskCount >= max(p.InFlight()/8, 2) {
				totalCount += taskCount
				if taskCount > longestCount {
					longest, longestCount = t, taskCount
				}
			}
		}
	}
	if longest == nil || 8*totalCount < 7*p.InFlight() || !longest.Group.Keyed.RequestRecords() {
		return nil
	}
	return fmt.Errorf("the partition is at its limit of unfinished records, so other keys wait: %d of %d have the key of %v",
		longestCount, p.InFlight(), longest.Record())
}
