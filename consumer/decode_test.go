package consumer

import (
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/listener"
)

// The layout of a record batch.
const (
	batchLengthEnd, magicIndex, checksumStart, recordsStart = 12, 16, 21, 61

	appendTimeBit, transactionalBit, controlBit = 0x08, 0x10, 0x20
)

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	decompressor = kgo.DefaultDecompressor()
)

// encodeBatch encodes b with its length and checksum.
func encodeBatch(b kmsg.RecordBatch) []byte {
	b.Magic, b.Length = 2, int32(recordsStart-batchLengthEnd+len(b.Records))
	raw := b.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[magicIndex+1:], crc32.Checksum(raw[checksumStart:], castagnoli))
	return raw
}

func encodeRecord(r kmsg.Record) []byte {
	r.Length = int32(len(r.AppendTo(nil)) - 1)
	return r.AppendTo(nil)
}

// generateLog has old messages, compacted and empty batches, and transactions of
// three producers. It returns the offset after it.
func generateLog(rng *rand.Rand) (partitionResp kmsg.FetchResponseTopicPartition, end int64) {
	some := func() []byte { return [][]byte{nil, {}, []byte("a"), make([]byte, 200)}[rng.IntN(4)] }
	for range rng.IntN(3) {
		m := kmsg.MessageV1{Offset: end, Magic: 1, Timestamp: 5, Key: some(), Value: some()}
		raw := m.AppendTo(nil)
		m.MessageSize, m.CRC = int32(len(raw)-batchLengthEnd), int32(crc32.ChecksumIEEE(raw[magicIndex:]))
		partitionResp.RecordBatches, end = m.AppendTo(partitionResp.RecordBatches), end+1
	}
	aborts := map[int64]bool{} // for each open transaction
	for range rng.IntN(30) {
		b := kmsg.RecordBatch{FirstOffset: end, ProducerID: rng.Int64N(4), FirstTimestamp: 100, MaxTimestamp: 900, Attributes: int16(rng.IntN(2)) * appendTimeBit}
		abort, open := aborts[b.ProducerID]
		if b.ProducerID > 0 {
			b.Attributes |= transactionalBit
		}
		if open && rng.IntN(2) == 0 {
			marker := []byte{0, 0, 0, 1}
			if abort {
				marker[3] = 0
			}
			b.Attributes, b.NumRecords, b.Records = transactionalBit|controlBit, 1, encodeRecord(kmsg.Record{Key: marker})
			delete(aborts, b.ProducerID)
		} else {
			if b.ProducerID > 0 && !open {
				if aborts[b.ProducerID] = rng.IntN(2) == 0; aborts[b.ProducerID] {
					partitionResp.AbortedTransactions = slices.Insert(partitionResp.AbortedTransactions, 0,
						kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: b.ProducerID, FirstOffset: end})
				}
			}
			b.LastOffsetDelta = rng.Int32N(6)
			for delta := rng.Int32N(3); delta <= b.LastOffsetDelta; delta += 1 + rng.Int32N(2) {
				r := kmsg.Record{OffsetDelta: delta, TimestampDelta64: rng.Int64N(99), Key: some(), Value: some()}
				for range rng.IntN(3) {
					r.Headers = append(r.Headers, kmsg.Header{Key: string(some()), Value: some()})
				}
				b.NumRecords, b.Records = b.NumRecords+1, append(b.Records, encodeRecord(r)...)
			}
		}
		partitionResp.RecordBatches, end = append(partitionResp.RecordBatches, encodeBatch(b)...), end+int64(b.LastOffsetDelta)+1
	}
	return partitionResp, end
}

func TestDecodeAgreesWithFranz(t *testing.T) {
	tp := listener.TopicPartition{Topic: "t", Partition: 3}
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 2))
		partitionResp, end := generateLog(rng)
		partitionResp.RecordBatches = partitionResp.RecordBatches[:max(len(partitionResp.RecordBatches)-rng.IntN(2)*rng.IntN(90), 0)]
		from := min(rng.Int64N(2), end)
		franz, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted()}, &partitionResp, decompressor, nil)
		expected := []listener.Raw{}
		for _, r := range franz.Records {
			raw := listener.Raw{Topic: "t", Partition: 3, Offset: r.Offset, Key: r.Key, Value: r.Value, Tombstone: r.Value == nil,
				Timestamp: r.Timestamp, LogAppendTime: r.Attrs.TimestampType() == 1, DeliveryCount: 1}
			for _, h := range r.Headers {
				raw.Headers = append(raw.Headers, h)
			}
			expected = append(expected, raw)
		}
		actual, c := decodeResult{nextOffset: from, records: []listener.Raw{}}, newUndecodedBatches(&partitionResp)
		if err := c.findEndOffset(); err != nil || max(c.nextOffset, from) != next {
			t.Fatalf("seed %d: sealed at %d (%v), expected %d", seed, c.nextOffset, err, next)
		}
		for decodeLimit := []int{1, 5, unlimited}[seed%3]; len(c.data) > 0 && actual.err == nil; {
			more := c.decodeRecords(tp, actual.nextOffset, decompressor, decodeLimit, []int{0, unlimited}[seed%2])
			actual.records, actual.nextOffset, actual.err = append(actual.records, more.records...), more.nextOffset, more.err
		}
		if actual.err != nil || franz.Err != nil || actual.nextOffset != next || !reflect.DeepEqual(actual.records, expected) {
			t.Fatalf("seed %d: actual offsets up to %d and %v: %v\nexpected up to %d and %v: %v", seed, actual.nextOffset, actual.err, actual.records, next, franz.Err, expected)
		}
	}
}

func TestDecodeStopsBeforeACorruptBatch(t *testing.T) {
	batch := func(offset int64) []byte {
		return encodeBatch(kmsg.RecordBatch{FirstOffset: offset, NumRecords: 1, Records: encodeRecord(kmsg.Record{Value: []byte("value")})})
	}
	bad := batch(1)
	bad[len(bad)-3]++
	actual := (&undecodedBatches{data: slices.Concat(batch(0), bad, batch(2))}).decodeRecords(listener.TopicPartition{}, 0, decompressor, unlimited, unlimited)
	if actual.err == nil || actual.nextOffset != 1 || len(actual.records) != 1 {
		t.Errorf("%d records, next %d, error %v", len(actual.records), actual.nextOffset, actual.err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(int32(1), int16(0), encodeRecord(kmsg.Record{Key: []byte("k"), Headers: []kmsg.Header{{Key: "h"}}}))
	f.Fuzz(func(t *testing.T, count int32, attributes int16, records []byte) {
		raw := encodeBatch(kmsg.RecordBatch{NumRecords: count, Attributes: attributes, Records: records})
		actual := (&undecodedBatches{data: raw}).decodeRecords(listener.TopicPartition{}, 0, decompressor, unlimited, unlimited)
		if actual.err != nil && (actual.nextOffset != 0 || len(actual.records) > 0) {
			t.Fatalf("moved past a bad batch: %+v", actual)
		}
	})
}
