package dispatch

import (
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

// A shorter Config.StallAfter replaces oldAge and stuckAge.
const (
	minTrackedAge     = 100 * time.Millisecond // of a group, so that a fast listener's tasks are not examined
	oldAge            = 10 * time.Second       // from which the member serves skip requests
	stuckAge          = 30 * time.Second       // from which a record that keeps failing is stuck
	stuckFailureCount = 3
)

// stuckDetector finds the oldest unsettled record about once a second, and reports it
// if it is stuck. It adds no work to the path of a record. The container's mutex guards it.
type stuckDetector struct {
	config    *Config
	controls  *controls
	scheduler *taskScheduler
	circuit   *circuit
	workers   *workerPool
	monitor   *monitor.Monitor

	// These are as of the last examineTasks.
	heldSince           map[*task]time.Time // when each unsettled task was first seen with an attempt
	oldest, oldestStuck *task
	hasOldTask          bool

	loggedTask     *task  // the last that was logged as the oldest
	problemSubject string // of the raised problem; empty for none
}

// examineTasks updates the state of s, and raises or clears the problem.
func (s *stuckDetector) examineTasks(now time.Time) {
	s.trackTasks(now)
	s.oldest, s.oldestStuck, s.hasOldTask = nil, nil, false
	for t := range s.heldSince {
		s.hasOldTask = s.hasOldTask || s.isOld(t, now)
		if s.isOlder(t, s.oldest) {
			s.oldest = t
		}
		if s.isStuck(t, now) && s.isOlder(t, s.oldestStuck) {
			s.oldestStuck = t
		}
	}
	s.reportProblem(now)
	s.logOldest(now)
}

func (s *stuckDetector) trackTasks(now time.Time) {
	previous := s.heldSince
	s.heldSince = nil
	trackTask := func(t *task, since time.Time) {
		if _, isTracked := s.heldSince[t]; isTracked || !hasAttempt(t) {
			return
		}
		if earlier, isKnown := previous[t]; isKnown {
			since = earlier
		}
		if s.heldSince == nil {
			s.heldSince = make(map[*task]time.Time, len(previous))
		}
		s.heldSince[t] = since
	}
	for _, u := range s.workers.units {
		if now.Sub(u.startedAt) >= minTrackedAge {
			for _, t := range u.current {
				trackTask(t, u.startedAt)
			}
		}
	}
	for p := range s.scheduler.Partitions() {
		for group := range p.Groups() {
			if p.IsQueue || now.Sub(group.ArrivedAt) >= minTrackedAge { // a lease sets ArrivedAt again
				for t := range group.Unfinished() {
					trackTask(t, now)
				}
			}
		}
	}
}

// hasAttempt reports whether t has reached a handler and has no outcome. That excludes
// a record that waits for its turn, its due time or a rate limit.
func hasAttempt(t *task) bool {
	switch t.Stage() {
	case scheduler.Active, scheduler.Writing:
		return true
	case scheduler.Queued, scheduler.Delayed:
		return hasFailed(t)
	}
	return false
}

// hasFailed reports whether an attempt at t has failed, unless a rate limit ended the latest.
func hasFailed(t *task) bool {
	state := t.State
	return state != nil && (state.lastErr != nil || state.history.FailureCount > 0) && !errors.Is(state.lastErr, record.ErrThrottled)
}

// getStartTime returns the time of the first attempt at the tracked task t, in any
// member if that attempt failed.
func (s *stuckDetector) getStartTime(t *task) time.Time {
	since := s.heldSince[t]
	if t.State != nil && t.State.history.FirstFailedAt > 0 {
		if failedAt := time.Unix(0, t.State.history.FirstFailedAt); failedAt.Before(since) {
			return failedAt
		}
	}
	return since
}

// isOlder reports whether t precedes other, which may be nil.
func (s *stuckDetector) isOlder(t, other *task) bool {
	if other == nil {
		return true
	}
	order := s.getStartTime(t).Compare(s.getStartTime(other))
	return order < 0 || order == 0 && t.Record().Offset < other.Record().Offset
}

func (s *stuckDetector) isOld(t *task, now time.Time) bool {
	return now.Sub(s.heldSince[t]) >= min(oldAge, s.config.StallAfter)
}

// isStuck reports whether t keeps failing or stalls its partition. A record that only
// runs long, or waits for one long RetryAfter, is not stuck.
func (s *stuckDetector) isStuck(t *task, now time.Time) bool {
	r := t.Record()
	switch {
	case !s.isOld(t, now) || now.Sub(s.getStartTime(t)) < min(stuckAge, s.config.StallAfter):
		return false
	case s.controls.isPaused || s.controls.pausedPartitions[record.TopicPartition{Topic: r.Topic, Partition: r.Partition}]:
		return false
	case t.Stage() == scheduler.Active && now.Sub(t.Group.Partition.ProgressAt) >= s.config.StallAfter:
		return true
	case !hasFailed(t):
		return false
	}
	return t.State.history.FailureCount >= stuckFailureCount || s.circuit.isOpen() || errors.Is(t.State.lastErr, record.ErrTimeLimit)
}

// describeTask returns nil unless t, which may be nil, is tracked and still has no outcome.
func (s *stuckDetector) describeTask(t *task, now time.Time) *source.UnsettledRecord {
	if t == nil || !hasAttempt(t) {
		return nil
	}
	described := &source.UnsettledRecord{
		Position: record.PositionOf(t.Record()), Age: now.Sub(s.getStartTime(t)),
		Attempts: max(viewNextAttempt(t).Attempt-1, 1), State: source.RecordRetrying, IsStuck: s.isStuck(t, now),
	}
	switch t.Stage() {
	case scheduler.Active:
		described.State, described.Attempts = source.RecordRunning, viewNextAttempt(t).Attempt
	case scheduler.Writing:
		described.State = source.RecordWriting
	}
	return described
}

// listRecords returns the oldest record, and the oldest that is stuck if that is another.
func (s *stuckDetector) listRecords(now time.Time) (records []source.UnsettledRecord) {
	if oldest := s.describeTask(s.oldest, now); oldest != nil {
		records = append(records, *oldest)
	}
	if stuck := s.describeTask(s.oldestStuck, now); stuck != nil && s.oldestStuck != s.oldest {
		records = append(records, *stuck)
	}
	return records
}

func (s *stuckDetector) reportProblem(now time.Time) {
	problem := monitor.Problem{Cause: monitor.RecordStuck}
	if stuck := s.describeTask(s.oldestStuck, now); stuck != nil {
		problem.Subject = stuck.String()
		problem.Err = fmt.Errorf("unsettled for %v, attempts: %d", stuck.Age.Round(time.Second), stuck.Attempts)
		if s.config.hasControlTopic() {
			problem.Err = fmt.Errorf("%w; 'hark groups skip' dead-letters it", problem.Err)
		}
	}
	if s.problemSubject != problem.Subject {
		s.monitor.Report(monitor.Problem{Cause: monitor.RecordStuck, Subject: s.problemSubject})
	}
	s.monitor.Report(problem)
	s.problemSubject = problem.Subject
}

// logOldest names an oldest record that is not stuck, once.
func (s *stuckDetector) logOldest(now time.Time) {
	if s.oldest == s.loggedTask {
		return
	}
	s.loggedTask = nil
	if oldest := s.describeTask(s.oldest, now); oldest != nil && !oldest.IsStuck && s.isOld(s.oldest, now) && oldest.Age >= min(stuckAge, s.config.StallAfter) {
		s.loggedTask = s.oldest
		s.config.Wiring.Logger.Info("oldest unsettled record", zap.Stringer("record", oldest.Position),
			zap.Duration("age", oldest.Age.Round(time.Second)), zap.Int("attempts", oldest.Attempts), zap.String("state", string(oldest.State)))
	}
}
