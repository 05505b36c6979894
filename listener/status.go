package listener

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/monitor"
)

// Status is a snapshot of a container.
type Status struct {
	Name  string
	Kind  string // the group type: "share" or "consumer"
	Group string
	State State
	Err   error // what the last Run returned; nil during a run

	Concurrency int // handlers that may run at once
	Busy        int // handlers that are running
	InFlight    int // records received and not yet settled

	// Lag is the number of records that the group has yet to finish, for the
	// partitions of this member where it is known.
	Lag map[TopicPartition]int64

	// Problems is empty when the container is healthy.
	Problems []Problem

	// Oldest is the record that has been unsettled longest since it reached a handler.
	// It is chosen about once a second, and is nil if there is none.
	Oldest *UnsettledRecord `json:",omitempty"`

	DelayQueue DelayQueueStatus `json:",omitzero"`
	Outage     OutageStatus     `json:",omitzero"`

	Totals Totals
}

// UnsettledRecord is a record that has reached a handler and has no outcome yet.
type UnsettledRecord struct {
	Topic     string
	Partition int32
	Offset    int64

	Age      time.Duration // since its first attempt
	Attempts int           // those that have begun
	State    string        // "running", "retrying", or "writing" while a write for it is pending
	IsStuck  bool          // see RecordStuck
}

// DelayQueueStatus describes the part of the group's delay queue that this member owns.
type DelayQueueStatus struct {
	IsActive     bool          // the group has a delay queue
	PendingCount int           // entries that wait or are being handled
	NextDue      time.Time     // the earliest due time of those that wait; zero if there is none
	Lateness     time.Duration // how long after its due time the latest entry was delivered, or NextDue is overdue
}

// MarshalJSON encodes the status with the names of its fields. Lag is keyed by
// "topic/partition", and errors are text. It omits the text of a handler's
// error, which may quote a record.
func (s Status) MarshalJSON() ([]byte, error) {
	type fields Status // without this method
	encoded := struct {
		fields
		Err string `json:",omitempty"`
		Lag map[string]int64
	}{fields: fields(s), Lag: make(map[string]int64, len(s.Lag))}
	for tp, lag := range s.Lag {
		encoded.Lag[tp.String()] = lag
	}
	if stopErr, ok := errors.AsType[*failure.StopError](s.Err); ok {
		encoded.Err = fmt.Sprintf("listener %q: %s", s.Name, stopErr.Summary())
	} else if s.Err != nil {
		encoded.Err = s.Err.Error()
	}
	return json.Marshal(encoded)
}

// State is the lifecycle state of a container.
type State string

// The states of a container.
const (
	StateStopped  State = State(dispatch.StateStopped)  // "stopped"
	StateStarting State = State(dispatch.StateStarting) // "starting"
	StateRunning  State = State(dispatch.StateRunning)  // "running"
	StatePaused   State = State(dispatch.StatePaused)   // "paused"
	StateStopping State = State(dispatch.StateStopping) // "stopping"
)

// Totals are the counters of a container, since it was built.
type Totals struct {
	Received     int64 // records taken from the broker
	Redelivered  int64 // of those, records that had been delivered before
	Accepted     int64
	Released     int64
	Rejected     int64
	Retries      int64 // failed attempts that were followed by another
	DeadLetters  int64
	Delayed      int64 // records moved to the delay queue, each of which is received again
	Renewals     int64 // locks renewed
	LostLocks    int64
	FailedAcks   int64 // outcomes that the broker did not store
	Commits      int64
	CommitErrors int64
	Rebalances   int64
}

// Problem is a condition that keeps a running container from doing all its work.
type Problem struct {
	Cause   Cause
	Subject string // the broker, topic or partition, where there is one
	Err     error
	Since   time.Time // when it was raised
}

// String returns the cause, the subject if there is one, and the error.
func (p Problem) String() string { return monitor.Problem(p).String() }

// MarshalJSON encodes the problem with Err as text. It omits the Err of
// [Outage] and [BreakerOpen], which is a handler's and may quote a record.
func (p Problem) MarshalJSON() ([]byte, error) {
	type fields Problem // without this method
	encoded := struct {
		fields
		Err string `json:",omitempty"`
	}{fields: fields(p)}
	if p.Err != nil && p.Cause != BreakerOpen && p.Cause != Outage {
		encoded.Err = p.Err.Error()
	}
	return json.Marshal(encoded)
}

// Cause is the kind of a [Problem]. It is a string type with no methods, whose
// value is the text in logs and health responses.
type Cause = monitor.Cause

// The causes, with their values.
const (
	NotJoined           Cause = monitor.NotJoined           // "not joined"
	BrokerUnreachable   Cause = monitor.BrokerUnreachable   // "broker unreachable"
	TopicMissing        Cause = monitor.TopicMissing        // "topic missing"
	PartitionStalled    Cause = monitor.PartitionStalled    // "partition stalled"
	DeadLettersFailing  Cause = monitor.DeadLettersFailing  // "dead letters failing"
	CommitsFailing      Cause = monitor.CommitsFailing      // "commits failing"
	ObserversStuck      Cause = monitor.ObserversStuck      // "event observers stuck"
	BreakerOpen         Cause = monitor.BreakerOpen         // "circuit breaker open"
	Throttled           Cause = monitor.Throttled           // "throttled by a quota"
	PartitionUnassigned Cause = monitor.PartitionUnassigned // "partition not assigned"
	RetentionTooShort   Cause = monitor.RetentionTooShort   // "retention too short"
	DelayQueueFailing   Cause = monitor.DelayQueueFailing   // "delay queue failing"
	EntryUnreadable     Cause = monitor.EntryUnreadable     // "delay entry unreadable"
	OutputFailing       Cause = monitor.OutputFailing       // "output failing"
	Outage              Cause = monitor.Outage              // "outage"
	RecordStuck         Cause = monitor.RecordStuck         // "record stuck"

	// KeyBacklogFull, "key backlog full", means that the records that wait for a few slow
	// keys have reached a limit of their partition, so its other keys wait too: see [ByKey].
	// Subject is the partition, and Err names the first record of the longest queue.
	KeyBacklogFull Cause = monitor.KeyBacklogFull
)
