package groups

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
)

// builderBatch is the builders of groups that have the same group protocol.
// Its methods send that protocol's requests, and pass the responses to the builders.
type builderBatch []*snapshotBuilder

func (batch builderBatch) groupNames() (names []string) {
	for _, b := range batch {
		names = append(names, b.group.Name)
	}
	return names
}

func (batch builderBatch) fetchMembersAndOffsets(ctx context.Context, admin *kadm.Client, protocol string) {
	switch protocol {
	case "share":
		batch.fetchShareMembers(ctx, admin)
		batch.fetchShareOffsets(ctx, admin)
		return
	case "consumer":
		batch.fetchServerSideMembers(ctx, admin)
	case "classic":
		batch.fetchClassicMembers(ctx, admin)
	}
	batch.fetchCommittedOffsets(ctx, admin)
}

func (batch builderBatch) fetchShareMembers(ctx context.Context, admin *kadm.Client) {
	described, err := admin.DescribeShareGroups(ctx, batch.groupNames()...)
	for _, b := range batch {
		if group, ok := described[b.group.Name]; b.checkResponse("members", ok, group.Err, err) {
			b.setDescription(group.GroupState, group.SubscribedTopics())
			for _, m := range group.Members {
				b.addMember(m.MemberID, m.ClientID, m.ClientHost, m.Assignment)
			}
		}
	}
}

func (batch builderBatch) fetchServerSideMembers(ctx context.Context, admin *kadm.Client) {
	described, err := admin.DescribeConsumerGroups(ctx, batch.groupNames()...)
	for _, b := range batch {
		if group, ok := described[b.group.Name]; b.checkResponse("members", ok, group.Err, err) {
			b.setDescription(group.State, group.SubscribedTopics())
			for _, m := range group.Members {
				b.addMember(m.MemberID, m.ClientID, m.ClientHost, m.Assignment)
			}
		}
	}
}

func (batch builderBatch) fetchClassicMembers(ctx context.Context, admin *kadm.Client) {
	described, err := admin.DescribeGroups(ctx, batch.groupNames()...)
	for _, b := range batch {
		if group, ok := described[b.group.Name]; b.checkResponse("members", ok, group.Err, err) {
			b.setDescription(group.State, group.JoinTopics())
			for _, m := range group.Members {
				var assigned kadm.TopicsSet
				if assignment, ok := m.Assigned.AsConsumer(); ok {
					for _, t := range assignment.Topics {
						assigned.Add(t.Topic, t.Partitions...)
					}
				}
				b.addMember(m.MemberID, m.ClientID, m.ClientHost, assigned)
			}
		}
	}
}

func (batch builderBatch) fetchShareOffsets(ctx context.Context, admin *kadm.Client) {
	described, err := admin.DescribeShareGroupOffsets(ctx, batch.groupNames()...)
	for _, b := range batch {
		if group, ok := described[b.group.Name]; b.checkResponse("offsets", ok, group.Err, err) {
			group.Offsets.Each(func(o kadm.ShareOffset) {
				b.setProgress(o.Topic, o.Partition, Partition{Offset: nilIfNegative(o.StartOffset), Lag: nilIfNegative(o.Lag)}, o.Err)
			})
		}
	}
}

func (batch builderBatch) fetchCommittedOffsets(ctx context.Context, admin *kadm.Client) {
	fetched := admin.FetchManyOffsets(ctx, batch.groupNames()...)
	for _, b := range batch {
		if group, ok := fetched[b.group.Name]; b.checkResponse("offsets", ok, group.Err, nil) {
			group.Fetched.Each(func(o kadm.OffsetResponse) {
				b.setProgress(o.Topic, o.Partition, Partition{Offset: nilIfNegative(o.At), commitMetadata: o.Metadata}, o.Err)
			})
		}
	}
}
