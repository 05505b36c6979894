package batch

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// openTestSession opens the default store on a topic of its own, and stores plan.
func openTestSession(t *testing.T, c *kafkatest.Cluster, plan Plan, opts ...kgo.Opt) (s *session, topic string) {
	t.Helper()
	topic = c.NewTopic(1, "cleanup.policy=compact")
	job, err := New(Config{Name: plan.Job, Topics: []string{"orders"}, StateTopic: topic},
		engine.Cluster{Options: append(opts, kgo.SeedBrokers(c.Brokers...)), Logger: zap.NewNop()})
	if err == nil {
		s, err = openSession(t.Context(), job.config, job.cluster)
	}
	if err == nil {
		t.Cleanup(s.releaseResources)
		err = s.store.Create(t.Context(), plan)
	}
	if err != nil {
		t.Fatal(err)
	}
	return s, topic
}

// saveAndVerify moves the first n partitions to offset, and checks that the store has that.
func saveAndVerify(t *testing.T, s *session, plan Plan, n int, offset int64) {
	t.Helper()
	moves := make([]Move, n)
	for p := range moves {
		moves[p] = Move{TopicPartition: listener.TopicPartition{Topic: "orders", Partition: int32(p)}, To: Checkpoint{Offset: offset}}
	}
	err := s.store.Save(t.Context(), plan, moves, func(context.Context) error { return nil })
	if err == nil {
		err = s.defaultStore.awaitCheckpoint(t.Context(), moves[n-1].TopicPartition)
	}
	if err != nil {
		t.Fatal(err)
	}
	stored, checkpoints, err := s.store.Load(t.Context(), plan.Job)
	if err != nil || stored != plan {
		t.Fatalf("the loaded plan differs, with %d bytes: %v", len(stored.Range), err)
	}
	for _, m := range moves {
		if actual := checkpoints[m.TopicPartition]; actual != m.To {
			t.Fatalf("%v is at %v, expected %v", m.TopicPartition, actual, m.To)
		}
	}
}

func TestStateLargerThanBrokerBatchLimit(t *testing.T) {
	t.Parallel()
	const partitions = 40_000
	ranges := make([]string, partitions)
	for p := range ranges {
		ranges[p] = fmt.Sprintf(`{"start":%d,"end":%d}`, 1_000_000+p, 2_000_000+7*p)
	}
	plan := Plan{"job", "id", "[" + strings.Join(ranges, ",") + "]"}
	s, _ := openTestSession(t, kafkatest.New(t), plan)
	saveAndVerify(t, s, plan, partitions, 5)
	if err := s.store.Reset(t.Context(), plan.Job); err != nil {
		t.Fatal(err)
	}
	if stored, _, err := s.store.Load(t.Context(), plan.Job); err != nil || stored.ID != "" || len(s.defaultStore.state.liveKeys) > 0 {
		t.Errorf("plan %q or some keys remain after a reset: %v", stored.ID, err)
	}
}

func TestStateTopicWithASmallBatchLimit(t *testing.T) {
	t.Parallel()
	c, plan := kafkatest.NewReal(t), Plan{"job", "id", "{}"}
	s, topic := openTestSession(t, c, plan)
	c.SetTopicConfig(topic, "max.message.bytes=1000")
	saveAndVerify(t, s, plan, 100, 5)
	var randomText strings.Builder
	for range 200 {
		randomText.WriteString(uuid.NewString())
	}
	err := s.store.Create(t.Context(), Plan{"job", "other", strconv.Quote(randomText.String())})
	if !isFatal(err) || !errors.Is(err, listener.ErrTooLarge) || !strings.Contains(err.Error(), "max.message.bytes") {
		t.Errorf("Create returned %v, expected a fatal ErrTooLarge", err)
	}
}

func TestCheckpointWritesFollowLeaderAndUseAcksAll(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewFake(t)
	var hasWeakAcks atomic.Bool
	c.Fake.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if req.(*kmsg.ProduceRequest).Acks != -1 {
			hasWeakAcks.Store(true)
		}
		return nil, nil, false
	})
	plan := Plan{"job", "id", "{}"}
	s, topic := openTestSession(t, c, plan, kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck()))
	for iteration := range int32(4) {
		if err := c.Fake.MoveTopicPartition(topic, 0, iteration%2); err != nil {
			t.Fatal(err)
		}
		saveAndVerify(t, s, plan, 3, int64(iteration+1))
	}
	if hasWeakAcks.Load() {
		t.Error("a write did not use acks=all")
	}
}

func TestLateCheckpointRequestIsNotWrittenAfterANewerOne(t *testing.T) {
	t.Parallel()
	c, network, plan := kafkatest.New(t), kafkatest.NewNetwork(t), Plan{"job", "id", "{}"}
	s, topic := openTestSession(t, c, plan, kgo.Dialer(network.Dial))
	delivered := network.DeliverProduceLate(500 * time.Millisecond)
	saveAndVerify(t, s, plan, 1, 1)
	saveAndVerify(t, s, plan, 1, 2)
	kafkatest.ReceiveValue(t, "the late request", delivered)
	// Compaction keeps the last record of a key.
	if values := kafkatest.Values(c.Read(topic, 3)); len(values) != 3 || !strings.Contains(values[2], `"offset":2`) {
		t.Errorf("the state topic holds %q", values)
	}
}
