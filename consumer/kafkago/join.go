package kafkago

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaclient "github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/listener"
)

const protocolType = "consumer"

// joinGroup enters the next generation and returns this member's partitions. Member
// metadata is written in version 0, which every client reads, and read in any.
func (m *member) joinGroup(ctx context.Context, topics map[string]engine.Topic) ([]listener.TopicPartition, error) {
	m.assignedCounts.Store(nil)
	joined, err := m.sendJoinGroup(ctx, topics)
	if err != nil {
		return nil, err
	}
	if m.group.InstanceID != "" {
		ctx = m.lifetimeCtx // a static member does not leave, so the group waits for its SyncGroup
	}
	ctx, cancel := context.WithTimeout(ctx, m.group.RebalanceTimeout)
	defer cancel()
	req := kmsg.NewPtrSyncGroupRequest()
	req.Group, req.MemberID, req.Generation, req.InstanceID = m.group.ID, joined.MemberID, joined.Generation, m.instanceID()
	req.ProtocolType, req.Protocol = new(protocolType), joined.Protocol
	if joined.LeaderID == joined.MemberID {
		assignments, err := m.assignPartitions(ctx, joined, topics)
		if err != nil {
			return nil, fmt.Errorf("assigning partitions: %w", err)
		}
		if !joined.SkipAssignment {
			req.GroupAssignment = assignments
		}
	}
	synced, err := req.RequestWith(ctx, m.coordinator)
	if err == nil {
		err = kerr.ErrorForCode(synced.ErrorCode)
	}
	if err != nil || len(synced.MemberAssignment) == 0 {
		return nil, err
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(synced.MemberAssignment); err != nil {
		return nil, fmt.Errorf("reading the assignment: %w", err)
	}
	byTopic := map[string][]int32{}
	for _, t := range assignment.Topics {
		byTopic[t.Topic] = append(byTopic[t.Topic], t.Partitions...)
	}
	return engine.FlattenPartitions(byTopic), nil
}

// sendJoinGroup returns the response that admits the member to a generation.
func (m *member) sendJoinGroup(ctx context.Context, topics map[string]engine.Topic) (*kmsg.JoinGroupResponse, error) {
	id, generation := m.Member()
	req := kmsg.NewPtrJoinGroupRequest()
	req.Group, req.MemberID, req.InstanceID, req.ProtocolType = m.group.ID, id, m.instanceID(), protocolType
	req.SessionTimeoutMillis = int32(m.group.SessionTimeout.Milliseconds())
	req.RebalanceTimeoutMillis = int32(m.group.RebalanceTimeout.Milliseconds())
	for _, b := range m.balancers {
		data, err := b.UserData()
		if err != nil {
			return nil, fmt.Errorf("balancer %q: %w", b.ProtocolName(), err)
		}
		metadata := kmsg.ConsumerMemberMetadata{Topics: slices.Sorted(maps.Keys(topics)), UserData: data}
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: b.ProtocolName(), Metadata: metadata.AppendTo(nil)})
	}
	if name := m.markerProtocol.Load(); name != nil {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: *name, Metadata: req.Protocols[0].Metadata})
	}

	if id == "" && m.group.InstanceID == "" {
		// The response is immediate, with an ID that blocks rebalances until it joins or leaves.
		ctx = m.lifetimeCtx
	}
	// The group may wait longer for another member. Joining again is then harmless,
	// while a longer wait would hide an unresponsive connection.
	ctx, cancel := context.WithTimeout(ctx, m.group.RebalanceTimeout+5*time.Second)
	defer cancel()
	joined, err := req.RequestWith(ctx, m.coordinator)
	if err != nil {
		return nil, err
	}
	switch joined.ErrorCode {
	case 0:
		m.setIdentity(joined.MemberID, joined.Generation)
	case kerr.MemberIDRequired.Code:
		m.setIdentity(joined.MemberID, generation)
	}
	return joined, kerr.ErrorForCode(joined.ErrorCode)
}

