package consumer_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// deleteCommit removes the commit of a topic's partition 0, as its expiry does.
func (f *fixture) deleteCommit(topic string) {
	f.t.Helper()
	deleted, err := f.Admin.DeleteOffsets(f.t.Context(), f.group, map[string]map[int32]struct{}{topic: {0: {}}})
	if err := errors.Join(err, deleted.Error()); err != nil {
		f.t.Fatal(err)
	}
}

func TestIdlePartitionIsCommittedPeriodically(t *testing.T) {
	runOnProtocols(t, kafkatest.NewFake, func(t *testing.T, f *fixture, newConfig func(...string) consumer.Config) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		f.commitOffset(topic, 0, 3, "")
		var commitCount atomic.Int32
		f.interceptCommits(func(p kmsg.OffsetCommitRequestTopicPartition) *kerr.Error {
			if p.Offset != 3 {
				t.Errorf("committed offset %d, expected 3", p.Offset)
			}
			commitCount.Add(1)
			return nil
		})
		f.startMember(newConfig(topic), nil)
		kafkatest.WaitUntil(t, "three commits", func() bool { return commitCount.Load() >= 3 })
	})
}

func TestIdlePartitionIsCommittedAtShutdown(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		f.commitOffset(topic, 0, 3, "")
		config := f.newConfig()
		config.Partitions, config.CommitInterval = []listener.TopicPartition{{Topic: topic}}, time.Hour
		m := f.startMember(config, nil)
		kafkatest.WaitUntil(t, "a position", func() bool { return len(m.Status().Lag) == 1 })
		f.deleteCommit(topic)
		m.stopAndWait()
		if actual := f.CommittedOffsets(f.group, topic)[0]; actual != 3 {
			t.Errorf("committed offset %d, expected 3", actual)
		}
	})
}

func TestShutdownRefreshKeepsCommitOfAnotherClient(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		f.commitOffset(topic, 0, 3, "")
		config := f.newConfig()
		config.Partitions, config.CommitInterval = []listener.TopicPartition{{Topic: topic}}, time.Hour
		m := f.startMember(config, nil)
		kafkatest.WaitUntil(t, "a position", func() bool { return len(m.Status().Lag) == 1 })
		f.commitOffset(topic, 0, 1, "")
		m.stopAndWait()
		if actual := f.CommittedOffsets(f.group, topic)[0]; actual != 1 {
			t.Errorf("committed offset %d, expected 1", actual)
		}
	})
}

func TestPeriodicRefreshKeepsCommitOfAnotherClient(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 6)
		f.commitOffset(topic, 0, 3, "")
		f.commitOffset(topic, 1, 3, "")
		config := f.newConfig()
		config.Partitions = []listener.TopicPartition{{Topic: topic}, {Topic: topic, Partition: 1}}
		var commitCount atomic.Int32
		f.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			commitCount.Add(1)
			return nil, nil, false
		})
		f.startMember(config, nil)
		// The reset is repeated because it may fall between a refresh's two requests.
		kafkatest.WaitUntil(t, "the reset to outlast two refreshes", func() bool {
			f.commitOffset(topic, 0, 1, "")
			expectedCount := commitCount.Load() + 2
			kafkatest.WaitUntil(t, "two refreshes", func() bool { return commitCount.Load() >= expectedCount })
			return f.CommittedOffsets(f.group, topic)[0] == 1
		})
	})
}

// The failed refresh may still reach the broker, after the next commit.
func TestCommitAfterFailedRefreshIsSentTwice(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.commitOffset(topic, 0, 0, "")
		var sendCount atomic.Int32 // of partition 0 at offset 1
		f.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			for _, p := range req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions {
				if p.Partition == 0 && p.Offset == 1 {
					sendCount.Add(1)
				}
			}
			return nil, nil, false
		})
		f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.RequestTimedOut})
		config := f.newConfig(topic)
		config.CommitEachRecord, config.CommitInterval = true, time.Hour
		m := f.startMember(config, nil)
		for _, partition := range []int32{1, 0, 1} { // the first commit also refreshes partition 0
			f.fillPartition(topic, partition, 1, nil)
			f.WaitCommitted(f.group, topic)
		}
		if actual := sendCount.Load(); actual != 2 || m.Status().Totals.CommitErrors != 1 {
			t.Errorf("the commit was sent %d times, expected 2; totals: %+v", actual, m.Status().Totals)
		}
	})
}

