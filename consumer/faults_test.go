package consumer_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestOutageShowsInHealthAndLosesNothing(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(3)
		f.FillTopic(topic, 30)
		m := f.startMember(f.newConfig(topic), nil)
		f.WaitCommitted(f.group, topic)
		m.network.Refuse()
		f.FillTopic(topic, 30)
		m.waitForProblem(listener.BrokerUnreachable)
		m.network.Restore()
		f.WaitCommitted(f.group, topic)
		m.waitUntilHealthy()
		assertHandledOnce(t, 60, m)
	})
}

func TestLeadersAndCoordinatorMove(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(6)
		m := f.startMember(f.newConfig(topic), nil)
		for range 4 {
			f.FillTopic(topic, 60)
			f.WaitCommitted(f.group, topic)
			f.Fake.ShufflePartitionLeaders()
			f.Fake.RehashCoordinators()
		}
		m.waitUntilHealthy()
		assertHandledOnce(t, 240, m)
	})
}

func TestDelayedCommitIsNotReordered(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 1)
		commitBlocked, release := make(chan struct{}), make(chan struct{})
		var mu sync.Mutex
		var applied []int64
		var delayed atomic.Bool
		f.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			f.Fake.KeepControl()
			offset := req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Offset
			if offset == 1 && !delayed.Swap(true) {
				close(commitBlocked)
				f.Fake.SleepControl(func() { <-release })
			}
			mu.Lock()
			defer mu.Unlock()
			applied = append(applied, offset)
			return nil, nil, false
		})
		m := f.startMember(f.newConfig(topic), nil)
		kafkatest.ReceiveValue(t, "a commit", commitBlocked)
		f.FillTopic(topic, 9)
		m.waitForRecords(10)
		m.Stop()
		m.waitForEvent(listener.Stopping)
		close(release)
		if err := m.waitForResult(); err != nil {
			t.Fatal(err)
		}
		f.WaitCommitted(f.group, topic)
		mu.Lock()
		defer mu.Unlock()
		assertEqual(t, "commits", applied, sortValues(applied)...)
	})
}

// interceptCommits fails each commit with the error that selectError returns, if any.
func (f *fixture) interceptCommits(selectError func(kmsg.OffsetCommitRequestTopicPartition) *kerr.Error) {
	f.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(kreq kmsg.Request) (kmsg.Response, error, bool) {
		f.Fake.KeepControl()
		req := kreq.(*kmsg.OffsetCommitRequest)
		topic := req.Topics[0]
		err := selectError(topic.Partitions[0])
		if err == nil {
			return nil, nil, false
		}
		resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
		resp.Topics = []kmsg.OffsetCommitResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID,
			Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: err.Code}}}}
		return resp, nil, true
	})
}

func TestFailingCommitsAreReported(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		var allowed atomic.Bool
		f.interceptCommits(func(kmsg.OffsetCommitRequestTopicPartition) *kerr.Error {
			if allowed.Load() {
				return nil
			}
			return kerr.GroupAuthorizationFailed
		})
		m := f.startMember(f.newConfig(topic), nil)
		if p := m.waitForProblem(listener.CommitsFailing); !errors.Is(p.Err, listener.ErrAuthorization) {
			t.Errorf("problem: %v", p)
		}
		allowed.Store(true)
		f.WaitCommitted(f.group, topic)
		m.waitUntilHealthy()

		allowed.Store(false)
		f.FillTopic(topic, 1)
		m.waitForRecords(4)
		m.stopAndWait()
		if e := m.waitForEvent(listener.AckFailed); !strings.Contains(e.Err.Error(), topic+"/0@4") {
			t.Errorf("event: %v", e.Err)
		}
	})
}

func TestCommitOmitsMetadataThatBrokerRejects(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 5)
		f.interceptCommits(func(p kmsg.OffsetCommitRequestTopicPartition) *kerr.Error {
			if *p.Metadata == "" {
				return nil
			}
			return kerr.OffsetMetadataTooLarge
		})
		config := f.newConfig(topic)
		config.Order, config.CommitInterval = consumer.Unordered, time.Hour
		m := f.startMember(config, blockMatching(func(rec *listener.Raw) bool { return rec.Offset == 2 }), listener.DrainTimeout(time.Millisecond))
		kafkatest.WaitUntil(t, "four records", func() bool { return m.Status().Totals.Accepted == 4 })
		m.stopAndWait()
		if actual := f.CommittedOffsets(f.group, topic)[0]; actual != 2 {
			t.Errorf("committed %d, expected 2", actual)
		}
	})
}

