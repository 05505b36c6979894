package kafkatest

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// groupObserver is the part of a [Cluster] that reads the progress of consumer groups and share groups.
type groupObserver struct {
	*connection
	topics topicAdmin
}

// NewGroup returns a group name that no other test uses.
func (o groupObserver) NewGroup() string { return o.Name() }

// CommittedOffsets returns a consumer group's offsets for a topic. Partitions with no commit are absent.
func (o groupObserver) CommittedOffsets(group, topic string) map[int32]int64 {
	o.t.Helper()
	committed := map[int32]int64{}
	retryUntilSuccess(o.t, "the offsets of group "+group, func() error {
		fetched, err := o.Admin.FetchOffsets(o.newContext(), group)
		if errors.Is(err, kerr.GroupIDNotFound) {
			return nil
		}
		for partition, offset := range fetched[topic] {
			if offset.Err == nil && offset.At >= 0 {
				committed[partition] = offset.At
			}
		}
		return errors.Join(err, fetched.Error())
	})
	return committed
}

// WaitCommitted waits until a consumer group has committed the end of every partition of a topic.
func (o groupObserver) WaitCommitted(group, topic string) {
	o.t.Helper()
	for partition, end := range o.topics.EndOffsets(topic) {
		if end > 0 {
			o.WaitCommittedAt(group, topic, partition, end)
		}
	}
}

// WaitCommittedAt waits until a consumer group's offset for a partition is at least offset.
func (o groupObserver) WaitCommittedAt(group, topic string, partition int32, offset int64) {
	o.t.Helper()
	retryUntilSuccess(o.t, fmt.Sprintf("group %s to commit offset %d of %s/%d", group, offset, topic, partition), func() error {
		committed := o.CommittedOffsets(group, topic)
		if at, ok := committed[partition]; !ok || at < offset {
			return fmt.Errorf("its offsets are %v", committed)
		}
		return nil
	})
}

// ShareLag returns how many offsets of a topic a share group has not finished with. A partition
// that the group has not started counts in full.
func (o groupObserver) ShareLag(group, topic string) int64 {
	o.t.Helper()
	var lag int64
	retryUntilSuccess(o.t, "the offsets of share group "+group, func() error {
		groups, err := o.Admin.DescribeShareGroupOffsets(o.newContext(), group)
		if err := errors.Join(err, groups[group].Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return err
		}
		lag = 0
		for partition, end := range o.topics.EndOffsets(topic) {
			switch state, ok := groups[group].Offsets[topic][partition]; {
			case state.Err != nil:
				return state.Err
			case ok && state.Lag >= 0:
				lag += state.Lag
			case ok && state.StartOffset >= 0 && o.Fake == nil:
				finished, err := o.countFinishedOffsets(group, topic, partition)
				if err != nil {
					return err
				}
				lag += end - finished
			default:
				lag += end - max(state.StartOffset, 0)
			}
		}
		return nil
	})
	return lag
}

// countFinishedOffsets reads the share coordinator's state. Kafka 4.1 reports no lag, and the start
// offset that it reports trails the last acknowledgment.
func (o groupObserver) countFinishedOffsets(group, topic string, partition int32) (int64, error) {
	const acknowledged, archived = 2, 4
	described, err := o.describeTopic(o.Client, topic)
	if err != nil {
		return 0, err
	}
	req := kmsg.NewPtrReadShareGroupStateRequest()
	req.GroupID = group
	req.Topics = []kmsg.ReadShareGroupStateRequestTopic{{TopicID: described.TopicID}}
	for _, p := range described.Partitions {
		if p.Partition == partition {
			req.Topics[0].Partitions = []kmsg.ReadShareGroupStateRequestTopicPartition{{Partition: partition, LeaderEpoch: p.LeaderEpoch}}
		}
	}
	for _, broker := range o.Client.DiscoveredBrokers() {
		resp, err := req.RequestWith(o.newContext(), broker)
		if err != nil {
			return 0, err
		}
		state := resp.Topics[0].Partitions[0]
		if state.ErrorCode == kerr.NotCoordinator.Code {
			continue
		}
		finished := max(state.StartOffset, 0)
		for _, batch := range state.StateBatches {
			if batch.DeliveryState == acknowledged || batch.DeliveryState == archived {
				finished += batch.LastOffset - batch.FirstOffset + 1
			}
		}
		return finished, toBrokerError(state.ErrorCode, state.ErrorMessage)
	}
	return 0, kerr.NotCoordinator
}

// WaitShareLag waits until [Cluster.ShareLag] is lag.
func (o groupObserver) WaitShareLag(group, topic string, lag int64) {
	o.t.Helper()
	retryUntilSuccess(o.t, fmt.Sprintf("a lag of %d for share group %s on %s", lag, group, topic), func() error {
		if current := o.ShareLag(group, topic); current != lag {
			return fmt.Errorf("the lag is %d", current)
		}
		return nil
	})
}
