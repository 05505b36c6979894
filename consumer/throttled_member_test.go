package consumer_test

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// countRequestsWithKey counts the requests with key that the embedded broker gets from now on.
func (f *fixture) countRequestsWithKey(key kmsg.Key) *atomic.Int32 {
	count := new(atomic.Int32)
	f.Fake.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		count.Add(1)
		return nil, nil, false
	})
	return count
}

func TestFetchThrottleDelaysFetchesButNotHeartbeatsOrLeave(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		if err := f.Fake.MoveTopicPartition(topic, 0, f.Fake.CoordinatorFor(f.group)); err != nil {
			t.Fatal(err)
		}
		f.FillTopic(topic, 1)
		m := f.startMember(f.longSessionConfig(consumer.Range, topic), nil)
		f.WaitCommitted(f.group, topic)
		var fetchCount atomic.Int32
		f.Fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			f.Fake.KeepControl()
			fetchCount.Add(1)
			resp := req.ResponseKind().(*kmsg.FetchResponse)
			resp.ThrottleMillis = int32(time.Hour.Milliseconds())
			return resp, nil, true
		})
		kafkatest.WaitUntil(t, "a throttled fetch", func() bool { return fetchCount.Load() > 0 })
		heartbeatCount := f.countRequestsWithKey(kmsg.Heartbeat)
		kafkatest.WaitUntil(t, "20 heartbeats", func() bool { return heartbeatCount.Load() >= 20 })
		m.stopAndWait()
		f.assertMemberCount(0)
		if count := fetchCount.Load(); count != 1 {
			t.Errorf("%d fetches were sent during the throttle time", count-1)
		}
	})
}

func TestMembershipSurvivesFetchThrottleLongerThanSessionTimeout(t *testing.T) {
	runOnEnginesWith(t, kafkatest.New, func(t *testing.T, f *fixture) {
		if f.Fake != nil {
			t.Skip("only Apache Kafka enforces quotas")
		}
		const recordCount = 34 // 340 KB: 7 s more than the quota allows in its 10 s window
		topic, clientID := f.NewTopic(1), f.Name()
		f.SetClientQuota(clientID, "consumer_byte_rate", 20_000)
		random := rand.NewChaCha8([32]byte{})
		for range recordCount {
			value := make([]byte, 10_000)
			_, _ = random.Read(value)
			f.Produce(&kgo.Record{Topic: topic, Value: value})
		}
		config := f.newConfig(topic)
		config.SessionTimeout = 3 * time.Second
		var handledCount, lostCount atomic.Int32
		config.OnLost = func(context.Context, []listener.TopicPartition) { lostCount.Add(1) }
		container, err := factory.NewConsumer(factory.Config{Brokers: f.Brokers, ClientID: clientID}).Container(config,
			listener.Func[[]byte](func(context.Context, *listener.Raw) error {
				handledCount.Add(1)
				return nil
			}))
		if err != nil {
			t.Fatal(err)
		}
		m := &member{Container: container, t: t}
		m.startRun()
		f.WaitCommitted(f.group, topic)
		if joinCount := m.Status().Totals.Rebalances; joinCount != 1 || lostCount.Load() != 0 || handledCount.Load() != recordCount {
			t.Errorf("%d joins, %d losses of membership and %d records, expected 1, 0 and %d", joinCount, lostCount.Load(), handledCount.Load(), recordCount)
		}
		m.Stop()
		if err := m.waitForResult(); err != nil {
			t.Fatal(err)
		}
		f.assertMemberCount(0)
	})
}

func TestStopUnderRequestQuotaLeavesGroup(t *testing.T) {
	runOnBalances(t, kafkatest.New, []consumer.Balance{consumer.Cooperative, consumer.Range}, func(t *testing.T, f *fixture, balance consumer.Balance) {
		if f.Fake != nil {
			t.Skip("only Apache Kafka enforces quotas")
		}
		clientID := f.Name()
		container, err := factory.NewConsumer(factory.Config{Brokers: f.Brokers, ClientID: clientID}).Container(f.longSessionConfig(balance, f.NewTopic(1)), acceptAll)
		if err != nil {
			t.Fatal(err)
		}
		m := &member{Container: container, t: t}
		m.startRun()
		m.waitForAssignment(1)
		f.SetClientQuota(clientID, "request_percentage", 0.0001)
		m.waitForProblem(listener.Throttled)
		m.Stop()
		_ = m.waitForResult() // the final commit may time out
		f.assertMemberCount(0)
	})
}
