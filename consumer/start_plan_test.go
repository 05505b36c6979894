package consumer_test

import (
	"context"
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

type newClusterFunc = func(testing.TB, ...kfake.Opt) *kafkatest.Cluster

// runOnProtocols runs test on each engine, and on KIP-848 with the default engine.
// newConfig is [fixture.newConfig] with that protocol.
func runOnProtocols(t *testing.T, newCluster newClusterFunc, test func(t *testing.T, f *fixture, newConfig func(...string) consumer.Config)) {
	runOnEnginesWith(t, newCluster, func(t *testing.T, f *fixture) { test(t, f, f.newConfig) })
	t.Run("server-side", func(t *testing.T) {
		t.Parallel()
		c := newCluster(t)
		f := &fixture{c, t, nil, c.NewGroup()}
		test(t, f, func(topics ...string) consumer.Config {
			config := f.newConfig(topics...)
			config.Balance = consumer.ServerSide
			return config
		})
	})
}

// runUntilAssigned starts a member, and stops it after its first assignment.
func (f *fixture) runUntilAssigned(config consumer.Config) {
	f.t.Helper()
	m := f.startMember(config, nil)
	m.waitForEvent(listener.Assigned)
	m.stopAndWait()
}

// produceOnAssigned returns a callback that writes "new" to each assigned partition.
func (f *fixture) produceOnAssigned() func(context.Context, []listener.TopicPartition) {
	return func(ctx context.Context, tps []listener.TopicPartition) {
		for _, tp := range tps {
			record := &kgo.Record{Topic: tp.Topic, Partition: tp.Partition, Value: []byte("new")}
			if err := f.Client.ProduceSync(ctx, record).FirstErr(); err != nil {
				f.t.Error(err)
			}
		}
	}
}

func TestLatestHandlesRecordSentFromOnAssigned(t *testing.T) {
	t.Parallel()
	for name, configure := range map[string]func(*consumer.Config){
		"group": func(c *consumer.Config) { c.Start = consumer.Latest() },
		"no group": func(c *consumer.Config) {
			c.Start, c.Partitions = consumer.Latest(), []listener.TopicPartition{{Topic: c.Topics[0]}}
			c.Group, c.Topics, c.Balance = "", nil, ""
		},
		"StartAt": func(c *consumer.Config) {
			c.StartAt = func(_ context.Context, tps []listener.TopicPartition) (map[listener.TopicPartition]consumer.Position, error) {
				return map[listener.TopicPartition]consumer.Position{tps[0]: consumer.Latest()}, nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnProtocols(t, kafkatest.New, func(t *testing.T, f *fixture, newConfig func(...string) consumer.Config) {
				topic := f.NewTopic(1)
				f.FillTopic(topic, 3)
				config := newConfig(topic)
				config.OnAssigned = f.produceOnAssigned()
				configure(&config)
				assertEqual(t, "values", collectValues(f.startMember(config, nil).waitForRecords(1)), "new")
			})
		})
	}
}

func TestLatestRetriesLookupBeforeOnAssigned(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.OffsetNotAvailable, Count: 4})
		config := f.newConfig(topic)
		config.Start, config.OnAssigned = consumer.Latest(), f.produceOnAssigned()
		assertEqual(t, "values", collectValues(f.startMember(config, nil).waitForRecords(1)), "new")
	})
}

func TestLatestIsCommittedBeforeOnAssigned(t *testing.T) {
	runOnProtocols(t, kafkatest.New, func(t *testing.T, f *fixture, newConfig func(...string) consumer.Config) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 6)
		config := newConfig(topic)
		config.Start, config.CommitInterval = consumer.Latest(), time.Hour
		config.OnAssigned = func(context.Context, []listener.TopicPartition) {
			if committed := f.CommittedOffsets(f.group, topic); committed[0] != 3 || committed[1] != 3 {
				t.Errorf("committed offsets in OnAssigned: %v, expected 3 and 3", committed)
			}
		}
		f.runUntilAssigned(config)
	})
}

