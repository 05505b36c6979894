package topicadmin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

const (
	// maxHeaderOverhead is the bytes that a dead letter or a retry may add to its record.
	maxHeaderOverhead = 64 << 10

	// maxRequestBytes is the largest request that a broker accepts by default. It
	// replaces an unknown limit, so that no dead letter has to be split.
	maxRequestBytes = 100 << 20

	brokerDefault = -1

	ensureTimeout   = 30 * time.Second
	minPollInterval = 5 * time.Millisecond

	// configTimeout bounds the reading of an existing topic's configs, which are optional for a write.
	configTimeout = 3 * time.Second
)

type createConfigs = []kmsg.CreateTopicsRequestTopicConfig

// ensureTopic creates the topic of spec if it is missing, waits until it has
// leaders, and describes it.
func ensureTopic(ctx context.Context, requestor kmsg.Requestor, spec source.TopicSpec) (source.TopicInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	metadata, err := kafka.FetchMetadata(ctx, requestor, filterValidTopics([]string{spec.Name, spec.Source})...)
	if err != nil {
		return source.TopicInfo{}, err
	}
	topic, err := metadata.FindTopic(spec.Name)
	info := source.TopicInfo{PartitionCount: len(topic.Partitions)}
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return info, fmt.Errorf("%w (grant Write on the topic, and Create if it does not exist)", err)
	case !errors.Is(err, kerr.UnknownTopicOrPartition):
		return addCleanupPolicy(ctx, requestor, spec.Name, info), nil
	}

	sourceTopic, _ := metadata.FindTopic(spec.Source)
	createErr := createDerivedTopic(ctx, requestor, spec, sourceTopic.Partitions)
	switch {
	case kafka.IsAny(createErr, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return info, fmt.Errorf("it does not exist and may not be created: %w (create it, or grant Create on it)", createErr)
	case createErr != nil && !errors.Is(createErr, kerr.TopicAlreadyExists):
		return info, fmt.Errorf("it does not exist and cannot be created: %w", createErr)
	}
	info.PartitionCount, err = waitForLeaders(ctx, requestor, spec.Name)
	if err == nil && createErr != nil { // another client created it
		info = addCleanupPolicy(ctx, requestor, spec.Name, info)
	}
	return info, err
}

// addCleanupPolicy returns info with Compacted and ConfigUnknown set for topic.
// If the request fails, the topic counts as compacted, which loses no record.
func addCleanupPolicy(ctx context.Context, requestor kmsg.Requestor, topic string, info source.TopicInfo) source.TopicInfo {
	ctx, cancel := context.WithTimeout(ctx, configTimeout)
	defer cancel()
	configs, err := fetchTopicConfigs(ctx, requestor, topic)
	info.Compacted, info.ConfigUnknown = err != nil || configs[topic].isCompacted(), configs[topic] == nil
	return info
}

// createDerivedTopic creates the topic of spec with as many of its settings as the
// cluster's policy allows.
func createDerivedTopic(ctx context.Context, requestor kmsg.Requestor, spec source.TopicSpec, sourcePartitions []kmsg.MetadataResponseTopicPartition) error {
	configs, err := fetchTopicConfigs(ctx, requestor, spec.Source)
	if err != nil {
		return err
	}
	source := configs[spec.Source]
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions = spec.Name, brokerDefault
	if len(sourcePartitions) > 0 {
		topic.NumPartitions = int32(len(sourcePartitions))
	}
	for _, retention := range listRetentionConfigs(spec, source) {
		required := append(createConfigs{{Name: cleanupPolicy, Value: new("delete")}}, retention...)
		topic.Configs, topic.ReplicationFactor = slices.Concat(required, buildInheritedConfigs(source)), findReplicationFactor(sourcePartitions)
		if err = CreateTopic(ctx, requestor, topic); !isRejected(err) {
			return err
		}
		topic.Configs, topic.ReplicationFactor = required, brokerDefault
		if err = CreateTopic(ctx, requestor, topic); !isRejected(err) {
			return err
		}
	}
	return err
}

