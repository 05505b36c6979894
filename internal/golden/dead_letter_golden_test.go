package golden_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/telemetry"
)

var (
	stackMask   = regexp.MustCompile(`\\ngoroutine \d+ .*`)
	dueTimeMask = regexp.MustCompile(`retry_topic-backoff-timestamp "(\\x..|\\u....|\\U.{8}|\\.|[^\\\n]){2,6}"`)
	partKeyMask = regexp.MustCompile(`(?m)^key .*`) // readers use the part header, not the key

	errNoStock = errors.New("no stock")
)

func returnError(err error) listener.Func[[]byte] {
	return func(context.Context, *listener.Raw) error { return err }
}

func waitForCancellation(ctx context.Context, _ *listener.Raw) error {
	<-ctx.Done()
	return ctx.Err()
}

func settleWith(settle func(ack.Acknowledgment) error) listener.Explicit[[]byte] {
	return func(_ context.Context, _ *listener.Raw, a ack.Acknowledgment) error { return settle(a) }
}

// failureKinds has each way to fail a record, and the error.type of its first attempt.
var failureKinds = []struct {
	name, errorType string
	handler         listener.Handler
	options         []listener.Option
}{
	{"error", "*errors.errorString", returnError(errNoStock), nil},
	{"wrapped", "net.UnknownNetworkError", returnError(fmt.Errorf("dial: %w", net.UnknownNetworkError("x25"))), nil},
	{"joined", "*errors.joinError", returnError(errors.Join(errNoStock, net.UnknownNetworkError("x25"))), nil},
	{"permanent", "*errors.errorString", returnError(ack.Permanent(errNoStock)), nil},
	{"retry_after", "*errors.errorString", returnError(ack.RetryAfter(errNoStock, time.Millisecond)), nil},
	{"panic", "hark.Panic", listener.Func[[]byte](func(context.Context, *listener.Raw) error { panic("no stock") }), nil},
	{"decode", "hark.DecodeError", listener.Func[int](func(context.Context, *listener.Record[int]) error { return nil }), nil},
	{"time_limit", "hark.TimeLimit", listener.Func[[]byte](waitForCancellation), []listener.Option{listener.TimeLimit(200 * time.Millisecond)}},
	{"timeout", "hark.TimeLimit", listener.Func[[]byte](waitForCancellation), []listener.Option{listener.Timeout(time.Millisecond)}},
	{"rejected", "", settleWith(ack.Acknowledgment.Reject), nil},
	{"delivery_limit", "", settleWith(ack.Acknowledgment.Release), nil},
	{"batch_failed", "*listener.recordError", listener.Batch[[]byte](func(_ context.Context, rs []*listener.Raw) error {
		return listener.Failed(rs[0], errNoStock)
	}), nil},
}

func (f *fixture) startListener(handler listener.Handler, options ...listener.Option) (stop func()) {
	return f.startContainer(factory.NewConsumer(f.config).Container(consumer.Config{Group: f.group, Topics: []string{f.topic}},
		handler, listener.Attempts(1), listener.Backoff(time.Millisecond, time.Millisecond), listener.Options(options...)))
}

func readErrorType(t *testing.T, spans *tracetest.SpanRecorder) string {
	t.Helper()
	if len(spans.Ended()) == 0 {
		t.Fatal("no span has ended")
	}
	for _, attribute := range spans.Ended()[0].Attributes() {
		if attribute.Key == "error.type" {
			return attribute.Value.AsString()
		}
	}
	return ""
}

