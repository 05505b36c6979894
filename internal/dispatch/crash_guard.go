package dispatch

import (
	"context"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

const (
	// maxOverdueSuspects is how many entries that were due before the run began are
	// suspects. The delay queue counts no deliveries, and one of them may have crashed the last run.
	maxOverdueSuspects = 1024

	scoreTimeout       = 5 * time.Second  // for the broker to store a score; the attempt then runs without
	quiesceTimeout     = 2 * time.Second  // for the running handlers, before an isolated attempt
	maxExclusiveTime   = 30 * time.Second // of an isolated attempt whose memory keeps growing
	scoreRetryInterval = time.Second
	isolationStagger   = 10 * time.Millisecond
	isolationRetryTime = 100 * time.Millisecond
)

// suspectState is the part of a taskState that crashGuard owns.
type suspectState struct {
	isSuspect   bool
	isStaggered bool
}

// suspectAttempt is one attempt at a suspect. The container's mutex guards the
// fields after ended; the others are immutable.
type suspectAttempt struct {
	task       *task
	score      int // before the attempt
	isIsolated bool
	ended      chan struct{} // closed when the handler has returned or its partition is drained

	mayRun  bool
	isEnded bool
}

// crashGuard finds the records that crash the process. It stores a suspect's crash
// score before each attempt and clears it afterwards, runs alone a suspect whose
// score survived, and dead-letters one whose score is fatal. The container's mutex guards it.
type crashGuard struct {
	isPuller  bool
	lock      *runLock
	lifecycle *lifecycle
	scheduler *taskScheduler
	settler   *settler
	mover     *delayMover
	outcomes  *outcomeHandler
	busyCount func() int // running handlers
	startedAt time.Time

	hasSuspects  bool // in this run
	overdueCount int
	attempts     []*suspectAttempt
	exclusive    *suspectAttempt // no handler may start beside it
	isolated     *suspectAttempt // none that needs full isolation may start beside it
}

func (g *crashGuard) isIdle() bool { return len(g.attempts) == 0 }

// admitGroup marks the suspects of the new group, whose entries have been admitted.
func (g *crashGuard) admitGroup(group *taskGroup) {
	claim, isSuspectClaim := group.Claim.(source.SuspectClaim)
	// No transaction could cover a lease, so a transactional delay queue selects its own suspects.
	if g.isPuller || !isSuspectClaim && (group.Queue == nil || g.settler.stager != nil) {
		return
	}
	for i := range group.Tasks {
		if !isSuspectClaim && !g.isSuspectEntry(&group.Queue.States[i]) {
			continue
		}
		state := ensureState(&group.Tasks[i])
		state.suspect.isSuspect, g.hasSuspects = true, true
		if isSuspectClaim {
			state.history.CrashCount = claim.LoadCrashScore(i)
		}
	}
}

func (g *crashGuard) isSuspectEntry(state *source.DelayState) bool {
	switch {
	case state.Progress.CrashCount > 0, state.Reason == source.Interrupted, state.Reason == source.Running, state.Reason == source.Suspected:
		return true
	case state.Due.Before(g.startedAt) && g.overdueCount < maxOverdueSuspects:
		g.overdueCount++
		return true
	}
	return false
}

func isSuspect(t *task) bool { return t.State != nil && t.State.suspect.isSuspect }

// selectTasks returns the first of tasks, which Peek has returned, that may form a
// work unit: one suspect, or none. If it returns no task, it has taken the first out of the queue.
func (g *crashGuard) selectTasks(tasks []*task) []*task {
	index := slices.IndexFunc(tasks, isSuspect)
	if index < 0 {
		return tasks
	}
	if index == 0 && !g.divertSuspect(tasks[0]) {
		index = 1
	}
	clear(tasks[index:])
	return tasks[:index]
}

// divertSuspect takes t out of the queue, and returns true, if it is not to run now.
func (g *crashGuard) divertSuspect(t *task) bool {
	score, suspect := t.State.history.CrashCount, &t.State.suspect
	switch err := failure.CheckCrashScore(score); {
	case err != nil:
		g.outcomes.rejectTask(t, err)
	case !failure.NeedsIsolation(score):
		return false
	case !suspect.isStaggered: // the likeliest to crash runs last
		suspect.isStaggered = true
		g.settler.delayTask(t, time.Duration(score)*isolationStagger)
	case g.isolated != nil && failure.NeedsFullIsolation(score):
		g.settler.delayTask(t, isolationRetryTime)
	default:
		return false
	}
	g.scheduler.RebuildReadyList()
	return true
}

// beginAttempt is for the suspect t, whose work unit has started. Its handler is to
// wait for mayRun.
func (g *crashGuard) beginAttempt(t *task) *suspectAttempt {
	score := t.State.history.CrashCount
	a := &suspectAttempt{task: t, score: score, isIsolated: failure.NeedsIsolation(score), ended: make(chan struct{})}
	g.attempts = append(g.attempts, a)
	if a.isIsolated {
		g.exclusive = a
	}
	if failure.NeedsFullIsolation(score) {
		g.isolated = a
	}
	g.lifecycle.background.Go(func() { g.superviseAttempt(a) })
	return a
}

// endAttempt is for a whose handler has returned or has been abandoned, before its result is applied.
func (g *crashGuard) endAttempt(a *suspectAttempt, isComplete bool) {
	if isComplete {
		a.task.State.history.CrashCount, a.task.State.suspect = 0, suspectState{}
	}
	if !a.isEnded {
		a.isEnded = true
		close(a.ended)
	}
}

// observeDrain restores the scores of the attempts in closing partitions, since an
// interruption is no crash.
func (g *crashGuard) observeDrain() {
	for _, a := range g.attempts {
		if a.task.Group.Partition.IsClosing {
			g.endAttempt(a, false)
		}
	}
}

// superviseAttempt stores the scores of a, one at a time. It takes the mutex.
func (g *crashGuard) superviseAttempt(a *suspectAttempt) {
	g.lock.Lock()
	if a.isIsolated {
		g.lock.waitWithTimeout(quiesceTimeout, func() bool { return g.busyCount() <= 1 || a.isEnded })
	}
	g.storeScore(a.task, failure.ScoreStart(a.score))
	a.mayRun = true
	g.lock.Unlock()

	hasSurvived := waitForSurvival(a.ended)
	g.lock.Lock()
	if !a.isEnded {
		if hasSurvived {
			g.storeScore(a.task, failure.ScoreSurvival(a.score))
		}
		g.endExclusion(a)
	}
	g.lock.Unlock()

	<-a.ended
	g.lock.Lock()
	defer g.lock.Unlock()
	endIsolation := func() {
		g.endExclusion(a)
		if g.isolated == a {
			g.isolated = nil
		}
	}
	timer := time.AfterFunc(scoreTimeout, func() {
		g.lock.Lock()
		defer g.lock.Unlock()
		endIsolation()
	})
	defer timer.Stop()
	g.storeFinalScore(a)
	endIsolation()
	g.attempts = slices.DeleteFunc(g.attempts, func(other *suspectAttempt) bool { return other == a })
}

func (g *crashGuard) endExclusion(a *suspectAttempt) {
	if g.exclusive == a {
		g.exclusive = nil
	}
}

// waitForSurvival reports whether an attempt has become unlikely to crash the
// process before ended is closed.
func waitForSurvival(ended <-chan struct{}) bool {
	ticker := time.NewTicker(failure.SurvivalPeriod)
	defer ticker.Stop()
	initial := readMemoryBytes()
	previous := initial
	for range maxExclusiveTime / failure.SurvivalPeriod {
		select {
		case <-ended:
			return false
		case <-ticker.C:
		}
		current := readMemoryBytes()
		if failure.HasSurvived(current-initial, current-previous) {
			return true
		}
		previous = current
	}
	return false
}

// readMemoryBytes returns the memory that the Go runtime has mapped, stacks included.
func readMemoryBytes() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64())
}

