package monitor

import (
	"fmt"
	"time"
)

// Problem is a condition that keeps a running container from doing all its work.
type Problem struct {
	Cause   Cause
	Subject string // the broker, topic or partition, where there is one
	Err     error
	Since   time.Time
}

func (p Problem) String() string {
	if p.Subject == "" {
		return fmt.Sprintf("%s: %v", p.Cause, p.Err)
	}
	return fmt.Sprintf("%s: %s: %v", p.Cause, p.Subject, p.Err)
}

// Cause is the kind of a [Problem].
type Cause string

// The kinds of problem.
const (
	NotJoined           Cause = "not joined"
	BrokerUnreachable   Cause = "broker unreachable"
	TopicMissing        Cause = "topic missing"
	PartitionStalled    Cause = "partition stalled"
	DeadLettersFailing  Cause = "dead letters failing"
	CommitsFailing      Cause = "commits failing"
	ObserversStuck      Cause = "event observers stuck"
	BreakerOpen         Cause = "circuit breaker open"
	Throttled           Cause = "throttled by a quota"
	PartitionUnassigned Cause = "partition not assigned"
	RetentionTooShort   Cause = "retention too short"
	DelayQueueFailing   Cause = "delay queue failing"
	EntryUnreadable     Cause = "delay entry unreadable"
	OutputFailing       Cause = "output failing"
	Outage              Cause = "outage"
	RecordStuck         Cause = "record stuck"
	KeyBacklogFull      Cause = "key backlog full"
)