// findReplicationFactor returns that of sourcePartitions, or brokerDefault if there
// are none. A copy that replaces its record must be as durable.
func findReplicationFactor(sourcePartitions []kmsg.MetadataResponseTopicPartition) int16 {
	if len(sourcePartitions) == 0 {
		return brokerDefault
	}
	return int16(len(slices.MinFunc(sourcePartitions, func(a, b kmsg.MetadataResponseTopicPartition) int {
		return len(a.Replicas) - len(b.Replicas) // one under reassignment has more
	}).Replicas))
}

// isRejected reports whether a topic that err refuses might be created with other settings.
func isRejected(err error) bool {
	return kafka.IsAny(err, kerr.PolicyViolation, kerr.InvalidConfig, kerr.InvalidReplicationFactor, kerr.InvalidRequest)
}

// listRetentionConfigs returns the retention settings to try for a new topic,
// the longest first. The retention of a source that is deleted or may not be
// described counts as unlimited.
func listRetentionConfigs(spec source.TopicSpec, source topicConfig) []createConfigs {
	if spec.Retention == 0 {
		return []createConfigs{nil}
	}
	buildConfigs := func(millis int64) createConfigs {
		return createConfigs{{Name: retentionMillis, Value: new(formatLimit(millis))}}
	}
	specified := spec.Retention.Milliseconds()
	longest := specified
	if spec.InheritRetention {
		longest = max(specified, source.parseRetention(retentionMillis))
	}
	noSizeLimit := createConfigs{{Name: retentionBytes, Value: new("-1")}}
	alternatives := []createConfigs{slices.Concat(buildConfigs(longest), noSizeLimit), buildConfigs(longest)}
	if specified < longest {
		alternatives = append(alternatives, buildConfigs(specified))
	}
	return append(alternatives, nil)
}

// buildInheritedConfigs returns the configs that a dead-letter topic inherits
// from source. If source is unknown, that is only a size limit of maxRequestBytes.
func buildInheritedConfigs(source topicConfig) (configs createConfigs) {
	if value, isKnown := source[minInSyncReplicas]; isKnown {
		configs = append(configs, kmsg.CreateTopicsRequestTopicConfig{Name: minInSyncReplicas, Value: &value})
	}
	return append(configs, kmsg.CreateTopicsRequestTopicConfig{Name: maxMessageBytes, Value: new(formatLimit(computeSizeLimit(source)))})
}

// computeSizeLimit returns the max.message.bytes of a topic that holds records of source.
func computeSizeLimit(source topicConfig) int64 {
	limit := source.parseLimit(maxMessageBytes)
	if limit == unlimited {
		limit = maxRequestBytes
	}
	return min(limit+maxHeaderOverhead, math.MaxInt32)
}

// CreateTopic sends one CreateTopics request. Its error wraps that of the
// topic's error code, and has the broker's message.
func CreateTopic(ctx context.Context, requestor kmsg.Requestor, topic kmsg.CreateTopicsRequestTopic) error {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{topic}
	resp, err := req.RequestWith(ctx, requestor)
	if err != nil {
		return err
	}
	if len(resp.Topics) != 1 {
		return fmt.Errorf("the CreateTopics response has %d topics instead of 1", len(resp.Topics))
	}
	result := resp.Topics[0]
	if err = kerr.ErrorForCode(result.ErrorCode); err != nil && result.ErrorMessage != nil {
		return fmt.Errorf("%w: %s", err, *result.ErrorMessage)
	}
	return err
}

// waitForLeaders polls, since a new topic's metadata reaches the brokers asynchronously.
func waitForLeaders(ctx context.Context, requestor kmsg.Requestor, name string) (partitionCount int, err error) {
	hasNoLeader := func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader < 0 }
	for pollCount := 0; ; pollCount++ {
		metadata, err := kafka.FetchMetadata(ctx, requestor, name)
		if err != nil {
			return 0, err
		}
		if topic, _ := metadata.FindTopic(name); len(topic.Partitions) > 0 && !slices.ContainsFunc(topic.Partitions, hasNoLeader) {
			return len(topic.Partitions), nil
		}
		if !retry.Sleep(ctx, minPollInterval<<min(pollCount/8, 8)) {
			return 0, fmt.Errorf("it was created but has no leader yet: %w", ctx.Err())
		}
	}
}
