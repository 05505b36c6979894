package factory_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
)

func isOutputFailing(c *listener.Container) bool {
	return slices.ContainsFunc(c.Status().Problems, func(p listener.Problem) bool { return p.Cause == listener.OutputFailing })
}

func newTextSender(s *fixture, topic string) *listener.Sender[string] {
	s.t.Helper()
	return newTypedSender(s, listener.Output[string]{Topic: topic})
}

func newTypedSender[T any](s *fixture, to listener.Output[T]) *listener.Sender[T] {
	s.t.Helper()
	sender, err := factory.NewSender(s.cluster, to)
	s.requireNoError(err)
	s.t.Cleanup(sender.Close)
	return sender
}

func TestSendAsyncKeepsOrderAndFlushReportsEachFailureOnce(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	topic, values := s.NewTopic(1, "max.message.bytes=10000"), formatSequence(2000)
	sender := newTextSender(s, topic)
	var oversized, last *listener.SendResult
	for i, value := range values {
		if i == 1000 {
			oversized = sender.SendAsync(t.Context(), newIncompressibleString(40<<10))
		}
		last = sender.SendAsync(t.Context(), value)
	}
	if err := sender.Flush(t.Context()); !errors.Is(err, listener.ErrTooLarge) {
		t.Errorf("Flush returned %v", err)
	}
	if count := s.CountRecords(topic); count != len(values) {
		t.Errorf("%d records are written after Flush, expected %d", count, len(values))
	}
	s.requireNoError(sender.Flush(t.Context()))
	s.requireNoError(last.Wait(t.Context()))
	if err := oversized.Wait(t.Context()); !errors.Is(err, listener.ErrTooLarge) {
		t.Errorf("Wait returned %v", err)
	}
	assertTopicValues(t, s.Cluster, topic, values...)
}

