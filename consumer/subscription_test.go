package consumer_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// addPartitionWithRecord adds partition 1 to a topic that has one partition.
func (f *fixture) addPartitionWithRecord(topic string) {
	f.t.Helper()
	f.AddPartitions(topic, 1)
	f.Produce(&kgo.Record{Topic: topic, Partition: 1, Value: []byte("added")})
}

// In these tests the member that joins first leads the group.
func TestPartitionAddedToFollowerTopicIsRead(t *testing.T) {
	runOnBalances(t, kafkatest.New, allBalances, func(t *testing.T, f *fixture, balance consumer.Balance) {
		leaderTopic, followerTopic := f.NewTopic(1), f.NewTopic(1)
		f.startMember(f.longSessionConfig(balance, leaderTopic), nil).waitForAssignment(1)
		follower := f.startMember(f.longSessionConfig(balance, followerTopic), nil)
		follower.waitForAssignment(1)
		f.addPartitionWithRecord(followerTopic)
		assertEqual(t, "values", collectValues(follower.waitForRecords(1)), "added")
	})
}

func TestPartitionAddedToFollowerTopicIsReadWithOtherClients(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		start   func(*fixture, string) *foreignMember
		balance consumer.Balance
	}{
		"Reader": {(*fixture).startKafkaGoReader, consumer.Range},
		"Java":   {(*fixture).startJavaConsumer, ""},
	} {
		t.Run(name+" leads", func(t *testing.T) {
			runOnEngines(t, func(t *testing.T, f *fixture) {
				leaderTopic, followerTopic := f.NewTopic(1), f.NewTopic(1)
				c.start(f, leaderTopic)
				f.waitForGroupState("Stable", 1)
				follower := f.startMember(f.longSessionConfig(c.balance, followerTopic), nil)
				follower.waitForAssignment(1)
				f.addPartitionWithRecord(followerTopic)
				assertEqual(t, "values", collectValues(follower.waitForRecords(1)), "added")
			})
		})
	}
	t.Run("Reader follows", func(t *testing.T) {
		runOnEngines(t, func(t *testing.T, f *fixture) {
			leaderTopic, followerTopic := f.NewTopic(1), f.NewTopic(1)
			f.startMember(f.longSessionConfig(consumer.Range, leaderTopic), nil).waitForAssignment(1)
			follower := f.startKafkaGoReader(followerTopic)
			f.waitForGroupState("Stable", 2)
			f.addPartitionWithRecord(followerTopic)
			kafkatest.WaitUntil(t, "the record of the added partition", func() bool { return slices.Contains(follower.consumedValues(), "added") })
		})
	})
}

// staticPair is two static members of which one restarts.
type staticPair struct {
	*fixture
	balance       consumer.Balance
	restartLeader bool
}

func runOnStaticPairs(t *testing.T, test func(*testing.T, staticPair)) {
	t.Parallel()
	for name, restartLeader := range map[string]bool{"leader": true, "follower": false} {
		t.Run(name, func(t *testing.T) {
			runOnBalances(t, kafkatest.New, allBalances, func(t *testing.T, f *fixture, balance consumer.Balance) {
				test(t, staticPair{f, balance, restartLeader})
			})
		})
	}
}

func (p staticPair) staticConfig(instanceID string, topics ...string) consumer.Config {
	config := p.longSessionConfig(p.balance, topics...)
	config.InstanceID = instanceID
	return config
}

// startBothAndStopOne stops the member with config once both own partitions.
// It returns the other member.
func (p staticPair) startBothAndStopOne(config, otherConfig consumer.Config) (other *member) {
	p.t.Helper()
	restarting, other := p.buildMember(config, nil), p.buildMember(otherConfig, nil)
	leader, follower := other, restarting
	if p.restartLeader {
		leader, follower = restarting, other
	}
	leader.startRun()
	leader.waitForEvent(listener.Assigned)
	follower.startRun()
	follower.waitForEvent(listener.Assigned)
	kafkatest.WaitUntil(p.t, "the leader's partitions", func() bool { return len(consumer.Assignment(leader.Container)) > 0 })
	restarting.stopAndWait()
	return other
}

func TestStaticMemberRestartsWithAdditionalTopic(t *testing.T) {
	runOnStaticPairs(t, func(t *testing.T, p staticPair) {
		topic, additionalTopic := p.NewTopic(2), p.NewTopic(2)
		p.FillTopic(additionalTopic, 2)
		p.startBothAndStopOne(p.staticConfig("a", topic), p.staticConfig("b", topic))
		p.startMember(p.staticConfig("a", topic, additionalTopic), nil).waitForRecords(2)
	})
}

func TestStaticMemberRestartsWithOneTopicFewer(t *testing.T) {
	runOnStaticPairs(t, func(t *testing.T, p staticPair) {
		keptTopic, droppedTopic := p.NewTopic(2), p.NewTopic(4)
		other := p.startBothAndStopOne(p.staticConfig("a", keptTopic, droppedTopic), p.staticConfig("b", droppedTopic))
		p.FillTopic(droppedTopic, 4)
		p.startMember(p.staticConfig("a", keptTopic), nil)
		p.WaitCommitted(p.group, droppedTopic)
		assertHandledOnce(t, 4, other)
	})
}

func TestStaticMemberRestartsAfterPartitionWasAdded(t *testing.T) {
	runOnStaticPairs(t, func(t *testing.T, p staticPair) {
		if p.Fake != nil && p.balance == consumer.ServerSide {
			t.Skip("the embedded broker does not assign new partitions to a static KIP-848 member that was away")
		}
		topic := p.NewTopic(1)
		p.startBothAndStopOne(p.staticConfig("a", topic), p.staticConfig("b", p.NewTopic(1)))
		p.addPartitionWithRecord(topic)
		assertEqual(t, "values", collectValues(p.startMember(p.staticConfig("a", topic), nil).waitForRecords(1)), "added")
	})
}

func TestStaticMemberRestartsAfterPatternMatchesAdditionalTopic(t *testing.T) {
	runOnStaticPairs(t, func(t *testing.T, p staticPair) {
		topic := p.NewTopic(1)
		config := p.staticConfig("a")
		config.Pattern = topic + ".*"
		p.startBothAndStopOne(config, p.staticConfig("b", p.NewTopic(1)))
		p.CreateTopic(topic+"-additional", 1)
		p.FillTopic(topic+"-additional", 1)
		p.startMember(config, nil).waitForRecords(1)
	})
}

func TestUnchangedStaticMemberRestartCausesNoRebalance(t *testing.T) {
	runOnStaticPairs(t, func(t *testing.T, p staticPair) {
		topic := p.NewTopic(2)
		other := p.startBothAndStopOne(p.staticConfig("a", topic), p.staticConfig("b", topic))
		restarted := p.startMember(p.staticConfig("a", topic), nil)
		for range 5 { // each takes a commit interval or more
			p.FillTopic(topic, 2)
			p.WaitCommitted(p.group, topic)
		}
		if count := restarted.Status().Totals.Rebalances; count != 1 {
			t.Errorf("the restarted member joined %d times, expected once", count)
		}
		assertHandledOnce(t, 10, restarted, other)
	})
}
