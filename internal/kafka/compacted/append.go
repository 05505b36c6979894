package compacted

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/record"
)

const (
	// targetBatchBytes ends a batch, far below a broker's default limit.
	targetBatchBytes = 64 << 10

	// replicationTimeout is how long a leader waits for its followers. kgo closes
	// an unresponsive connection 10 seconds after that.
	replicationTimeout = 5 * time.Second
)

// Record is a value under its key. A nil Value is a tombstone.
type Record struct {
	Key, Value []byte
	Headers    []record.Header
}

// Append writes records in order and idempotently. Once all in-sync replicas have
// them it returns the offset of the last, or -1 if there are no records. After an
// error any of them may have been written, but none is written after a record of
// a later call. The error wraps [record.ErrTooLarge] only if a single compressed
// record exceeds the topic's limit.
//
// It sends its own Produce requests, because kgo's producer adds the latency of
// several goroutine switches to each record.
func (t *Topic) Append(ctx context.Context, records ...Record) (lastOffset int64, err error) {
	lastOffset = -1
	for targetBytes := targetBatchBytes; len(records) > 0; {
		batch, err := buildBatch(records, targetBytes)
		if err != nil {
			return -1, err
		}
		lastOffset, err = t.writeBatch(ctx, batch)
		switch err = kafka.ClassifyError(err); {
		case err == nil:
			records = records[batch.NumRecords:]
		case errors.Is(err, record.ErrTooLarge) && targetBytes > 0:
			targetBytes = min(targetBytes, len(batch.Records)) / 4
		default:
			return -1, err
		}
	}
	return lastOffset, nil
}

// writeBatch returns the offset of the last record of batch, or an upper bound
// of it if the broker reports a duplicate without its offset.
func (t *Topic) writeBatch(ctx context.Context, batch kmsg.RecordBatch) (int64, error) {
	baseOffset := int64(-1)
	err := t.sequencer.WriteBatch(ctx, t.config.WriteTimeout, batch, func(ctx context.Context, data []byte) (err error) {
		route := t.route.Load()
		if route == nil {
			if route, err = t.fetchRoute(ctx); err != nil {
				return err
			}
		}
		result, err := producer.ProduceBatch(ctx, t.client.Broker(int(route.Leader)), t.partition, data, replicationTimeout)
		if err != nil {
			t.route.Store(nil)
			return err
		}
		baseOffset = result.BaseOffset
		return nil
	})
	if err != nil || baseOffset >= 0 {
		return baseOffset + int64(batch.LastOffsetDelta), err
	}
	endOffset, err := t.listOffset(ctx, kafka.ReadUncommitted, kafka.LatestTimestamp)
	return endOffset - 1, err
}

// buildBatch encodes a prefix of records: at least one, and no more once the
// batch exceeds targetBytes. It compresses a batch of over twice that size.
func buildBatch(records []Record, targetBytes int) (kmsg.RecordBatch, error) {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{Magic: 2, FirstTimestamp: now, MaxTimestamp: now, PartitionLeaderEpoch: -1}
	for i := 0; i < len(records) && len(batch.Records) <= targetBytes; i++ {
		r := kmsg.Record{OffsetDelta: int32(i), Key: records[i].Key, Value: records[i].Value}
		for _, header := range records[i].Headers {
			r.Headers = append(r.Headers, kmsg.Header(header))
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1) // a Length of zero takes one byte
		batch.Records = r.AppendTo(batch.Records)
		batch.NumRecords, batch.LastOffsetDelta = int32(i+1), int32(i)
	}
	if len(batch.Records) > 2*targetBytes {
		gzip, err := kgo.DefaultCompressor(kgo.GzipCompression())
		if err != nil {
			return batch, err
		}
		var codec kgo.CompressionCodecType
		batch.Records, codec = gzip.Compress(new(bytes.Buffer), batch.Records)
		batch.Attributes = int16(codec)
	}
	return batch, nil
}