func TestSendBatchNamesFailedValues(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	topic := s.NewTopic(1, "max.message.bytes=10000")
	sender, err := factory.NewSender(s.cluster, listener.Output[string]{Topic: topic, Encoder: func(_ context.Context, _ *listener.Message, v string) ([]byte, error) {
		if v == "invalid" {
			return nil, errDownstream
		}
		return []byte(v), nil
	}})
	s.requireNoError(err)
	defer sender.Close()

	err = sender.SendBatch(t.Context(), []string{"a", "invalid", "b", newIncompressibleString(40 << 10), "c"})
	batchErr, ok := errors.AsType[*listener.SendBatchError](err)
	if !ok || len(batchErr.Unwrap()) != 2 || !errors.Is(batchErr.Errors[1], errDownstream) || !errors.Is(batchErr.Errors[3], listener.ErrTooLarge) {
		t.Fatalf("SendBatch returned %v", err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := sender.SendBatch(cancelled, []string{"x", "y"}); !errors.Is(err, context.Canceled) || errors.Is(err, listener.ErrOutcomeUnknown) {
		t.Errorf("SendBatch with a cancelled context returned %v", err)
	}
	s.requireNoError(sender.SendBatch(t.Context(), nil))
	s.requireNoError(sender.Flush(t.Context()))
	assertTopicValues(t, s.Cluster, topic, "a", "b", "c")
}

func TestSenderCloseWritesPendingMessagesAndLogsFailures(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	core, logs := observer.New(zap.ErrorLevel)
	s.cluster.Logger = zap.New(core)
	sender, missing, values := newTextSender(s, s.topic), newTextSender(s, s.Name()), formatSequence(100)
	for _, value := range values {
		sender.SendAsync(t.Context(), value)
		missing.SendAsync(t.Context(), value)
	}
	sender.Close()
	missing.Close()
	assertTopicValues(t, s.Cluster, s.topic, values...)
	var failureCount int64
	for _, entry := range logs.All() {
		failureCount += entry.ContextMap()["count"].(int64)
	}
	if failureCount != 100 || logs.Len() > 2 {
		t.Errorf("%d failures in %d log entries, expected 100 in at most 2", failureCount, logs.Len())
	}
	if err := sender.SendAsync(t.Context(), "late").Wait(t.Context()); !errors.Is(err, listener.ErrClosed) {
		t.Errorf("SendAsync after Close returned %v", err)
	}
}

func TestSendAsyncEndsAfterDeliveryTimeout(t *testing.T) {
	t.Parallel()
	s, network := newFixture(t, "consumer"), kafkatest.NewNetwork(t)
	s.cluster.Options = []kgo.Opt{kgo.Dialer(network.Dial), kgo.RecordDeliveryTimeout(time.Second), kgo.RequestRetries(1)}
	network.Refuse()
	sender := newTextSender(s, s.topic)
	result := sender.SendAsync(t.Context(), "expired")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := errors.Join(result.Wait(cancelled), sender.Flush(cancelled)); !errors.Is(err, listener.ErrOutcomeUnknown) || !errors.Is(err, context.Canceled) {
		t.Errorf("with a cancelled context: %v", err)
	}
	if err := result.Wait(t.Context()); !errors.Is(err, listener.ErrUnreachable) {
		t.Errorf("Wait returned %v", err)
	}
}

func TestSendOptionsSetPartitionTimestampAndDueTime(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	topic, timestamp := s.NewTopic(3), time.Now().Add(-time.Hour)
	sender, due := newTextSender(s, topic), time.Now().Add(time.Hour).Truncate(time.Millisecond)
	for _, offset := range []time.Duration{0, -time.Minute, time.Minute} {
		sender.SendAsync(t.Context(), strconv.FormatInt(timestamp.Add(offset).UnixMilli(), 10),
			listener.WithPartition(2), listener.WithTimestamp(timestamp.Add(offset)), listener.NotBefore(due))
	}
	s.requireNoError(sender.Flush(t.Context()))
	for name, option := range map[string]listener.SendOption{
		"a negative timestamp": listener.WithTimestamp(time.UnixMilli(-1)),
		"a distant due time":   listener.NotBefore(due.AddDate(11, 0, 0)),
		"a malformed header":   listener.WithHeader(listener.NotBeforeHeader, []byte("tomorrow")),
	} {
		if err := sender.Send(t.Context(), "refused", option); !errors.Is(err, listener.ErrRefused) {
			t.Errorf("%s: Send returned %v", name, err)
		}
	}
	for _, r := range s.Read(topic, 3) {
		if r.Partition != 2 || strconv.FormatInt(r.Timestamp.UnixMilli(), 10) != string(r.Value) || findHeader(r, listener.NotBeforeHeader) != strconv.FormatInt(due.UnixMilli(), 10) {
			t.Errorf("actual %+v", r)
		}
	}
}

func TestBrokerRefusesOnlyTheMessageWithAFutureTimestamp(t *testing.T) {
	t.Parallel()
	kafkatest.NewReal(t)
	s := newFixture(t, "consumer")
	sender := newTextSender(s, s.topic)
	sender.SendAsync(t.Context(), "before")
	refused := sender.SendAsync(t.Context(), "future", listener.WithTimestamp(time.Now().AddDate(1, 0, 0)))
	s.requireNoError(sender.Send(t.Context(), "after"))
	if err := refused.Wait(t.Context()); !errors.Is(err, listener.ErrRefused) {
		t.Errorf("Wait returned %v", err)
	}
	assertTopicValues(t, s.Cluster, s.topic, "before", "after")
}

func TestRecordIsAcceptedOnlyOnceItsAsynchronousMessagesAreWritten(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		output := s.Name()
		sender, sent := newTextSender(s, output), s.sendValues("a", "oversized", "b")
		var callCount atomic.Int32
		l := s.startWatchedListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
			value, _ := replyInUpperCase(ctx, r)
			sender.SendAsync(ctx, value)
			callCount.Add(1)
			return nil
		}))
		kafkatest.WaitUntil(t, "failing writes", func() bool { return callCount.Load() == 3 && isOutputFailing(l.Container) })
		if totals := l.Container.Status().Totals; totals.Accepted+totals.Rejected > 0 {
			t.Fatalf("with no output topic: %+v", totals)
		}
		s.CreateTopic(output, 1, "max.message.bytes=10000")
		if r := l.WaitDeadLetter(sent[1]); !errors.Is(r.Err, listener.ErrTooLarge) {
			t.Errorf("the result is %v", r)
		}
		s.waitUntilSettled("oversized")
		assertSameItems(t, kafkatest.Values(s.Read(output, 2)), "A", "B")
		if callCount.Load() != 3 || isOutputFailing(l.Container) {
			t.Errorf("%d calls, and the problems %v", callCount.Load(), l.Container.Status().Problems)
		}
	})
}

func TestListenerTestCapturesAsynchronousMessages(t *testing.T) {
	t.Parallel()
	cluster := factory.Config{Brokers: []string{"127.0.0.1:9092"}, Options: []kgo.Opt{kgo.Dialer(newRefusingNetwork(t).Dial)}}
	sender, err := factory.NewSender(cluster, listener.Output[string]{Topic: "events"})
	requester, requesterErr := factory.NewRequester[string, string](cluster, listener.Output[string]{Topic: "requests"})
	if err := errors.Join(err, requesterErr); err != nil {
		t.Fatal(err)
	}
	defer sender.Close()
	defer requester.Close()
	result := listenertest.Handle(t, listener.Func[string](func(ctx context.Context, _ *textRecord) error {
		if _, err := requester.Call(ctx, "request"); !errors.Is(err, listener.ErrUnsupported) {
			t.Errorf("Call returned %v", err)
		}
		sender.SendAsync(ctx, "async", listener.WithPartition(4))
		return errors.Join(sender.SendBatch(ctx, []string{"first", "second"}), sender.Flush(ctx))
	}), listener.Message{})
	var values []string
	for _, m := range result.Published {
		values = append(values, string(m.Value))
	}
	if result.Err != nil || !slices.Equal(values, []string{"request", "async", "first", "second"}) || *result.Published[1].Partition != 4 {
		t.Errorf("published %q with the result %v", values, result)
	}
}

func newRefusingNetwork(t *testing.T) *kafkatest.Network {
	network := kafkatest.NewNetwork(t)
	network.Refuse()
	return network
}