// interceptFetchOnce responds to the next fetch at offset with the result of edit.
func (f *fixture) interceptFetchOnce(offset int64, edit func(*kmsg.FetchRequest, *kmsg.FetchResponseTopicPartition)) {
	f.Fake.ControlKey(kmsg.Fetch.Int16(), func(kreq kmsg.Request) (kmsg.Response, error, bool) {
		req := kreq.(*kmsg.FetchRequest)
		if len(req.Topics) == 0 || req.Topics[0].Partitions[0].FetchOffset != offset {
			return nil, nil, false
		}
		p := kmsg.NewFetchResponseTopicPartition()
		edit(req, &p)
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.Topics = []kmsg.FetchResponseTopic{{Topic: req.Topics[0].Topic, TopicID: req.Topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}}}
		return resp, nil, true
	})
}

func TestTruncatedLogIsReadFromDivergence(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 5)
		m := f.startMember(f.newConfig(topic), nil)
		m.waitForRecords(5)
		f.interceptFetchOnce(5, func(req *kmsg.FetchRequest, p *kmsg.FetchResponseTopicPartition) {
			p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = req.Topics[0].Partitions[0].LastFetchedEpoch, 0
		})
		kafkatest.WaitUntil(t, "the records again", func() bool { return m.Status().Totals.Received == 10 })
		f.WaitCommitted(f.group, topic)
	})
}

func TestFetchesFromTheReplicaInItsRack(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 5)
		follower := (f.Fake.LeaderFor(topic, 0) + 1) % 3
		f.interceptFetchOnce(0, func(req *kmsg.FetchRequest, p *kmsg.FetchResponseTopicPartition) {
			if req.Rack == "west" {
				p.PreferredReadReplica = follower
			}
		})
		var wasFetched atomic.Bool
		f.Fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			if f.Fake.CurrentNode() == follower && req.(*kmsg.FetchRequest).Rack == "west" {
				wasFetched.Store(true)
			}
			return nil, nil, false
		})
		c, err := factory.NewConsumer(factory.Config{Brokers: f.Brokers, Options: []kgo.Opt{kgo.Rack("west")}}).Container(f.newConfig(topic), acceptAll)
		if err != nil {
			t.Fatal(err)
		}
		(&member{Container: c, t: t}).startRun()
		f.WaitCommitted(f.group, topic) // from the leader, since that broker is not actually a follower
		if !wasFetched.Load() {
			t.Error("the replica received no fetch")
		}
	})
}

var acceptAll = listener.Func[[]byte](func(context.Context, *listener.Raw) error { return nil })

// assertStartFails checks that a listener does not start, and why.
func assertStartFails(t *testing.T, cluster factory.Config, config consumer.Config, expected error, expectedText string) {
	t.Helper()
	cluster.Logger = zap.NewNop()
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
	defer cancel()
	c, err := factory.NewConsumer(cluster).Container(config, acceptAll)
	if err == nil {
		err = c.Run(ctx)
	}
	if !errors.Is(err, expected) || !strings.Contains(err.Error(), expectedText) {
		t.Errorf("actual %v, expected %q mentioning %q", err, expected, expectedText)
	}
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(expected, listener.ErrUnreachable) {
		t.Errorf("the start retried a permanent error until its timeout: %v", err)
	}
}

func TestUnreachableBrokerFailsStart(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		n := kafkatest.NewNetwork(t)
		n.Refuse()
		_, port, _ := net.SplitHostPort(f.Brokers[0])
		assertStartFails(t, factory.Config{Brokers: f.Brokers, Options: []kgo.Opt{kgo.Dialer(n.Dial)}}, f.newConfig("orders"), listener.ErrUnreachable, port)
	})
}

