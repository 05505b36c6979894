package engine

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
)

// leaveRetryInterval is how long kgo gets to leave before LeaveGroup is sent for it.
const leaveRetryInterval = 50 * time.Millisecond

// franzMember is a kgo client that is a group member and fetches nothing.
type franzMember struct {
	client   *kgo.Client
	group    Group
	owner    RebalanceListener
	verifier *AssignmentVerifier

	leaving              atomic.Bool
	forcedRebalanceCount atomic.Uint32
	subscribedTopicCount atomic.Int64 // at the last join
	assignsOtherTopics   atomic.Bool  // it leads a group that has topics beyond its own
}

func newFranzMember(logger *zap.Logger, options []kgo.Opt, group Group, owner RebalanceListener) (*franzMember, error) {
	m := &franzMember{group: group, owner: owner}
	cl, err := kafka.NewClient(logger, slices.Concat([]kgo.Opt{kgo.RetryTimeoutFn(group.getRetryTimeout)}, options, m.buildOptions())...)
	if err != nil {
		return nil, err
	}
	m.client, m.verifier = cl, NewAssignmentVerifier(group, m, cl)
	return m, nil
}

// getRetryTimeout is kgo's default, except that a join may be retried for as
// long as it may wait. A dropped connection then loses no partitions.
func (g Group) getRetryTimeout(key int16) time.Duration {
	switch kmsg.Key(key) {
	case kmsg.JoinGroup, kmsg.SyncGroup:
		return max(g.RebalanceTimeout, g.SessionTimeout)
	case kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat:
		return g.SessionTimeout
	default:
		return 30 * time.Second
	}
}

func (m *franzMember) buildOptions() []kgo.Opt {
	type offsets = map[string]map[int32]kgo.Offset
	opts := []kgo.Opt{
		kgo.ConsumerGroup(m.group.ID),
		kgo.DisableAutoCommit(),
		kgo.SessionTimeout(m.group.SessionTimeout),
		kgo.HeartbeatInterval(m.group.HeartbeatInterval),
		kgo.RebalanceTimeout(m.group.RebalanceTimeout),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, byTopic map[string][]int32) {
			m.owner.Assigned(FlattenPartitions(byTopic))
		}),
		kgo.OnPartitionsRevoked(func(_ context.Context, cl *kgo.Client, byTopic map[string][]int32) {
			if !m.leaving.Load() {
				cl.ForceMetadataRefresh() // a join follows, and a leader assigns from cached partition counts
			}
			m.owner.Revoked(FlattenPartitions(byTopic))
		}),
		kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) { m.owner.Lost() }),
		// With no offsets the client is a member that never fetches.
		kgo.AdjustFetchOffsetsFn(func(context.Context, offsets) (offsets, error) { return offsets{}, nil }),
	}
	if m.group.InstanceID != "" {
		opts = append(opts, kgo.InstanceID(m.group.InstanceID))
	}
	// Given a rack, kgo would raise the version of an eager balancer's metadata.
	switch m.group.Balance {
	case Range:
		return append(opts, kgo.Balancers(memberBalancer{kgo.RangeBalancer(), m}), kgo.Rack(""))
	case RoundRobin:
		return append(opts, kgo.Balancers(memberBalancer{kgo.RoundRobinBalancer(), m}), kgo.Rack(""))
	case ServerSide: // kgo chooses the server's assignor by the balancer's type
		return append(opts, kgo.Balancers(kgo.CooperativeStickyBalancer()), kgo.ServerSideBalancer())
	default:
		return append(opts, kgo.Balancers(memberBalancer{kgo.CooperativeStickyBalancer(), m}))
	}
}

// memberBalancer writes a member's metadata, and records which topics it assigns as the leader.
type memberBalancer struct {
	kgo.GroupBalancer
	member *franzMember
}

// JoinGroupMetadata returns bytes that differ after ForceRebalance; a cooperative
// balancer's do because they contain generation. An eager balancer uses version
// 0, the only one that a kafka.Reader can read when it leads the group.
func (b memberBalancer) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	b.member.subscribedTopicCount.Store(int64(len(topics)))
	b.member.assignsOtherTopics.Store(false)
	if b.IsCooperative() {
		return b.GroupBalancer.JoinGroupMetadata(topics, owned, generation)
	}
	metadata := kmsg.ConsumerMemberMetadata{Topics: topics}
	if count := b.member.forcedRebalanceCount.Load(); count > 0 {
		metadata.UserData = binary.BigEndian.AppendUint32(nil, count)
	}
	return metadata.AppendTo(nil)
}

func (b memberBalancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	balancer, topics, err := b.GroupBalancer.MemberBalancer(members)
	b.member.assignsOtherTopics.Store(int64(len(topics)) > b.member.subscribedTopicCount.Load())
	return balancer, topics, err
}

// runUntilCanceled runs the member's goroutines until ctx ends.
func (m *franzMember) runUntilCanceled(ctx context.Context) {
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	goroutines.Go(func() { m.verifier.Run(ctx) })
	goroutines.Go(func() { m.runMetadataLoop(ctx) })
	// The client fetches nothing, so its polls hold only the group's errors.
	for ctx.Err() == nil {
		m.client.PollFetches(ctx).EachError(func(topic string, _ int32, err error) {
			if topic == "" && ctx.Err() == nil {
				m.owner.Failed(err)
			}
		})
	}
}

// runMetadataLoop makes a leader detect new partitions of its followers' topics.
// kgo then rebalances, but by default it loads metadata every five minutes.
func (m *franzMember) runMetadataLoop(ctx context.Context) {
	for retry.Sleep(ctx, retry.UntilNextTick(m.group.RefreshInterval)) {
		if m.assignsOtherTopics.Load() {
			m.client.ForceMetadataRefresh()
		}
	}
}

// Member implements [ClassicMember].
func (m *franzMember) Member() (string, int32) { return m.client.GroupMetadata() }

// ForceRebalance implements [ClassicMember].
func (m *franzMember) ForceRebalance() {
	m.forcedRebalanceCount.Add(1)
	m.client.ForceRebalance()
}

// leaveGroup leaves unless the member is static. kgo would first wait for a
// pending JoinGroup or SyncGroup, which can outlast ctx.
func (m *franzMember) leaveGroup(ctx context.Context) error {
	m.leaving.Store(true)
	ctx, cancel := WithLeaveGracePeriod(ctx)
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	defer cancel()
	result := make(chan error, 1)
	goroutines.Go(func() { result <- m.client.LeaveGroupContext(ctx) })
	for rejectedID := ""; ; {
		select {
		case err := <-result:
			return err
		case <-time.After(leaveRetryInterval):
		}
		// The response to a first JoinGroup, with the member ID, may still be in flight.
		memberID, _ := m.Member()
		if memberID == "" || memberID == rejectedID || m.group.InstanceID != "" {
			continue
		}
		err := SendLeaveGroup(ctx, m.client, m.group.ID, memberID)
		if err == nil {
			return nil
		}
		if isPermanentBrokerError(err) {
			rejectedID = memberID
		}
	}
}
