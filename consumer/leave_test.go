package consumer_test

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

var (
	classicBalances = []consumer.Balance{consumer.Cooperative, consumer.Range, consumer.RoundRobin}
	allBalances     = append([]consumer.Balance{consumer.ServerSide}, classicBalances...)
)

// runOnBalances runs test with each of balances, on each engine that supports it.
func runOnBalances(t *testing.T, newCluster func(testing.TB, ...kfake.Opt) *kafkatest.Cluster,
	balances []consumer.Balance, test func(*testing.T, *fixture, consumer.Balance),
) {
	t.Parallel()
	for name, engine := range engines {
		for _, balance := range balances {
			if engine != nil && (balance == consumer.Cooperative || balance == consumer.ServerSide) {
				continue
			}
			t.Run(name+"/"+string(balance), func(t *testing.T) {
				t.Parallel()
				c := newCluster(t)
				test(t, &fixture{c, t, engine, c.NewGroup()}, balance)
			})
		}
	}
}

// longSessionConfig has timeouts that outlast a test, so that a member which
// does not leave stays in the group.
func (f *fixture) longSessionConfig(balance consumer.Balance, topics ...string) consumer.Config {
	config := f.newConfig(topics...)
	config.Balance, config.SessionTimeout, config.RebalanceTimeout = balance, 4*time.Minute, 4*time.Minute
	return config
}

func (f *fixture) describeClassicGroup() kadm.DescribedGroup {
	f.t.Helper()
	groups, err := f.Admin.DescribeGroups(f.t.Context(), f.group)
	if err != nil {
		f.t.Fatal(err)
	}
	return groups[f.group]
}

func (f *fixture) waitForGroupState(state string, memberCount int) {
	f.t.Helper()
	kafkatest.WaitUntil(f.t, "group state "+state, func() bool {
		group := f.describeClassicGroup()
		return group.State == state && len(group.Members) == memberCount
	})
}

func (f *fixture) assertMemberCount(expected int) {
	f.t.Helper()
	if actual := len(f.describeClassicGroup().Members); actual != expected {
		f.t.Fatalf("the group has %d members, expected %d", actual, expected)
	}
}

// joinAsUnresponsiveLeader adds a member that sends nothing but JoinGroup, and
// returns a function with which it joins the next generation.
func (f *fixture) joinAsUnresponsiveLeader(balance consumer.Balance, topic string) (rejoin func()) {
	protocol := cmp.Or(map[consumer.Balance]string{consumer.Cooperative: "cooperative-sticky", consumer.RoundRobin: "roundrobin"}[balance], "range")
	req := kmsg.NewPtrJoinGroupRequest()
	req.Group, req.ProtocolType, req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = f.group, "consumer", 240_000, 240_000
	req.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: protocol, Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{topic}}).AppendTo(nil)}}
	rejoin = func() {
		kafkatest.WaitUntil(f.t, "JoinGroup to succeed", func() bool {
			resp, err := req.RequestWith(f.t.Context(), f.Client)
			if err != nil {
				f.t.Fatal(err)
			}
			req.MemberID = resp.MemberID
			return resp.ErrorCode == 0
		})
	}
	rejoin()
	return rejoin
}

func TestStopDuringPendingJoinLeavesGroup(t *testing.T) {
	runOnBalances(t, kafkatest.New, classicBalances, func(t *testing.T, f *fixture, balance consumer.Balance) {
		topic := f.NewTopic(1)
		f.joinAsUnresponsiveLeader(balance, topic)
		m := f.startMember(f.longSessionConfig(balance, topic), nil)
		f.waitForGroupState("PreparingRebalance", 2)
		m.stopAndWait()
		f.assertMemberCount(1)
	})
}

