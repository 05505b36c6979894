package replay

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// buildMessage returns the message that replays r to d at now.
func buildMessage(r *dlt.Record, d *Destination, now time.Time) record.Message {
	original := deadletter.DeadLetter{Key: r.Content.Key, Value: r.Content.Value, Headers: extractOriginalHeaders(r)}
	if d.Queue != "" {
		return d.queue.BuildEntryMessage(buildEntry(r, original, now), now)
	}
	if r.Origin.TopicID != [16]byte{} {
		original.Headers = deadletter.AddReplayHeader(original, r.Origin) // an inbox detects the repeat by it
	}
	return record.Message{Topic: r.Origin.Topic, Partition: &r.Origin.Partition, Key: original.Key, Value: original.Value, Headers: original.Headers}
}

// buildEntry returns the entry of original, the record of r, due at now and with no attempt used.
func buildEntry(r *dlt.Record, original deadletter.DeadLetter, now time.Time) *source.DelayEntry {
	origin := r.Origin
	return &source.DelayEntry{
		Record: record.Raw{
			Topic: origin.Topic, Partition: origin.Partition, Offset: origin.Offset,
			Timestamp: cmp.Or(origin.Timestamp, r.Timestamp), LogAppendTime: origin.LogAppendTime,
			Key: original.Key, Value: original.Value, Tombstone: original.Value == nil, Headers: original.Headers,
			DeliveryCount: 1, Attempt: 1,
		},
		DelayState: source.DelayState{
			SourceTopic: origin.Topic, TopicID: resolveTopicID(r), Generation: delay.ReplayGeneration(now), Due: now, Reason: source.Replayed,
		},
	}
}

// resolveTopicID returns the ID of the topic of r's record, or else a hash of that record.
// An entry supersedes others with its topic ID and coordinates, and a recreated topic
// reuses offsets, so neither zero nor the current ID can stand in for an unknown one.
func resolveTopicID(r *dlt.Record) [16]byte {
	if r.Origin.TopicID != [16]byte{} {
		return r.Origin.TopicID
	}
	var scope string
	if !hasCoordinates(r) {
		scope = r.String()
	}
	hash := hashOriginal(r, scope)
	return [16]byte(hash[:16])
}

func hasCoordinates(r *dlt.Record) bool { return r.Origin.Partition >= 0 && r.Origin.Offset >= 0 }

// hashOriginal identifies the original record of r within scope. It includes the
// content, since a recreated topic reuses offsets.
func hashOriginal(r *dlt.Record, scope string) [sha256.Size]byte {
	hash, origin := sha256.New(), r.Origin
	fmt.Fprintln(hash, scope, origin.Topic, origin.Partition, origin.Offset, origin.Timestamp.UnixMilli(), len(r.Content.Key))
	hash.Write(r.Content.Key)
	hash.Write(r.Content.Value)
	return [sha256.Size]byte(hash.Sum(nil))
}

// extractOriginalHeaders drops the dead-letter and retry headers, including those
// that Spring adds for a key that it cannot decode.
func extractOriginalHeaders(r *dlt.Record) []deadletter.Header {
	return slices.DeleteFunc(deadletter.StripHeaders(r.Content.Headers), func(h deadletter.Header) bool {
		return strings.HasPrefix(h.Key, string(deadletter.DirectPrefix)) || strings.HasPrefix(h.Key, string(deadletter.RetryPrefix)+"key-exception-")
	})
}