func TestLastCommitOfMissingTopicIsReportedAsFailed(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		config := f.newConfig()
		config.Partitions, config.CommitInterval = []listener.TopicPartition{{Topic: topic}}, time.Hour
		m := f.startMember(config, nil)
		m.waitForRecords(3)
		f.DeleteTopic(topic)
		m.waitForProblem(listener.TopicMissing)
		m.stopAndWait()
		if len(m.findEvents(listener.AckFailed)) != 1 {
			t.Error("no AckFailed event for a commit that was not stored")
		}
	})
}

func TestCommitCarriesLeaderEpoch(t *testing.T) {
	runOnProtocols(t, kafkatest.New, func(t *testing.T, f *fixture, newConfig func(...string) consumer.Config) {
		topic := f.NewTopic(1)
		if f.Fake != nil {
			f.Fake.ShufflePartitionLeaders()
		}
		f.FillTopic(topic, 3)
		expected := f.Read(topic, 3)[2].LeaderEpoch
		for range 2 { // the second member reads no record, and keeps the epoch
			m := f.startMember(newConfig(topic), nil)
			f.WaitCommitted(f.group, topic)
			kafkatest.WaitUntil(t, "a position", func() bool { return len(m.Status().Lag) == 1 })
			m.stopAndWait()
			committed, err := f.Admin.FetchOffsets(t.Context(), f.group)
			if actual := committed[topic][0]; err != nil || actual.LeaderEpoch != expected || actual.At != 3 {
				t.Fatalf("commit %+v, error %v, expected leader epoch %d", actual, err, expected)
			}
		}
	})
}

// The commits were made when epoch 0 reached offset 5. In the log it ends at 3.
func TestLogTruncatedWhileGroupIsDownIsReadFromDivergence(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		epoch := f.Read(topic, 3)[2].LeaderEpoch
		if err := f.Fake.MoveTopicPartition(topic, 0, (f.Fake.LeaderFor(topic, 0)+1)%3); err != nil {
			t.Fatal(err)
		}
		f.FillTopic(topic, 4)
		for _, test := range []struct {
			offset   int64
			metadata string
			expected []int64
		}{
			{5, "", []int64{3, 4, 5, 6}},
			{2, "hark1:2::5", []int64{2, 3, 4, 5, 6}},
			{1, "hark1:1::3", []int64{1, 3, 4, 5, 6}},
		} {
			config := f.newConfig(topic)
			config.Group = f.NewGroup()
			req := kmsg.NewPtrOffsetCommitRequest()
			req.Group = config.Group
			req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
				{Offset: test.offset, LeaderEpoch: epoch, Metadata: &test.metadata}}}}
			if _, err := req.RequestWith(t.Context(), f.Client); err != nil {
				t.Fatal(err)
			}
			f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetForLeaderEpoch}, Err: kerr.NotLeaderForPartition})
			m := f.startMember(config, nil)
			f.WaitCommitted(config.Group, topic)
			assertEqual(t, "offsets", collectOffsets(m.handledRecords()), test.expected...)
		}
	})
}

func TestPullConsumerWithManyUnsettledRecordsRepeatsNoSettledRecord(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		const recordCount = 12_000
		ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
		defer cancel()
		topic := f.NewTopic(1)
		f.FillTopic(topic, recordCount)
		c, err := f.newFactory(nil).Consumer(ctx, f.newConfig(topic))
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close(ctx)
		rng := rand.New(rand.NewPCG(1, 2))
		var unsettled []int64
		for polledCount := 0; polledCount < recordCount; {
			deliveries, err := c.Poll(ctx, 500)
			if err != nil {
				t.Fatal(err)
			}
			polledCount += len(deliveries)
			for _, d := range deliveries {
				if rng.IntN(2) != 0 {
					unsettled = append(unsettled, d.Offset)
				} else if err := d.Accept(); err != nil {
					t.Fatal(err)
				}
			}
		}
		if err := c.Close(ctx); err != nil {
			t.Fatal(err)
		}

		m := f.buildMember(f.newConfig(topic), nil)
		m.Pause()
		m.startRun()
		tp := listener.TopicPartition{Topic: topic}
		kafkatest.WaitUntil(t, "the lag", func() bool { return m.Status().Lag[tp] > 0 })
		if lag := m.Status().Lag[tp]; lag != int64(len(unsettled)) {
			t.Fatalf("lag is %d, expected %d", lag, len(unsettled))
		}
		m.Resume()
		f.WaitCommitted(f.group, topic)
		assertEqual(t, "offsets", collectOffsets(m.handledRecords()), unsettled...)
	})
}
