package groups

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
)

// logBounds has the log start offsets and the high watermarks that are known.
type logBounds struct {
	starts, ends map[record.TopicPartition]*int64

	// err is the first authorization error or failed request. A partition's own
	// error code, as for a deleted topic, only leaves its offsets unknown.
	err error
}

// fetchLogBounds does not retry, since retries for a topic that was just deleted
// would use up the timeout that all topics share.
func fetchLogBounds(ctx context.Context, client *kgo.Client, topics []string) (bounds logBounds) {
	if len(topics) == 0 {
		return bounds
	}
	metadata, err := kafka.FetchMetadata(ctx, client, topics...)
	if err != nil {
		return logBounds{err: err}
	}
	for _, topic := range metadata.Topics {
		if topic.ErrorCode == kerr.TopicAuthorizationFailed.Code {
			bounds.err = kerr.TopicAuthorizationFailed
		}
	}
	leaders := metadata.Leaders()
	listOffsets := func(timestamp int64) map[record.TopicPartition]*int64 {
		timestamps, known := map[record.TopicPartition]int64{}, map[record.TopicPartition]*int64{}
		for partition, leader := range leaders {
			leaders[partition], timestamps[partition] = kafka.Leader{Broker: leader.Broker, Epoch: -1}, timestamp
		}
		offsets := kafka.NewRouter(client).ListOffsets(ctx, leaders, kafka.ReadUncommitted, timestamps)
		for partition, offset := range offsets.Values {
			known[partition] = nilIfNegative(offset)
		}
		for _, err := range offsets.Errors {
			if _, isErrorCode := errors.AsType[*kerr.Error](err); !isErrorCode && !errors.Is(err, kafka.ErrPartitionOmitted) {
				bounds.err = cmp.Or(bounds.err, err)
			}
		}
		return known
	}
	bounds.starts = listOffsets(kafka.EarliestTimestamp)
	bounds.ends = listOffsets(kafka.LatestTimestamp)
	return bounds
}