// assignPartitions runs the chosen balancer. Only the group leader calls it.
func (m *member) assignPartitions(ctx context.Context, joined *kmsg.JoinGroupResponse, known map[string]engine.Topic) ([]kmsg.SyncGroupRequestGroupAssignment, error) {
	protocol := *cmp.Or(joined.Protocol, new(""))
	balancerIndex := slices.IndexFunc(m.balancers, func(b kafka.GroupBalancer) bool { return b.ProtocolName() == protocol })
	if balancerIndex < 0 {
		return nil, fmt.Errorf("the group chose balancer %q: %w", protocol, kerr.InconsistentGroupProtocol)
	}
	var members []kafka.GroupMember
	var topics []string
	for _, other := range joined.Members {
		// Every version starts like version 0. A kafka.Reader claims 1 but sends only that.
		clear(other.ProtocolMetadata[:min(2, len(other.ProtocolMetadata))])
		var metadata kmsg.ConsumerMemberMetadata
		if err := metadata.ReadFrom(other.ProtocolMetadata); err != nil {
			return nil, fmt.Errorf("member %q: %w", other.MemberID, err)
		}
		members = append(members, kafka.GroupMember{ID: other.MemberID, Topics: metadata.Topics, UserData: metadata.UserData})
		topics = append(topics, metadata.Topics...)
	}
	slices.Sort(topics)
	topics = slices.Compact(topics)
	partitions, err := m.fetchPartitions(ctx, topics, known)
	if err != nil {
		return nil, err
	}
	m.assignedCounts.Store(new(countPartitions(topics, partitions)))

	assignmentsByMember := m.balancers[balancerIndex].AssignGroups(members, partitions)
	var assignments []kmsg.SyncGroupRequestGroupAssignment
	for _, other := range members {
		var assignment kmsg.ConsumerMemberAssignment
		for topic, ids := range assignmentsByMember[other.ID] {
			t := kmsg.ConsumerMemberAssignmentTopic{Topic: topic}
			for _, id := range ids {
				t.Partitions = append(t.Partitions, int32(id))
			}
			assignment.Topics = append(assignment.Topics, t)
		}
		assignments = append(assignments, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.ID, MemberAssignment: assignment.AppendTo(nil)})
	}
	return assignments, nil
}

// fetchPartitions lists the partitions of topics, with their brokers' racks. It
// includes those in known that the responding broker's metadata still lacks, since
// no later change would trigger their assignment.
func (m *member) fetchPartitions(ctx context.Context, topics []string, known map[string]engine.Topic) ([]kafka.Partition, error) {
	metadata, err := kafkaclient.FetchMetadata(ctx, m.router, topics...)
	if err != nil {
		return nil, err
	}
	brokers := map[int32]kafka.Broker{}
	for _, b := range metadata.Brokers {
		broker := kafka.Broker{ID: int(b.NodeID), Host: b.Host, Port: int(b.Port)}
		if b.Rack != nil {
			broker.Rack = *b.Rack
		}
		brokers[b.NodeID] = broker
	}
	lookUpBrokers := func(ids []int32) (addresses []kafka.Broker) {
		for _, id := range ids {
			addresses = append(addresses, brokers[id])
		}
		return addresses
	}
	var all []kafka.Partition
	for _, t := range metadata.Topics {
		described := map[int]kmsg.MetadataResponseTopicPartition{}
		for _, p := range t.Partitions {
			described[int(p.Partition)] = p
		}
		for id := range max(len(t.Partitions), known[*t.Topic].PartitionCount) {
			p := described[id]
			all = append(all, kafka.Partition{Topic: *t.Topic, ID: id, Leader: brokers[p.Leader], Replicas: lookUpBrokers(p.Replicas), Isr: lookUpBrokers(p.ISR)})
		}
	}
	return all, nil
}
