package delay

import (
	"time"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// StoredEntry is a live record of a queue topic, as [ReadIndex] found it.
type StoredEntry struct {
	// DelayEntry has the due time in effect, on the broker's clock. It is zero if Err is set.
	// Before [LoadPayloads] it has only that time, the record's coordinates, Generation and Reason.
	source.DelayEntry

	QueuePartition record.TopicPartition
	QueueOffset    int64

	// IsLeased says that a member was running the record, and that Due is when its lease expires.
	IsLeased bool

	// Err says why the record cannot be read. It quotes no record data.
	Err error

	key []byte // only if Err is set
}

// BuildTombstone returns the message that deletes e, also if e cannot be read. It
// interrupts no handler, and deletes no later generation of the record.
func (e *StoredEntry) BuildTombstone() record.Message {
	if e.Err == nil {
		return buildMessage(e.QueuePartition, messageKey{newEntryID(&e.DelayEntry), entryKey}, nil)
	}
	return record.Message{Topic: e.QueuePartition.Topic, Partition: new(e.QueuePartition.Partition), Key: e.key}
}

// BuildRunNow returns the message that makes e due, which must have no Err. It has no
// effect if e has been deleted or delivered. A record with a live lease would run twice.
func (e *StoredEntry) BuildRunNow(now time.Time) record.Message { return e.BuildReschedule(now, now) }

// BuildReschedule is [StoredEntry.BuildRunNow] for any due time, on the clock of now.
func (e *StoredEntry) BuildReschedule(due, now time.Time) record.Message {
	return buildMessage(e.QueuePartition, messageKey{newEntryID(&e.DelayEntry), overrideKey}, newDueTime(relativeClock, due, now).appendTo(nil))
}
