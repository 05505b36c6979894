package topicadmin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

// DeclaredTopic is a topic that a user has declared. A zero count is the broker's default.
type DeclaredTopic struct {
	Name              string
	Partitions        int
	ReplicationFactor int
	Configs           map[string]string
}

// EnsureDeclared creates topic if it is missing and waits until it has leaders. It
// returns the partition count, and changes no topic that exists. Transient failures
// are retried for 30 seconds.
func EnsureDeclared(ctx context.Context, requestor kmsg.Requestor, topic DeclaredTopic) (partitionCount int, err error) {
	isRejected := func(err error) bool {
		code, hasCode := errors.AsType[*kerr.Error](err)
		return hasCode && !code.Retriable
	}
	err = retry.Do(ctx, retry.Policy{Timeout: ensureTimeout, IsPermanent: isRejected}, func(ctx context.Context) (err error) {
		partitionCount, err = createIfMissing(ctx, requestor, topic)
		return err
	})
	switch {
	case kafka.IsAny(err, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return 0, fmt.Errorf("%w (grant Describe on the topic, and Create if it does not exist)", kafka.ClassifyError(err))
	case kafka.IsAny(err, kerr.PolicyViolation, kerr.InvalidConfig, kerr.InvalidPartitions, kerr.InvalidReplicationFactor, kerr.InvalidRequest, kerr.InvalidTopicException):
		return 0, fmt.Errorf("%w: %w", record.ErrConfig, err)
	}
	return partitionCount, kafka.ClassifyError(err)
}

func createIfMissing(ctx context.Context, requestor kmsg.Requestor, topic DeclaredTopic) (partitionCount int, err error) {
	metadata, err := kafka.FetchMetadata(ctx, requestor, topic.Name)
	if err != nil {
		return 0, err
	}
	if existing, err := metadata.FindTopic(topic.Name); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return len(existing.Partitions), err
	}
	request := kmsg.NewCreateTopicsRequestTopic()
	request.Topic, request.NumPartitions, request.ReplicationFactor = topic.Name, brokerDefault, brokerDefault
	if topic.Partitions > 0 {
		request.NumPartitions = int32(topic.Partitions)
	}
	if topic.ReplicationFactor > 0 {
		request.ReplicationFactor = int16(topic.ReplicationFactor)
	}
	for _, key := range slices.Sorted(maps.Keys(topic.Configs)) {
		request.Configs = append(request.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: new(topic.Configs[key])})
	}
	if err := CreateTopic(ctx, requestor, request); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return 0, err
	}
	return waitForLeaders(ctx, requestor, topic.Name)
}
