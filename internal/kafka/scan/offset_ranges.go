package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/topicname"
)

// OffsetRange is the offsets of a partition from Start up to, but not including, End.
type OffsetRange struct{ Start, End int64 }

// ErrNoTopic is wrapped by the error for a topic that does not exist.
var ErrNoTopic = errors.New("does not exist")

// ListOffsetRanges returns, for each partition, the offsets from a position up to the
// first open transaction. A position outside the log moves to its nearer end.
func ListOffsetRanges(ctx context.Context, cl *kgo.Client, topic string, from Position) (map[int32]OffsetRange, error) {
	described, err := FetchTopicMetadata(ctx, cl, topic)
	if err != nil {
		return nil, err
	}
	partitions := kafka.Metadata{Topics: []kmsg.MetadataResponseTopic{described}}.Partitions()
	starts := kafka.ListOffsets(ctx, cl, kafka.ReadUncommitted, kafka.EarliestTimestamp, partitions)
	ends := kafka.ListOffsets(ctx, cl, kafka.ReadCommitted, kafka.LatestTimestamp, partitions)
	var byTime kafka.Offsets
	if !from.time.IsZero() {
		byTime = kafka.ListOffsets(ctx, cl, kafka.ReadUncommitted, max(from.time.UnixMilli(), 0), partitions)
	}
	if err := cmp.Or(starts.Err(), ends.Err(), byTime.Err()); err != nil {
		return nil, fmt.Errorf("listing the offsets of topic %q: %w", topic, kafka.ClassifyError(err))
	}
	ranges := map[int32]OffsetRange{}
	for partition, endOffset := range ends.Values {
		offset, isByTime := byTime.Values[partition]
		switch {
		case from.latest, offset < 0: // no record is as recent as from.time
			offset = endOffset
		case !isByTime:
			offset = from.offset
		}
		ranges[partition.Partition] = OffsetRange{min(max(offset, starts.Values[partition]), endOffset), endOffset}
	}
	return ranges, nil
}

// FetchTopicMetadata returns a topic's ID and leaders as they are now. It never creates the topic.
func FetchTopicMetadata(ctx context.Context, cl *kgo.Client, topic string) (kmsg.MetadataResponseTopic, error) {
	var described kmsg.MetadataResponseTopic
	if err := topicname.Validate(topic); err != nil {
		return described, err
	}
	metadata, err := kafka.FetchMetadata(ctx, cl, topic)
	for _, described = range metadata.Topics {
		err = kerr.ErrorForCode(described.ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return described, fmt.Errorf("topic %q %w", topic, ErrNoTopic)
	case err != nil:
		return described, fmt.Errorf("topic %q: %w", topic, kafka.ClassifyError(err))
	}
	return described, nil
}
