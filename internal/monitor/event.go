package monitor

import (
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
)

// Event is something that happened to a container or to one of its records.
type Event struct {
	Kind EventKind

	Record     *record.Raw             // the record, or the first of Count records
	Count      int                     // how many records it concerns
	Partitions []record.TopicPartition // for assignments and skipped ranges
	Outcome    ack.Outcome             // for Settled and AckFailed
	Problem    Problem                 // for ProblemRaised and ProblemCleared
	Due        time.Time               // for Delayed
	Err        error
}

// EventKind says what an [Event] is about.
type EventKind string

// Lifecycle events.
const (
	Started        EventKind = "started"
	Paused         EventKind = "paused"
	Resumed        EventKind = "resumed"
	Idle           EventKind = "idle" // see IdleAfter
	Stopping       EventKind = "stopping"
	Stopped        EventKind = "stopped" // Err is what Run returns
	Assigned       EventKind = "partitions assigned"
	Revoked        EventKind = "partitions revoked"
	Lost           EventKind = "partitions lost"
	ProblemRaised  EventKind = "problem"
	ProblemCleared EventKind = "problem cleared"
)

// Events about records.
const (
	Retrying     EventKind = "retrying"            // an attempt failed, and another follows
	Deferred     EventKind = "sent to retry topic" // the broker has confirmed the write
	Delayed      EventKind = "sent to delay queue" // the broker has confirmed the entry
	DeadLettered EventKind = "dead-lettered"       // the broker has confirmed the dead letter
	Discarded    EventKind = "discarded"           // rejected with no dead letter
	Unsettled    EventKind = "record not settled"  // see WarnUnsettledAfter
	Interrupted  EventKind = "interrupted"         // cancelled by a shutdown or a revocation
	LockLost     EventKind = "lock lost"           // the record will be delivered again
	AckFailed    EventKind = "outcome not stored"  // the record may be delivered again
	Skipped      EventKind = "records skipped"     // deleted before they were read; Err names the range
	Settled      EventKind = "settled"             // only with SettledEvents
)
