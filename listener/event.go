package listener

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
)

// Event is something that happened to a container or to one of its records.
// See [OnEvent].
type Event struct {
	Kind      EventKind
	Container *Container

	Record     *Raw             // the record, or the first of Count records
	Count      int              // how many records it concerns
	Partitions []TopicPartition // for assignments and skipped ranges
	Outcome    ack.Outcome      // for Settled and AckFailed
	Problem    Problem          // for ProblemRaised and ProblemCleared
	Due        time.Time        // for Delayed
	Err        error
}

func newEvent(c *Container, e monitor.Event) Event {
	return Event{
		Kind: e.Kind, Container: c, Record: e.Record, Count: e.Count, Partitions: e.Partitions,
		Outcome: e.Outcome, Problem: Problem(e.Problem), Due: e.Due, Err: e.Err,
	}
}

// EventKind is the kind of an [Event]. It is a string type with no methods, whose
// value is the event's text in logs.
type EventKind = monitor.EventKind

// Lifecycle events.
const (
	Started        EventKind = monitor.Started
	Paused         EventKind = monitor.Paused
	Resumed        EventKind = monitor.Resumed
	Idle           EventKind = monitor.Idle // see IdleAfter
	Stopping       EventKind = monitor.Stopping
	Stopped        EventKind = monitor.Stopped // Err is what Run returns
	Assigned       EventKind = monitor.Assigned
	Revoked        EventKind = monitor.Revoked
	Lost           EventKind = monitor.Lost
	ProblemRaised  EventKind = monitor.ProblemRaised
	ProblemCleared EventKind = monitor.ProblemCleared
)

// Events about records.
const (
	Retrying     EventKind = monitor.Retrying     // an attempt failed, and another follows
	Deferred     EventKind = monitor.Deferred     // the broker has confirmed the write
	Delayed      EventKind = monitor.Delayed      // the record waits in the delay queue until Due
	DeadLettered EventKind = monitor.DeadLettered // the broker has confirmed the dead letter
	Discarded    EventKind = monitor.Discarded    // rejected with no dead letter
	Unsettled    EventKind = monitor.Unsettled    // see WarnUnsettledAfter
	Interrupted  EventKind = monitor.Interrupted  // cancelled by a shutdown or a revocation
	LockLost     EventKind = monitor.LockLost     // the record will be delivered again
	AckFailed    EventKind = monitor.AckFailed    // the record may be delivered again
	Skipped      EventKind = monitor.Skipped      // deleted before they were read; Err names the range
	Settled      EventKind = monitor.Settled      // only with SettledEvents
)

// LogValue gives slog the fields of the event that are set.
func (e Event) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("kind", string(e.Kind))}
	if e.Container != nil {
		attrs = append(attrs, slog.String("listener", e.Container.Name()))
	}
	if e.Record != nil {
		attrs = append(attrs, slog.String("record", e.Record.String()))
	}
	if e.Count > 1 {
		attrs = append(attrs, slog.Int("records", e.Count))
	}
	if len(e.Partitions) > 0 {
		attrs = append(attrs, slog.String("partitions", fmt.Sprint(e.Partitions)))
	}
	if e.Outcome != 0 {
		attrs = append(attrs, slog.String("outcome", e.Outcome.String()))
	}
	if e.Problem.Cause != "" {
		attrs = append(attrs, slog.String("problem", e.Problem.String()))
	} else if e.Err != nil {
		attrs = append(attrs, slog.Any("error", e.Err))
	}
	return slog.GroupValue(attrs...)
}

// String returns the fields of [Event.LogValue] as text.
func (e Event) String() string { return e.LogValue().String() }
