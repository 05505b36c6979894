package replay_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/admin/replay"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
)

// replayFixture is a source topic, its dead-letter topic and the configuration of a replay.
type replayFixture struct {
	*kafkatest.Cluster
	t          *testing.T
	topic      string
	config     replay.Config
	nextOffset int64 // the origin offset of the next dead letter
}

func newReplayFixture(t *testing.T, connect func(testing.TB) *kafkatest.Cluster) *replayFixture {
	t.Parallel()
	f := &replayFixture{Cluster: connect(t), t: t}
	f.topic = f.NewTopic(1)
	f.config = replay.Config{Topic: f.topic + "-dlt", Journal: f.topic + "-dlt-journal"}
	f.CreateTopic(f.config.Topic, 1)
	return f
}

func connectAnyCluster(t testing.TB) *kafkatest.Cluster { return kafkatest.New(t) }

// writeDeadLetters writes one batch of dead letters whose values have paddingBytes that do not compress.
func (f *replayFixture) writeDeadLetters(deadLetterCount, paddingBytes int) {
	var records []*kgo.Record
	for range deadLetterCount {
		padding := make([]byte, paddingBytes)
		_, _ = rand.NewChaCha8([32]byte{byte(f.nextOffset), byte(f.nextOffset >> 8)}).Read(padding)
		record := &kgo.Record{Topic: f.config.Topic, Value: strconv.AppendInt(padding, f.nextOffset, 10)}
		for _, h := range deadletter.BuildHeaders(nil, deadletter.Origin{Topic: f.topic, Offset: f.nextOffset}, deadletter.Failure{}) {
			record.Headers = append(record.Headers, h)
		}
		records = append(records, record)
		f.nextOffset++
	}
	f.Produce(records...)
}

// startReplay runs a copy of f.config in the background.
func (f *replayFixture) startReplay(ctx context.Context, opts ...kgo.Opt) <-chan error {
	f.t.Helper()
	opts = append(opts, kgo.SeedBrokers(f.Brokers...), kgo.MetadataMinAge(10*time.Millisecond))
	config, result := f.config, make(chan error, 1)
	go func() {
		_, err := replay.Run(ctx, config, opts...)
		result <- err
	}()
	return result
}

func (f *replayFixture) assertResult(result <-chan error, expected error) {
	f.t.Helper()
	if actual := kafkatest.ReceiveValue(f.t, "the end of a replay", result); !errors.Is(actual, expected) {
		f.t.Fatalf("the replay returned %v, expected %v", actual, expected)
	}
}

// assertTotalAfterReplay runs a replay, and counts the records of the source topic.
func (f *replayFixture) assertTotalAfterReplay(expected int, opts ...kgo.Opt) {
	f.t.Helper()
	f.assertResult(f.startReplay(f.t.Context(), opts...), nil)
	if actual := f.CountRecords(f.topic); actual != expected {
		f.t.Fatalf("the source topic has %d records, expected %d", actual, expected)
	}
}

// startBlockedReplay starts a replay with a short lock timeout, which blocks at the
// first record with no origin until unblock is called.
func (f *replayFixture) startBlockedReplay(opts ...kgo.Opt) (result <-chan error, unblock func()) {
	released, unblock := context.WithCancel(f.t.Context())
	blocked := make(chan struct{})
	original := f.config
	f.config.LockTimeout = 2 * time.Second
	f.config.OnSkip = func(*dlt.Record, string) {
		close(blocked)
		<-released.Done()
	}
	result = f.startReplay(f.t.Context(), opts...)
	f.config = original
	kafkatest.ReceiveValue(f.t, "the replay to block", blocked)
	return result, unblock
}

func TestConcurrentReplaysWriteEachDeadLetterOnce(t *testing.T) {
	f := newReplayFixture(t, connectAnyCluster)
	f.writeDeadLetters(2000, 0)
	var results []<-chan error
	for range 4 {
		results = append(results, f.startReplay(t.Context()))
	}
	for _, result := range results {
		f.assertResult(result, nil)
	}
	f.assertTotalAfterReplay(2000)
}