func instrumentWith(spans *tracetest.SpanRecorder) listener.Option {
	return telemetry.Instrument(telemetry.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
}

// newFixtureWithoutTopicID hides the ID of the source topic from listeners. They then omit
// hark_original-topic-id, which has its own golden test, and write exactly version 1.
func newFixtureWithoutTopicID(t *testing.T) *fixture {
	f := newFixture(t)
	f.config.Options = append(f.config.Options, kgo.Dialer(f.MaskTopicIDs(f.topic).Dial))
	return f
}

func TestWriteDeadLetterAndErrorType(t *testing.T) {
	t.Parallel()
	for _, kind := range failureKinds {
		t.Run(kind.name, func(t *testing.T) {
			f, spans := newFixtureWithoutTopicID(t), tracetest.NewSpanRecorder()
			f.produceOrder("order")
			stop := f.startListener(kind.handler, instrumentWith(spans), listener.Options(kind.options...))
			f.assertGolden("dead_letter_"+kind.name+".records", formatRecords(f.Read(f.topic+"-dlt", 1)...), stackMask)
			stop()
			assertEqual(t, "error.type", kind.errorType, readErrorType(t, spans))
		})
	}
}

func TestInterruptedErrorType(t *testing.T) {
	f, spans := newFixture(t), tracetest.NewSpanRecorder()
	f.produceOrder("order")
	started := make(chan struct{}, 1)
	stop := f.startListener(listener.Func[[]byte](func(ctx context.Context, r *listener.Raw) error {
		started <- struct{}{}
		return waitForCancellation(ctx, r)
	}), instrumentWith(spans), listener.DrainTimeout(time.Millisecond))
	receiveValue(t, started)
	stop()
	assertEqual(t, "error.type", "hark.Interrupted", readErrorType(t, spans))
}

func TestWriteDeadLetterOfJob(t *testing.T) {
	f := newFixtureWithoutTopicID(t)
	f.produceOrder("order")
	job := f.newJob(batch.Config{StateTopic: f.createCompactedTopic("state"), SkipLimit: 1})
	f.requireNoError(batch.Run(t.Context(), job, func(context.Context, []*listener.Raw) error { return errNoStock }, listener.Attempts(1)))
	f.assertGolden("dead_letter_job.records", formatRecords(f.Read(f.topic+"-dlt", 1)...))
}

func TestWriteSecondHop(t *testing.T) {
	f := newFixtureWithoutTopicID(t)
	record := f.readGoldenRecords("dead_letter_panic.records", f.topic)[0]
	record.Timestamp = recordTimestamp.Add(time.Second)
	f.Produce(record)
	f.startListener(returnError(errNoStock))
	f.assertGolden("dead_letter_second_hop.records", formatRecords(f.Read(f.topic+"-dlt", 1)...))
}

func TestWriteRetries(t *testing.T) {
	f := newFixtureWithoutTopicID(t)
	f.produceOrder("order")
	f.startListener(returnError(errNoStock), listener.RetryTopics(time.Millisecond, 2*time.Millisecond))
	f.assertGolden("dead_letter_retried.records", formatRecords(f.Read(f.topic+"-dlt", 1)...), dueTimeMask)
	f.assertGolden("retry_1.records", formatRecords(f.Read(f.topic+"-retry-1", 1)...), dueTimeMask)
	f.assertGolden("retry_2.records", formatRecords(f.Read(f.topic+"-retry-2", 1)...), dueTimeMask)
}

func TestReadRetries(t *testing.T) {
	f := newFixture(t)
	for _, delay := range []string{"1", "2"} {
		f.CreateTopic(f.topic+"-retry-"+delay, 2)
		f.Produce(f.readGoldenRecords("retry_"+delay+".records", f.topic+"-retry-"+delay)...)
	}
	attempts := make(chan string, 2)
	f.startListener(listener.Func[string](func(_ context.Context, r *listener.Record[string]) error {
		attempts <- fmt.Sprintln(strings.TrimPrefix(r.Topic, f.topic), r.Attempt, string(r.Key), r.Value)
		return nil
	}), listener.RetryTopics(time.Millisecond, 2*time.Millisecond))
	first, second := receiveValue(t, attempts), receiveValue(t, attempts)
	assertEqual(t, "retries", "-retry-1 2 key-7 order\n-retry-2 3 key-7 order\n", min(first, second)+max(first, second))
}

// generateLargeValue does not compress to fit a topic with max.message.bytes=2048.
func generateLargeValue() string {
	var value strings.Builder
	for state := uint32(1); value.Len() < 3000; {
		state = state*1664525 + 1013904223
		value.WriteByte('#' + byte(state>>24)%90)
	}
	return value.String()
}

func TestWriteParts(t *testing.T) {
	f := newFixtureWithoutTopicID(t)
	f.CreateTopic(f.topic+"-dlt", 2, "max.message.bytes=2048")
	f.produceOrder(generateLargeValue())
	f.startListener(returnError(errNoStock))
	f.WaitCommitted(f.group, f.topic)
	f.assertGolden("dead_letter_parts.records", formatRecords(f.Read(f.topic+"-dlt", 2)...), partKeyMask)
}

func TestReadDeadLetters(t *testing.T) {
	t.Parallel()
	names := []string{"job", "second_hop", "retried", "parts"}
	for _, kind := range failureKinds {
		names = append(names, kind.name)
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.CreateTopic(f.topic+"-dlt", 2)
			f.Produce(f.readGoldenRecords("dead_letter_"+name+".records", f.topic+"-dlt")...)

			var listed struct {
				Origin struct {
					Topic, Time, Group string
					Partition, Offset  int
				}
				Error struct{ Type, Cause, Message, Stack string }
			}
			f.requireNoError(json.Unmarshal([]byte(f.runCommand("dlt", "list", f.topic+"-dlt", "--json")), &listed))
			f.assertGolden("dead_letter_"+name+".listed", fmt.Sprintf("%+v\n%q\n", listed.Origin, listed.Error))

			expected := f.newOrder("order")
			if name == "parts" {
				expected.Value = []byte(generateLargeValue())
			}
			f.runCommand("dlt", "replay", f.topic+"-dlt", "--journal", f.createCompactedTopic("journal"))
			assertEqual(t, "replayed record", formatRecords(expected), formatRecords(f.Read(f.topic, 1)...))
		})
	}
}

// produceDeadLetters writes the values first to end-1 as dead letters with the stored headers.
func (f *fixture) produceDeadLetters(first, end int) {
	var records []*kgo.Record
	for n := first; n < end; n++ {
		record := f.readGoldenRecords("dead_letter_error.records", f.topic+"-dlt")[0]
		record.Partition, record.Value = int32(n%2), fmt.Append(nil, n)
		records = append(records, record)
	}
	f.Produce(records...)
}
