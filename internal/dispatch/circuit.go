package dispatch

import (
	"context"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/monitor"
)

// A member gets entries of the delay queue even while it waits for its partitions, which
// can take a crashed member's whole session. Too few records fail then to show an outage.
const (
	maxJoinTime    = time.Minute
	firstFetchTime = time.Second
)

// MarkFiltered says that the call of ctx returns nil without having reached the
// handler, so that its success says nothing about an outage.
func MarkFiltered(ctx context.Context) {
	if c := findCallContext(ctx); c != nil {
		c.isFiltered.Store(true)
	}
}

// OutageStatus is a snapshot of an outage. listener.OutageStatus documents the fields.
type OutageStatus struct {
	IsActive     bool
	Since        time.Time
	FailingCount int
	ProbeCount   int
	NextProbe    time.Time
}

// circuit connects the outage detector to the timer, the problems and the probes of
// a run. It is open during an outage. The container's mutex guards it.
type circuit struct {
	policy    *failure.Policy
	lock      *runLock
	scheduler *taskScheduler
	timers    *timerQueue
	monitor   *monitor.Monitor
	onOpen    func()     // called when it has opened
	busyCount func() int // running handlers

	detector   *failure.Detector
	outage     *failure.Outage // of detector
	lastErr    error           // the latest failure during the outage
	isReported bool

	sourceDueAt time.Time // until then the source may be about to deliver its first records

	// probe is the acknowledgment of a breaker's latest probe of a manual
	// acknowledgment handler. That probe lasts until its record is settled.
	probe *acknowledgment
}

func (c *circuit) isOpen() bool    { return c.outage.IsActive() }
func (c *circuit) isBreaker() bool { return c.policy.Breaker != nil }

// isProbeDue reports whether an open circuit lets a record start beside busyCount
// handlers. Only a breaker waits for them: a probe may hang long after the recovery.
func (c *circuit) isProbeDue(busyCount int) bool {
	if c.isBreaker() && (busyCount > 0 || c.probe != nil && c.probe.isPending()) {
		return false
	}
	return !c.lock.now.Before(c.outage.ProbeAt())
}

// prepareProbe makes the next probe the first ready task. It prefers one that has not failed.
func (c *circuit) prepareProbe() {
	var untried []*task
	for t := range c.scheduler.ReadyTasks() {
		if t.State == nil || t.State.history.FirstFailedAt == 0 {
			untried = append(untried, t)
		}
	}
	if len(untried) > 0 {
		c.scheduler.MoveToFront(untried[c.outage.SelectProbe(len(untried))])
	}
}

// beginAttempt is for a work unit or a poll that starts now.
func (c *circuit) beginAttempt() failure.Attempt {
	if c.isOpen() {
		c.outage.BeginProbe(c.lock.now)
		c.armProbeTimer()
	}
	return c.detector.BeginAttempt(c.lock.now)
}

// trackProbe makes a the probe, if a breaker is open.
func (c *circuit) trackProbe(a *acknowledgment) {
	if c.isOpen() && c.isBreaker() {
		c.probe = a
	}
}

// observeOutcome delays the next probe if a is the probe and is not accepted.
func (c *circuit) observeOutcome(a *acknowledgment, outcome ack.Outcome) {
	if a == c.probe && outcome != ack.Accept {
		c.outage.DelayProbe(c.lock.now)
		c.armProbeTimer()
	}
}

func (c *circuit) armProbeTimer() {
	if c.isOpen() && c.outage.ProbeAt().After(c.lock.now) {
		c.timers.wakeBy(c.lock.now, c.outage.ProbeAt())
	}
}

// recordCalls records calls of attempt that have returned nil, each for recordCount records.
func (c *circuit) recordCalls(attempt failure.Attempt, calls []callContext, recordCount int) {
	handledCount := 0
	for i := range calls {
		if !calls[i].isFiltered.Load() {
			handledCount += recordCount
		}
	}
	if handledCount > 0 {
		c.recordSuccess(attempt, handledCount)
	} else if len(calls) > 0 && c.isOpen() {
		c.outage.CancelDelay()
	}
}

func (c *circuit) recordSuccess(attempt failure.Attempt, recordCount int) {
	c.probe = nil
	c.detector.RecordSuccess(attempt, recordCount)
	if c.isReported {
		c.updateProblem()
	}
}

// recordFailure returns the decision on an attempt at t that has failed with err.
// hasMore says that further records of the same call have failed.
func (c *circuit) recordFailure(t *task, err error, f failure.Failure, hasMore bool) failure.Decision {
	if f.Class == failure.Unrelated {
		return failure.Counted
	}
	wasOpen, load := c.isOpen(), c.measureLoad(t)
	load.HasReady = load.HasReady || hasMore
	decision := c.detector.RecordFailure(c.lock.now, &ensureState(t).history, f, load)
	c.observeDecision(err, wasOpen)
	return decision
}

// reviewHeld returns the decision on t, which is held.
func (c *circuit) reviewHeld(t *task, held *heldFailure) failure.Decision {
	wasOpen := c.isOpen()
	decision := c.detector.ReviewHeld(c.lock.now, &t.State.history, held.failure, c.measureLoad(t))
	c.observeDecision(held.err, wasOpen)
	return decision
}

// measureLoad describes the records beside t.
func (c *circuit) measureLoad(t *task) failure.Load {
	return failure.Load{
		BusyCount: c.busyCount(), HasReady: c.scheduler.FirstReady() != nil,
		AwaitsSource: t.Group.Queue != nil && c.lock.now.Before(c.sourceDueAt),
	}
}

// observeAssignment follows the lifecycle events of the listener's own source.
func (c *circuit) observeAssignment(kind monitor.EventKind) {
	switch kind {
	case monitor.Assigned:
		c.sourceDueAt = c.lock.now.Add(firstFetchTime)
	case monitor.Revoked, monitor.Lost:
		c.sourceDueAt = c.lock.now.Add(maxJoinTime)
	}
}

func (c *circuit) observeDecision(err error, wasOpen bool) {
	if !c.isOpen() {
		return
	}
	c.lastErr = err
	if !wasOpen {
		c.onOpen()
	}
	c.updateProblem()
	c.armProbeTimer()
}

// checkOutage is called about once a second.
func (c *circuit) checkOutage() {
	c.detector.CheckOutage(c.lock.now, c.scheduler.InFlight() > 0)
	c.updateProblem()
}

func (c *circuit) updateProblem() {
	problem := monitor.Problem{Cause: monitor.Outage}
	if c.isBreaker() {
		problem.Cause = monitor.BreakerOpen
	}
	c.isReported = c.outage.IsConfirmed()
	if c.isReported {
		problem.Err = c.lastErr
	}
	c.monitor.Report(problem)
}

func (c *circuit) getStatus() OutageStatus {
	if !c.outage.IsConfirmed() {
		return OutageStatus{}
	}
	return OutageStatus{true, c.outage.Since(), c.detector.FailingCount(), c.outage.ProbeCount(), c.outage.ProbeAt()}
}
