// Package compacted keeps state in partition 0 of a compacted topic, where, unlike
// a group's offsets, it does not expire.
//
//	topic := compacted.NewTopic(client, compacted.Config{Name: "_hark-jobs"})
//	reader := topic.NewReader(state.applyRecord, state.reset)
//	err := topic.Ensure(ctx)
//	offset, err := topic.Append(ctx, compacted.Record{Key: key, Value: value})
//	err = reader.ReadThrough(ctx, offset)
//
// Errors have passed [kafka.Classify].
package compacted

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/kafka/topicadmin"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/topicname"
)

const (
	cleanupPolicyKey = "cleanup.policy"
	compactPolicy    = "compact"

	defaultWriteTimeout = 20 * time.Second
	maxLeaderPolls      = 20
)

// Config configures a [Topic].
type Config struct {
	Name string

	// Configs and OptionalConfigs are set on a topic that Ensure creates, in
	// addition to cleanup.policy=compact. OptionalConfigs are omitted if the
	// cluster rejects them.
	Configs, OptionalConfigs map[string]string

	// WriteTimeout is how long a batch is retried under one sequence number. The
	// default is 20 seconds.
	WriteTimeout time.Duration

	// Isolation is the isolation level of readers.
	Isolation kafka.IsolationLevel

	// RetryReads makes readers retry as [scan.RetryFetch] does. Without it they
	// return the first error.
	RetryReads bool
}

// Topic is a compacted topic. It is safe for concurrent use, and starts no goroutine.
type Topic struct {
	client    *kgo.Client
	config    Config
	partition record.TopicPartition
	sequencer *producer.Sequencer
	route     atomic.Pointer[scan.Route] // nil before the first lookup, and after a failed write
}

// NewTopic does no I/O. cl must keep kgo's default of acks from all in-sync
// replicas, and remains the caller's to close.
func NewTopic(cl *kgo.Client, config Config) *Topic {
	config.WriteTimeout = cmp.Or(config.WriteTimeout, defaultWriteTimeout)
	return &Topic{client: cl, config: config, partition: record.TopicPartition{Topic: config.Name}, sequencer: producer.NewSequencer(cl)}
}

// PolicyError is the error for a topic whose cleanup.policy would delete state.
type PolicyError struct{ Policy string }

func (e *PolicyError) Error() string {
	return "the topic has cleanup.policy=" + e.Policy + ": set it to compact"
}

// IsMissing reports whether err shows that the topic does not exist. Such an
// error also wraps kerr.UnknownTopicOrPartition.
func IsMissing(err error) bool { return errors.Is(err, scan.ErrNoTopic) }

// missingError marks an error with scan.ErrNoTopic, and keeps its text.
type missingError struct{ error }

func (e missingError) Unwrap() []error { return []error{e.error, scan.ErrNoTopic} }

// Ensure creates the topic if it is missing. It returns a [*PolicyError] unless
// cleanup.policy is compact or cannot be read.
func (t *Topic) Ensure(ctx context.Context) error {
	_, err := t.fetchMetadata(ctx)
	if IsMissing(err) {
		err = t.createTopic(ctx)
	}
	if err != nil {
		return kafka.ClassifyError(err)
	}
	configs, _ := kafka.FetchTopicConfigs(ctx, t.client, t.config.Name, cleanupPolicyKey)
	if policy := configs.Value(cleanupPolicyKey); policy != "" && policy != compactPolicy {
		return &PolicyError{policy}
	}
	return nil
}

// createTopic returns once the leader serves the new partition.
func (t *Topic) createTopic(ctx context.Context) error {
	err := topicadmin.CreateTopic(ctx, t.client, t.buildCreateRequest(t.config.OptionalConfigs))
	if len(t.config.OptionalConfigs) > 0 && kafka.IsAny(err, kerr.PolicyViolation, kerr.InvalidConfig) {
		err = topicadmin.CreateTopic(ctx, t.client, t.buildCreateRequest(nil))
	}
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	policy := retry.Policy{MaxAttempts: maxLeaderPolls, IsPermanent: func(err error) bool { return errors.Is(err, kerr.TopicAuthorizationFailed) }}
	return retry.Do(ctx, policy, func(ctx context.Context) error {
		if _, err := t.fetchRoute(ctx); err != nil {
			return err
		}
		_, err := t.listOffset(ctx, kafka.ReadUncommitted, kafka.LatestTimestamp)
		return err
	})
}

func (t *Topic) buildCreateRequest(extraConfigs map[string]string) kmsg.CreateTopicsRequestTopic {
	configs := map[string]string{cleanupPolicyKey: compactPolicy}
	maps.Copy(configs, t.config.Configs)
	maps.Copy(configs, extraConfigs)
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = t.config.Name, 1, -1
	for key, value := range configs {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	return topic
}

func (t *Topic) fetchMetadata(ctx context.Context) (kafka.Metadata, error) {
	if err := topicname.Validate(t.config.Name); err != nil {
		return kafka.Metadata{}, err
	}
	metadata, err := kafka.FetchTopics(ctx, t.client, t.config.Name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		err = missingError{err}
	}
	return metadata, err
}

// fetchRoute requests the topic's current ID and leader, and caches them for writes.
func (t *Topic) fetchRoute(ctx context.Context) (*scan.Route, error) {
	metadata, err := t.fetchMetadata(ctx)
	if err != nil {
		return nil, err
	}
	leader, ok := metadata.Leaders()[t.partition]
	if !ok || leader.Broker < 0 {
		return nil, kerr.LeaderNotAvailable
	}
	topic, _ := metadata.FindTopic(t.config.Name)
	route := &scan.Route{TopicPartition: t.partition, TopicID: topic.TopicID, Leader: leader.Broker}
	t.route.Store(route)
	return route, nil
}

func (t *Topic) listOffset(ctx context.Context, isolation kafka.IsolationLevel, timestamp int64) (int64, error) {
	offsets := kafka.ListOffsets(ctx, t.client, isolation, timestamp, []record.TopicPartition{t.partition})
	return offsets.Values[t.partition], offsets.Errors[t.partition]
}
