package topicadmin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
)

const (
	compactPolicy = "compact"

	// A broker compacts no active segment, and a reader of the whole topic reads
	// every tombstone, so both are short-lived.
	compactedSegmentBytes    = 64 << 20
	compactedSegmentMillis   = "600000"
	compactedTombstoneMillis = "900000"
)

// CompactedSpec describes a compacted topic that holds records of another.
type CompactedSpec struct {
	Name string

	// Source is the topic whose replication factor and record size limit a new topic
	// inherits, and its partition count if that is above MinPartitionCount.
	Source            string
	MinPartitionCount int
}

// EnsureCompacted creates the topic of spec, with the broker's timestamps, if it is
// missing. It returns its partition count, or the error of [CheckCompacted].
func EnsureCompacted(ctx context.Context, requestor kmsg.Requestor, spec CompactedSpec) (partitionCount int, err error) {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	metadata, err := kafka.FetchMetadata(ctx, requestor, filterValidTopics([]string{spec.Name, spec.Source})...)
	if err != nil {
		return 0, err
	}
	topic, err := metadata.FindTopic(spec.Name)
	partitionCount = len(topic.Partitions)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		sourceTopic, _ := metadata.FindTopic(spec.Source)
		err = createCompacted(ctx, requestor, spec, sourceTopic.Partitions)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return 0, fmt.Errorf("it does not exist and cannot be created: %w", err)
		}
		partitionCount, err = waitForLeaders(ctx, requestor, spec.Name)
	}
	if err != nil {
		return 0, err
	}
	return partitionCount, CheckCompacted(ctx, requestor, spec.Name)
}

// CheckCompacted returns an error unless cleanup.policy of topic is compact alone,
// or the cluster has no DescribeConfigs.
func CheckCompacted(ctx context.Context, requestor kmsg.Requestor, topic string) error {
	configs, err := kafka.FetchTopicConfigs(ctx, requestor, topic, cleanupPolicy)
	switch policy := configs.Value(cleanupPolicy); {
	case err != nil && !errors.Is(kafka.ClassifyError(err), record.ErrUnsupported):
		return fmt.Errorf("describing its configs: %w", err)
	case policy != "" && policy != compactPolicy:
		return fmt.Errorf("%w: with cleanup.policy=%s the broker deletes records before they are handled: set it to compact", record.ErrConfig, policy)
	}
	return nil
}

// createCompacted creates the topic of spec with as many of its settings as the
// cluster's policy allows.
func createCompacted(ctx context.Context, requestor kmsg.Requestor, spec CompactedSpec, sourcePartitions []kmsg.MetadataResponseTopicPartition) error {
	configs, err := fetchTopicConfigs(ctx, requestor, spec.Source)
	if err != nil {
		return err
	}
	source := configs[spec.Source]
	segmentBytes := min(max(compactedSegmentBytes, 2*computeSizeLimit(source)), math.MaxInt32) // a batch must fit in a segment
	groups := []createConfigs{
		{{Name: cleanupPolicy, Value: new(compactPolicy)}},
		{{Name: "message.timestamp.type", Value: new("LogAppendTime")}, {Name: "delete.retention.ms", Value: new(compactedTombstoneMillis)}},
		buildInheritedConfigs(source),
		{{Name: "segment.bytes", Value: new(formatLimit(segmentBytes))}},
		{{Name: "segment.ms", Value: new(compactedSegmentMillis)}},
	}
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions = spec.Name, int32(max(len(sourcePartitions), spec.MinPartitionCount))
	for _, topic.ReplicationFactor = range slices.Compact([]int16{findReplicationFactor(sourcePartitions), brokerDefault}) {
		for groupCount := len(groups); groupCount > 0; groupCount-- {
			topic.Configs = slices.Concat(groups[:groupCount]...)
			err = CreateTopic(ctx, requestor, topic)
			if !isRejected(err) {
				return err
			}
		}
	}
	return err
}
