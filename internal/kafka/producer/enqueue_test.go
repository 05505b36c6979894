package producer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// testObserver fails its test if it is called after Complete.
type testObserver struct {
	t           *testing.T
	result      chan error
	retries     chan error // has the first
	isCancelled atomic.Bool
	isComplete  atomic.Bool
}

func enqueueMessage(t *testing.T, p source.Publisher, m record.Message) *testObserver {
	t.Helper()
	o := &testObserver{t: t, result: make(chan error, 2), retries: make(chan error, 1)}
	assertNoError(t, p.Enqueue(t.Context(), m, o))
	return o
}

func enqueueText(t *testing.T, p source.Publisher, topic, value string) *testObserver {
	t.Helper()
	return enqueueMessage(t, p, record.Message{Topic: topic, Key: []byte("key"), Value: []byte(value)})
}

func (o *testObserver) IsCancelled() bool { return o.isCancelled.Load() }

func (o *testObserver) ObserveRetry(_ string, err error) {
	if o.isComplete.Load() {
		o.t.Error("ObserveRetry was called after Complete")
	}
	if len(o.retries) == 0 {
		o.retries <- err
	}
}

func (o *testObserver) Complete(err error) {
	if o.isComplete.Swap(true) {
		o.t.Error("Complete was called twice")
	}
	o.result <- err
}

func (o *testObserver) waitForResult() error {
	return kafkatest.ReceiveValue(o.t, "a result", o.result)
}
func (o *testObserver) waitForRetry() error { return kafkatest.ReceiveValue(o.t, "a retry", o.retries) }

func assertTopicValues(t *testing.T, c *kafkatest.Cluster, topic string, expected ...string) {
	t.Helper()
	if actual := kafkatest.Values(c.Read(topic, len(expected))); !slices.Equal(actual, expected) {
		t.Errorf("the topic holds %.12q, expected %.12q", actual, expected)
	}
}

func TestEnqueueWritesOnceAndInOrderUnderFaults(t *testing.T) {
	t.Parallel()
	c, network, random := kafkatest.New(t), kafkatest.NewNetwork(t), rand.New(rand.NewPCG(1, 2))
	partitionCount := 5
	if c.Fake != nil { // kfake keeps one epoch for all partitions of a producer, so it fences a retry on another
		partitionCount = 1
	}
	topic, p := c.NewTopic(partitionCount, "max.message.bytes=10000"), newPublisher(t, c.Brokers, kgo.Dialer(network.Dial))
	expected := map[string][]string{}
	var accepted, refused []*testObserver
	for i := range 3000 {
		key := strconv.Itoa(random.IntN(20))
		m := record.Message{Topic: topic, Key: []byte(key), Value: []byte(strconv.Itoa(i))}
		if random.IntN(300) == 0 {
			m.Value = generateRandomBytes(12_000)
			refused = append(refused, enqueueMessage(t, p, m))
			continue
		}
		expected[key], accepted = append(expected[key], string(m.Value)), append(accepted, enqueueMessage(t, p, m))
		if i%100 != 99 {
			continue
		}
		kafkatest.WaitUntil(t, "progress", accepted[len(accepted)-60].isComplete.Load)
		switch fault := random.IntN(4); {
		case fault == 0 && c.Fake != nil:
			codes := []*kerr.Error{kerr.NotLeaderForPartition, kerr.NotEnoughReplicas, kerr.TopicAuthorizationFailed}
			c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Err: codes[random.IntN(len(codes))], Count: 2})
		case fault == 1:
			network.DeliverProduceLate(20 * time.Millisecond)
		default:
			network.CloseConnections()
		}
	}
	for _, o := range accepted {
		assertNoError(t, o.waitForResult())
	}
	for _, o := range refused {
		assertError(t, o.waitForResult(), record.ErrTooLarge, topic)
	}
	actual := map[string][]string{}
	for _, r := range c.Read(topic, len(accepted)) {
		actual[string(r.Key)] = append(actual[string(r.Key)], string(r.Value))
	}
	for key := range expected {
		if !slices.Equal(actual[key], expected[key]) {
			t.Fatalf("key %s has %v, expected %v", key, actual[key], expected[key])
		}
	}
}

func TestEnqueueWaitsForMissingTopicAndDropsCancelledMessages(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, other, p := c.Name(), c.NewTopic(1), newPublisher(t, c.Brokers)
	first, cancelled, last := enqueueText(t, p, topic, "first"), enqueueText(t, p, topic, "cancelled"), enqueueText(t, p, topic, "last")
	assertError(t, last.waitForRetry(), source.ErrTopicMissing, topic)
	assertNoError(t, enqueueText(t, p, other, "unaffected").waitForResult())
	cancelled.isCancelled.Store(true)
	if err := cancelled.waitForResult(); !errors.Is(err, context.Canceled) || errors.Is(err, record.ErrOutcomeUnknown) {
		t.Errorf("the cancelled message has the result %v", err)
	}
	c.CreateTopic(topic, 3)
	assertNoError(t, errors.Join(first.waitForResult(), last.waitForResult()))
	assertTopicValues(t, c, topic, "first", "last")
}

