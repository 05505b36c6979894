package producer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// newInterceptedPublisher passes each response for key through intercept, whose error replaces it.
func newInterceptedPublisher(t *testing.T, c *kafkatest.Cluster, key kmsg.Key, intercept func(context.Context, kmsg.Response) error) source.Publisher {
	p := NewEnginePublisher(func() (Connection, error) {
		client, settings, err := NewClient(nil, []kgo.Opt{kgo.SeedBrokers(c.Brokers...)})
		if err != nil {
			return Connection{}, err
		}
		router := func(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
			resp, err := kafka.NewRouter(client)(ctx, broker, req)
			if err == nil && req.Key() == key.Int16() {
				err = intercept(ctx, resp)
			}
			return resp, err
		}
		return Connection{Router: router, Close: client.Close, Settings: settings}, nil
	})
	t.Cleanup(p.Close)
	return p
}

func TestRequestedPartitionIsUsedAsSoonAsItExists(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, p := c.NewTopic(1), newPublisher(t, c.Brokers)
	assertNoError(t, enqueueText(t, p, topic, "before").waitForResult())
	c.AddPartitions(topic, 2)
	added := enqueueMessage(t, p, record.Message{Topic: topic, Partition: new(int32(2))})
	assertNoError(t, added.waitForResult())
	if offsets := c.EndOffsets(topic); offsets[2] != 1 {
		t.Errorf("the end offsets are %v, expected 1 for partition 2", offsets)
	}
}

func TestMissingPartitionWaitsForMetadataOnceAndKeepsOrder(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	var isMetadataBlocked atomic.Bool
	topic, p := c.NewTopic(1), newInterceptedPublisher(t, c, kmsg.Metadata, func(ctx context.Context, _ kmsg.Response) error {
		if isMetadataBlocked.Load() {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	assertNoError(t, enqueueText(t, p, topic, "first").waitForResult())
	m := record.Message{Topic: topic, Partition: new(int32(5)), Value: []byte("missing")}
	missing, later := enqueueMessage(t, p, m), enqueueText(t, p, topic, "later")
	assertNoError(t, errors.Join(missing.waitForResult(), later.waitForResult()))
	isMetadataBlocked.Store(true)
	assertNoError(t, enqueueMessage(t, p, m).waitForResult())
	assertTopicValues(t, c, topic, "first", "missing", "later", "missing")
}

func TestMissingPartitionIsUsedOnceItIsAdded(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, p := c.NewTopic(1), newPublisher(t, c.Brokers)
	m := record.Message{Topic: topic, Partition: new(int32(1))}
	assertNoError(t, p.Publish(t.Context(), m))
	c.AddPartitions(topic, 1)
	kafkatest.WaitUntil(t, "a record in the added partition", func() bool {
		assertNoError(t, p.Publish(t.Context(), m))
		return c.EndOffsets(topic)[1] > 0
	})
}

func TestTLSAlertAfterAnAppendLosesNoLaterMessage(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	var hasAlert atomic.Bool
	topic, p := c.NewTopic(1), newInterceptedPublisher(t, c, kmsg.Produce, func(context.Context, kmsg.Response) error {
		if hasAlert.Load() {
			const internalError = 80
			return &net.OpError{Op: "remote error", Err: tls.AlertError(internalError)}
		}
		return nil
	})
	assertNoError(t, enqueueText(t, p, topic, "first").waitForResult())
	hasAlert.Store(true)
	assertError(t, p.Publish(t.Context(), record.Message{Topic: topic, Value: []byte("unknown")}), record.ErrOutcomeUnknown, topic)
	hasAlert.Store(false)
	assertNoError(t, enqueueText(t, p, topic, "last").waitForResult())
	assertTopicValues(t, c, topic, "first", "unknown", "last")
}

func TestRejectionOfARetryKeepsTheUnknownOutcome(t *testing.T) {
	t.Parallel()
	for name, codes := range map[string][]*kerr.Error{
		"rejection":                    {kerr.InvalidRecord},
		"sequence error and rejection": {kerr.OutOfOrderSequenceNumber, kerr.InvalidRecord},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.New(t)
			var responseCount atomic.Int32
			topic, p := c.NewTopic(1), newInterceptedPublisher(t, c, kmsg.Produce, func(_ context.Context, resp kmsg.Response) error {
				retryIndex := int(responseCount.Add(1)) - 2
				if retryIndex < 0 {
					return io.EOF
				}
				resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode = codes[min(retryIndex, len(codes)-1)].Code
				return nil
			})
			err := enqueueText(t, p, topic, "value").waitForResult()
			assertError(t, err, record.ErrRefused, topic)
			assertError(t, err, record.ErrOutcomeUnknown, topic)
		})
	}
}

func TestMessageCancelledBeforeItsRequestIsNotSent(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, p := c.NewTopic(1), newPublisher(t, c.Brokers)
	assertNoError(t, enqueueText(t, p, topic, "first").waitForResult())
	cancelled := &testObserver{t: t, result: make(chan error, 2), retries: make(chan error, 1)}
	cancelled.isCancelled.Store(true)
	assertNoError(t, p.Enqueue(t.Context(), record.Message{Topic: topic, Value: []byte("cancelled")}, cancelled))
	assertNoError(t, enqueueText(t, p, topic, "last").waitForResult())
	if err := cancelled.waitForResult(); !errors.Is(err, context.Canceled) || errors.Is(err, record.ErrOutcomeUnknown) {
		t.Errorf("the cancelled message has the result %v", err)
	}
	assertTopicValues(t, c, topic, "first", "last")
}
