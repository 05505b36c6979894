package dispatch

import (
	"context"
	"errors"
	"math"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
)

// abandonAfter is how long a handler may run after AttemptTimeout.
const abandonAfter = 5 * time.Second

// workerPool runs the handler on goroutines that it starts on demand. The
// container's mutex guards it.
type workerPool struct {
	config     *Config
	handlerCtx context.Context
	lock       *runLock
	controls   *controls
	scheduler  *taskScheduler
	timers     *timerQueue
	settler    *settler
	circuit    *circuit
	outcomes   *outcomeHandler
	acks       *ackTracker
	outputs    *outputTracker
	flow       *flowControl
	crashes    *crashGuard
	batcher    batcher

	units        []*workUnit // those that are running
	workUnitSize int
	workerCount  int
	idleCount    int // workers that wait for hasWork and have not been signalled
	hasWork      sync.Cond
	isStopped    bool
}

func (p *workerPool) busyCount() int { return len(p.units) }

// applyChanges wakes or starts one worker if a task may start, and publishes the
// changes. That worker wakes the next, so no more wake than there is work for.
func (p *workerPool) applyChanges() {
	switch {
	case p.config.isPuller() || !p.flow.canStart(len(p.units)):
	case p.config.IsBatch && !p.batcher.mayBeDue():
	case p.idleCount > 0:
		p.idleCount--
		p.hasWork.Signal()
	case p.workerCount < p.controls.concurrency && p.workerCount == len(p.units):
		p.workerCount++
		go p.runWorker()
	}
	p.flow.publishChanges(len(p.units))
}

func (p *workerPool) wakeAll() {
	p.idleCount = 0
	p.hasWork.Broadcast()
}

// stopWorkers abandons the running handlers and waits for the other workers,
// with the mutex released.
func (p *workerPool) stopWorkers() {
	for _, u := range slices.Clone(p.units) {
		p.abandonHandler(u)
	}
	p.isStopped = true
	p.wakeAll()
	p.applyChanges()
	p.lock.waitUntil(context.Background(), func() bool { return p.workerCount == 0 })
}

func (p *workerPool) runWorker() {
	u := new(workUnit)
	p.lock.Lock()
	for !p.isStopped && p.workerCount <= p.controls.concurrency {
		if !p.startWorkUnit(u) {
			p.flow.publishChanges(len(p.units))
			p.idleCount++
			p.hasWork.Wait()
			p.lock.updateTime()
			continue
		}
		var result attemptResult
		if u.suspect == nil || p.waitForScore(u) {
			p.lock.Unlock()
			result = p.callHandler(u)
			p.lock.Lock()
		}
		if u.isAbandoned {
			p.lock.Unlock()
			return
		}
		p.finishWorkUnit(u, result)
	}
	p.workerCount--
	p.lock.Unlock()
}

// startWorkUnit fills u with the next tasks, and returns false if none may start.
func (p *workerPool) startWorkUnit(u *workUnit) bool {
	for u.tasks = u.tasks[:0]; len(u.tasks) == 0; {
		if !p.flow.canStart(len(p.units)) {
			return false
		}
		u.tasks = p.peekTasks(u.tasks)
		if len(u.tasks) == 0 {
			return false
		}
		if p.crashes.hasSuspects {
			u.tasks = p.crashes.selectTasks(u.tasks)
		}
	}
	if p.settler.stager != nil && p.config.IsBatch {
		u.tasks = p.settler.stager.limitBatch(u.tasks)
	}
	u.tenants = p.scheduler.Start(u.tasks, u.tenants[:0])
	u.records = u.records[:0]
	for _, t := range u.tasks {
		u.records = append(u.records, viewNextAttempt(t))
	}
	now := p.lock.now
	u.cursor.Store(0)
	u.current, u.currentIndex, u.startedAt, u.index = u.tasks, 0, now, len(p.units)
	u.isInterrupted, u.isTimedOut = false, false
	u.attempt, u.suspect = p.circuit.beginAttempt(), nil
	p.units = append(p.units, u)
	if isSuspect(u.tasks[0]) {
		u.suspect = p.crashes.beginAttempt(u.tasks[0])
	}

	p.createContexts(u)
	u.isTruncatable = !p.config.IsBatch && len(u.tasks) > 1
	if u.isTruncatable {
		p.timers.wakeBy(now, now.Add(truncateAfter))
	} else {
		p.timers.wakeBy(now, now.Add(p.config.AttemptTimeout))
	}
	return true
}

