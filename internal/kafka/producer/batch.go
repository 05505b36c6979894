package producer

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const (
	// maxBatchBytes limits the uncompressed records of a batch that has more than one.
	maxBatchBytes = 512 << 10

	// minCompressedBytes is the size below which compression saves too little.
	minCompressedBytes = 256

	// entryOverhead is what a pending message costs beyond its record, in bytes.
	entryOverhead = 128
)

// entry is the state of one message of a batch.
type entry struct {
	observer   source.WriteObserver // nil if it was completed while its record had to stay in the batch
	enqueuedAt time.Time
	partition  int32 // the requested one, or negative
	hasTimeout bool  // see source.TimeoutObserver

	isUncancellable bool // see source.CancellableObserver
}

func (e entry) isCancelled() bool { return e.observer != nil && e.observer.IsCancelled() }

// batch is consecutive messages of one queue, encoded as they arrive. Once it
// is sealed, only the observers of its entries and its flags change.
type batch struct {
	records                      []byte
	entries                      []entry
	firstTimestamp, maxTimestamp int64 // in milliseconds since the Unix epoch

	isCancellable  bool // it has an entry that can be cancelled
	isSealed       bool
	mayBeWritten   bool      // so it can be sent again only with the same records and sequence number
	mayBeDuplicate bool      // its records may have been written under an earlier epoch
	isRecompressed bool      // it was too large with the configured codec
	reportedAt     time.Time // of the last ObserveRetry
}

var batchPool = sync.Pool{New: func() any { return new(batch) }}

func newBatch() *batch { return batchPool.Get().(*batch) }

// recycle ends the use of b.
func (b *batch) recycle() {
	if cap(b.records) <= 2*maxBatchBytes {
		clear(b.entries)
		*b = batch{records: b.records[:0], entries: b.entries[:0]}
		batchPool.Put(b)
	}
}

// releaseSequence lets b be rebuilt, or sent with another sequence number.
func (b *batch) releaseSequence() {
	b.mayBeDuplicate, b.mayBeWritten = b.mayBeDuplicate || b.mayBeWritten, false
}

// hasCancelledEntry reports whether a message has been cancelled that no broker can have.
func (b *batch) hasCancelledEntry() bool {
	return b.isCancellable && !b.mayBeWritten && slices.ContainsFunc(b.entries, entry.isCancelled)
}

func (b *batch) countBytes() int { return len(b.records) + entryOverhead*len(b.entries) }

// measurePayload returns the encoded size of the key, value and headers of m.
func measurePayload(m *record.Message) int {
	size := measureField(len(m.Key)) + measureField(len(m.Value)) + kbin.VarintLen(int32(len(m.Headers)))
	for _, header := range m.Headers {
		size += measureField(len(header.Key)) + measureField(len(header.Value))
	}
	return size
}

func measureField(length int) int { return kbin.VarintLen(int32(length)) + length }

// appendMessage encodes m, for which measurePayload has returned payloadSize.
func (b *batch) appendMessage(m *record.Message, payloadSize int, e entry) {
	timestamp := m.Timestamp.UnixMilli()
	if len(b.entries) == 0 {
		b.firstTimestamp = timestamp
	}
	b.maxTimestamp = max(b.maxTimestamp, timestamp)
	timestampDelta, offsetDelta := timestamp-b.firstTimestamp, int32(len(b.entries))

	data := kbin.AppendVarint(b.records, int32(1+kbin.VarlongLen(timestampDelta)+kbin.VarintLen(offsetDelta)+payloadSize))
	data = append(data, 0) // attributes
	data = kbin.AppendVarlong(data, timestampDelta)
	data = kbin.AppendVarint(data, offsetDelta)
	data = kbin.AppendVarintBytes(data, m.Key)
	data = kbin.AppendVarintBytes(data, m.Value)
	data = kbin.AppendVarint(data, int32(len(m.Headers)))
	for _, header := range m.Headers {
		data = kbin.AppendVarintString(data, header.Key)
		data = kbin.AppendVarintBytes(data, header.Value)
	}
	b.records, b.entries = data, append(b.entries, e)
	b.isCancellable = b.isCancellable || !e.isUncancellable
}

