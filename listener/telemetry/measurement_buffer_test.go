package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// collectHistograms returns the data of each histogram, by name.
func (b *backend) collectHistograms() map[string]metricdata.Histogram[float64] {
	var collected metricdata.ResourceMetrics
	if err := b.reader.Collect(context.Background(), &collected); err != nil {
		b.t.Fatal(err)
	}
	histograms := map[string]metricdata.Histogram[float64]{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			if histogram, isHistogram := m.Data.(metricdata.Histogram[float64]); isHistogram {
				histograms[m.Name] = histogram
			}
		}
	}
	return histograms
}

// describeHistograms returns the text of each histogram's data point, by name and labels.
func (b *backend) describeHistograms() map[string]string {
	described := map[string]string{}
	for name, histogram := range b.collectHistograms() {
		for _, p := range histogram.DataPoints {
			described[name+p.Attributes.Encoded(attribute.DefaultEncoder())] = fmt.Sprint(
				histogram.Temporality, p.Count, math.Round(p.Sum*1000), p.Min, p.Max, p.Bounds, p.BucketCounts)
		}
	}
	return described
}

// wrappedMeterProvider hides the SDK's histograms, so that they get each measurement through Record.
type wrappedMeterProvider struct{ metric.MeterProvider }

func (p wrappedMeterProvider) Meter(name string, opts ...metric.MeterOption) metric.Meter {
	return wrappedMeter{p.MeterProvider.Meter(name, opts...)}
}

type wrappedMeter struct{ metric.Meter }

func (m wrappedMeter) Float64Histogram(name string, opts ...metric.Float64HistogramOption) (metric.Float64Histogram, error) {
	histogram, err := m.Meter.Float64Histogram(name, opts...)
	return struct{ metric.Float64Histogram }{histogram}, err
}

func TestHistogramsEqualThoseOfRecord(t *testing.T) {
	t.Parallel()
	var results [2]map[string]string
	for i := range results {
		synctest.Test(t, func(t *testing.T) {
			b := newBackend(t)
			b.config.TracerProvider = noop.NewTracerProvider()
			b.reader = sdkmetric.NewManualReader()
			b.config.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(b.reader), sdkmetric.WithView(sdkmetric.NewView(
				sdkmetric.Instrument{Name: "hark.record.age"},
				sdkmetric.Stream{AttributeFilter: attribute.NewAllowKeysFilter(), Aggregation: sdkmetric.AggregationExplicitBucketHistogram{Boundaries: []float64{2}}})))
			if i == 0 {
				b.config.MeterProvider = wrappedMeterProvider{b.config.MeterProvider}
			}
			random := rand.New(rand.NewPCG(1, 2))
			records := make([]listener.Raw, 300)
			for i := range records {
				records[i].Topic, records[i].Timestamp = fmt.Sprint("topic-", i%2), time.Now().Add(-time.Duration(random.Int64N(1<<(i%30)))*time.Millisecond)
			}
			b.runOnRecords(records, listener.Func[[]byte](func(_ context.Context, r *listener.Raw) error {
				time.Sleep(time.Millisecond << (r.Offset % 20))
				if r.Offset%7 == 0 {
					return ack.Permanent(errors.New("failed"))
				}
				return nil
			}), listener.TimeLimit(time.Hour), listener.Concurrency(len(records)))
			time.Sleep(time.Hour)
			b.waitForSum("messaging.process.duration", "", 300)
			b.waitForSum("hark.record.age", "", 300)
			results[i] = b.describeHistograms()
		})
	}
	if len(results[0]) != 5 || !reflect.DeepEqual(results[0], results[1]) {
		t.Errorf("Record gives\n%v\nand the aggregators give\n%v", results[0], results[1])
	}
}

func TestHistogramsMeasureDurationAndAge(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		b.config.TracerProvider = noop.NewTracerProvider()
		b.runOnRecords([]listener.Raw{{Topic: "t", Timestamp: time.Now().Add(-time.Minute)}, {Topic: "t"}},
			listener.Func[[]byte](func(context.Context, *listener.Raw) error { time.Sleep(2 * time.Second); return nil }))
		time.Sleep(time.Minute)
		for name, expectedSum := range map[string]float64{"messaging.process.duration": 4, "hark.record.age": 60} {
			if sum := b.collectHistograms()[name].DataPoints[0].Sum; math.Abs(sum-expectedSum) > 0.001 {
				t.Errorf("%s has the sum %v, expected %v", name, sum, expectedSum)
			}
		}
	})
}

// runAgedRecords handles recordCount records that have a timestamp, while no time passes.
func (b *backend) runAgedRecords(recordCount int) {
	b.runOnRecords(slices.Repeat([]listener.Raw{{Topic: "t", Timestamp: time.Now()}}, recordCount),
		listener.Func[[]byte](func(context.Context, *listener.Raw) error { return nil }))
}

func TestCollectionIncludesBufferedMeasurements(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		b.config.TracerProvider = noop.NewTracerProvider()
		b.runAgedRecords(3001)
		if durations, ages := b.sumSeries("messaging.process.duration", ""), b.sumSeries("hark.record.age", ""); durations != 3001 || ages != 3001 {
			t.Errorf("%d durations and %d ages, expected 3001 of each", durations, ages)
		}
	})
}

func TestMeasurementsAreFlushedWhenAViewDropsTheGauges(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		b.config.TracerProvider, b.reader = noop.NewTracerProvider(), sdkmetric.NewManualReader()
		b.config.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(b.reader), sdkmetric.WithView(
			sdkmetric.NewView(sdkmetric.Instrument{Name: "hark.*"}, sdkmetric.Stream{Aggregation: sdkmetric.AggregationDrop{}})))
		b.runAgedRecords(3)
		time.Sleep(time.Second)
		if count := b.sumSeries("messaging.process.duration", ""); count != 3 {
			t.Errorf("%d durations, expected 3", count)
		}
	})
}

func TestSampledAttemptIsAnExemplar(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		b.runAgedRecords(1)
		expected := b.spans.GetSpans()[0].SpanContext.TraceID()
		for _, name := range []string{"messaging.process.duration", "hark.record.age"} {
			if exemplars := b.collectHistograms()[name].DataPoints[0].Exemplars; len(exemplars) != 1 || !slices.Equal(exemplars[0].TraceID, expected[:]) {
				t.Errorf("%s has the exemplars %v", name, exemplars)
			}
		}
	})
}
