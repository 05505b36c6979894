// Package recordbatch decodes the record batches of a fetch response into listener
// records, for both group types. It decodes each record directly into its slice
// element: decoding through kgo's records takes a third of an empty handler's time.
package recordbatch

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"iter"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The layout of a record batch.
const (
	lengthIndex, lengthEnd, magicIndex, checksumStart, recordCountIndex, recordsIndex = 8, 12, 16, 21, 57, 61

	codecBits, appendTimeBit, transactionalBit, controlBit = 0x07, 0x08, 0x10, 0x20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errCorrupt = errors.New("a batch is corrupt or of an unknown format")
)

// Batches yields the complete batches in data. A broker may truncate the last one.
func Batches(data []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := data; len(rest) > magicIndex; {
			size := max(lengthEnd+int64(binary.BigEndian.Uint32(rest[lengthIndex:])), magicIndex+1)
			if size > int64(len(rest)) || !yield(rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// HasBatch reports whether data starts with a complete batch.
func HasBatch(data []byte) bool {
	for range Batches(data) {
		return true
	}
	return false
}

// TakePrefix returns the first batches of data, up to the one that reaches limit records,
// and an estimate of their record count. It decodes no records.
func TakePrefix(data []byte, limit int) (prefix []byte, n int) {
	size := 0
	for raw := range Batches(data) {
		n += countRecords(raw)
		if size += len(raw); n >= limit {
			break
		}
	}
	return data[:size], n
}

// Batch is a record batch with a valid header and checksum.
type Batch struct {
	LastOffset  int64 // its last offset, which compaction may have left without a record
	LeaderEpoch int32 // its leader epoch, or -1
	RecordCount int

	ProducerID    int64
	Transactional bool
	Control       bool // the batch marks the end of a transaction

	header kmsg.RecordBatch
	legacy []byte // the raw message set, if it was written before Kafka 0.11
}

// ParseBatch validates a batch that Batches has yielded, and parses its header.
func ParseBatch(raw []byte) (Batch, error) {
	firstOffset := int64(binary.BigEndian.Uint64(raw))
	if firstOffset < 0 || firstOffset > math.MaxInt64/2 {
		return Batch{}, errCorrupt
	}
	if raw[magicIndex] < 2 {
		return Batch{LastOffset: firstOffset, LeaderEpoch: -1, RecordCount: 1, legacy: raw}, nil
	}
	var h kmsg.RecordBatch
	if h.ReadFrom(raw) != nil || h.Magic != 2 || h.LastOffsetDelta < 0 || uint32(h.CRC) != crc32.Checksum(raw[checksumStart:], castagnoli) {
		return Batch{}, errCorrupt
	}
	return Batch{
		LastOffset: firstOffset + int64(h.LastOffsetDelta), LeaderEpoch: h.PartitionLeaderEpoch, RecordCount: int(h.NumRecords), header: h,
		ProducerID: h.ProducerID, Transactional: h.Attributes&transactionalBit != 0, Control: h.Attributes&controlBit != 0,
	}, nil
}
