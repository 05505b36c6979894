package share

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

const requestTimeout = 5 * time.Second

// groupClient sends the requests about a group and its topics that belong to
// neither the heartbeat nor a share session. It is immutable.
type groupClient struct {
	client *kgo.Client

	// stateClient has the same options, and carries the requests that describe the group and
	// its lag. A broker serves a connection in order and may take seconds over those, so on
	// client they would delay heartbeats and the leave.
	stateClient *kgo.Client

	id       string
	topics   []string
	memberID string
}

// fetchTopics returns the metadata of the subscribed topics. The share protocol
// addresses topics only by ID, so IDs that a proxy left zero come from the coordinator.
func (g *groupClient) fetchTopics(ctx context.Context, watcher source.TopicWatcher) ([]kmsg.MetadataResponseTopic, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	metadata, err := kafka.FetchWatchedMetadata(ctx, g.client, watcher, g.topics)
	if err != nil {
		return nil, err
	}
	unresolved := map[listener.TopicPartition]*kmsg.MetadataResponseTopic{}
	for i, t := range metadata.Topics {
		if len(t.Partitions) > 0 && t.TopicID == [16]byte{} {
			unresolved[listener.TopicPartition{Topic: *t.Topic}] = &metadata.Topics[i]
		}
	}
	offsets, err := g.describeOffsets(ctx, slices.Collect(maps.Keys(unresolved)))
	for name, topic := range unresolved {
		topic.TopicID = offsets[name].topicID
	}
	return metadata.Topics, err
}

// listPartitions returns the partitions of the subscribed topics, sorted. It also renews
// the brokers and leaders that stateClient has cached, so addLogBounds needs no Metadata request.
func (g *groupClient) listPartitions(ctx context.Context) ([]listener.TopicPartition, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	metadata, err := kafka.FetchMetadata(ctx, g.stateClient, g.topics...)
	return slices.SortedFunc(maps.Keys(metadata.Leaders()), comparePartitions), err
}

// groupMember is a member as the coordinator describes it.
type groupMember struct {
	id       string
	assigned map[listener.TopicPartition]bool
}

func (g *groupClient) describeMembers(ctx context.Context) (members []groupMember, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req := kmsg.NewPtrShareGroupDescribeRequest()
	req.GroupIDs = []string{g.id}
	resp, err := req.RequestWith(ctx, g.stateClient)
	if err != nil {
		return nil, err
	}
	for _, group := range resp.Groups {
		err = errors.Join(err, kafka.ResponseError(group.ErrorCode, group.ErrorMessage))
		for _, m := range group.Members {
			described := groupMember{id: m.MemberID, assigned: map[listener.TopicPartition]bool{}}
			for _, t := range m.Assignment.TopicPartitions {
				for _, index := range t.Partitions {
					described.assigned[listener.TopicPartition{Topic: t.Topic, Partition: index}] = true
				}
			}
			members = append(members, described)
		}
	}
	return members, err
}

// isShared reports whether another member is assigned the partition, or that is unknown.
func (g *groupClient) isShared(ctx context.Context, name listener.TopicPartition) bool {
	members, err := g.describeMembers(ctx)
	return err != nil || slices.ContainsFunc(members, func(other groupMember) bool { return other.id != g.memberID && other.assigned[name] })
}

// groupOffsets is the group's stored progress on a partition, and the log's bounds.
type groupOffsets struct {
	topicID [16]byte
	start   int64 // -1 before the first outcome
	lag     int64 // likewise, and on Kafka 4.1
	hasLag  bool  // false on Kafka 4.1

	logStart, logEnd int64 // -1 if unknown
}

// describeOffsets omits a partition for which the coordinator has an error.
func (g *groupClient) describeOffsets(ctx context.Context, names []listener.TopicPartition) (map[listener.TopicPartition]groupOffsets, error) {
	offsets := map[listener.TopicPartition]groupOffsets{}
	if len(names) == 0 {
		return offsets, nil
	}
	byTopic := map[string][]int32{}
	for _, name := range names {
		byTopic[name.Topic] = append(byTopic[name.Topic], name.Partition)
	}
	requested := kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: g.id}
	for topic, partitions := range byTopic {
		requested.Topics = append(requested.Topics, kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: topic, Partitions: partitions})
	}
	req := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
	req.Groups = append(req.Groups, requested)
	resp, err := req.RequestWith(ctx, g.stateClient)
	if err != nil {
		return nil, fmt.Errorf("describing the group's offsets: %w", err)
	}
	for _, group := range resp.Groups {
		if err := kerr.ErrorForCode(group.ErrorCode); kerr.IsRetriable(err) {
			return nil, fmt.Errorf("describing the group's offsets: %w", err)
		}
		for _, t := range group.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					offsets[listener.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = groupOffsets{
						topicID: t.TopicID, start: p.StartOffset, lag: p.Lag, hasLag: resp.Version >= 1, logStart: -1, logEnd: -1,
					}
				}
			}
		}
	}
	return offsets, nil
}

// addLogBounds sets logStart and logEnd for the partitions whose leaders respond.
func (g *groupClient) addLogBounds(ctx context.Context, offsets map[listener.TopicPartition]groupOffsets) {
	names := slices.Collect(maps.Keys(offsets))
	listOffsets := func(timestamp int64) map[listener.TopicPartition]int64 {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout/2)
		defer cancel()
		return kafka.ListOffsets(ctx, g.stateClient, kafka.ReadUncommitted, timestamp, names).Values
	}
	starts, ends := listOffsets(kafka.EarliestTimestamp), listOffsets(kafka.LatestTimestamp)
	for name, current := range offsets {
		start, hasStart := starts[name]
		if end, hasEnd := ends[name]; hasStart && hasEnd {
			current.logStart, current.logEnd = start, end
			offsets[name] = current
		}
	}
}

// fetchBacklogStart returns the first offset that the group has not finished, or
// -1 if it is unknown or the lag is zero.
func (g *groupClient) fetchBacklogStart(ctx context.Context, name listener.TopicPartition, startsAtEarliest bool) (int64, error) {
	offsets, err := g.describeOffsets(ctx, []listener.TopicPartition{name})
	current, ok := offsets[name]
	if !ok || current.lag == 0 {
		return -1, err
	}
	if current.start < 0 && startsAtEarliest {
		g.addLogBounds(ctx, offsets)
		return offsets[name].logStart, nil
	}
	return current.start, nil
}

// readBatch reads the batch at offset from broker, without acquiring it.
func (g *groupClient) readBatch(ctx context.Context, broker int32, name listener.TopicPartition, offset int64) (logRead, error) {
	inspector, err := g.newInspector(broker, name)
	if err != nil {
		return logRead{}, err
	}
	defer inspector.close()
	return inspector.readLog(ctx, offset, 1)
}

// alterStartOffset fails unless the group is empty.
func (g *groupClient) alterStartOffset(ctx context.Context, name listener.TopicPartition, offset int64) error {
	req := kmsg.NewPtrAlterShareGroupOffsetsRequest()
	req.GroupID = g.id
	req.Topics = []kmsg.AlterShareGroupOffsetsRequestTopic{{
		Topic: name.Topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{Partition: name.Partition, StartOffset: offset}},
	}}
	resp, err := req.RequestWith(ctx, g.client)
	if err != nil {
		return err
	}
	err = kafka.ResponseError(resp.ErrorCode, resp.ErrorMessage)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			err = errors.Join(err, kafka.ResponseError(p.ErrorCode, p.ErrorMessage))
		}
	}
	return err
}
