package telemetry

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/hark-go/hark/listener"
)

const (
	maxLinks    = 128 // the SDK's default limit
	traceParent = "traceparent"
)

// attemptTracer starts the spans of one container's attempts, and carries trace
// context to and from headers. Only isNoop and the fields after it change.
type attemptTracer struct {
	provider   trace.TracerProvider
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	fields     []string // the propagator's
	isW3C      bool     // the propagator reads traceparent, and no header but W3C's
	mayBeNoop  bool     // provider made no spans when the container first ran

	// isNoop is set by an attempt that the tracer ignored. It is cleared at each
	// refreshInterval, since the program may install a global provider later.
	isNoop atomic.Bool

	// presampler is set after the first span that the SDK drops, if the SDK's sampler allows it.
	presampler     atomic.Pointer[presampler]
	presamplerOnce sync.Once
}

func newAttemptTracer(cfg Config) *attemptTracer {
	t := &attemptTracer{
		provider: cfg.TracerProvider, tracer: cfg.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: cfg.Propagator, mayBeNoop: isNoopProvider(cfg.TracerProvider),
	}
	if t.propagator == nil {
		if t.propagator = otel.GetTextMapPropagator(); len(t.propagator.Fields()) == 0 {
			t.propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
		}
	}
	t.fields = t.propagator.Fields()
	t.isW3C = slices.Contains(t.fields, traceParent) &&
		!slices.ContainsFunc(t.fields, func(field string) bool { return field != traceParent && field != "tracestate" && field != "baggage" })
	return t
}

// isNoopProvider reports whether provider is the no-op one, or the default global
// one while no other has replaced it.
func isNoopProvider(provider trace.TracerProvider) bool {
	_, isNoop := provider.(noop.TracerProvider)
	return isNoop || isDefaultGlobal(provider) && provider == otel.GetTracerProvider()
}

// isDefaultGlobal reports whether provider delegates to the first one that is installed as the global one.
func isDefaultGlobal(provider trace.TracerProvider) bool {
	t := reflect.TypeOf(provider)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global"
}

// traceAttempt returns the context of an attempt at rs, and its span. The span is nil if it
// is known not to be recorded.
func (t *attemptTracer) traceAttempt(ctx context.Context, d *destination, topic string, rs []*listener.Raw) (context.Context, trace.Span) {
	headers := findTraceHeaders(rs)
	if t.isW3C && !slices.ContainsFunc(headers, t.isTraceHeader) {
		headers = nil
	}
	if t.isNoop.Load() {
		if len(headers) == 0 {
			return t.extractContext(ctx, nil), nil
		}
		return &lazyContext{Context: ctx, tracer: t, headers: headers}, nil
	}
	var rootID trace.TraceID
	isDropped := false
	switch p, parent := t.presampler.Load(), findHeader(headers, traceParent); {
	case p == nil, len(headers) > 0 && !t.isW3C:
	case parent == nil:
		rootID, isDropped = p.sampleRoot(ctx)
	default:
		isDropped = p.dropsChild(parent)
	}
	if isDropped {
		return &lazyContext{Context: ctx, tracer: t, headers: headers, destination: d, rootID: rootID}, nil
	}

	ctx = t.extractContext(ctx, headers)
	producer := trace.SpanContextFromContext(ctx)
	ctx, span := t.startSpan(ctx, d, rootID)
	switch {
	case span.IsRecording():
		if topic != "" && d.spanName == operation { // the topic exceeds maxTopics
			span.SetAttributes(semconv.MessagingDestinationName(topic))
		}
		t.describeRecords(span, producer, rs)
	case t.mayBeNoop && span.SpanContext().Equal(producer):
		t.isNoop.Store(isNoopProvider(t.provider))
	default:
		t.presamplerOnce.Do(func() { t.presampler.Store(newPresampler(t.findSDK(span))) })
	}
	return ctx, span
}

// startSpan starts a child of the span in ctx or, if rootID is not zero, a root with that trace ID.
func (t *attemptTracer) startSpan(ctx context.Context, d *destination, rootID trace.TraceID) (context.Context, trace.Span) {
	if rootID.IsValid() { // the SDK keeps the trace ID of a parent that has no span ID
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{}.WithTraceID(rootID))
	}
	return t.tracer.Start(ctx, d.spanName, d.span...)
}

// findSDK returns the SDK provider that has started span, or nil if there is none or
// the program has wrapped it.
func (t *attemptTracer) findSDK(span trace.Span) *sdktrace.TracerProvider {
	provider := t.provider
	if isDefaultGlobal(provider) {
		provider = otel.GetTracerProvider()
	}
	if sdk, isSDK := provider.(*sdktrace.TracerProvider); isSDK && span.TracerProvider() == provider {
		return sdk
	}
	return nil
}

// describeRecords adds to span the attributes of a single record, and links to the traces of rs.
// producer is the context in the headers of a single record.
func (t *attemptTracer) describeRecords(span trace.Span, producer trace.SpanContext, rs []*listener.Raw) {
	if len(rs) == 1 {
		span.SetAttributes(buildRecordAttributes(rs[0])...)
		span.AddLink(trace.Link{SpanContext: producer})
		return
	}
	span.SetAttributes(semconv.MessagingBatchMessageCount(len(rs)))
	for i, links := 0, 0; i < len(rs) && links < maxLinks; i++ {
		producer := trace.SpanContextFromContext(t.extractContext(context.Background(), rs[i].Headers))
		if producer.IsValid() {
			links++
			span.AddLink(trace.Link{SpanContext: producer, Attributes: append(buildRecordAttributes(rs[i]), semconv.MessagingDestinationName(rs[i].Topic))})
		}
	}
}

func buildRecordAttributes(r *listener.Raw) []attribute.KeyValue {
	attributes := append(make([]attribute.KeyValue, 0, 6),
		semconv.MessagingDestinationPartitionID(strconv.Itoa(int(r.Partition))), semconv.MessagingKafkaOffsetKey.Int64(r.Offset),
		attemptKey.Int(r.Attempt), deliveryKey.Int(int(r.DeliveryCount)))
	if r.Tombstone {
		attributes = append(attributes, semconv.MessagingKafkaMessageTombstone(true))
	}
	return attributes
}
