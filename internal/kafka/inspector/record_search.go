package inspector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
)

const fetchBytes = 1 << 20

func (i inspector) HasRecord(ctx context.Context, topic string, offsets map[int32]int64, match func([]record.Header) bool) (bool, error) {
	search := recordSearch{router: i.router, topic: topic, offsets: offsets, match: match}
	if err := i.cluster.InspectOptions(func(cl *kgo.Client) { search.decompressor = kafka.Decompressor(cl) }); err != nil {
		return false, err
	}
	metadata, err := kafka.FetchMetadata(ctx, i.router, topic)
	if err != nil {
		return false, fmt.Errorf("describing topic %q: %w", topic, err)
	}
	var errs []error
	for _, described := range metadata.Topics {
		for _, partition := range described.Partitions {
			found, err := search.scanPartition(ctx, partition.Leader, partition.Partition)
			switch {
			case found:
				return true, nil
			case errors.Is(err, kerr.TopicAuthorizationFailed):
				return false, nil
			case err != nil:
				errs = append(errs, fmt.Errorf("reading %s/%d: %w", topic, partition.Partition, err))
			}
		}
	}
	return false, errors.Join(errs...)
}

// recordSearch is one call of HasRecord, which owns it.
type recordSearch struct {
	router       kafka.Router
	topic        string
	offsets      map[int32]int64
	match        func([]record.Header) bool
	decompressor kgo.Decompressor
}

// scanPartition reads up to the high watermark of its first response. After a
// match the partition's offset is not advanced, so another call finds it again.
func (s recordSearch) scanPartition(ctx context.Context, leader int32, partition int32) (bool, error) {
	if _, isKnown := s.offsets[partition]; !isKnown {
		offset, err := s.fetchStartOffset(ctx, leader, partition)
		if err != nil {
			return false, err
		}
		s.offsets[partition] = offset
	}
	for endOffset := int64(math.MaxInt64); s.offsets[partition] < endOffset; {
		offset := s.offsets[partition]
		data, err := s.fetchBatches(ctx, leader, partition, offset)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			delete(s.offsets, partition)
		}
		if err != nil {
			return false, err
		}
		if data == nil {
			continue // throttled; the engine delays the next request
		}
		endOffset = min(endOffset, data.HighWatermark)
		decoded, nextOffset := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
			Offset: offset, Topic: s.topic, Partition: partition,
		}, data, s.decompressor, nil)
		if slices.ContainsFunc(decoded.Records, s.matchRecord) {
			return true, nil
		}
		s.offsets[partition] = nextOffset
		if decoded.Err != nil || nextOffset == offset {
			return false, decoded.Err
		}
	}
	return false, nil
}

func (s recordSearch) matchRecord(r *kgo.Record) bool {
	headers := make([]record.Header, len(r.Headers))
	for index, header := range r.Headers {
		headers[index] = header
	}
	return s.match(headers)
}

func (s recordSearch) fetchStartOffset(ctx context.Context, leader int32, partition int32) (int64, error) {
	key := record.TopicPartition{Topic: s.topic, Partition: partition}
	offsets := s.router.ListOffsets(ctx, map[record.TopicPartition]kafka.Leader{key: {Broker: leader, Epoch: -1}},
		kafka.ReadUncommitted, map[record.TopicPartition]int64{key: kafka.EarliestTimestamp})
	return offsets.Values[key], offsets.Errors[key]
}

// fetchBatches returns nil and no error if a quota has emptied the response.
func (s recordSearch) fetchBatches(ctx context.Context, leader int32, partition int32, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	result, err := kafka.FetchPartition(ctx, s.router.Broker(leader), kafka.FetchQuery{
		TopicPartition: record.TopicPartition{Topic: s.topic, Partition: partition}, Offset: offset, MaxBytes: fetchBytes,
	})
	data := result.Partition
	switch {
	case result.ThrottleTime > 0 && (data == nil || data.ErrorCode == 0 && len(data.RecordBatches) == 0 && data.HighWatermark != offset):
		return nil, nil
	case data == nil:
		return nil, cmp.Or(err, kafka.ErrPartitionOmitted)
	}
	return data, kerr.ErrorForCode(data.ErrorCode)
}
