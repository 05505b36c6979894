package delay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/topicadmin"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

const (
	maxNameBytes, maxGroupBytes = 249, 100

	minPartitionCount = 12
)

// GroupID returns the consumer group through which the members of group share its queue.
func GroupID(group string) string { return group + "-delay" }

// TopicPrefix returns the start of the names of group's queue topics. Those of
// another group may have it too.
func TopicPrefix(group string) string {
	return "_hark-delay-" + topicname.Sanitize(group, maxGroupBytes) + "-"
}

// TopicName returns the queue topic for the records of sourceTopic in group.
func TopicName(group, sourceTopic string) string {
	prefix, suffix := TopicPrefix(group), "-"+topicname.Hash(sourceTopic)+topicname.Hash(group)
	return prefix + topicname.Sanitize(sourceTopic, maxNameBytes-len(prefix)-len(suffix)) + suffix
}

// IsQueueTopic reports whether name is that of a queue topic of group.
func IsQueueTopic(group, name string) bool {
	return strings.HasPrefix(name, TopicPrefix(group)) && strings.HasSuffix(name, topicname.Hash(group))
}

// FindTopics returns the sorted queue topics of group that the client may describe.
func FindTopics(ctx context.Context, requestor kmsg.Requestor, group string) ([]string, error) {
	metadata, err := kafka.FetchAllMetadata(ctx, requestor)
	if err != nil {
		return nil, fmt.Errorf("listing topics: %w", kafka.ClassifyError(err))
	}
	var names []string
	for _, topic := range metadata.Topics {
		if IsQueueTopic(group, *topic.Topic) {
			names = append(names, *topic.Topic)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Topic is a queue topic that exists.
type Topic struct {
	Name           string
	PartitionCount int
}

// EnsureTopic creates the queue topic for sourceTopic in group if it is missing, and
// checks that the broker keeps its entries. Its error names any ACL that is missing.
func EnsureTopic(ctx context.Context, requestor kmsg.Requestor, group, sourceTopic string) (Topic, error) {
	topic, err := ensureTopic(ctx, requestor, group, sourceTopic)
	if err != nil {
		return Topic{}, wrapTopicError(group, topic.Name, err)
	}
	return topic, nil
}

func ensureTopic(ctx context.Context, requestor kmsg.Requestor, group, sourceTopic string) (topic Topic, err error) {
	topic.Name = TopicName(group, sourceTopic)
	topic.PartitionCount, err = topicadmin.EnsureCompacted(ctx, requestor, topicadmin.CompactedSpec{
		Name: topic.Name, Source: sourceTopic, MinPartitionCount: minPartitionCount,
	})
	return topic, err
}

func wrapTopicError(group, topic string, err error) error {
	return addGrants(group, fmt.Errorf("queue topic %q: %w", topic, kafka.ClassifyError(err)))
}

// addGrants adds the ACLs of group's queue to err, which is classified, if it is a denial.
func addGrants(group string, err error) error {
	if !errors.Is(err, record.ErrAuthorization) {
		return err
	}
	return fmt.Errorf("%w: the delay queue needs Create, Read, Write and DescribeConfigs on the topic prefix %q, and Read on the group %q",
		err, TopicPrefix(group), GroupID(group))
}

// FindPartition returns the partition to which the record of entry is written. It reads only its coordinates and TopicID.
func (t Topic) FindPartition(entry *source.DelayEntry) int32 {
	return selectPartition(messageKey{newEntryID(entry), entryKey}.encode(), t.PartitionCount)
}

// BuildEntryMessage returns the message that stores entry in t. now is the present
// on the clock of entry.Due.
func (t Topic) BuildEntryMessage(entry *source.DelayEntry, now time.Time) record.Message {
	clock := relativeClock
	if entry.Reason == source.Scheduled {
		clock = absoluteClock
	}
	return t.buildMessage(entry, newDueTime(clock, entry.Due, now))
}

func (t Topic) buildMessage(entry *source.DelayEntry, due dueTime) record.Message {
	key := messageKey{newEntryID(entry), entryKey}.encode()
	return record.Message{Topic: t.Name, Partition: new(selectPartition(key, t.PartitionCount)), Key: key, Value: encodeEntry(entry, due)}
}

// ReplayGeneration returns the Generation of a dead letter that is replayed at now.
// It is above that of every earlier entry of the record.
func ReplayGeneration(now time.Time) uint64 { return uint64(now.UnixMicro()) }
