// Package monitor has the events, problems, lag and counters of a container.
//
//	m := monitor.New(log, observers, &totals)
//	go m.RunEventLoop(&mu)
//	mu.Lock()
//	m.Report(monitor.Problem{Cause: monitor.TopicMissing, Subject: topic, Err: err})
//	m.Emit(monitor.Event{Kind: monitor.Stopped})
//	mu.Unlock()
//	m.WaitForEventLoop()
package monitor

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/record"
)

// Monitor is the observable state of one run of a container. The lock that is
// given to RunEventLoop guards it.
type Monitor struct {
	EventQueue
	Totals *Totals // they outlive the run

	problems   map[problemKey]Problem
	lag        map[record.TopicPartition]int64
	lastActive time.Time
}

// problemKey separates the problems of each Reporter, and the container's own.
type problemKey struct {
	reporter *Reporter
	cause    Cause
	subject  string
}

// New returns a Monitor that passes its events to log and to observers.
func New(log *zap.Logger, observers []func(Event), totals *Totals) *Monitor {
	return &Monitor{
		EventQueue: EventQueue{log: log, observers: observers, wake: make(chan struct{}, 1), done: make(chan struct{})},
		Totals:     totals, problems: map[problemKey]Problem{}, lag: map[record.TopicPartition]int64{},
	}
}

// Report raises a problem of the container, or clears it if p.Err is nil. Only a
// change emits an event.
func (m *Monitor) Report(p Problem) { m.updateProblem(nil, p) }

func (m *Monitor) updateProblem(reporter *Reporter, p Problem) {
	key := problemKey{reporter, p.Cause, p.Subject}
	previous, isRaised := m.problems[key]
	switch {
	case p.Err == nil && isRaised:
		delete(m.problems, key)
		m.Emit(Event{Kind: ProblemCleared, Problem: previous})
	case p.Err != nil && isRaised:
		p.Since = previous.Since
		m.problems[key] = p
	case p.Err != nil:
		p.Since = time.Now()
		m.problems[key] = p
		m.Emit(Event{Kind: ProblemRaised, Problem: p, Err: p.Err})
	}
}

// ListProblems returns the raised problems, sorted by cause and subject.
func (m *Monitor) ListProblems() []Problem {
	return slices.SortedFunc(maps.Values(m.problems), func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Subject, b.Subject))
	})
}

// Reporter is the scope of one feed's problems, which no other feed can clear.
type Reporter struct{ monitor *Monitor }

// NewReporter returns a new scope. It needs no lock.
func (m *Monitor) NewReporter() *Reporter { return &Reporter{m} }

// Report is [Monitor.Report] in the scope of r.
func (r *Reporter) Report(p Problem) { r.monitor.updateProblem(r, p) }

// ClearProblems clears every problem that r has raised.
func (r *Reporter) ClearProblems() {
	for key := range r.monitor.problems {
		if key.reporter == r {
			r.Report(Problem{Cause: key.cause, Subject: key.subject})
		}
	}
}

// SetLag sets the lag of tp, or removes tp if lag is negative.
func (m *Monitor) SetLag(tp record.TopicPartition, lag int64) {
	if lag < 0 {
		delete(m.lag, tp)
	} else {
		m.lag[tp] = lag
	}
}

// CopyLag returns the lag of each partition for which it is known.
func (m *Monitor) CopyLag() map[record.TopicPartition]int64 { return maps.Clone(m.lag) }

// MarkActive restarts the idle period at now.
func (m *Monitor) MarkActive(now time.Time) { m.lastActive = now }

// DetectIdle emits Idle if idleAfter has passed since MarkActive or the last such
// event. It returns when to call it next.
func (m *Monitor) DetectIdle(now time.Time, idleAfter time.Duration) time.Time {
	if now.Sub(m.lastActive) >= idleAfter {
		m.lastActive = now
		m.Emit(Event{Kind: Idle})
	}
	return m.lastActive.Add(idleAfter)
}
