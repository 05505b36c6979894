package source

import (
	"context"
	"time"

	"github.com/hark-go/hark/internal/record"
)

// ControlAgent serves the control topic of group for target, until the target is
// idle, ctx ends or it cannot connect.
// It has a connection only during a call, and writes through publisher.
type ControlAgent func(ctx context.Context, group string, publisher Publisher, target ControlTarget)

// ControlTarget is a container as a [ControlAgent] sees it. Its methods take the container's mutex.
type ControlTarget interface {
	// SkipRecord begins to dead-letter the record at position, if the container has
	// had it since before heldBefore. A later TakeUpdate has the results. It ignores a
	// request for any other record, and one whose ID it has seen.
	SkipRecord(requestID string, position record.Position, heldBefore time.Time)

	// TakeUpdate returns the current records, and the results since the last call.
	TakeUpdate() ControlUpdate

	// ReportDenied says that an ACL denies the use of the control topic.
	ReportDenied(err error)
}

// ControlUpdate is what a member has to write to its control topic.
type ControlUpdate struct {
	Records []UnsettledRecord // the oldest record, and the oldest that is stuck if that is another
	Results []SkipResult
	IsIdle  bool // no record is old, and no skip is in progress
}

// UnsettledRecord is a record that has reached a handler and has no outcome yet.
type UnsettledRecord struct {
	record.Position
	Age      time.Duration // since its first attempt
	Attempts int           // those that have begun
	State    RecordState
	IsStuck  bool
}

// RecordState says what an [UnsettledRecord] is waiting for. The values are stored.
type RecordState string

// The states.
const (
	RecordRunning  RecordState = "running"  // for its handler, or for a manual acknowledgment
	RecordRetrying RecordState = "retrying" // for its next attempt
	RecordWriting  RecordState = "writing"  // for a write, such as its dead letter
)

// SkipResult is a member's response to a request to skip a record that it has.
type SkipResult struct {
	RequestID string
	Outcome   SkipOutcome
}

// SkipOutcome is the progress of a skip. The values are stored.
type SkipOutcome string

// The outcomes. Every one but SkipStarted and SkipWriting is final.
const (
	SkipStarted      SkipOutcome = "started"
	SkipWriting      SkipOutcome = "writing"       // the record cannot be skipped until a write for it has ended
	SkipDeadLettered SkipOutcome = "dead-lettered" // the broker has confirmed the dead letter
	SkipDiscarded    SkipOutcome = "discarded"     // the listener writes no dead letters
	SkipBlocked      SkipOutcome = "blocked"       // an earlier record of its order is unsettled
	SkipInterrupted  SkipOutcome = "interrupted"   // the record left the member in another way first
)