func TestStopDuringPendingSyncLeavesGroup(t *testing.T) {
	runOnBalances(t, kafkatest.New, classicBalances, func(t *testing.T, f *fixture, balance consumer.Balance) {
		topic := f.NewTopic(1)
		rejoin := f.joinAsUnresponsiveLeader(balance, topic)
		m := f.startMember(f.longSessionConfig(balance, topic), nil)
		f.waitForGroupState("PreparingRebalance", 2)
		rejoin()
		f.waitForGroupState("CompletingRebalance", 2)
		m.stopAndWait()
		f.assertMemberCount(1)
	})
}

// A member ID that the coordinator has issued blocks rebalances until it joins or leaves.
func TestStopBeforeMemberIDArrivesLeavesGroup(t *testing.T) {
	runOnBalances(t, kafkatest.NewFake, classicBalances, func(t *testing.T, f *fixture, balance consumer.Balance) {
		joinReceived, stopped, leaveReceived := make(chan struct{}), make(chan struct{}), make(chan struct{})
		f.Fake.ControlKey(kmsg.JoinGroup.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			f.Fake.DropControl()
			close(joinReceived)
			f.Fake.SleepControl(func() { <-stopped })
			return nil, nil, false
		})
		f.Fake.ControlKey(kmsg.LeaveGroup.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			f.Fake.DropControl()
			close(leaveReceived)
			return nil, nil, false
		})
		m := f.startMember(f.longSessionConfig(balance, f.NewTopic(1)), nil)
		kafkatest.ReceiveValue(t, "JoinGroup", joinReceived)
		m.waitForEvent(listener.Started)
		m.Stop()
		m.waitForEvent(listener.Stopping)
		time.AfterFunc(300*time.Millisecond, func() { close(stopped) }) // the latency of the response
		kafkatest.ReceiveValue(t, "LeaveGroup", leaveReceived)
	})
}

func TestStopWithFailingFinalCommitLeavesGroup(t *testing.T) {
	runOnBalances(t, kafkatest.NewFake, []consumer.Balance{consumer.Cooperative, consumer.Range}, func(t *testing.T, f *fixture, balance consumer.Balance) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 1)
		f.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			f.Fake.KeepControl()
			resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
			resp.Topics = []kmsg.OffsetCommitResponseTopic{{
				Topic: topic, TopicID: req.(*kmsg.OffsetCommitRequest).Topics[0].TopicID,
				Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: kerr.RebalanceInProgress.Code}},
			}}
			return resp, nil, true
		})
		m := f.startMember(f.longSessionConfig(balance, topic), nil)
		m.waitForRecords(1)
		m.Stop()
		_ = m.waitForResult() // it may report the commit
		f.assertMemberCount(0)
	})
}

// The first member drains while a second and a third join, and then it and the third stop.
func TestOverlappingRestartsDoNotStallGroup(t *testing.T) {
	runOnBalances(t, kafkatest.New, allBalances, func(t *testing.T, f *fixture, balance consumer.Balance) {
		const partitionCount = 4
		topic := f.NewTopic(partitionCount)
		f.FillTopic(topic, partitionCount)
		config := f.longSessionConfig(balance, topic)
		started, release := make(chan struct{}, partitionCount), make(chan struct{})
		first := f.startMember(config, func(ctx context.Context, _ *listener.Raw) error {
			started <- struct{}{}
			select {
			case <-release:
			case <-ctx.Done():
			}
			return ctx.Err()
		}, listener.Concurrency(partitionCount), listener.DrainTimeout(time.Minute))
		for range partitionCount {
			kafkatest.ReceiveValue(t, "a handler to start", started)
		}
		second := f.startMember(config, nil)
		second.waitForEvent(listener.Started)
		third := f.startMember(config, nil)
		third.stopAndWait()
		first.Stop()
		close(release)
		if err := first.waitForResult(); err != nil {
			t.Fatal(err)
		}

		second.waitForAssignment(partitionCount)
		f.FillTopic(topic, partitionCount)
		f.WaitCommitted(f.group, topic)
		assertHandledOnce(t, 2*partitionCount, first, second, third)
	})
}
