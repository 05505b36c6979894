package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/telemetry"
)

func TestTraceContextPropagatesToReply(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, r *fixture) {
		replies := r.NewTopic(1)
		r.Produce(r.newTracedRecord(1, "a"))
		stale := []listener.Header{{Key: "traceparent", Value: []byte("stale")}}
		stop := r.startContainer(listener.Reply[string, string]{
			Handle: func(context.Context, *listener.Record[string]) (string, error) { return "b", nil },
			To:     listener.Output[string]{Topic: replies, Headers: stale},
		})
		reply := r.Read(replies, 1)[0]
		stop()

		span := r.spans.GetSpans()[0]
		if span.Name != "process "+r.topic || span.SpanKind != trace.SpanKindConsumer || span.Parent.SpanID().String() != producerSpan ||
			len(span.Links) != 1 || span.Status.Code != codes.Unset {
			t.Errorf("the span is %+v", span)
		}
		expected := map[string]string{
			"messaging.system": "kafka", "messaging.operation.name": "process", "messaging.operation.type": "process",
			"messaging.consumer.group.name": r.group, "messaging.destination.name": r.topic,
			"messaging.destination.partition.id": "0", "messaging.kafka.offset": "0",
			"hark.listener.name": r.group, "hark.group.kind": r.groupType, "hark.attempt": "1", "hark.delivery.count": "1",
		}
		if actual := toAttributeMap(span.Attributes); !maps.Equal(actual, expected) {
			t.Errorf("its attributes are %v, expected %v", actual, expected)
		}
		actual := slices.Concat(headerValues(reply, "traceparent"), headerValues(reply, "baggage"))
		if expected := []string{fmt.Sprintf("00-%s-%s-01", formatTraceID(1), span.SpanContext.SpanID()), "tenant=blue"}; !slices.Equal(actual, expected) {
			t.Errorf("the reply has %q, expected %q", actual, expected)
		}
	})
}

func TestTraceContextPropagatesToRetriesAndDeadLetter(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, r *fixture) {
		original := r.newTracedRecord(7, "a")
		r.Produce(original)
		stop := r.startContainer(listener.Func[string](func(context.Context, *listener.Record[string]) error { return errors.New("no") }),
			listener.Attempts(2), listener.Backoff(time.Millisecond, time.Millisecond), listener.RetryTopics(time.Millisecond))
		deadLetter := r.Read(r.topic+"-dlt", 1)[0]
		stop()
		var names []string
		for _, span := range r.spans.GetSpans() {
			names = append(names, span.Name)
			if span.SpanContext.TraceID().String() != formatTraceID(7) || span.Status.Code != codes.Error {
				t.Errorf("a span is %+v", span)
			}
		}
		if first, second := "process "+r.topic, "process "+r.topic+"-retry"; !slices.Equal(names, []string{first, first, second, second}) {
			t.Errorf("the spans are %q", names)
		}
		if actual := headerValues(deadLetter, "traceparent"); !slices.Equal(actual, headerValues(original, "traceparent")) {
			t.Errorf("the dead letter has %q", actual)
		}
	})
}

func TestBatchSpanLinksToRecords(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, r *fixture) {
		malformed := &kgo.Record{Topic: r.topic, Headers: []kgo.RecordHeader{{Key: "traceparent", Value: []byte("\xff")}}}
		r.Produce(r.newTracedRecord(1, "a"), malformed, r.newTracedRecord(2, "b"))
		r.startContainer(listener.Batch[string](func(context.Context, []*listener.Record[string]) error { return nil }), listener.BatchLimits(3, 0, time.Minute))
		r.waitForSum("hark.records.settled", "accept", 3)
		span := r.spans.GetSpans()[0]
		var links []string
		for _, link := range span.Links {
			links = append(links, link.SpanContext.TraceID().String()+"@"+toAttributeMap(link.Attributes)["messaging.kafka.offset"])
		}
		if span.Parent.IsValid() || toAttributeMap(span.Attributes)["messaging.batch.message_count"] != "3" ||
			!slices.Equal(links, []string{formatTraceID(1) + "@0", formatTraceID(2) + "@2"}) {
			t.Errorf("the span is %+v", span)
		}
		r.waitForSum("hark.record.age", "", 3)
	})
}

func TestErrorTypesOmitPayload(t *testing.T) {
	const secret = "4111111111111111"
	runOnEachGroupType(t, func(t *testing.T, r *fixture) {
		r.Produce(r.newTracedRecord(1, "1"), r.newTracedRecord(2, "2"), r.newTracedRecord(3, "3"), r.newTracedRecord(4, secret), r.newTracedRecord(5, "5"))
		stop := r.startContainer(listener.Func[int8](func(ctx context.Context, record *listener.Record[int8]) error {
			switch record.Value {
			case 1:
				panic(secret)
			case 2:
				return ack.Permanent(fmt.Errorf("storing: %w", &fs.PathError{Op: secret, Err: fs.ErrNotExist}))
			case 3:
				<-ctx.Done()
			}
			return nil
		}), listener.Attempts(1), listener.TimeLimit(2*time.Second))
		r.waitForSum("hark.dead_letters", "", 4)
		r.waitForSum("hark.records.settled", "accept", 1)
		stop()

		// Counters keep their values after the container stops.
		for _, expected := range []struct {
			name, label string
			value       int64
		}{
			{"messaging.process.duration", "error.type=hark.Panic", 1},
			{"messaging.process.duration", "error.type=*fs.PathError", 1},
			{"messaging.process.duration", "error.type=hark.TimeLimit", 1},
			{"messaging.process.duration", "error.type=hark.DecodeError", 1},
			{"messaging.process.duration", "messaging.destination.name=" + r.topic, 5},
			{"messaging.client.consumed.messages", "messaging.consumer.group.name=" + r.group, 5},
			{"hark.records.settled", "reject", 4},
			{"hark.locks.lost", "", 0},
			{"hark.handlers.busy", "", -1},
		} {
			if actual := r.sumSeries(expected.name, expected.label); actual != expected.value {
				t.Errorf("%s{%s} is %d, expected %d", expected.name, expected.label, actual, expected.value)
			}
		}
		if r.sumSeries("hark.rebalances", "") < 1 || r.groupType == "consumer" && r.sumSeries("hark.commits", "") < 1 {
			t.Errorf("no rebalance or commit in %v", r.collectSeries())
		}
		for _, span := range r.spans.GetSpans() {
			if all := fmt.Sprint(span.Name, span.Status, toAttributeMap(span.Attributes), r.collectSeries()); strings.Contains(all, secret) || len(span.Events) > 0 {
				t.Errorf("telemetry holds a payload: %s %v", all, span.Events)
			}
		}
	})
}

