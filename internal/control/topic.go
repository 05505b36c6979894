package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/topicadmin"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

const (
	topicPrefix    = "_hark-control-"
	maxGroupBytes  = 100
	requestTimeout = 10 * time.Second
	fetchBytes     = 1 << 20
	dayMillis      = "86400000"
)

// ErrMissing is wrapped by the error of a read while the topic does not exist.
var ErrMissing = errors.New("it does not exist")

// NameTopic returns the name of the control topic of group.
func NameTopic(group string) string {
	return topicPrefix + topicname.Sanitize(group, maxGroupBytes) + "-" + topicname.Hash(group)
}

// Topic reads and writes partition 0 of a control topic. It is for one goroutine.
type Topic struct {
	partition    record.TopicPartition
	router       kafka.Router
	decompressor kgo.Decompressor
	publisher    source.Publisher
	host         string

	isPositioned bool // leader and nextOffset are valid
	leader       kafka.Leader
	nextOffset   int64
}

// NewTopic does no I/O. publisher may be nil if the caller does not write.
func NewTopic(group string, router kafka.Router, decompressor kgo.Decompressor, publisher source.Publisher) *Topic {
	host, _ := os.Hostname() // only shown to operators
	return &Topic{
		partition: record.TopicPartition{Topic: NameTopic(group)}, router: router.WithTimeout(requestTimeout),
		decompressor: decompressor, publisher: publisher, host: host,
	}
}

// Create creates the topic, without its configs if the cluster's policy rejects them.
// Reads may return [ErrMissing] until every broker has its metadata.
func (t *Topic) Create(ctx context.Context) error {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = t.partition.Topic, 1, -1
	topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{
		{Name: "cleanup.policy", Value: new("delete")}, {Name: "retention.ms", Value: new(dayMillis)}, {Name: "segment.ms", Value: new(dayMillis)},
	}
	err := topicadmin.CreateTopic(ctx, t.router, topic)
	if kafka.IsAny(err, kerr.PolicyViolation, kerr.InvalidConfig) {
		topic.Configs = nil
		err = topicadmin.CreateTopic(ctx, t.router, topic)
	}
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return t.wrapError(err)
}

// Write returns once all in-sync replicas have message.
func (t *Topic) Write(ctx context.Context, message Message) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	message.Host = t.host
	return t.wrapError(t.publisher.Publish(ctx, record.Message{
		Topic: t.partition.Topic, Partition: &t.partition.Partition, Key: []byte(message.ID), Value: encodeMessage(message),
	}))
}

// ReadNew returns only messages that were written after the previous call began.
// The first call, and the first after an error, therefore return none.
func (t *Topic) ReadNew(ctx context.Context) (messages []Message, err error) {
	if t.isPositioned {
		messages, err = t.fetchToEnd(ctx)
	} else {
		err = t.seekOffset(ctx, kafka.LatestTimestamp)
	}
	t.isPositioned = err == nil
	return messages, t.wrapError(err)
}

// ReadSince returns the messages from the first whose timestamp is at or after startTime.
func (t *Topic) ReadSince(ctx context.Context, startTime time.Time) ([]Message, error) {
	t.isPositioned = false
	if err := t.seekOffset(ctx, startTime.UnixMilli()); err != nil || t.nextOffset < 0 {
		return nil, t.wrapError(err)
	}
	messages, err := t.fetchToEnd(ctx)
	return messages, t.wrapError(err)
}

// seekOffset finds the leader, and sets nextOffset to the result of ListOffsets for timestamp.
func (t *Topic) seekOffset(ctx context.Context, timestamp int64) error {
	metadata, err := kafka.FetchTopics(ctx, t.router, t.partition.Topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return ErrMissing
	}
	if err != nil {
		return err
	}
	leaders := metadata.Leaders()
	offsets := t.router.ListOffsets(ctx, leaders, kafka.ReadUncommitted, map[record.TopicPartition]int64{t.partition: timestamp})
	t.leader, t.nextOffset = leaders[t.partition], offsets.Values[t.partition]
	return offsets.Errors[t.partition]
}

// fetchToEnd reads at least up to the high watermark of its first response.
func (t *Topic) fetchToEnd(ctx context.Context) (messages []Message, _ error) {
	for endOffset := int64(math.MaxInt64); t.nextOffset < endOffset; {
		result, err := kafka.FetchPartition(ctx, t.router.Broker(t.leader.Broker), kafka.FetchQuery{TopicPartition: t.partition, Offset: t.nextOffset, MaxBytes: fetchBytes})
		if err != nil || result.Partition == nil {
			return nil, cmp.Or(err, kafka.ErrPartitionOmitted)
		}
		options := kgo.ProcessFetchPartitionOpts{Topic: t.partition.Topic, Offset: t.nextOffset}
		decoded, nextOffset := kgo.ProcessFetchPartition(options, result.Partition, t.decompressor, nil)
		endOffset = min(endOffset, decoded.HighWatermark)
		if decoded.Err != nil || nextOffset <= t.nextOffset && nextOffset < endOffset {
			return nil, cmp.Or(decoded.Err, fmt.Errorf("the broker returns no records at offset %d", nextOffset))
		}
		t.nextOffset = nextOffset
		for _, fetched := range decoded.Records {
			if message, ok := decodeMessage(fetched.Value); ok {
				message.Timestamp = fetched.Timestamp
				messages = append(messages, message)
			}
		}
	}
	return messages, nil
}

// wrapError classifies err and adds the topic's name. It keeps nil.
func (t *Topic) wrapError(err error) error {
	if err = kafka.ClassifyError(err); err == nil {
		return nil
	}
	if errors.Is(err, record.ErrAuthorization) {
		err = fmt.Errorf("%w (grant Read, Write and Create on it)", err)
	}
	return fmt.Errorf("the control topic %q: %w", t.partition.Topic, err)
}