// The broker has the cancelled batch, so reusing its sequence number would lose the next as a duplicate.
func TestMessageAfterACancelledBatchWithUnknownOutcomeIsWritten(t *testing.T) {
	t.Parallel()
	c, network := kafkatest.New(t), kafkatest.NewNetwork(t)
	topic, p := c.NewTopic(1), newPublisher(t, c.Brokers, kgo.Dialer(network.Dial))
	assertNoError(t, enqueueText(t, p, topic, "first").waitForResult())
	var isResponseLost atomic.Bool
	s := p.(*publisher).session.Load()
	router := s.conn.Router
	s.conn.Router = func(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
		resp, err := router(ctx, broker, req)
		if req.Key() == kmsg.Produce.Int16() && isResponseLost.Load() {
			return nil, errors.New("the response is lost")
		}
		return resp, err
	}
	isResponseLost.Store(true)
	cancelled := enqueueText(t, p, topic, "cancelled")
	c.Read(topic, 2)
	cancelled.isCancelled.Store(true)
	assertError(t, cancelled.waitForResult(), record.ErrOutcomeUnknown, topic)
	kafkatest.WaitUntil(t, "an empty buffer", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.topics[topic].pendingBytes == 0
	})
	isResponseLost.Store(false)
	assertNoError(t, enqueueText(t, p, topic, "last").waitForResult())
	assertTopicValues(t, c, topic, "first", "cancelled", "last")
}

func TestExhaustedEpochIsReplacedByANewProducerID(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, p := c.NewTopic(1), newPublisher(t, c.Brokers)
	assertNoError(t, enqueueText(t, p, topic, "first").waitForResult())
	s := p.(*publisher).session.Load()
	s.mu.Lock()
	s.producer.epoch = math.MaxInt16 - 1
	s.producer.bumpEpoch()
	s.mu.Unlock()
	assertNoError(t, enqueueText(t, p, topic, "second").waitForResult())
	if rs := c.Read(topic, 2); rs[0].ProducerID == rs[1].ProducerID || rs[1].ProducerID < 0 {
		t.Errorf("the producer IDs are %d and %d", rs[0].ProducerID, rs[1].ProducerID)
	}
}

func TestEnqueueBlocksWhileTheBufferIsFull(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, other, p := c.Name(), c.NewTopic(1), newPublisher(t, c.Brokers)
	large := enqueueMessage(t, p, record.Message{Topic: topic, Value: make([]byte, maxPendingBytes)})
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	assertError(t, p.Enqueue(ctx, record.Message{Topic: topic}, nil), context.DeadlineExceeded, topic)
	assertNoError(t, enqueueText(t, p, other, "unaffected").waitForResult())

	time.AfterFunc(20*time.Millisecond, func() { large.isCancelled.Store(true) })
	pending := enqueueText(t, p, topic, "pending")
	if !large.isCancelled.Load() {
		t.Error("Enqueue returned while the buffer was full")
	}
	p.Close()
	if !pending.isComplete.Load() {
		t.Fatal("Close returned before it completed a pending message")
	}
	assertError(t, pending.waitForResult(), record.ErrClosed, topic)
}

func TestMessagesOfARemovedPartitionAreRoutedAgain(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, p := c.NewTopic(3), newPublisher(t, c.Brokers)
	m := record.Message{Topic: topic, Partition: new(int32(2)), Value: []byte("value"), Headers: []record.Header{{Key: "null"}, {Key: "empty", Value: []byte{}}}}
	assertNoError(t, p.Publish(t.Context(), m))
	c.DeleteTopic(topic)
	c.CreateTopic(topic, 1)
	assertNoError(t, p.Publish(t.Context(), m))
	if r := c.Read(topic, 1)[0]; r.Key != nil || string(r.Value) != "value" || r.Headers[0].Value != nil || r.Headers[1].Value == nil {
		t.Errorf("actual %#v", r)
	}
}

func TestMessagesWithoutAKeyAreSpreadOverPartitions(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, p := c.NewTopic(3), newPublisher(t, c.Brokers)
	var observers []*testObserver
	for range 100 {
		observers = append(observers, enqueueMessage(t, p, record.Message{Topic: topic, Value: make([]byte, stickyBytes)}))
	}
	for _, o := range observers {
		assertNoError(t, o.waitForResult())
	}
	if offsets := c.EndOffsets(topic); min(offsets[0], offsets[1], offsets[2]) == 0 {
		t.Errorf("the end offsets are %v", offsets)
	}
}

func TestCompressionFollowsClientOptions(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	for expected, opts := range map[kgo.CompressionCodecType][]kgo.Opt{
		kgo.CodecSnappy: nil,
		kgo.CodecNone:   {kgo.ProducerBatchCompression(kgo.NoCompression())},
		kgo.CodecLz4:    {kgo.ProducerBatchCompression(kgo.Lz4Compression())},
	} {
		topic := c.NewTopic(1)
		assertNoError(t, newPublisher(t, c.Brokers, opts...).Publish(t.Context(), record.Message{Topic: topic, Value: fmt.Appendf(nil, "%01000d", 0)}))
		if actual := c.Read(topic, 1)[0].Attrs.CompressionType(); actual != uint8(expected) {
			t.Errorf("codec %d, expected %d", actual, expected)
		}
	}
}
