package telemetry_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/hark-go/hark/listener"
)

// seededIDs generates the same trace IDs in each run, and counts the IDs of children.
type seededIDs struct {
	random     *rand.Rand
	childCount int
}

func (g *seededIDs) NewIDs(context.Context) (id trace.TraceID, _ trace.SpanID) {
	binary.BigEndian.PutUint64(id[8:], g.random.Uint64())
	return id, trace.SpanID{1}
}

func (g *seededIDs) NewSpanID(context.Context, trace.TraceID) trace.SpanID {
	g.childCount++
	return trace.SpanID{1}
}

// wrappedProvider hides the SDK, so that every attempt calls the tracer.
type wrappedProvider struct{ trace.TracerProvider }

// alternatingSampler has state, and the description of a sampler that has none.
type alternatingSampler struct {
	sdktrace.Sampler
	callCount int
}

func (s *alternatingSampler) ShouldSample(sdktrace.SamplingParameters) sdktrace.SamplingResult {
	s.callCount++
	return sdktrace.SamplingResult{Decision: sdktrace.SamplingDecision(s.callCount % 3)}
}

// extraFieldPropagator is W3C's, but declares a header that is not.
type extraFieldPropagator struct{ propagation.TextMapPropagator }

func (p extraFieldPropagator) Fields() []string { return append(p.TextMapPropagator.Fields(), "b3") }

// generateTracedRecords returns records with valid, malformed and no trace context.
func generateTracedRecords() []listener.Raw {
	random, records := rand.New(rand.NewPCG(1, 2)), make([]listener.Raw, 200)
	for i := range records {
		valid := fmt.Sprintf("00-%032x-%s-0", random.Uint64(), producerSpan)
		values := []string{
			valid + "0", valid + "1", valid + "2", valid + "3", valid + "4", strings.ToUpper(valid + "0"), "ff" + valid[2:] + "0",
			strings.Replace(valid+"0", producerSpan, "0000000000000000", 1), "",
		}
		if index := random.IntN(2 * len(values)); index < len(values) {
			records[i].Headers = []listener.Header{{Key: "traceparent", Value: []byte(values[index])}}
		}
		if i%2 == 0 {
			records[i].Headers = append(records[i].Headers, listener.Header{Key: "baggage", Value: fmt.Append(nil, "tenant=", i)})
		}
	}
	return records
}

func TestSamplingEqualsThatOfTheTracer(t *testing.T) {
	t.Parallel()
	w3c, ratio := propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}), sdktrace.TraceIDRatioBased(0.3)
	for _, newSampler := range []func() sdktrace.Sampler{
		sdktrace.NeverSample,
		func() sdktrace.Sampler { return ratio },
		func() sdktrace.Sampler { return sdktrace.ParentBased(ratio) },
		func() sdktrace.Sampler { return sdktrace.ParentBased(sdktrace.AlwaysSample()) },
		func() sdktrace.Sampler {
			return sdktrace.ParentBased(sdktrace.NeverSample(), sdktrace.WithRemoteParentNotSampled(ratio))
		},
		func() sdktrace.Sampler { return sdktrace.ParentBased(&alternatingSampler{Sampler: ratio}) },
	} {
		for _, propagator := range []propagation.TextMapPropagator{w3c, extraFieldPropagator{w3c}} {
			traceRecords := func(isWrapped bool) map[string]string {
				results := map[string]string{}
				synctest.Test(t, func(t *testing.T) {
					b := newBackend(t)
					b.config.Propagator = propagator
					b.config.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSyncer(b.spans), sdktrace.WithSampler(newSampler()),
						sdktrace.WithIDGenerator(&seededIDs{random: rand.New(rand.NewPCG(3, 4))}))
					if isWrapped {
						b.config.TracerProvider = wrappedProvider{b.config.TracerProvider}
					}
					b.runOnRecords(generateTracedRecords(), listener.Func[[]byte](func(ctx context.Context, r *listener.Raw) error {
						span := trace.SpanFromContext(ctx)
						results[fmt.Sprint("handler ", r.Offset)] = fmt.Sprintf("%T %v %v", span, span.SpanContext(), baggage.FromContext(ctx))
						return nil
					}), listener.Concurrency(1))
					b.waitForSum("messaging.process.duration", "", 200)
					for _, span := range b.spans.GetSpans() {
						results["span "+toAttributeMap(span.Attributes)["messaging.kafka.offset"]] = fmt.Sprint(span.SpanContext, span.Parent.SpanID(), span.Links)
					}
				})
				return results
			}
			if expected, actual := traceRecords(true), traceRecords(false); !maps.Equal(actual, expected) {
				maps.DeleteFunc(actual, func(key, value string) bool { return expected[key] == value })
				t.Errorf("%s with %T differs in %v", newSampler().Description(), propagator, actual)
			}
		}
	}
}

// This test fails if a version of the SDK lacks the fields that sdk_fields.go reads.
func TestDroppedSpansAreNotStarted(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b, ids := newBackend(t), &seededIDs{random: rand.New(rand.NewPCG(3, 4))}
		b.config.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(1e-9))), sdktrace.WithIDGenerator(ids))
		b.runOnRecords([]listener.Raw{newRawInTrace(1, "00"), newRawInTrace(2, "00"), newRawInTrace(3, "02"), {Topic: "t"}},
			listener.Func[[]byte](func(context.Context, *listener.Raw) error { return nil }), listener.Concurrency(1))
		b.waitForSum("messaging.process.duration", "", 4)
		if ids.childCount != 1 {
			t.Errorf("%d spans were started, expected only the first", ids.childCount)
		}
	})
}
