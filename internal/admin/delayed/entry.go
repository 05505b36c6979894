package delayed

import (
	"bytes"
	"time"

	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/record"
)

// Entry is a pending entry of a delay queue, or an unreadable record of it if Err is set.
type Entry struct{ delay.StoredEntry }

// Position returns the coordinates of the entry's record. If Err is set they are
// those in the queue topic.
func (e *Entry) Position() record.Position {
	if e.Err != nil {
		return record.Position{Topic: e.QueuePartition.Topic, Partition: e.QueuePartition.Partition, Offset: e.QueueOffset}
	}
	return record.PositionOf(&e.Record)
}

// IsRunning reports whether a member has a lease on the entry that has not expired at now.
func (e *Entry) IsRunning(now time.Time) bool { return e.IsLeased && e.Due.After(now) }

// FailureCount returns the number of the record's attempts that have failed.
func (e *Entry) FailureCount() int { return max(e.Record.Attempt, 1) - 1 + e.Progress.FailureCount }

// copyPayload returns e without references to the fetch response that it came in.
// The result cannot build messages. keyPrefixBytes is as in [Query].
func (e *Entry) copyPayload(keyPrefixBytes int) *Entry {
	copied := &Entry{delay.StoredEntry{
		DelayEntry: e.DelayEntry, QueuePartition: e.QueuePartition, QueueOffset: e.QueueOffset, IsLeased: e.IsLeased, Err: e.Err,
	}}
	r := &copied.Record
	if keyPrefixBytes > 0 {
		r.Key, r.Value, r.Headers = bytes.Clone(r.Key[:min(len(r.Key), keyPrefixBytes)]), nil, nil
		return copied
	}
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), nil
	for _, header := range e.Record.Headers {
		r.Headers = append(r.Headers, record.Header{Key: header.Key, Value: bytes.Clone(header.Value)})
	}
	return copied
}

// EntryJSON is the JSON format of an [Entry].
type EntryJSON struct {
	recordjson.Coordinates
	Due          string `json:"due,omitempty"`
	Reason       string `json:"reason,omitempty"`
	FailureCount int    `json:"failures"`
	IsRunning    bool   `json:"running"`
	Defect       string `json:"defect,omitempty"` // why it is unreadable
	recordjson.Content
}

// ToJSON converts e as it is at now.
func (e *Entry) ToJSON(now time.Time) EntryJSON {
	position, r := e.Position(), &e.Record
	converted := EntryJSON{
		Coordinates: recordjson.NewCoordinates(position.Topic, position.Partition, position.Offset, r.Timestamp),
		Content:     recordjson.NewContent(r.Key, r.Value, r.Headers),
	}
	if e.Err != nil {
		converted.Defect = e.Err.Error()
		return converted
	}
	converted.Due, converted.Reason = recordjson.FormatTimestamp(e.Due), e.Reason.String()
	converted.FailureCount, converted.IsRunning = e.FailureCount(), e.IsRunning(now)
	return converted
}