// decodeMessages yields each entry's index and message, which has no topic or
// partition and is valid until the next one.
func (b *batch) decodeMessages() iter.Seq2[int, *record.Message] {
	return func(yield func(int, *record.Message) bool) {
		reader := kbin.Reader{Src: b.records}
		var m record.Message
		for i := range b.entries {
			reader.Varint() // length
			reader.Int8()   // attributes
			m.Timestamp = time.UnixMilli(b.firstTimestamp + reader.Varlong())
			reader.Varint() // offset delta
			m.Key, m.Value, m.Headers = reader.VarintBytes(), reader.VarintBytes(), m.Headers[:0]
			for range reader.Varint() {
				m.Headers = append(m.Headers, record.Header{Key: reader.VarintString(), Value: reader.VarintBytes()})
			}
			if !yield(i, &m) {
				return
			}
		}
	}
}

// copyRange returns a sealed batch of the entries in [from, to) that have an
// observer, or nil if there are none.
func (b *batch) copyRange(from, to int) *batch {
	result := &batch{isSealed: true, mayBeDuplicate: b.mayBeDuplicate, reportedAt: b.reportedAt}
	for i, m := range b.decodeMessages() {
		if from <= i && i < to && b.entries[i].observer != nil {
			result.appendMessage(m, measurePayload(m), b.entries[i])
		}
	}
	if len(result.entries) == 0 {
		return nil
	}
	return result
}

// completeEntries reports err to the observers of b, which is in no queue, and recycles it.
func (b *batch) completeEntries(err error) {
	for i := range b.entries {
		if observer := b.entries[i].observer; observer != nil {
			observer.Complete(err)
		}
	}
	b.recycle()
}

// batchEncoder has the buffers of one Produce request.
type batchEncoder struct {
	compressed bytes.Buffer
	encoded    []byte
}

var encoderPool = sync.Pool{New: func() any { return new(batchEncoder) }}

// recycle ends the use of e and of all results of encodeBatch.
func (e *batchEncoder) recycle() {
	if max(cap(e.encoded), e.compressed.Cap()) <= 4*maxRequestBytes {
		e.encoded = e.encoded[:0]
		encoderPool.Put(e)
	}
}

// encodeBatch returns the wire format of b. compressor may be nil.
func (e *batchEncoder) encodeBatch(b *batch, sequence sequenceState, compressor kgo.Compressor) []byte {
	header := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: b.firstTimestamp, MaxTimestamp: b.maxTimestamp,
		NumRecords: int32(len(b.entries)), LastOffsetDelta: int32(len(b.entries) - 1), Records: b.records,
	}
	if compressor != nil && len(b.records) >= minCompressedBytes {
		e.compressed.Reset()
		if compressed, codec := compressor.Compress(&e.compressed, b.records); codec > 0 && len(compressed) < len(b.records) {
			header.Records, header.Attributes = compressed, int16(codec)
		}
	}
	start := len(e.encoded)
	e.encoded = appendRecordBatch(e.encoded, header, sequence)
	return e.encoded[start:]
}

var castagnoliTable = crc32.MakeTable(crc32.Castagnoli)

// appendRecordBatch appends batch to dst, with its producer fields, length and checksum set.
func appendRecordBatch(dst []byte, batch kmsg.RecordBatch, sequence sequenceState) []byte {
	const lengthStart, lengthEnd, checksumStart, checksumEnd = 8, 12, 17, 21
	batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = sequence.producer.id, sequence.producer.epoch, sequence.next
	if sequence.producer.isTransactional {
		batch.Attributes |= transactionalAttribute
	}
	start := len(dst)
	dst = batch.AppendTo(dst)
	data := dst[start:]
	binary.BigEndian.PutUint32(data[lengthStart:], uint32(len(data)-lengthEnd))
	binary.BigEndian.PutUint32(data[checksumStart:], crc32.Checksum(data[checksumEnd:], castagnoliTable))
	return dst
}