// waitForScore waits, with the mutex released, until the suspect of u may run. Its
// AttemptTimeout starts then. It returns false if u has been interrupted meanwhile.
func (p *workerPool) waitForScore(u *workUnit) bool {
	p.applyChanges()
	p.lock.waitUntil(context.Background(), func() bool { return u.suspect.mayRun })
	u.startedAt = p.lock.now
	if u.ack != nil {
		u.ack.startedAt = p.lock.now
	}
	p.timers.wakeBy(p.lock.now, p.lock.now.Add(p.config.AttemptTimeout))
	return !u.isInterrupted && !u.isAbandoned
}

func (p *workerPool) createContexts(u *workUnit) {
	var ctx context.Context
	ctx, u.cancel = context.WithCancelCause(p.handlerCtx)
	if p.config.IsExplicit {
		u.ack = p.acks.beginAttempt(u.tasks[0], u.attempt, u.cancel)
		ctx = context.WithValue(ctx, acknowledgmentKey{}, u.ack)
	}
	callCount := len(u.tasks)
	if p.config.IsBatch {
		callCount = 1
	}
	u.calls = newCallContexts(ctx, p.outputs, u.tasks, callCount)
	if p.settler.stager != nil {
		p.settler.stager.attachBuffers(u)
	}
	if u.ack != nil {
		u.ack.call = &u.calls[0]
	}
}

// peekTasks appends the tasks of the next work unit to the empty slice buffer.
func (p *workerPool) peekTasks(buffer []*task) []*task {
	maxRecords := p.workUnitSize
	switch {
	case p.circuit.isOpen():
		p.circuit.prepareProbe()
		maxRecords = 1
	case p.config.IsBatch:
		return p.batcher.peekBatch(buffer, p.config.BatchRecords)
	case p.config.IsExplicit:
		maxRecords = 1
	}
	tasks, _ := p.scheduler.Peek(buffer, maxRecords, math.MaxInt)
	return tasks
}

// callHandler runs the handler on u, without the mutex, and recovers from its panic.
func (p *workerPool) callHandler(u *workUnit) (result attemptResult) {
	hasReturned := false
	defer func() {
		if hasReturned {
			return
		}
		if value := recover(); value != nil {
			result = attemptResult{err: &record.PanicError{Value: value, Stack: debug.Stack()}, class: p.config.Policy.DefaultClass()}
			return
		}
		// The handler called runtime.Goexit, which ends this worker too.
		p.lock.Lock()
		defer p.lock.Unlock()
		if !u.isAbandoned {
			p.finishWorkUnit(u, attemptResult{err: &record.PanicError{Value: "runtime.Goexit was called", Stack: debug.Stack()}})
			p.workerCount--
		}
	}()
	if p.config.IsBatch || len(u.records) == 1 {
		result.err = u.calls[0].resolveResult(p.config.Handle(&u.calls[0], u.records), p.config.IsBatch)
	} else {
		result.err = u.runHandler(p.config.Handle)
	}
	if result.err != nil {
		result.class = p.config.Policy.Classify(result.err)
	}
	hasReturned = true
	return result
}

// truncateWorkUnit accepts the tasks of u that have succeeded, and requeues those
// that have not started.
func (p *workerPool) truncateWorkUnit(u *workUnit) {
	if u.isTruncatable {
		succeeded, unstarted := u.truncateTasks()
		p.outputs.acceptTasks(succeeded, u.calls)
		p.circuit.recordCalls(u.attempt, u.calls[:len(succeeded)], 1)
		p.scheduler.UndoStart(unstarted)
	}
}

// truncateAll must precede any change to which tasks may run, or to a polled task.
func (p *workerPool) truncateAll() {
	p.acks.trackPolls(0)
	for _, u := range p.units {
		p.truncateWorkUnit(u)
	}
}

// interruptHandlers cancels with cause the units that have a Done task that
// matches, and voids their results. It must follow truncateAll.
func (p *workerPool) interruptHandlers(cause error, matches func(*task) bool) {
	for _, u := range p.units {
		if slices.ContainsFunc(u.current, func(t *task) bool { return t.Stage() == scheduler.Done && matches(t) }) {
			u.isInterrupted = true
			u.cancel(cause)
			u.calls[u.currentIndex].isCancelled.Store(true)
		}
	}
}

