package main

import (
	"context"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/telemetry"
)

// BenchmarkTelemetry times an empty handler, on bytes and on a decoded purchase, under OpenTelemetry's
// SDK, collecting metrics once a second. The exporters drop what they are given.
func BenchmarkTelemetry(b *testing.B) {
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(
		sdkmetric.NewPeriodicReader(nopMetricExporter{}, sdkmetric.WithInterval(time.Second))))
	tracers := trace.NewTracerProvider(trace.WithBatcher(tracetest.NewNoopExporter(), trace.WithBlocking()),
		trace.WithSampler(trace.ParentBased(trace.TraceIDRatioBased(1e-9))))
	b.Cleanup(func() { _, _ = meters.Shutdown(context.Background()), tracers.Shutdown(context.Background()) })
	instrument := func(cfg telemetry.Config) listener.Option {
		cfg.MeterProvider = meters
		return telemetry.Instrument(cfg)
	}
	for _, s := range []struct {
		name       string
		traceFlags string // of the record's traceparent header; it has none if this is empty
		option     listener.Option
	}{
		{"off", "", listener.Options()},
		{"StatusOnly", "", instrument(telemetry.Config{StatusOnly: true})},
		{"Metrics", "", instrument(telemetry.Config{})},
		{"UnsampledRoot", "", instrument(telemetry.Config{TracerProvider: tracers})},
		{"UnsampledChild", "00", instrument(telemetry.Config{TracerProvider: tracers})},
		{"Sampled", "01", instrument(telemetry.Config{TracerProvider: tracers})},
	} {
		r := listener.Raw{Topic: "sales", Value: purchaseJSON, Timestamp: time.Now(), DeliveryCount: 1}
		if s.traceFlags != "" {
			r.Headers = []listener.Header{{Key: "traceparent", Value: []byte("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-" + s.traceFlags)}}
		}
		benchmarkRecord(b, "Empty/"+s.name, r, newNopHandler[[]byte](), s.option)
		benchmarkRecord(b, "Decode/"+s.name, r, newNopHandler[purchase](), s.option)
	}
}

type nopMetricExporter struct{}

func (nopMetricExporter) Export(context.Context, *metricdata.ResourceMetrics) error { return nil }
func (nopMetricExporter) ForceFlush(context.Context) error                          { return nil }
func (nopMetricExporter) Shutdown(context.Context) error                            { return nil }

func (nopMetricExporter) Temporality(k sdkmetric.InstrumentKind) metricdata.Temporality {
	return sdkmetric.DefaultTemporalitySelector(k)
}

func (nopMetricExporter) Aggregation(k sdkmetric.InstrumentKind) sdkmetric.Aggregation {
	return sdkmetric.DefaultAggregationSelector(k)
}
