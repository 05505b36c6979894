package source

import (
	"time"

	"github.com/hark-go/hark/internal/record"
)

// DelayReason says why a record is in the delay queue. The numbers are stored.
type DelayReason uint8

// The reasons.
const (
	Snoozed     DelayReason = iota + 1 // ack.Snooze
	Scheduled                          // the NotBefore header
	Retrying                           // a backoff, RetryAfter or ReleaseAfter
	Running                            // a lease on a running job
	Backlogged                         // it waits for a handler, or for its tenant's turn
	Interrupted                        // its share deliveries were running out
	Suspected                          // it may have crashed the process
	Replayed                           // a replayed dead letter
	Skipped                            // an operator has asked for its dead letter
)

var delayReasonNames = [...]string{"unknown", "snoozed", "scheduled", "retrying", "running", "backlogged", "interrupted", "suspected", "replayed", "skipped"}

func (r DelayReason) String() string {
	if int(r) >= len(delayReasonNames) {
		r = 0
	}
	return delayReasonNames[r]
}

// DelayState is what the delay queue stores beside a record.
type DelayState struct {
	// SourceTopic is the listener's topic whose queue has the entry. It differs
	// from the record's topic if that is a retry topic.
	SourceTopic string

	TopicID [16]byte // of the record's topic; zero if the cluster reports none

	// Generation is zero for an entry that is made from a source record, and one
	// higher each time the record is written again. An entry supersedes those of
	// the same record with a lower Generation, and deleting one deletes no other.
	Generation uint64

	Due    time.Time
	Reason DelayReason
	Tenant uint64 // a hash of the FairBy key that is equal in all processes; zero for none

	Progress record.Progress
}

// DelayEntry is one record in the delay queue. Every field of Record is stored.
type DelayEntry struct {
	Record record.Raw
	DelayState
}

// DelayQueue holds the records of one group that must wait outside their partitions.
type DelayQueue interface {
	// Open starts a feed for one run. Until a queue topic is written to or is
	// reported to exist, the feed has no goroutine and no connection.
	Open(sink DelaySink) DelayFeed
}

// DelayFeed writes entries, and delivers those that are due in chunks that have
// [Chunk.Queue] set. Settling an entry with ack.Accept or ack.Reject deletes it,
// and ack.Release makes it due again. Put and Lease work until Close, also after Stop.
//
// Its methods, except Stop and Close, may be called under the container's mutex,
// so they must neither block nor call the sink.
type DelayFeed interface {
	Feed
	TopicWatcher

	// Put stores entry, which the caller does not change afterwards. It calls done
	// once, on another goroutine and with no lock held, at the latest in Close. A nil
	// error says that all in-sync replicas have the entry and that this member can
	// read it back. Any other error but record.ErrTooLarge has been reported as a problem.
	Put(entry *DelayEntry, done func(error))

	// Lease is Put for a record that stays with this member. The feed sets the due
	// time, and keeps the entry from becoming due until lease, a claim on one
	// record, is settled.
	Lease(entry *DelayEntry, done func(lease Claim, err error))

	// Status describes the entries that this member owns.
	Status() DelayStatus
}

// TopicWatcher learns of new topics from the metadata requests that a feed sends in any case.
type TopicWatcher interface {
	// ListWatchedTopics returns the topics to request beside subscribedTopics.
	ListWatchedTopics(subscribedTopics []string) []string

	// ObserveWatchedTopics takes those of the latest ListWatchedTopics that exist.
	ObserveWatchedTopics(existingTopics []string)
}

// DelaySink is the container as a [DelayFeed] sees it. Its Demand counts only
// records of the delay queue, and its partitions are those of the queue topics.
type DelaySink interface {
	Sink

	// TenantLimit is how many entries of one tenant may be delivered and unsettled,
	// or zero for no limit. It may be called under the feed's locks. With or without
	// a limit, the feed takes due entries from the tenants in turn.
	TenantLimit() int
}

// DelayStatus is a snapshot of the entries that one member owns.
type DelayStatus struct {
	IsActive     bool          // a queue topic exists and is in use
	PendingCount int           // entries that are not deleted
	NextDue      time.Time     // the earliest due time of those that are not delivered; zero if there is none
	Lateness     time.Duration // how long after its due time the latest entry was delivered, or NextDue is overdue
}

// QueueChunk is the part of a [Chunk] that only the delay queue sets. The
// chunk's records have their original coordinates, in any order.
type QueueChunk struct {
	Partition record.TopicPartition // of the queue topic
	States    []DelayState          // one for each record
}
