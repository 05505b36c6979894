package telemetry

import (
	"context"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// presampler takes the sampling decision of an SDK provider without starting a span,
// which costs several allocations even if the span is dropped. It never changes.
type presampler struct {
	ids             sdktrace.IDGenerator
	roots, children dropRange // children are those of a record whose sampled flag is not set
}

// newPresampler returns nil if sdk is nil or has a sampler that is not one of statelessSamplers.
func newPresampler(sdk *sdktrace.TracerProvider) *presampler {
	if sdk == nil {
		return nil
	}
	sampler, ids := readSampling(sdk)
	if ids == nil || !isStatelessSampler(reflect.ValueOf(&sampler).Elem()) {
		return nil
	}
	unsampledParent := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}, Remote: true})
	return &presampler{ids, findDropRange(sampler, trace.SpanContext{}), findDropRange(sampler, unsampledParent)}
}

// statelessSamplers are the types whose decision depends only on the trace ID and the parent's flags.
var statelessSamplers = []reflect.Type{
	reflect.TypeOf(sdktrace.AlwaysSample()), reflect.TypeOf(sdktrace.NeverSample()), reflect.TypeOf(sdktrace.ParentBased(nil)),
	reflect.TypeOf(sdktrace.TraceIDRatioBased(0)), reflect.TypeOf(sdktrace.TraceIDRatioBased(0.5)),
}

// isStatelessSampler reports whether every interface in v holds one of statelessSamplers.
func isStatelessSampler(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Interface:
		return !v.IsNil() && slices.Contains(statelessSamplers, v.Elem().Type()) && isStatelessSampler(v.Elem())
	case reflect.Pointer:
		return isStatelessSampler(v.Elem())
	case reflect.Struct:
		for _, field := range v.Fields() {
			if !isStatelessSampler(field) {
				return false
			}
		}
	}
	return true
}

// dropRange is the trace IDs that a sampler drops: the dropRange largest values
// of their last eight bytes. Zero is the empty range.
type dropRange uint64

func (r dropRange) containsID(id trace.TraceID) bool {
	return math.MaxUint64-binary.BigEndian.Uint64(id[8:]) < uint64(r)
}

// findDropRange returns the range that sampler drops under parent. It is empty if
// random IDs show that the sampler decides in another way.
func findDropRange(sampler sdktrace.Sampler, parent trace.SpanContext) (r dropRange) {
	ctx := trace.ContextWithSpanContext(context.Background(), parent)
	probe := func(suffix uint64) (id trace.TraceID, isDropped bool) {
		binary.BigEndian.PutUint64(id[:8], rand.Uint64())
		binary.BigEndian.PutUint64(id[8:], suffix)
		return id, sampler.ShouldSample(sdktrace.SamplingParameters{ParentContext: ctx, TraceID: id}).Decision == sdktrace.Drop
	}
	for bit := dropRange(1 << 63); bit > 0; bit >>= 1 {
		if _, isDropped := probe(math.MaxUint64 - uint64(r|bit) + 1); isDropped {
			r |= bit
		}
	}
	for range 1000 {
		if id, isDropped := probe(rand.Uint64() >> rand.IntN(64)); r.containsID(id) && !isDropped {
			return 0
		}
	}
	return r
}

// sampleRoot decides on a span with no parent. The decision holds only for a span
// with the trace ID id, unless that is zero.
func (p *presampler) sampleRoot(ctx context.Context) (id trace.TraceID, isDropped bool) {
	if p.roots == 0 {
		return id, false
	}
	id, _ = p.ids.NewIDs(ctx)
	return id, p.roots.containsID(id)
}

// dropsChild reports whether value is a valid traceparent that is not sampled, and
// the sampler drops its child.
func (p *presampler) dropsChild(value []byte) bool {
	const layout = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00"
	if len(value) != len(layout) || string(value[:3]) != "00-" || value[35] != '-' {
		return false
	}
	if flags := value[52:]; string(flags) != "-00" && string(flags) != "-02" { // 02 marks a random trace ID
		return false
	}
	id, traceErr := trace.TraceIDFromHex(string(value[3:35]))
	_, spanErr := trace.SpanIDFromHex(string(value[36:52]))
	return traceErr == nil && spanErr == nil && p.children.containsID(id)
}
