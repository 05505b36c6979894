package consumer_test

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestThrottledFetchIsAProblemAndKeepsLag(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 10)
		var isLifted atomic.Bool
		f.Fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			f.Fake.KeepControl()
			resp := req.ResponseKind().(*kmsg.FetchResponse)
			resp.ThrottleMillis = 200
			return resp, nil, !isLifted.Load()
		})
		m := f.startMember(f.newConfig(topic), nil)
		m.waitForProblem(listener.Throttled)
		kafkatest.WaitUntil(t, "a lag of 10", func() bool { return m.Status().Lag[listener.TopicPartition{Topic: topic}] == 10 })
		isLifted.Store(true)
		f.WaitCommitted(f.group, topic)
		assertHandledOnce(t, 10, m)
	})
}

func TestQuotaLosesNoRecord(t *testing.T) {
	t.Parallel()
	for quota, value := range map[string]float64{"consumer_byte_rate": 50_000, "request_percentage": 0.01} {
		t.Run(quota, func(t *testing.T) {
			runOnEngines(t, func(t *testing.T, f *fixture) {
				if f.Fake != nil {
					t.Skip("only Apache Kafka enforces quotas")
				}
				const recordCount = 600
				topic, clientID := f.NewTopic(4), f.Name()
				f.SetClientQuota(clientID, quota, value)
				random := rand.NewChaCha8([32]byte{})
				for range recordCount / 20 {
					records := make([]*kgo.Record, 20)
					for i := range records {
						records[i] = &kgo.Record{Topic: topic, Partition: int32(i % 4), Value: make([]byte, 1000)}
						_, _ = random.Read(records[i].Value)
					}
					f.Produce(records...)
				}
				container, err := factory.NewConsumer(factory.Config{Brokers: f.Brokers, ClientID: clientID}).Container(f.newConfig(topic), acceptAll)
				if err != nil {
					t.Fatal(err)
				}
				m := &member{Container: container, t: t}
				m.startRun()
				if problem := m.waitForProblem(listener.Throttled); !strings.Contains(problem.String(), clientID) {
					t.Errorf("problem: %v", problem)
				}
				if quota == "request_percentage" { // heartbeats alone exceed it, so the broker empties every fetch
					f.SetClientQuota(clientID, quota, 100)
				}
				f.WaitCommitted(f.group, topic)
				if status := m.Status(); status.Totals.Accepted != recordCount || len(status.Problems) > 1 {
					t.Errorf("status: %+v", status)
				}
			})
		})
	}
}
