package batch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

// resolveJobRange returns the offsets of the range that config requests. Its end
// is the high watermark, so the job waits for transactions that are open now.
func resolveJobRange(ctx context.Context, cl *kgo.Client, config Config, log *zap.Logger) (jobRange, error) {
	if config.Until.After(time.Now()) {
		return jobRange{}, fmt.Errorf("%w: Until is in the future, where no range can be fixed: start the job after %v", listener.ErrConfig, config.Until)
	}
	metadata, err := kafka.FetchTopics(ctx, cl, config.Topics...)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		err = fmt.Errorf("%w: %w", listener.ErrConfig, err)
	}
	if err != nil {
		return jobRange{}, err
	}
	partitions := metadata.Partitions()
	listOffsets := func(timestamp int64) map[listener.TopicPartition]int64 {
		offsets := kafka.ListOffsets(ctx, cl, kafka.ReadUncommitted, timestamp, partitions)
		err = errors.Join(err, offsets.Err())
		return offsets.Values
	}
	logStarts, logEnds := listOffsets(kafka.EarliestTimestamp), listOffsets(kafka.LatestTimestamp)
	fromOffsets, untilOffsets := logStarts, logEnds
	if !config.From.IsZero() {
		fromOffsets = listOffsets(max(config.From.UnixMilli(), 0))
	}
	if !config.Until.IsZero() {
		untilOffsets = listOffsets(max(config.Until.UnixMilli(), 0))
	}
	if err != nil {
		return jobRange{}, fmt.Errorf("listing offsets: %w", err)
	}

	resolved := jobRange{formatVersion, config.describeRange(), map[string]topicRange{}}
	for _, topic := range metadata.Topics {
		name, ranges, mayBeTruncated := *topic.Topic, make([]offsetRange, len(topic.Partitions)), false
		for partition := range ranges {
			tp := listener.TopicPartition{Topic: name, Partition: int32(partition)}
			logStart, logEnd := logStarts[tp], logEnds[tp]
			start, isExplicit := config.Offsets[tp]
			if isExplicit && (start < logStart || start > logEnd) {
				return jobRange{}, fmt.Errorf("%s: %w: the job starts at %d and the log runs from %d to %d", tp, consumer.ErrOutOfRange, start, logStart, logEnd)
			}
			if !isExplicit {
				start = clampToLogEnd(fromOffsets[tp], logEnd)
				mayBeTruncated = mayBeTruncated || !config.From.IsZero() && start == logStart && logStart > 0
			}
			ranges[partition] = offsetRange{start, max(start, clampToLogEnd(untilOffsets[tp], logEnd))}
		}
		if mayBeTruncated {
			if err := checkRetention(ctx, cl, name, config.From, log); err != nil {
				return jobRange{}, err
			}
		}
		resolved.Topics[name] = topicRange{topic.TopicID, ranges}
	}
	for tp := range config.Offsets {
		if tp.Partition < 0 || int(tp.Partition) >= len(resolved.Topics[tp.Topic].Partitions) {
			return jobRange{}, fmt.Errorf("%w: Offsets: there is no partition %s", listener.ErrConfig, tp)
		}
	}
	return resolved, nil
}

// clampToLogEnd limits the result of a timestamp lookup, which is -1 if no record matches.
func clampToLogEnd(offset, logEnd int64) int64 {
	if offset < 0 {
		return logEnd
	}
	return min(offset, logEnd)
}

// checkRetention is for a topic that has deleted records and has none older than
// from. Their timestamps are unknown, so retention.ms decides if it can be read.
func checkRetention(ctx context.Context, cl *kgo.Client, topic string, from time.Time, log *zap.Logger) error {
	const key = "retention.ms"
	configs, _ := kafka.FetchTopicConfigs(ctx, cl, topic, key)
	retentionMillis, err := strconv.ParseInt(configs.Value(key), 10, 64)
	if err == nil && retentionMillis >= 0 && time.Since(from).Milliseconds() > retentionMillis {
		return fmt.Errorf("topic %q: %w: From is older than its retention, which has deleted records: set a later From, or none",
			topic, consumer.ErrOutOfRange)
	}
	log.Warn("the topic has no record from before From, and some were deleted: they may have been in the range", zap.String("topic", topic))
	return nil
}

// verifyTopics returns [ErrState] if a topic of r was deleted or recreated.
func (r jobRange) verifyTopics(ctx context.Context, cl *kgo.Client) error {
	metadata, err := kafka.FetchTopics(ctx, cl, slices.Collect(maps.Keys(r.Topics))...)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("%w: %w", ErrState, err)
	}
	if err != nil {
		return kafka.ClassifyError(err)
	}
	var withoutID kafka.Metadata
	for _, topic := range metadata.Topics {
		switch isRecreated, isKnown := kafka.CompareTopicIDs(r.Topics[*topic.Topic].ID, topic.TopicID); {
		case isRecreated:
			return newRecreatedError(*topic.Topic)
		case !isKnown:
			withoutID.Topics = append(withoutID.Topics, topic)
		}
	}
	return r.verifyEndOffsets(ctx, cl, withoutID)
}

// verifyEndOffsets detects that a topic of metadata was recreated where its ID
// cannot: a partition is missing, or ends before the range does.
func (r jobRange) verifyEndOffsets(ctx context.Context, cl *kgo.Client, metadata kafka.Metadata) error {
	logEnds := kafka.ListOffsets(ctx, cl, kafka.ReadUncommitted, kafka.LatestTimestamp, metadata.Partitions())
	if err := logEnds.Err(); err != nil {
		return fmt.Errorf("listing offsets: %w", kafka.ClassifyError(err))
	}
	for _, topic := range metadata.Topics {
		for partition, offsets := range r.Topics[*topic.Topic].Partitions {
			if logEnds.Values[listener.TopicPartition{Topic: *topic.Topic, Partition: int32(partition)}] < offsets.End {
				return newRecreatedError(*topic.Topic)
			}
		}
	}
	return nil
}

func newRecreatedError(topic string) error {
	return fmt.Errorf("%w: topic %q was recreated, or is in another cluster: reset the job", ErrState, topic)
}
