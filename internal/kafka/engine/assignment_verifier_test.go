package engine

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// buildDescribedMember subscribes to topic "t", and is assigned assigned.
func buildDescribedMember(id string, owned []int32, assigned map[string][]int32) kmsg.DescribeGroupsResponseGroupMember {
	metadata := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{"t"},
		OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "t", Partitions: owned}}}
	var assignment kmsg.ConsumerMemberAssignment
	for topic, partitions := range assigned {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: partitions})
	}
	return kmsg.DescribeGroupsResponseGroupMember{MemberID: id, ProtocolMetadata: metadata.AppendTo(nil), MemberAssignment: assignment.AppendTo(nil)}
}

func buildStableGroup(members ...kmsg.DescribeGroupsResponseGroupMember) kmsg.DescribeGroupsResponseGroup {
	return kmsg.DescribeGroupsResponseGroup{State: "Stable", Members: members}
}

func TestClassifyAssignment(t *testing.T) {
	t.Parallel()
	self := buildDescribedMember("self", nil, map[string][]int32{"t": {0}})
	for name, c := range map[string]struct {
		group    kmsg.DescribeGroupsResponseGroup
		expected assignmentState
	}{
		"complete":             {buildStableGroup(self, buildDescribedMember("other", nil, map[string][]int32{"t": {1}})), assignmentCurrent},
		"unassigned partition": {buildStableGroup(self, kmsg.DescribeGroupsResponseGroupMember{MemberID: "other"}), assignmentStale},
		"cooperative transfer": {buildStableGroup(self, buildDescribedMember("other", []int32{1}, nil)), assignmentCurrent},
		"unsubscribed topic":   {buildStableGroup(buildDescribedMember("self", nil, map[string][]int32{"t": {0, 1}, "u": {0}})), assignmentStale},
		"not a member":         {buildStableGroup(buildDescribedMember("other", nil, nil)), assignmentPending},
		"old subscription":     {buildStableGroup(kmsg.DescribeGroupsResponseGroupMember{MemberID: "self"}), assignmentPending},
		"rebalancing":          {kmsg.DescribeGroupsResponseGroup{State: "PreparingRebalance", Members: buildStableGroup(self).Members}, assignmentPending},
		"coordinator moved":    {kmsg.DescribeGroupsResponseGroup{ErrorCode: kerr.NotCoordinator.Code}, assignmentPending},
		"KIP-848 group":        {kmsg.DescribeGroupsResponseGroup{ErrorCode: kerr.GroupIDNotFound.Code}, assignmentCurrent},
	} {
		if actual := classifyAssignment(c.group, "self", map[string]Topic{"t": {PartitionCount: 2}}); actual != c.expected {
			t.Errorf("%s: state %d, expected %d", name, actual, c.expected)
		}
	}
}

// incompleteGroup is a member and the coordinator of a group whose leader assigns only partition 0.
type incompleteGroup struct{ rebalanceCount, describeCount atomic.Int32 }

func (g *incompleteGroup) Member() (string, int32) { return "self", 1 + g.rebalanceCount.Load() }
func (g *incompleteGroup) ForceRebalance()         { g.rebalanceCount.Add(1) }

func (g *incompleteGroup) Request(context.Context, kmsg.Request) (kmsg.Response, error) {
	g.describeCount.Add(1)
	group := buildStableGroup(buildDescribedMember("self", nil, map[string][]int32{"t": {0}}))
	return &kmsg.DescribeGroupsResponse{Groups: []kmsg.DescribeGroupsResponseGroup{group}}, nil
}

func TestVerifierLimitsRebalancesForEachSubscription(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		group := new(incompleteGroup)
		verifier := NewAssignmentVerifier(Group{HeartbeatInterval: time.Second, RefreshInterval: 5 * time.Second}, group, group)
		go verifier.Run(t.Context())
		for index := range int32(3) {
			verifier.Subscribe(map[string]Topic{"t": {PartitionCount: 2 + int(index)}})
			time.Sleep(time.Hour)
			expected := index * maxForcedRebalances // a dynamic member's first subscription is not verified
			if rebalances, describes := group.rebalanceCount.Load(), group.describeCount.Load(); rebalances != expected || describes != expected {
				t.Fatalf("subscription %d: %d rebalances and %d requests, expected %d of each", index, rebalances, describes, expected)
			}
		}
	})
}
