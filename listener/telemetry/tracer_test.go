package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/telemetry"
)

// recordsSource delivers each of its records in a partition of its own.
type recordsSource struct {
	manyTopicsSource
	records []listener.Raw
}

func (s recordsSource) Open(_ context.Context, sink source.Sink) (source.Feed, error) {
	for i, r := range s.records {
		r.Partition, r.Offset = int32(i), int64(i)
		sink.Deliver(&source.Chunk{Records: []listener.Raw{r}, Claim: s})
	}
	return s, nil
}

// runOnRecords runs h on records until the test ends. It must be called in a synctest bubble.
func (b *backend) runOnRecords(records []listener.Raw, h listener.Handler, opts ...listener.Option) {
	wiring := source.Wiring{Source: recordsSource{manyTopicsSource{group: "g"}, records}, Publisher: producer.NewPublisher(nil), Logger: zap.NewNop()}
	b.runContainer(listener.New(wiring, h, telemetry.Instrument(b.config), listener.OnFailure(listener.Discard), listener.Options(opts...)))
	synctest.Wait()
}

// newRawInTrace returns a record whose producer was in trace n, with these trace flags.
func newRawInTrace(n int, flags string) listener.Raw {
	return listener.Raw{Topic: "t", Headers: []listener.Header{
		{Key: "traceparent", Value: []byte("00-" + formatTraceID(n) + "-" + producerSpan + "-" + flags)},
		{Key: "baggage", Value: fmt.Append(nil, "tenant=", n)},
	}}
}

// newContextChecker returns a handler that checks that the record at offset n is
// in trace n+1, and that a record without trace context is in no sampled trace.
func newContextChecker(t *testing.T) listener.Func[[]byte] {
	return func(ctx context.Context, r *listener.Raw) error {
		spanContext, tenant := trace.SpanContextFromContext(ctx), baggage.FromContext(ctx).Member("tenant").Value()
		if _, isTraced := r.Header("traceparent"); !isTraced && spanContext.IsValid() ||
			isTraced && (spanContext.TraceID().String() != formatTraceID(int(r.Offset)+1) || tenant != fmt.Sprint(r.Offset+1)) {
			t.Errorf("%v is in trace %v with tenant %q", r, spanContext.TraceID(), tenant)
		}
		if listener.FromContext(ctx) == nil {
			t.Error("the context has lost its container")
		}
		return nil
	}
}

func TestNoopTracerKeepsContext(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		b.config.TracerProvider = noop.NewTracerProvider()
		b.runOnRecords([]listener.Raw{newRawInTrace(1, "01"), newRawInTrace(2, "01"), newRawInTrace(3, "00"), {Topic: "t"}}, newContextChecker(t), listener.Concurrency(1))
		b.waitForSum("hark.records.settled", "accept", 4)
	})
}

// The default global provider can be replaced only once in a process.
var isGlobalProviderInstalled bool

func TestGlobalProviderInstalledLaterGetsSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		installed := b.config.TracerProvider
		if isGlobalProviderInstalled {
			t.Skip("the global provider is installed already")
		}
		b.config.TracerProvider, isGlobalProviderInstalled = otel.GetTracerProvider(), true
		b.runOnRecords(make([]listener.Raw, 4), listener.Func[[]byte](func(_ context.Context, r *listener.Raw) error {
			if r.Offset == 1 {
				otel.SetTracerProvider(installed)
				time.Sleep(time.Second)
			}
			return nil
		}), listener.Concurrency(1))
		time.Sleep(time.Minute)
		if spanCount := len(b.spans.GetSpans()); spanCount != 2 {
			t.Errorf("%d spans, expected one for each of the two records after the installation", spanCount)
		}
	})
}

func TestSnoozeIsNoFailure(t *testing.T) {
	t.Parallel()
	snooze, failed := ack.Snooze(time.Hour), ack.Permanent(context.Canceled)
	for name, c := range map[string]struct {
		result    func(rs []*listener.Raw) error
		isFailure bool
	}{
		"whole batch": {result: func([]*listener.Raw) error { return snooze }},
		"one record":  {result: func(rs []*listener.Raw) error { return listener.Failed(rs[0], snooze) }},
		"beside a failure": {isFailure: true, result: func(rs []*listener.Raw) error {
			return errors.Join(listener.Failed(rs[0], snooze), listener.Failed(rs[1], failed))
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBackend(t)
			b.runOnRecords(make([]listener.Raw, 2), listener.Batch[[]byte](func(_ context.Context, rs []*listener.Raw) error { return c.result(rs) }))
			time.Sleep(time.Minute)
			b.waitForSum("messaging.process.duration", "", 1)
			span := b.spans.GetSpans()[0]
			if (span.Status.Code == codes.Error) != c.isFailure || (toAttributeMap(span.Attributes)["hark.snoozed"] == "true") == c.isFailure ||
				(b.sumSeries("messaging.process.duration", "error.type") == 1) != c.isFailure || b.sumSeries("hark.retries", "") != 0 {
				t.Errorf("%s: the span is %+v, and the metrics are %v", name, span, b.collectSeries())
			}
		})
	}
}
