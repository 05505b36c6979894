package recordbatch

import (
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/record"
)

// The memory that a record and a header occupy in bytes, excluding their payload.
const (
	RecordSize = int(unsafe.Sizeof(record.Raw{}))
	HeaderSize = int(unsafe.Sizeof(record.Header{}))
)

const minRecordBytes = 7

var errMalformed = errors.New("its records are malformed")

// Reader accumulates the records of one partition. Their keys and values point into
// the batches, and their DeliveryCount is 1.
type Reader struct {
	Partition    record.TopicPartition
	Decompressor kgo.Decompressor

	Records        []record.Raw
	AllocatedBytes int // the memory allocated for decompressed batches and for headers
}

// Read adds b's records with offsets from firstOffset to lastOffset. After an
// error it has added none.
func (r *Reader) Read(b *Batch, firstOffset, lastOffset int64) (err error) {
	switch {
	case b.legacy != nil:
		err = r.readLegacy(b, firstOffset, lastOffset)
	case !b.Control && b.LastOffset >= firstOffset && b.RecordCount != 0:
		err = r.readRecords(&b.header, firstOffset, lastOffset)
	}
	if err != nil {
		return fmt.Errorf("the batch that ends at offset %d: %w", b.LastOffset, err)
	}
	return nil
}

func (r *Reader) readRecords(b *kmsg.RecordBatch, firstOffset, lastOffset int64) (err error) {
	data := b.Records
	if codec := kgo.CompressionCodecType(b.Attributes & codecBits); codec != kgo.CodecNone {
		if data, err = r.Decompressor.Decompress(b.Records, codec); err != nil {
			return err
		}
		r.AllocatedBytes += cap(data)
	}
	if b.NumRecords < 0 || int(b.NumRecords) > len(data)/minRecordBytes {
		return errMalformed
	}
	records, previousDelta := r.Records, int64(-1)
	var spareHeaders, previousHeaders []record.Header
	for remainingCount, next := int(b.NumRecords), 0; remainingCount > 0; remainingCount-- {
		var fields []byte
		fields, next = readBytes(data, next)
		millis, index := readVarint(fields, 1) // past the attributes, which are unused
		delta, index := readVarint(fields, index)
		key, index := readBytes(fields, index)
		value, index := readBytes(fields, index)
		headers, index := readVarint(fields, index)
		if index > len(fields) || headers < 0 || headers > int64(len(fields)-index)/2 || delta <= previousDelta || delta > int64(b.LastOffsetDelta) {
			return errMalformed
		}
		offset := b.FirstOffset + delta
		if previousDelta = delta; offset > lastOffset {
			break
		} else if offset < firstOffset {
			continue
		}
		if len(records) == cap(records) {
			records = slices.Grow(records, int(min(int64(remainingCount-1), lastOffset-offset))+1)
		}
		records = records[:len(records)+1]
		raw := &records[len(records)-1]
		if raw.LogAppendTime = b.Attributes&appendTimeBit != 0; raw.LogAppendTime {
			millis = b.MaxTimestamp
		} else {
			millis += b.FirstTimestamp
		}
		raw.Topic, raw.Partition, raw.Offset, raw.DeliveryCount = r.Partition.Topic, r.Partition.Partition, offset, 1
		raw.Key, raw.Value, raw.Tombstone, raw.Timestamp = key, value, value == nil, time.UnixMilli(millis)
		n := int(headers)
		if n == 0 {
			if raw.Headers != nil { // left in spare capacity by a record that was dropped
				raw.Headers = nil
			}
			continue
		}
		if n > len(spareHeaders) {
			spareHeaders = make([]record.Header, max(n, min(n*remainingCount, 1024)))
			r.AllocatedBytes += len(spareHeaders) * HeaderSize
		}
		raw.Headers, spareHeaders = spareHeaders[:n:n], spareHeaders[n:]
		for i := range raw.Headers {
			var name []byte
			if name, index = readBytes(fields, index); i < len(previousHeaders) && previousHeaders[i].Key == string(name) {
				raw.Headers[i].Key = previousHeaders[i].Key
			} else {
				raw.Headers[i].Key = string(name)
			}
			raw.Headers[i].Value, index = readBytes(fields, index)
		}
		if previousHeaders = raw.Headers; index > len(fields) {
			return errMalformed
		}
	}
	r.Records = records
	return nil
}

func (r *Reader) readLegacy(b *Batch, firstOffset, lastOffset int64) error {
	decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: b.legacy}, r.Decompressor, nil)
	if decoded.Err != nil {
		return decoded.Err
	}
	if len(decoded.Records) == 0 {
		return errMalformed
	}
	for _, o := range decoded.Records {
		if firstOffset <= o.Offset && o.Offset <= min(lastOffset, b.LastOffset) {
			r.Records, firstOffset = append(r.Records, record.Raw{
				Topic: r.Partition.Topic, Partition: r.Partition.Partition, Offset: o.Offset, DeliveryCount: 1,
				Key: o.Key, Value: o.Value, Tombstone: o.Value == nil,
				Timestamp: o.Timestamp, LogAppendTime: o.Attrs.TimestampType() == 1,
			}), o.Offset+1
			r.AllocatedBytes += len(o.Key) + len(o.Value)
		}
	}
	return nil
}

// MeasureClone returns the memory, in bytes, that r takes in a result of [CloneRecords].
func MeasureClone(r *record.Raw) int {
	return RecordSize + len(r.Headers)*HeaderSize + record.PayloadSize(r)
}

// CloneRecords returns a copy of records that shares no memory with them, so that a
// few records do not keep a large response alive.
func CloneRecords(records []record.Raw) []record.Raw {
	size := 0
	for i := range records {
		size += record.PayloadSize(&records[i])
	}
	buffer := make(record.CloneBuffer, 0, size)
	records = slices.Clone(records)
	for i := range records {
		r := &records[i]
		r.Key, r.Value, r.Headers = buffer.CloneBytes(r.Key), buffer.CloneBytes(r.Value), buffer.CloneHeaders(r.Headers)
	}
	return records
}