// enforceDeadlines truncates, times out or abandons each unit whose deadline has
// passed, and arms the timer for the others.
func (p *workerPool) enforceDeadlines() {
	for _, u := range slices.Backward(p.units) {
		p.enforceDeadline(u, p.lock.now)
	}
}

func (p *workerPool) enforceDeadline(u *workUnit, now time.Time) {
	if u.suspect != nil && !u.suspect.mayRun {
		return
	}
	if u.isTruncatable {
		if deadline := u.startedAt.Add(truncateAfter); deadline.After(now) {
			p.timers.wakeBy(now, deadline)
			return
		}
		p.truncateWorkUnit(u)
		p.workUnitSize = max(p.workUnitSize/4, 1)
	}
	deadline := u.startedAt.Add(p.config.AttemptTimeout)
	if !deadline.After(now) {
		u.isTimedOut = true
		u.cancel(record.ErrTimeLimit)
		if u.ack != nil && u.ack.outcome == 0 {
			u.ack.endAttempt(errAttemptTimeout)
		}
		deadline = deadline.Add(abandonAfter)
	}
	if deadline.After(now) {
		p.timers.wakeBy(now, deadline)
	} else {
		p.abandonHandler(u)
	}
}

// finishWorkUnit ends u, whose handler has returned.
func (p *workerPool) finishWorkUnit(u *workUnit, result attemptResult) {
	p.workUnitSize = adjustWorkUnitSize(p.workUnitSize, len(u.tasks), p.lock.now.Sub(u.startedAt), result.err != nil)
	p.truncateWorkUnit(u)
	p.applyResult(u, result)
	u.calls[0].tasks, u.calls = nil, nil
	clear(u.tasks)
	clear(u.records)
}

// abandonHandler ends u without waiting for its handler, whose worker no longer counts.
func (p *workerPool) abandonHandler(u *workUnit) {
	u.isAbandoned = true
	p.workerCount--
	p.applyResult(u, attemptResult{})
}

// applyResult removes u from units, and applies result to the tasks that it still has.
func (p *workerPool) applyResult(u *workUnit, result attemptResult) {
	last := p.units[len(p.units)-1]
	p.units[u.index], last.index = last, u.index
	p.units = p.units[:len(p.units)-1]
	p.scheduler.EndUnit(u.tenants)

	if u.suspect != nil {
		p.crashes.endAttempt(u.suspect, !u.isInterrupted)
	}

	result.attempt = u.attempt
	if u.isTimedOut && !ack.IsOutage(result.err) { // an outage takes precedence over the timeout that it caused
		result = p.outcomes.newTimeoutResult(u.attempt)
	}
	isPending, isVoid := false, false
	if p.settler.stager != nil {
		isVoid = p.settler.stager.endCall(u, result.err, p.config.IsBatch)
	}
	switch a, err := u.ack, result.err; {
	case len(u.current) == 0:
	case u.isInterrupted, isVoid:
		for _, t := range u.current {
			if t.Stage() == scheduler.Active {
				p.settler.requeueTask(t)
			}
		}
	case a != nil && a.outcome != 0:
		if err != nil && !errors.Is(err, ack.ErrSettled) && !errors.Is(err, ack.ErrLost) {
			p.config.Wiring.Logger.Warn("handler failed after settling its record; the outcome stands",
				zap.Stringer("record", a.task.Record()), zap.Stringer("outcome", a.outcome), zap.Error(err))
		}
	case a != nil && err == nil && a.isClaimed.Load():
		isPending = true
		p.acks.startPendingTimer(a)
	case err == nil && p.config.IsBatch:
		p.outcomes.acceptTasks(u.current)
		p.circuit.recordCalls(u.attempt, u.calls, len(u.current))
		u.current = nil
	case err == nil:
		p.outputs.acceptTasks(u.current, u.calls[u.currentIndex:])
		p.circuit.recordCalls(u.attempt, u.calls[u.currentIndex:][:1], 1)
		u.current = nil
	case p.config.IsBatch:
		p.outcomes.failBatch(u.current, result)
		u.current = nil
	default:
		p.outcomes.failAttempt(u.current[0], result)
	}
	for _, t := range u.current {
		p.scheduler.EndAttempt(t)
	}
	if !isPending {
		u.cancel(nil)
	}
	u.current, u.ack = nil, nil
	p.outcomes.reviewHeld()
}