func TestGaugesReflectContainerStatus(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, r *fixture) {
		r.config.StatusOnly = true
		held, release := context.WithCancel(t.Context())
		defer release()
		r.FillTopic(r.topic, 2)
		r.startContainer(listener.Explicit[string](func(_ context.Context, record *listener.Record[string], a ack.Acknowledgment) error {
			if record.Offset == 0 && record.DeliveryCount == 1 {
				return a.Release()
			}
			if record.Offset == 0 {
				return a.Accept()
			}
			<-held.Done()
			return a.Accept()
		}), listener.Concurrency(3), listener.StallAfter(100*time.Millisecond))
		r.waitForSum("hark.records.settled", "accept", 1)
		r.waitForSum("hark.records.settled", "release", 1)
		r.waitForSum("hark.records.redelivered", "", 1)
		r.waitForSum("hark.handlers.busy", "", 1)
		r.waitForSum("hark.handlers.limit", "", 3)
		r.waitForSum("hark.records.in_flight", "", 1)
		r.waitForSum("hark.listener.state", "running", 1)
		r.waitForSum("hark.listener.problems", "partition stalled", 1)
		if r.groupType == "consumer" || r.IsVersionAtLeast("4.2") {
			r.waitForSum("hark.lag", r.topic, 1)
		}
		release()
		r.waitForSum("hark.records.in_flight", "", 0)
		r.waitForSum("hark.listener.problems", "", 0)
		if len(r.spans.GetSpans()) > 0 || r.sumSeries("messaging.process.duration", "") != -1 {
			t.Error("StatusOnly traced or timed an attempt")
		}
	})
}

// manyTopicsSource is a source with a record, and a lag of 2, in 1,000 partitions of one topic and in 300 other topics.
type manyTopicsSource struct {
	source.Claim
	group string
}

func (f manyTopicsSource) Info() source.Info {
	return source.Info{Kind: "consumer", Group: f.group}
}
func (manyTopicsSource) Wake()                        {}
func (manyTopicsSource) Stop(context.Context)         {}
func (manyTopicsSource) Close(context.Context) error  { return nil }
func (manyTopicsSource) Settle(int, int, ack.Outcome) {}

func (f manyTopicsSource) Open(_ context.Context, sink source.Sink) (source.Feed, error) {
	for i := range int32(1300) {
		tp := listener.TopicPartition{Topic: fmt.Sprint("topic-", max(i-999, 0)), Partition: i}
		sink.SetLag(tp, 2)
		sink.Deliver(&source.Chunk{Records: []listener.Raw{{Topic: tp.Topic, Partition: i, Timestamp: time.Now()}}, Claim: f})
	}
	return f, nil
}

type numberedError int32

func (numberedError) Error() string       { return "no" }
func (n numberedError) ErrorType() string { return fmt.Sprint("type ", int32(n)) }

func TestLabelsAreBoundedAndOneOptionServesManyContainers(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	option := telemetry.Instrument(b.config)
	for _, group := range []string{"one", "two"} {
		b.runContainer(listener.New(source.Wiring{Source: manyTopicsSource{group: group}, Publisher: producer.NewPublisher(nil), Logger: zap.NewNop()},
			listener.Func[string](func(_ context.Context, r *listener.Record[string]) error {
				if r.Topic == "topic-0" {
					return ack.Permanent(numberedError(r.Partition))
				}
				return nil
			}), option, listener.OnFailure(listener.Discard)))
	}
	for _, label := range []string{"group.name=one", "group.name=two"} {
		b.waitForSum("hark.records.settled", label, 1300)
		b.waitForSum("messaging.process.duration", label, 1300)
		b.waitForSum("hark.lag", label, 2600)
	}
	counts := map[string]int{}
	for key := range b.collectSeries() {
		name, _, _ := strings.Cut(key, "{")
		counts[name]++
	}
	for name, n := range counts {
		if n > 2*(101+21) {
			t.Errorf("%s has %d series", name, n)
		}
	}
	topics := map[string]bool{}
	for _, span := range b.spans.GetSpans() {
		topics[toAttributeMap(span.Attributes)["messaging.destination.name"]] = true
		if span.Parent.IsValid() {
			t.Fatalf("a record with no trace context has the parent %v", span.Parent)
		}
	}
	if len(topics) != 301 {
		t.Errorf("the spans name %d topics", len(topics))
	}
}