func TestLatestSkipsHistoryOnEveryMemberOfNewGroup(t *testing.T) {
	runOnProtocols(t, kafkatest.New, func(t *testing.T, f *fixture, newConfig func(...string) consumer.Config) {
		topic := f.NewTopic(6)
		f.FillTopic(topic, 60)
		config := newConfig(topic)
		config.Start = consumer.Latest()
		members := []*member{f.startMember(config, nil), f.startMember(config, nil), f.startMember(config, nil)}
		for _, m := range members {
			m.waitForAssignment(2)
		}
		f.FillTopic(topic, 6)
		f.WaitCommitted(f.group, topic)
		assertHandledOnce(t, 6, members...)
	})
}

func TestLatestReadsPartitionAddedWhileGroupIsDown(t *testing.T) {
	runOnProtocols(t, kafkatest.New, func(t *testing.T, f *fixture, newConfig func(...string) consumer.Config) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		config := newConfig(topic)
		config.Start = consumer.Latest()
		f.runUntilAssigned(config)
		f.AddPartitions(topic, 1)
		f.fillPartition(topic, 1, 2, nil)
		m := f.startMember(config, nil)
		f.WaitCommitted(f.group, topic)
		assertEqual(t, "values", collectValues(m.handledRecords()), "0", "1")
	})
}

func TestLatestReadsTopicOnlyIfNewerThanSubscription(t *testing.T) {
	t.Parallel()
	type subscription struct{ topics, pattern string } // the suffixes of the topics
	for name, test := range map[string]struct {
		before, after subscription
		expectedCount int
	}{
		"same pattern":  {subscription{pattern: "[ab]"}, subscription{pattern: "[ab]"}, 2},
		"same topics":   {subscription{topics: "ab"}, subscription{topics: "ab"}, 2},
		"wider pattern": {subscription{pattern: "a"}, subscription{pattern: "[ab]"}, 0},
		"added topic":   {subscription{topics: "a"}, subscription{topics: "ab"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEngines(t, func(t *testing.T, f *fixture) {
				prefix := f.Name()
				newConfig := func(s subscription) consumer.Config {
					config := f.newConfig()
					config.Start = consumer.Latest()
					for _, suffix := range s.topics {
						config.Topics = append(config.Topics, prefix+string(suffix))
					}
					if s.pattern != "" {
						config.Pattern = regexp.QuoteMeta(prefix) + s.pattern
					}
					return config
				}
				f.CreateTopic(prefix+"a", 1)
				f.FillTopic(prefix+"a", 3)
				f.runUntilAssigned(newConfig(test.before))
				f.CreateTopic(prefix+"b", 1)
				f.FillTopic(prefix+"b", 2)
				m := f.startMember(newConfig(test.after), nil)
				f.WaitCommitted(f.group, prefix+"b")
				assertHandledOnce(t, test.expectedCount, m)
			})
		})
	}
}

func TestLatestWithPartitionsConsidersOnlyListedPartitions(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		partitions    []int32
		expectedCount int
	}{
		"separate instance":            {[]int32{1}, 0},
		"beside a committed partition": {[]int32{0, 1}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEngines(t, func(t *testing.T, f *fixture) {
				topic := f.NewTopic(2)
				f.FillTopic(topic, 6)
				config := f.newConfig()
				config.Start, config.Partitions = consumer.Latest(), []listener.TopicPartition{{Topic: topic}}
				f.runUntilAssigned(config)
				config.Partitions = nil
				for _, partition := range test.partitions {
					config.Partitions = append(config.Partitions, listener.TopicPartition{Topic: topic, Partition: partition})
				}
				m := f.startMember(config, nil)
				f.WaitCommitted(f.group, topic)
				assertHandledOnce(t, test.expectedCount, m)
			})
		})
	}
}

func TestLatestWithLeaderlessPartitionDoesNotDelayAssignment(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 6)
		req := kmsg.NewPtrMetadataRequest()
		req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
		offline, err := req.RequestWith(t.Context(), f.Client)
		if err != nil {
			t.Fatal(err)
		}
		offline.Topics[0].Partitions[1].Leader = -1
		f.Fake.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			f.Fake.KeepControl()
			resp := *offline
			resp.Version = req.GetVersion()
			return &resp, nil, true
		})
		config := f.newConfig(topic)
		config.Start = consumer.Latest()
		m := f.startMember(config, nil)
		m.waitForAssignment(2)
		joinedAt := time.Now()
		m.waitForEvent(listener.Assigned)
		if delay := time.Since(joinedAt); delay > 6*time.Second {
			t.Errorf("the assignment was announced after %v", delay)
		}
	})
}
