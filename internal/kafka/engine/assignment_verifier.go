package engine

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/record"
)

const (
	// maxForcedRebalances is the limit for one change of the subscription. A custom
	// balancer may omit partitions, and a leader of another client may assign from
	// cached metadata; more rebalances would only interrupt the group.
	maxForcedRebalances = 2

	describeTimeout = 12 * time.Second
)

// ClassicMember is what an [AssignmentVerifier] needs of a group member.
type ClassicMember interface {
	// Member is the method of [Conn].
	Member() (id string, generation int32)

	// ForceRebalance joins again with changed metadata. A coordinator responds to a
	// follower's unchanged JoinGroup with the current assignment.
	ForceRebalance()
}

// AssignmentVerifier starts the rebalances that the classic group protocol
// omits: a coordinator does not track partition counts, and it returns a
// restarted static member's previous assignment whatever that member subscribes
// to. The verifier describes the group after a static member's first
// subscription and after every later one, and is otherwise idle.
type AssignmentVerifier struct {
	group         Group
	member        ClassicMember
	coordinator   kmsg.Requestor
	subscriptions chan map[string]Topic // holds the latest that Run has not received
	hasSubscribed bool                  // owned by the caller of Subscribe
}

// NewAssignmentVerifier returns a verifier for member. coordinator routes
// requests to the group's coordinator.
func NewAssignmentVerifier(group Group, member ClassicMember, coordinator kmsg.Requestor) *AssignmentVerifier {
	return &AssignmentVerifier{group: group, member: member, coordinator: coordinator, subscriptions: make(chan map[string]Topic, 1)}
}

// Subscribe takes the argument of each [Conn.Subscribe]. Calls must not overlap.
func (v *AssignmentVerifier) Subscribe(topics map[string]Topic) {
	isFirst := !v.hasSubscribed
	v.hasSubscribed = true
	if isFirst && v.group.InstanceID == "" { // its join starts a rebalance
		return
	}
	select {
	case <-v.subscriptions:
	default:
	}
	v.subscriptions <- maps.Clone(topics)
}

// Run verifies assignments until ctx ends.
func (v *AssignmentVerifier) Run(ctx context.Context) {
	var (
		topics           map[string]Topic
		nextCheck        <-chan time.Time
		rebalanceCount   int
		forcedGeneration int32 // the generation that the last forced rebalance ends
	)
	for {
		select {
		case <-ctx.Done():
			return
		case topics = <-v.subscriptions:
			rebalanceCount, forcedGeneration = 0, 0
		case <-nextCheck:
		}
		state := assignmentPending
		memberID, generation := v.member.Member()
		if generation > 0 && generation != forcedGeneration {
			state = v.fetchAssignmentState(ctx, memberID, topics)
		}
		nextCheck = nil
		switch state {
		case assignmentPending:
			nextCheck = time.After(v.group.HeartbeatInterval)
		case assignmentStale:
			v.member.ForceRebalance()
			rebalanceCount, forcedGeneration = rebalanceCount+1, generation
			if rebalanceCount < maxForcedRebalances {
				nextCheck = time.After(v.group.RefreshInterval)
			}
		case assignmentCurrent:
		}
	}
}

type assignmentState int

const (
	assignmentPending assignmentState = iota // not known yet
	assignmentStale                          // only a rebalance will correct it
	assignmentCurrent                        // correct, or not this member's to correct
)

func (v *AssignmentVerifier) fetchAssignmentState(ctx context.Context, memberID string, topics map[string]Topic) assignmentState {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{v.group.ID}
	resp, err := req.RequestWith(ctx, v.coordinator)
	if err != nil || len(resp.Groups) != 1 {
		return assignmentPending
	}
	return classifyAssignment(resp.Groups[0], memberID, topics)
}

// classifyAssignment compares group's assignment with topics, to which memberID subscribes.
func classifyAssignment(group kmsg.DescribeGroupsResponseGroup, memberID string, topics map[string]Topic) assignmentState {
	// DescribeGroups reports a KIP-848 group, whose coordinator assigns, as dead or not found.
	if isPermanentBrokerError(kerr.ErrorForCode(group.ErrorCode)) || group.State == "Dead" {
		return assignmentCurrent
	}
	index := slices.IndexFunc(group.Members, func(m kmsg.DescribeGroupsResponseGroupMember) bool { return m.MemberID == memberID })
	if group.State != "Stable" || index < 0 {
		return assignmentPending
	}
	metadata, assignment := decodeMember(group.Members[index])
	isUnsubscribed := func(t kmsg.ConsumerMemberAssignmentTopic) bool {
		return len(t.Partitions) > 0 && !slices.Contains(metadata.Topics, t.Topic)
	}
	switch {
	case !slices.Equal(slices.Sorted(slices.Values(metadata.Topics)), slices.Sorted(maps.Keys(topics))):
		return assignmentPending // the member is about to join with topics
	case slices.ContainsFunc(assignment.Topics, isUnsubscribed), len(FindUnassigned(group, topics)) > 0:
		return assignmentStale
	default:
		return assignmentCurrent
	}
}

// FindUnassigned returns, in order, the partitions of topics that no member of a
// stable classic group owns. A partition that a cooperative member is revoking
// counts as owned, since that member's next join reassigns it.
func FindUnassigned(group kmsg.DescribeGroupsResponseGroup, topics map[string]Topic) []record.TopicPartition {
	owned := map[string][]int32{}
	for _, m := range group.Members {
		metadata, assignment := decodeMember(m)
		for _, t := range metadata.OwnedPartitions {
			owned[t.Topic] = append(owned[t.Topic], t.Partitions...)
		}
		for _, t := range assignment.Topics {
			owned[t.Topic] = append(owned[t.Topic], t.Partitions...)
		}
	}
	var unassigned []record.TopicPartition
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		slices.Sort(owned[name])
		for partition := range int32(topics[name].PartitionCount) {
			if _, found := slices.BinarySearch(owned[name], partition); !found {
				unassigned = append(unassigned, record.TopicPartition{Topic: name, Partition: partition})
			}
		}
	}
	return unassigned
}

// decodeMember ignores truncated input: a member with no partitions may have an
// empty assignment, and a kafka.Reader omits the last field of its metadata.
func decodeMember(m kmsg.DescribeGroupsResponseGroupMember) (metadata kmsg.ConsumerMemberMetadata, assignment kmsg.ConsumerMemberAssignment) {
	_ = metadata.ReadFrom(m.ProtocolMetadata)
	_ = assignment.ReadFrom(m.MemberAssignment)
	return metadata, assignment
}
