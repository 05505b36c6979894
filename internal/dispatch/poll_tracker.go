package dispatch

import (
	"time"

	"github.com/hark-go/hark/ack"
)

// Most records of a large poll are accepted within microseconds, which is less than a
// taskState and a timer would cost. So they get those only after trackingDelay, or before
// anything but an acceptance changes them. Until then their acceptances reach the source
// together.
const (
	minUntrackedPollSize = 16
	trackingDelay        = 5 * time.Millisecond
)

// beginPoll returns the acknowledgments of tasks, which a poll has started.
func (k *ackTracker) beginPoll(tasks []*task) []acknowledgment {
	scope := &ackScope{tracker: k, attempt: k.circuit.beginAttempt(), startedAt: k.lock.now, untrackedCount: len(tasks)}
	acks := make([]acknowledgment, len(tasks))
	for i, t := range tasks {
		a := &acks[i]
		a.ackScope, a.task, a.record, a.isUntracked = scope, t, viewNextAttempt(t), true
		if t.State != nil || len(tasks) < minUntrackedPollSize {
			k.trackPolled(a)
		}
	}
	if last := len(k.polls) - 1; last >= 0 && k.polls[last][0].untrackedCount == 0 {
		k.polls[last], k.polls = nil, k.polls[:last]
	}
	if scope.untrackedCount > 0 {
		k.polls = append(k.polls, acks)
		k.timers.wakeBy(k.lock.now, k.lock.now.Add(trackingDelay))
	}
	return acks
}

// trackPolled gives a its taskState and its timer, unless it has had them or is accepted.
func (k *ackTracker) trackPolled(a *acknowledgment) {
	if a.isUntracked {
		a.isUntracked = false
		a.untrackedCount--
		k.attachToTask(a)
		k.startPendingTimer(a)
	}
}

// trackPolls applies trackPolled to the polls that are at least minAge old, and arms the timer for the next.
func (k *ackTracker) trackPolls(minAge time.Duration) {
	for ; len(k.polls) > 0; k.polls[0], k.polls = nil, k.polls[1:] {
		acks := k.polls[0]
		if dueAt := acks[0].startedAt.Add(minAge); dueAt.After(k.lock.now) {
			k.timers.wakeBy(k.lock.now, dueAt)
			return
		}
		for i := range acks {
			k.trackPolled(&acks[i])
		}
	}
}

// acceptUntracked accepts a, and returns true, if that needs neither the current time nor
// runLock.applyChanges: the last record of its poll or the timer follows with both. It takes the mutex.
func (k *ackTracker) acceptUntracked(a *acknowledgment) bool {
	k.lock.mu.Lock()
	defer k.lock.unlockUnchanged()
	if !a.isUntracked || a.untrackedCount == 1 || len(k.outcomes.heldTasks) > 0 {
		return false
	}
	a.outcome, a.isEnded, a.isUntracked = ack.Accept, true, false
	a.untrackedCount--
	k.outcomes.settler.settleTask(a.task, ack.Accept)
	k.circuit.recordSuccess(a.attempt, 1)
	return true
}
