package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/record"
)

// Metadata is one Metadata response. Every entry of Topics has a non-nil name,
// and its own error code.
type Metadata struct {
	Brokers []kmsg.MetadataResponseBroker
	Topics  []kmsg.MetadataResponseTopic
}

// Leader is the leader of a partition. Broker is negative if there is none, and
// Epoch is -1 if it is unknown or is not to be checked.
type Leader struct{ Broker, Epoch int32 }

// FetchMetadata requests the metadata of topics, or with no topics only the
// brokers. It uses no cache and creates no topic.
func FetchMetadata(ctx context.Context, requestor kmsg.Requestor, topics ...string) (Metadata, error) {
	requested := make([]kmsg.MetadataRequestTopic, len(topics))
	for i, topic := range topics {
		requested[i].Topic = &topic
	}
	return requestMetadata(ctx, requestor, requested)
}

// FetchAllMetadata is [FetchMetadata] for every topic that the client may describe.
func FetchAllMetadata(ctx context.Context, requestor kmsg.Requestor) (Metadata, error) {
	return requestMetadata(ctx, requestor, nil)
}

func requestMetadata(ctx context.Context, requestor kmsg.Requestor, topics []kmsg.MetadataRequestTopic) (Metadata, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = topics
	resp, err := req.RequestWith(ctx, requestor)
	if err != nil {
		return Metadata{}, err
	}
	return Metadata{resp.Brokers, slices.DeleteFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.Topic == nil })}, nil
}

// FetchTopics returns the metadata of topics, all of which exist and have
// partitions. Otherwise the error names a topic and wraps that of [Metadata.FindTopic].
func FetchTopics(ctx context.Context, requestor kmsg.Requestor, topics ...string) (Metadata, error) {
	metadata, err := FetchMetadata(ctx, requestor, topics...)
	if err != nil {
		return Metadata{}, err
	}
	for _, topic := range topics {
		if _, err := metadata.FindTopic(topic); err != nil {
			return Metadata{}, fmt.Errorf("topic %q: %w", topic, err)
		}
	}
	return metadata, nil
}

// FindTopic returns the entry for name and the error of its error code. The error
// is kerr.LeaderNotAvailable if the entry is absent or has no partitions.
func (m Metadata) FindTopic(name string) (kmsg.MetadataResponseTopic, error) {
	for _, topic := range m.Topics {
		if *topic.Topic == name && (topic.ErrorCode != 0 || len(topic.Partitions) > 0) {
			return topic, kerr.ErrorForCode(topic.ErrorCode)
		}
	}
	return kmsg.MetadataResponseTopic{}, kerr.LeaderNotAvailable
}

// Leaders returns the leader of each partition of the topics that have no error.
func (m Metadata) Leaders() map[record.TopicPartition]Leader {
	leaders := map[record.TopicPartition]Leader{}
	for _, topic := range m.Topics {
		if topic.ErrorCode != 0 {
			continue
		}
		for _, p := range topic.Partitions {
			leaders[record.TopicPartition{Topic: *topic.Topic, Partition: p.Partition}] = Leader{p.Leader, p.LeaderEpoch}
		}
	}
	return leaders
}

// Partitions returns the keys of [Metadata.Leaders], in no particular order.
func (m Metadata) Partitions() []record.TopicPartition { return slices.Collect(maps.Keys(m.Leaders())) }

// CompareTopicIDs reports whether two IDs that one topic name has had show that
// the topic was recreated. isKnown is false if either is zero, as some clusters
// and proxies report it.
func CompareTopicIDs(previous, current [16]byte) (isRecreated, isKnown bool) {
	isKnown = previous != [16]byte{} && current != [16]byte{}
	return isKnown && previous != current, isKnown
}