// storeFinalScore clears the score of a, or restores it after an interruption. An isolated
// attempt waits until the broker has that, or another record's crash would be added to it.
func (g *crashGuard) storeFinalScore(a *suspectAttempt) {
	t := a.task
	if _, isSuspectClaim := t.Group.Claim.(source.SuspectClaim); isSuspectClaim {
		g.storeScore(t, t.State.history.CrashCount)
		return
	}
	for {
		// The write of a dead letter, a retry or an entry replaces the lease, unless a drain ends it.
		g.lock.applyChanges()
		g.lock.waitUntil(context.Background(), func() bool { return t.Stage() != scheduler.Writing })
		isDone := t.Stage() == scheduler.Done
		if isDone && t.Outcome != ack.Release {
			g.waitForSettlement(a)
			return
		}
		if g.storeScore(t, t.State.history.CrashCount) || isDone || t.State.move.isTooLarge {
			return
		}
		g.lock.waitWithTimeout(scoreRetryInterval, func() bool { return t.Stage() == scheduler.Done })
	}
}

func (g *crashGuard) waitForSettlement(a *suspectAttempt) {
	if !a.isIsolated {
		return
	}
	claim, index := a.task.Group.Claim, int(a.task.Index)
	g.lock.Unlock()
	defer g.lock.Lock()
	ctx, cancel := context.WithTimeout(g.lifecycle.runCtx, scoreTimeout)
	defer cancel()
	_ = claim.Confirm(ctx, index) // the feed reports a failure
}

// storeScore stores score for t, and waits for that with the mutex released. It
// returns false if the delay queue has not taken it.
func (g *crashGuard) storeScore(t *task, score int) (isStored bool) {
	hasResult, move := false, &t.State.move
	switch claim, isSuspectClaim := t.Group.Claim.(source.SuspectClaim); {
	case isSuspectClaim:
		g.settler.flushRange()
		claim.StoreCrashScore(int(t.Index), score, func() {
			g.lock.Lock()
			defer g.lock.Unlock()
			hasResult, isStored = true, true
		})
	case g.mover.feed == nil, move.isLeasing, move.isTooLarge, t.Stage() == scheduler.Writing:
		return false
	case score > t.State.history.CrashCount && g.lock.now.Before(g.mover.retryAt): // the queue is failing
		return false
	default:
		history := &t.State.history
		previous := history.CrashCount
		history.CrashCount = score
		g.mover.leaseTask(t, source.Suspected, func(err error) { hasResult, isStored = true, err == nil })
		history.CrashCount = previous
	}
	g.lock.applyChanges()
	// No commit follows the last one of a partition.
	g.lock.waitWithTimeout(scoreTimeout, func() bool {
		return hasResult || g.scheduler.FindPartition(t.Group.Partition.TopicPartition) != t.Group.Partition
	})
	return isStored
}
