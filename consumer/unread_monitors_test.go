package consumer_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// omittingBalancer is a range assignor that sees at most partitionCount partitions.
type omittingBalancer struct {
	kgo.GroupBalancer
	partitionCount *atomic.Int32
}

func (b omittingBalancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	balancer, err := kgo.NewConsumerBalancer(b, members)
	return balancer, balancer.MemberTopics(), err
}

func (b omittingBalancer) Balance(balancer *kgo.ConsumerBalancer, topics map[string]int32) kgo.IntoSyncAssignment {
	visible := map[string]int32{}
	for topic, count := range topics {
		visible[topic] = min(count, b.partitionCount.Load())
	}
	return b.GroupBalancer.(kgo.ConsumerBalancerBalance).Balance(balancer, visible)
}

func TestPartitionWithoutOwnerIsAProblem(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(3)
		var partitionCount atomic.Int32
		partitionCount.Store(2)
		joined := make(chan struct{})
		signalJoined := sync.OnceFunc(func() { close(joined) })
		leader := f.NewClient(kgo.ConsumerGroup(f.group), kgo.ConsumeTopics(topic), kgo.HeartbeatInterval(100*time.Millisecond),
			kgo.Balancers(omittingBalancer{kgo.RangeBalancer(), &partitionCount}),
			kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { signalJoined() }))
		kafkatest.ReceiveValue(t, "the leader to join", joined)

		config := f.newConfig(topic)
		config.Balance = consumer.Range
		m := f.startMember(config, nil)
		if problem := m.waitForProblem(listener.PartitionUnassigned); problem.Subject != topic+"/2" {
			t.Errorf("problem: %v", problem)
		}
		partitionCount.Store(3)
		leader.ForceRebalance()
		m.waitUntilHealthy()
	})
}

func TestSlowRevocationIsNotAProblem(t *testing.T) {
	runOnProtocols(t, kafkatest.New, func(t *testing.T, f *fixture, newConfig func(...string) consumer.Config) {
		config := newConfig(f.NewTopic(2))
		var wasRevoked atomic.Bool
		config.OnRevoked = func(context.Context, []listener.TopicPartition) {
			if !wasRevoked.Swap(true) {
				time.Sleep(5 * time.Second) // longer than a partition may be unassigned
			}
		}
		first := f.startMember(config, nil)
		first.waitForAssignment(2)
		second := f.startMember(config, nil)
		second.waitForAssignment(1)
		for _, e := range append(first.findEvents(listener.ProblemRaised), second.findEvents(listener.ProblemRaised)...) {
			if e.Problem.Cause == listener.PartitionUnassigned {
				t.Errorf("problem: %v", e.Problem)
			}
		}
	})
}

func TestPartitionWithoutLeaderIsAProblem(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 1)
		req := kmsg.NewPtrMetadataRequest()
		req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
		offline, err := req.RequestWith(t.Context(), f.Client)
		if err != nil {
			t.Fatal(err)
		}
		offline.Topics[0].Partitions[0].Leader = -1
		m := f.startMember(f.newConfig(topic), nil)
		m.waitForRecords(1)

		var isRestored atomic.Bool
		f.Fake.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			f.Fake.KeepControl()
			resp := *offline
			resp.Version = req.GetVersion()
			return &resp, nil, !isRestored.Load()
		})
		if problem := m.waitForProblem(listener.PartitionStalled); !strings.Contains(problem.String(), "no leader") {
			t.Errorf("problem: %v", problem)
		}
		isRestored.Store(true)
		m.waitUntilHealthy()
	})
}

func TestBlockedCallbackIsAProblem(t *testing.T) {
	t.Parallel()
	for _, callback := range []string{"OnAssigned", "StartAt"} {
		t.Run(callback, func(t *testing.T) {
			runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
				config := f.newConfig(f.NewTopic(1))
				config.RebalanceTimeout = time.Second
				release := make(chan struct{})
				if callback == "OnAssigned" {
					config.OnAssigned = func(ctx context.Context, _ []listener.TopicPartition) { _ = waitForSignal(ctx, release) }
				} else {
					config.StartAt = func(ctx context.Context, _ []listener.TopicPartition) (map[listener.TopicPartition]consumer.Position, error) {
						return nil, waitForSignal(ctx, release)
					}
				}
				m := f.startMember(config, nil)
				if problem := m.waitForProblem(listener.PartitionStalled); !strings.Contains(fmt.Sprint(problem), callback) {
					t.Errorf("problem: %v", problem)
				}
				close(release)
				m.waitUntilHealthy()
			})
		})
	}
}