func TestGroupInUseByAShareGroup(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.SetGroupConfig(f.group, "share.auto.offset.reset=earliest")
		f.FillTopic(topic, 1)
		ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
		defer cancel()
		if err := f.NewClient(kgo.ShareGroup(f.group), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond)).PollFetches(ctx).Err(); err != nil {
			t.Fatal(err)
		}
		assertStartFails(t, factory.Config{Brokers: f.Brokers}, f.newConfig(topic), listener.ErrGroupKind, f.group)
	})
}

func TestInconsistentBalanceFailsStart(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		config := f.newConfig(f.NewTopic(1))
		config.Balance = consumer.Range
		f.startMember(config, nil).waitForAssignment(1)
		config.Balance = consumer.RoundRobin
		assertStartFails(t, factory.Config{Brokers: f.Brokers}, config, listener.ErrConfig, "Balance")
	})
}

func TestSecureCluster(t *testing.T) {
	t.Parallel()
	for name, engine := range engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := kafkatest.NewSecure(t)
			f := &fixture{s.Cluster, t, engine, s.NewGroup()}
			topic := f.NewTopic(1)
			f.FillTopic(topic, 1)
			user, password := s.NewUser()
			cluster := factory.Config{Brokers: s.SecureBrokers, TLS: s.TLS, SASL: factory.SASLScram512(user, "wrong")}
			assertStartFails(t, cluster, f.newConfig(topic), listener.ErrAuthentication, f.group)
			cluster.SASL = factory.SASLScram512(user, password)
			assertStartFails(t, cluster, f.newConfig(topic), listener.ErrAuthorization, topic)
			s.GrantACLs(user, kmsg.ACLResourceTypeTopic, topic, kmsg.ACLOperationDescribe)
			assertStartFails(t, cluster, f.newConfig(topic), listener.ErrAuthorization, topic)
			s.GrantACLs(user, kmsg.ACLResourceTypeTopic, topic, kmsg.ACLOperationRead)
			assertStartFails(t, cluster, f.newConfig(topic), listener.ErrAuthorization, "Read on the group")
			s.GrantACLs(user, kmsg.ACLResourceTypeGroup, f.group, kmsg.ACLOperationRead)

			withoutRootCAs := cluster
			withoutRootCAs.TLS = s.TLS.Clone()
			withoutRootCAs.TLS.RootCAs = nil
			assertStartFails(t, withoutRootCAs, f.newConfig(topic), listener.ErrTLS, "RootCAs")

			for range 2 { // the second member validates the commit's leader epoch
				c, err := factory.NewConsumer(cluster).Container(f.newConfig(topic), acceptAll)
				if err != nil {
					t.Fatal(err)
				}
				m := &member{Container: c, t: t}
				m.startRun()
				f.FillTopic(topic, 1)
				f.WaitCommitted(f.group, topic)
				m.Stop()
				if err := m.waitForResult(); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

func TestInvalidConfig(t *testing.T) {
	t.Parallel()
	for expectedText, edit := range map[string]func(*consumer.Config){
		"no Group":    func(c *consumer.Config) { c.Group = "" },
		"exactly one": func(c *consumer.Config) { c.Pattern = "a" },
		`"a b"`:       func(c *consumer.Config) { c.Topics = []string{"a b"} },
		"Pattern:":    func(c *consumer.Config) { c.Topics, c.Pattern = nil, "(" },
		"t/-1": func(c *consumer.Config) {
			c.Topics, c.Partitions = nil, []listener.TopicPartition{{Topic: "t", Partition: -1}}
		},
		"Order 7":           func(c *consumer.Config) { c.Order = 7 },
		`"sticky"`:          func(c *consumer.Config) { c.Balance = "sticky" },
		"Start:":            func(c *consumer.Config) { c.Start = consumer.AtOffset(-2) },
		"MaxInFlight":       func(c *consumer.Config) { c.MaxInFlight = -1 },
		"CommitInterval":    func(c *consumer.Config) { c.CommitInterval = 5 },
		"HeartbeatInterval": func(c *consumer.Config) { c.HeartbeatInterval = time.Hour },
	} {
		config := consumer.Config{Group: "g", Topics: []string{"t"}}
		edit(&config)
		_, err := factory.NewConsumer(factory.Config{Brokers: []string{"127.0.0.1:1"}}).Container(config, acceptAll)
		if !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), expectedText) {
			t.Errorf("actual %v, expected a mention of %s", err, expectedText)
		}
	}
}
