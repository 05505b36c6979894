package delay

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
)

// maxLoadCount bounds the entries that LoadPayloads collects for one pass over a partition.
const maxLoadCount = 16_384

// Entries yields stored entries. An error ends it.
type Entries = iter.Seq2[*StoredEntry, error]

// ReadEntries is [ReadIndex] for all partitions, with payloads.
func ReadEntries(ctx context.Context, cl *kgo.Client, topic string) Entries {
	return LoadPayloads(ctx, cl, ReadIndex(ctx, cl, topic, nil))
}

// ReadIndex yields the live records of a queue topic by partition and then offset, without
// payloads and without joining a group. It reads once each partition that isSelected accepts,
// or all if that is nil. Its error wraps [scan.ErrNoTopic] if topic does not exist.
func ReadIndex(ctx context.Context, cl *kgo.Client, topic string, isSelected func(queue Topic, partition int32) bool) Entries {
	return func(yield func(*StoredEntry, error) bool) {
		ranges, err := scan.ListOffsetRanges(ctx, cl, topic, scan.Position{})
		if err != nil {
			yield(nil, err)
			return
		}
		for _, number := range slices.Sorted(maps.Keys(ranges)) {
			if isSelected != nil && !isSelected(Topic{topic, len(ranges)}, number) {
				continue
			}
			records := scan.ReadRecords(ctx, cl, topic, map[int32]scan.OffsetRange{number: ranges[number]})
			if !yieldLiveRecords(record.TopicPartition{Topic: topic, Partition: number}, records, yield) {
				return
			}
		}
	}
}

// yieldLiveRecords reduces the records of one partition, and reports whether to continue with the next.
func yieldLiveRecords(name record.TopicPartition, records iter.Seq2[*kgo.Record, error], yield func(*StoredEntry, error) bool) bool {
	table, unreadable := newEntryTable(noObserver{}), map[int64]*StoredEntry{}
	for r, err := range records {
		if err != nil {
			yield(nil, err)
			return false
		}
		m := parseMessage(convertRecord(r))
		table.applyMessage(&m, time.Time{})
		if m.value != nil && m.err != nil {
			unreadable[r.Offset] = &StoredEntry{QueuePartition: name, QueueOffset: r.Offset, Err: m.err, key: slices.Clone(r.Key)}
		}
	}
	type liveRecord struct {
		offset int64
		node   *node // nil if it is unreadable
	}
	live := make([]liveRecord, 0, len(table.nodes))
	for _, n := range table.nodes {
		live = append(live, liveRecord{n.offset, n})
	}
	for _, offset := range table.unreadable {
		live = append(live, liveRecord{offset: offset})
	}
	slices.SortFunc(live, func(a, b liveRecord) int { return cmp.Compare(a.offset, b.offset) })
	for _, r := range live {
		stored := unreadable[r.offset]
		if n := r.node; n != nil {
			stored = &StoredEntry{QueuePartition: name, QueueOffset: n.offset, IsLeased: n.clock == leaseClock}
			stored.Due, stored.Reason = time.UnixMilli(n.due), n.reason
			n.id.setCoordinates(&stored.DelayEntry)
		}
		if !yield(stored, nil) {
			return false
		}
	}
	return true
}

// LoadPayloads yields a complete copy of each of entries, which are in the order of [ReadIndex]. It
// reads only the parts of the log that have them, and omits those that compaction has since removed.
func LoadPayloads(ctx context.Context, cl *kgo.Client, entries Entries) Entries {
	return func(yield func(*StoredEntry, error) bool) {
		var pending []*StoredEntry
		for entry, err := range entries {
			if len(pending) > 0 && (err != nil || entry.QueuePartition != pending[0].QueuePartition || len(pending) == maxLoadCount) {
				if !yieldWithPayloads(ctx, cl, pending, yield) {
					return
				}
				pending = pending[:0]
			}
			if err != nil {
				yield(nil, err)
				return
			}
			pending = append(pending, entry)
		}
		if len(pending) > 0 {
			yieldWithPayloads(ctx, cl, pending, yield)
		}
	}
}

// yieldWithPayloads is LoadPayloads for entries of one partition. It reports whether to continue.
func yieldWithPayloads(ctx context.Context, cl *kgo.Client, entries []*StoredEntry, yield func(*StoredEntry, error) bool) bool {
	offsets := make([]int64, len(entries))
	for i, entry := range entries {
		offsets[i] = entry.QueueOffset
	}
	for r, err := range scan.ReadOffsets(ctx, cl, entries[0].QueuePartition, offsets) {
		if err != nil {
			yield(nil, err)
			return false
		}
		index, _ := slices.BinarySearch(offsets, r.Offset)
		loaded := *entries[index]
		if loaded.Err == nil {
			id, due := newEntryID(&loaded.DelayEntry), loaded.Due
			key, _ := decodeKey(r.Key) // zero after an error
			if _, err := decodeEntry(&loaded.DelayEntry, id, r.Value, false); err != nil || key != (messageKey{id, entryKey}) {
				continue // the topic has been recreated
			}
			loaded.Due = due
		}
		if !yield(&loaded, nil) {
			return false
		}
	}
	return true
}

func convertRecord(r *kgo.Record) *record.Raw {
	return &record.Raw{Offset: r.Offset, Key: r.Key, Value: r.Value, Timestamp: r.Timestamp, LogAppendTime: r.Attrs.TimestampType() == 1}
}

// noObserver is the [nodeObserver] of a table whose entries are not to be delivered.
type noObserver struct{}

func (noObserver) addNode(*node, *message, time.Time) {}
func (noObserver) moveNode(*node, clockType, int64)   {}
func (noObserver) dropNode(*node)                     {}
