package telemetry

import (
	"context"
	"slices"
	"sync/atomic"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/hark-go/hark/listener"
)

// findTraceHeaders returns the headers whose trace an attempt at rs continues. A batch has none.
func findTraceHeaders(rs []*listener.Raw) []listener.Header {
	if len(rs) == 1 {
		return rs[0].Headers
	}
	return nil
}

// extractContext returns ctx with the trace context of headers. A span in the
// context given to Run is never kept: its trace would not end.
func (t *attemptTracer) extractContext(ctx context.Context, headers []listener.Header) context.Context {
	if ctx.Value(spanKey) != nil {
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	}
	if len(headers) == 0 {
		return ctx
	}
	return t.propagator.Extract(ctx, &headerCarrier{headers})
}

// findHeader returns the value of the last header with key, or nil.
func findHeader(headers []listener.Header, key string) []byte {
	value, _ := (&listener.Raw{Headers: headers}).Header(key)
	return value
}

func (t *attemptTracer) isTraceHeader(h listener.Header) bool {
	return slices.Contains(t.fields, h.Key)
}

// lazyContext is the context of an attempt whose span is not recorded. It parses no
// header and starts no span until something reads the trace context.
type lazyContext struct {
	context.Context
	tracer      *attemptTracer
	headers     []listener.Header
	destination *destination  // nil if the tracer is a no-op
	rootID      trace.TraceID // see attemptTracer.startSpan
	resolved    atomic.Pointer[context.Context]
}

func (c *lazyContext) Value(key any) any {
	if key != spanKey && key != baggageKey {
		if value := c.Context.Value(key); value != nil || c.tracer.isW3C || len(c.headers) == 0 {
			return value
		}
	}
	if c.resolved.Load() == nil {
		ctx := c.tracer.extractContext(c.Context, c.headers)
		if c.destination != nil {
			ctx, _ = c.tracer.startSpan(ctx, c.destination, c.rootID) // a dropped span needs no End
		}
		c.resolved.CompareAndSwap(nil, &ctx)
	}
	return (*c.resolved.Load()).Value(key)
}

// OpenTelemetry's context keys, which it does not export.
var (
	spanKey    = findContextKey(trace.SpanFromContext)
	baggageKey = findContextKey(baggage.FromContext)
)

// findContextKey returns the key that read looks up.
func findContextKey[V any](read func(context.Context) V) any {
	recorder := &keyRecorder{Context: context.Background()}
	read(recorder)
	return recorder.key
}

// keyRecorder is a context with no values, which keeps the last key that was looked up.
type keyRecorder struct {
	context.Context
	key any
}

func (r *keyRecorder) Value(key any) any {
	r.key = key
	return nil
}

// injectContext puts the trace context of ctx on a message that a handler publishes.
func (t *attemptTracer) injectContext(ctx context.Context, m *listener.Message) {
	if !trace.SpanContextFromContext(ctx).IsValid() && baggage.FromContext(ctx).Len() == 0 {
		return
	}
	// Headers copied from the request would be stale, and the caller owns their slice.
	headers := append(make([]listener.Header, 0, len(m.Headers)+len(t.fields)), m.Headers...)
	carrier := &headerCarrier{slices.DeleteFunc(headers, t.isTraceHeader)}
	t.propagator.Inject(ctx, carrier)
	m.Headers = carrier.headers
}

// headerCarrier lets a propagator read and write headers.
type headerCarrier struct{ headers []listener.Header }

func (c *headerCarrier) Set(key, value string) {
	c.headers = slices.DeleteFunc(c.headers, func(h listener.Header) bool { return h.Key == key })
	c.headers = append(c.headers, listener.Header{Key: key, Value: []byte(value)})
}

func (c *headerCarrier) Get(key string) string {
	return string(findHeader(c.headers, key))
}

func (c *headerCarrier) Keys() []string {
	keys := make([]string, len(c.headers))
	for i, header := range c.headers {
		keys[i] = header.Key
	}
	return keys
}
