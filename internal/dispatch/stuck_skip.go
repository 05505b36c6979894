package dispatch

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

// skipRetention is how long a request's ID is kept after its result.
const skipRetention = time.Minute

var errSkipped = fmt.Errorf("%w: %w", ack.ErrLost, record.ErrSkipped)

func (c *Config) hasControlTopic() bool { return c.Wiring.ControlAgent != nil && c.Topics.Group != "" }

// skipper is the [source.ControlTarget] of a run. It runs the agent while a record is
// old, and dead-letters the records that an operator names. The container's mutex
// guards it. The exported methods take it, and the callers of the others hold it.
type skipper struct {
	config    *Config
	lock      *runLock
	lifecycle *lifecycle
	scheduler *taskScheduler
	timers    *timerQueue
	outcomes  *outcomeHandler
	workers   *workerPool
	detector  *stuckDetector

	skips           map[string]*skip // by request ID
	results         []source.SkipResult
	isAgentRunning  bool
	hasLoggedDenial bool
}

// skip is one request that this member has accepted.
type skip struct {
	task      *task // nil once the request has its final result
	changedAt time.Time
}

// newSkipper returns the parts of d that concern stuck records.
func newSkipper(d *dispatcher, outcomes *outcomeHandler) *skipper {
	return &skipper{
		config: d.config, lock: d.lock, lifecycle: d.lifecycle, scheduler: d.scheduler, timers: d.timers, outcomes: outcomes, workers: d.workers,
		detector: &stuckDetector{config: d.config, controls: d.controls, scheduler: d.scheduler, circuit: d.circuit, workers: d.workers, monitor: d.monitor},
		skips:    map[string]*skip{},
	}
}

// checkRecords is called about once a second.
func (s *skipper) checkRecords(now time.Time) {
	s.detector.examineTasks(now)
	s.advanceSkips(now)
	if s.isAgentRunning || !s.detector.hasOldTask || !s.config.hasControlTopic() || s.lifecycle.isStopRequested() {
		return
	}
	s.isAgentRunning = true
	s.lifecycle.background.Go(func() {
		s.config.Wiring.ControlAgent(s.lifecycle.runCtx, s.config.Topics.Group, s.config.Wiring.Publisher, s)
		s.lock.Lock()
		defer s.lock.Unlock()
		s.isAgentRunning = false
	})
}

// describeOldest returns nil if no record has been unsettled since the last checkRecords.
func (s *skipper) describeOldest(now time.Time) *source.UnsettledRecord {
	return s.detector.describeTask(s.detector.oldest, now)
}

func (s *skipper) SkipRecord(requestID string, position record.Position, heldBefore time.Time) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.skips[requestID] != nil {
		return
	}
	s.workers.truncateAll()
	t := s.findTask(position)
	switch {
	case t == nil || !t.Group.ArrivedAt.Before(heldBefore) || t.Group.Partition.IsClosing:
	case t.Stage() == scheduler.Writing:
		s.addResult(requestID, source.SkipWriting)
	case t.IsBlocked():
		s.addResult(requestID, source.SkipBlocked)
	default:
		s.skips[requestID] = &skip{t, s.lock.now}
		s.addResult(requestID, source.SkipStarted)
		s.rejectTask(t)
	}
}

// findTask returns the task of the record at position that has no outcome yet, or nil.
func (s *skipper) findTask(position record.Position) *task {
	for p := range s.scheduler.Partitions() {
		for t := range p.Unfinished() {
			if record.PositionOf(t.Record()) == position && t.Stage() != scheduler.Settling {
				return t
			}
		}
	}
	return nil
}

// rejectTask takes t, which is Queued, Active or Delayed, from its handler and rejects it.
func (s *skipper) rejectTask(t *task) {
	state, err := ensureState(t), record.ErrSkipped
	if state.lastErr != nil {
		err = fmt.Errorf("%w; the last attempt failed: %w", err, state.lastErr)
	}
	s.timers.cancelTask(t)
	if state.ack != nil {
		state.ack.endAttempt(errSkipped)
		state.ack = nil
	}
	if u := s.findWorkUnit(t); u != nil {
		u.isInterrupted = true
		u.cancel(errSkipped)
		u.calls[u.currentIndex].isCancelled.Store(true)
	}
	s.outcomes.rejectTask(t, err)
	s.scheduler.RebuildReadyList()
}

func (s *skipper) findWorkUnit(t *task) *workUnit {
	for _, u := range s.workers.units {
		if slices.Contains(u.current, t) {
			return u
		}
	}
	return nil
}

// advanceSkips abandons the handlers that ignore their cancellation, which would block
// the records behind them, and adds the results of the skips that have ended.
func (s *skipper) advanceSkips(now time.Time) {
	maps.DeleteFunc(s.skips, func(_ string, k *skip) bool { return k.task == nil && now.Sub(k.changedAt) > skipRetention })
	for requestID, k := range s.skips {
		t := k.task
		if t == nil {
			continue
		}
		if u := s.findWorkUnit(t); u != nil && u.isInterrupted && now.Sub(k.changedAt) >= abandonAfter {
			s.workers.abandonHandler(u)
		}
		if t.IsRunning() || t.Stage() == scheduler.Writing {
			continue
		}
		k.task, k.changedAt = nil, now
		switch {
		case t.Outcome != ack.Reject:
			s.addResult(requestID, source.SkipInterrupted)
		case s.config.Policy.Recovery == failure.Discard:
			s.addResult(requestID, source.SkipDiscarded)
		default:
			s.addResult(requestID, source.SkipDeadLettered)
		}
	}
}

func (s *skipper) addResult(requestID string, outcome source.SkipOutcome) {
	s.results = append(s.results, source.SkipResult{RequestID: requestID, Outcome: outcome})
}

func (s *skipper) TakeUpdate() source.ControlUpdate {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.advanceSkips(s.lock.now)
	update := source.ControlUpdate{Records: s.detector.listRecords(s.lock.now), Results: s.results, IsIdle: !s.detector.hasOldTask}
	s.results = nil
	for _, k := range s.skips {
		update.IsIdle = update.IsIdle && k.task == nil
	}
	return update
}

func (s *skipper) ReportDenied(err error) {
	s.lock.Lock()
	isLogged := s.detector.oldestStuck != nil && !s.hasLoggedDenial
	s.hasLoggedDenial = s.hasLoggedDenial || isLogged
	s.lock.Unlock()
	if isLogged {
		s.config.Wiring.Logger.Info("'hark groups skip' cannot reach this member", zap.Error(err))
	}
}
