package inspector

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

var _ source.LogReader = inspector{}

func (i inspector) DescribeLog(ctx context.Context, topic string) (source.LogBounds, error) {
	metadata, err := kafka.FetchTopics(ctx, i.router, topic)
	if err != nil {
		return source.LogBounds{}, err
	}
	listOffsets := func(timestamp int64) ([]int64, error) {
		timestamps := map[record.TopicPartition]int64{}
		for _, partition := range metadata.Partitions() {
			timestamps[partition] = timestamp
		}
		listed := i.router.ListOffsets(ctx, metadata.Leaders(), kafka.ReadUncommitted, timestamps)
		offsets := make([]int64, len(timestamps))
		for index := range offsets {
			offsets[index] = listed.Values[record.TopicPartition{Topic: topic, Partition: int32(index)}]
		}
		return offsets, listed.Err()
	}
	bounds := source.LogBounds{TopicID: metadata.Topics[0].TopicID}
	if bounds.StartOffsets, err = listOffsets(kafka.EarliestTimestamp); err == nil {
		bounds.EndOffsets, err = listOffsets(kafka.LatestTimestamp)
	}
	if err != nil {
		return source.LogBounds{}, fmt.Errorf("listing offsets: %w", err)
	}
	const cleanupPolicy = "cleanup.policy"
	configs, _ := kafka.FetchTopicConfigs(ctx, i.router, topic, cleanupPolicy) // nil without DescribeConfigs
	bounds.IsCompacted = strings.Contains(configs.Value(cleanupPolicy), "compact")
	return bounds, nil
}

func (i inspector) ReadLog(ctx context.Context, topic string, visit func(*record.Raw) error) error {
	search := recordSearch{router: i.router, topic: topic}
	if err := i.cluster.InspectOptions(func(cl *kgo.Client) { search.decompressor = kafka.Decompressor(cl) }); err != nil {
		return err
	}
	metadata, err := kafka.FetchTopics(ctx, i.router, topic)
	if err != nil {
		return err
	}
	for partition, leader := range metadata.Leaders() {
		if err := search.readPartition(ctx, leader.Broker, partition.Partition, visit); err != nil {
			return fmt.Errorf("reading %s: %w", partition, kafka.ClassifyError(err))
		}
	}
	return nil
}

// readPartition visits the records from the log start to the high watermark of its first response.
func (s recordSearch) readPartition(ctx context.Context, leader, partition int32, visit func(*record.Raw) error) error {
	offset, err := s.fetchStartOffset(ctx, leader, partition)
	if err != nil {
		return err
	}
	for endOffset := int64(math.MaxInt64); offset < endOffset; {
		data, err := s.fetchBatches(ctx, leader, partition, offset)
		if errors.Is(err, kerr.OffsetOutOfRange) { // retention has overtaken the read
			if startOffset, listErr := s.fetchStartOffset(ctx, leader, partition); listErr == nil && startOffset > offset {
				offset = startOffset
				continue
			}
		}
		if err != nil {
			return err
		}
		if data == nil {
			continue // throttled; the engine delays the next request
		}
		decoded, nextOffset := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset, Topic: s.topic, Partition: partition}, data, s.decompressor, nil)
		for _, r := range decoded.Records {
			if err := visit(convertRecord(r)); err != nil {
				return err
			}
		}
		if decoded.Err != nil || nextOffset == offset { // compaction may have emptied the end of the log
			return decoded.Err
		}
		offset, endOffset = nextOffset, min(endOffset, data.HighWatermark)
	}
	return nil
}

func convertRecord(r *kgo.Record) *record.Raw {
	raw := &record.Raw{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value, Tombstone: r.Value == nil, Timestamp: r.Timestamp}
	for _, header := range r.Headers {
		raw.Headers = append(raw.Headers, header)
	}
	return raw
}
