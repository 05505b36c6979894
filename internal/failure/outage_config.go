package failure

import (
	"errors"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
)

// BreakerConfig replaces the adaptive numbers of a [Detector] with fixed ones.
type BreakerConfig struct {
	FailureThreshold int // consecutive failed attempts that begin an outage
	ProbeInterval    time.Duration
	MaxOpenDuration  time.Duration    // after each such period, one failure is Exhausted
	Predicate        func(error) bool // nil counts every error
}

// Class says what an error can mean to a [Detector].
type Class uint8

// The classes.
const (
	Unrelated Class = iota // it is no evidence of an outage
	Ambiguous              // the record is bad, or there is an outage
	Marked                 // the handler has marked it with ack.Outage
)

// Classify returns the class of err, which may be nil. It runs user code, Unwrap
// methods included: call it without a lock, and recover from panics.
func (p *Policy) Classify(err error) Class {
	class := p.classifyMark(err)
	if class != Unrelated && p.Breaker != nil && p.Breaker.Predicate != nil && !p.Breaker.Predicate(err) {
		return Unrelated
	}
	return class
}

// ClassifyPart returns the class of err, which is one part of a batch's error of
// class whole. It does not call the predicate.
func (p *Policy) ClassifyPart(err error, whole Class) Class {
	if p.Breaker != nil && whole == Unrelated {
		return Unrelated
	}
	return p.classifyMark(err)
}

func (p *Policy) classifyMark(err error) Class {
	switch {
	case err == nil, ack.IsPermanent(err), errors.Is(err, record.ErrThrottled):
		return Unrelated
	case ack.IsOutage(err):
		return Marked
	}
	return p.DefaultClass()
}

// DefaultClass returns the class of a failure that has no mark, such as a panic or a timeout.
func (p *Policy) DefaultClass() Class {
	if p.Breaker == nil && (p.IsStrict || p.Recovery == StopContainer) {
		return Unrelated
	}
	return Ambiguous
}

// Decision is the effect of a [Detector] on one failed attempt.
type Decision uint8

// The decisions.
const (
	Counted   Decision = iota // the attempt counts towards Policy.MaxAttempts
	Exempt                    // it does not count
	Exhausted                 // the record gets no further attempt in memory
	Held                      // it is the last attempt, and the results of other records decide: see Detector.ReviewHeld
)

// Attempt is what a [Detector] knew when a handler started. The zero value proves nothing.
type Attempt struct {
	startedAt stamp
	clearedAt stamp // the latest start of an attempt that had succeeded by then
}

// Failure describes one failed attempt.
type Failure struct {
	Class   Class
	Attempt Attempt

	IsOrdered     bool // later records wait for this one, so they cannot serve as probes
	HasRetryTopic bool // it goes to a retry topic, and not to a dead letter, when its attempts are exhausted

	IsBatch       bool // several records failed together, and the history is that of the first
	IsRepeat      bool // a step of a bisection, or a further record of one failed call
	HasSuccessful bool // the same call has handled other records
}

// Load describes the other records of a container.
type Load struct {
	BusyCount int  // running handlers
	HasReady  bool // a record is ready to run

	// AwaitsSource says that the failed record is from the delay queue, and that the
	// member is about to get partitions, whose records may show an outage.
	AwaitsSource bool
}
