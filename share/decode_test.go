package share

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/listener"
)

// Indexes in the header of a record batch.
const batchLengthIndex, batchLengthEnd, batchCountIndex = 8, 12, 57

// encodeBatch encodes a batch that spans first to last and has records at offsets.
func encodeBatch(first, last int64, offsets ...int64) []byte {
	b := kmsg.RecordBatch{FirstOffset: first, Magic: 2, LastOffsetDelta: int32(last - first), NumRecords: int32(len(offsets))}
	for _, offset := range offsets {
		r := kmsg.Record{OffsetDelta: int32(offset - first), Value: fmt.Append(nil, offset)}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	b.Length = int32(len(b.AppendTo(nil)) - batchLengthEnd)
	return setChecksum(b.AppendTo(nil))
}

func setChecksum(batch []byte) []byte {
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

func decodeAll(data []byte, acquired ...acquiredRange) decodedPartition {
	return decodePartition(kgo.DefaultDecompressor(), listener.TopicPartition{Topic: "t"}, data, acquired)
}

// renderOffsets shows each offset as r(ecord), g(ap), u(nreadable) or "." (not acquired).
func renderOffsets(h decodedPartition, n int) string {
	marks := slices.Repeat([]byte{'.'}, n)
	mark := func(first, last int64, c byte) {
		for offset := first; offset <= last; offset++ {
			if marks[offset] != '.' {
				c = '!'
			}
			marks[offset] = c
		}
	}
	for _, r := range h.records {
		mark(r.Offset, r.Offset, 'r')
	}
	for _, s := range h.gaps {
		mark(s.first, s.last, 'g')
	}
	for _, d := range h.unreadable {
		mark(d.FirstOffset, d.LastOffset, 'u')
	}
	return string(marks)
}

func newAcquiredRange(first, last int64) acquiredRange {
	return acquiredRange{FirstOffset: first, LastOffset: last, DeliveryCount: 1}
}

func TestDecodeClassifiesEveryAcquiredOffset(t *testing.T) {
	flipped := encodeBatch(2, 3, 2, 3)
	flipped[len(flipped)-2] ^= 1
	overcounted := encodeBatch(0, 2, 0, 1)
	overcounted[batchCountIndex+3] = 3
	for _, c := range []struct {
		name, expected string
		data           []byte
		acquired       []acquiredRange
	}{
		{"part of a batch", ".rr.r.", encodeBatch(0, 5, 0, 1, 2, 3, 4, 5), []acquiredRange{newAcquiredRange(1, 2), newAcquiredRange(4, 4)}},
		{"compacted inside and at the tail", "rgrggg", encodeBatch(0, 5, 0, 2), []acquiredRange{newAcquiredRange(0, 5)}},
		{"whole batches gone or empty", "ggrggggr", slices.Concat(encodeBatch(2, 2, 2), encodeBatch(4, 5), encodeBatch(7, 7, 7)), []acquiredRange{newAcquiredRange(0, 7)}},
		{"bad checksum between valid batches", "rruurr", slices.Concat(encodeBatch(0, 1, 0, 1), flipped, encodeBatch(4, 5, 4, 5)), []acquiredRange{newAcquiredRange(0, 5)}},
		{"truncated", "rruu", slices.Concat(encodeBatch(0, 1, 0, 1), encodeBatch(2, 3, 2, 3)[:70]), []acquiredRange{newAcquiredRange(0, 3)}},
		{"fewer records than counted", "uuu", setChecksum(overcounted), []acquiredRange{newAcquiredRange(0, 2)}},
		{"no data", "uu", nil, []acquiredRange{newAcquiredRange(0, 1)}},
	} {
		if actual := renderOffsets(decodeAll(c.data, c.acquired...), len(c.expected)); actual != c.expected {
			t.Errorf("%s: actual %s, expected %s", c.name, actual, c.expected)
		}
	}
}

// Outside the base offset, which no checksum covers, no corrupt byte may turn a
// record into a gap or change its value.
func TestNoCorruptByteHidesARecord(t *testing.T) {
	first := encodeBatch(0, 2, 0, 1, 2)
	valid := slices.Concat(first, encodeBatch(3, 5, 3, 4, 5))
	for i := range valid {
		if i%len(first) < batchLengthIndex {
			continue
		}
		for _, bit := range []byte{0x01, 0x02, 0x80} {
			data := slices.Clone(valid)
			data[i] ^= bit
			h := decodeAll(data, newAcquiredRange(0, 5))
			if len(h.gaps) > 0 || slices.ContainsFunc(h.records, func(r listener.Raw) bool { return string(r.Value) != fmt.Sprint(r.Offset) }) {
				t.Fatalf("byte %d, bit %#x: %s", i, bit, renderOffsets(h, 6))
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(encodeBatch(0, 5, 0, 2, 5), int64(0), int64(2), int64(4), int64(9))
	f.Add(slices.Concat(encodeBatch(3, 4, 4, 3), encodeBatch(1, 2, 1, 1)), int64(1), int64(3), int64(4), int64(1<<62))
	f.Fuzz(func(t *testing.T, data []byte, a, b, c, d int64) {
		acquired := []acquiredRange{newAcquiredRange(a, b), newAcquiredRange(c, d)}
		if checkRanges(acquired) != nil {
			return
		}
		h := decodeAll(data, acquired...)
		remaining := b - a + 1 + d - c + 1 - int64(len(h.records))
		for _, s := range h.gaps {
			remaining -= s.last - s.first + 1
		}
		for _, u := range h.unreadable {
			remaining -= u.LastOffset - u.FirstOffset + 1
		}
		if remaining != 0 {
			t.Errorf("%d acquired offsets are not accounted for", remaining)
		}
	})
}