func TestHeartbeatsKeepTheLockOfASlowReplay(t *testing.T) {
	f := newReplayFixture(t, connectAnyCluster)
	f.writeDeadLetters(10, 0)
	f.FillTopic(f.config.Topic, 1)
	first, unblock := f.startBlockedReplay()

	waiting := make(chan string, 2)
	f.config.OnWait = func(host string) { waiting <- host }
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	second := f.startReplay(ctx)
	kafkatest.ReceiveValue(t, "the second replay to wait", waiting)
	f.Read(f.config.Journal, f.CountRecords(f.config.Journal)+8) // more heartbeats than fit in one lock timeout
	interrupt()
	f.assertResult(second, context.Canceled)

	unblock()
	f.assertResult(first, nil)
	f.assertTotalAfterReplay(10)
	if len(waiting) > 0 {
		t.Error("a replay waited for a released lock")
	}
}

func TestSupersededReplayWritesNothingMore(t *testing.T) {
	f := newReplayFixture(t, connectAnyCluster)
	f.writeDeadLetters(700, 0)
	f.FillTopic(f.config.Topic, 1)
	f.writeDeadLetters(700, 0)
	network := kafkatest.NewNetwork(t)
	first, unblock := f.startBlockedReplay(kgo.Dialer(network.Dial))
	network.Refuse()

	f.assertTotalAfterReplay(1400)
	network.Restore()
	unblock()
	f.assertResult(first, replay.ErrSuperseded)
	f.assertTotalAfterReplay(1400)
}

func TestReplayAcceptsNilCallbacks(t *testing.T) {
	f := newReplayFixture(t, connectAnyCluster)
	f.FillTopic(f.config.Topic, 1) // OnSkip
	f.writeDeadLetters(3, 0)       // OnTopic
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	f.config.OnSkip = func(*dlt.Record, string) { interrupt() }
	f.assertResult(f.startReplay(ctx), context.Canceled)
	f.config.OnSkip = nil
	f.assertTotalAfterReplay(3) // OnResume
}

func TestReplayRejectsInvalidJournalName(t *testing.T) {
	f := newReplayFixture(t, connectAnyCluster)
	for _, f.config.Journal = range []string{"", "a:b", f.config.Topic} {
		f.assertResult(f.startReplay(t.Context()), record.ErrConfig)
	}
}

func TestJournalSurvivesZeroTopicIDs(t *testing.T) {
	f := newReplayFixture(t, connectAnyCluster)
	f.CreateTopic(f.config.Journal, 1, "cleanup.policy=compact")
	mask := f.MaskTopicIDs(f.topic, f.config.Topic, f.config.Journal)
	for round, opts := range [][]kgo.Opt{{kgo.Dialer(mask.Dial)}, nil, {kgo.Dialer(mask.Dial)}} {
		f.writeDeadLetters(5, 0)
		f.assertTotalAfterReplay(5*(round+1), opts...)
	}

	f.DeleteTopic(f.config.Topic)
	f.CreateTopic(f.config.Topic, 1)
	f.writeDeadLetters(2, 0)
	mask.SetTopics(f.config.Topic)
	f.assertTotalAfterReplay(17, kgo.Dialer(mask.Dial))
}

func TestReplayUnderQuotas(t *testing.T) {
	f := newReplayFixture(t, kafkatest.NewReal)
	for range 55 {
		f.writeDeadLetters(10, 1000)
	}
	clientID := f.Name()
	f.SetClientQuota(clientID, "consumer_byte_rate", 60_000)
	f.SetClientQuota(clientID, "producer_byte_rate", 45_000)
	concurrent := f.startReplay(t.Context(), kgo.ClientID(clientID))
	f.assertTotalAfterReplay(550, kgo.ClientID(clientID))
	f.assertResult(concurrent, nil)
}
