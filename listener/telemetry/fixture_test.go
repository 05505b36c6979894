package telemetry_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/telemetry"
	"github.com/hark-go/hark/share"
)

// backend receives telemetry.
type backend struct {
	t      *testing.T
	config telemetry.Config
	spans  *tracetest.InMemoryExporter
	reader *sdkmetric.ManualReader
}

func newBackend(t *testing.T) *backend {
	b := &backend{t: t, spans: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
	b.config.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSyncer(b.spans))
	b.config.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(b.reader))
	return b
}

// collectSeries returns each value, or a histogram's count, by "name{label=value,...}".
func (b *backend) collectSeries() map[string]int64 {
	b.t.Helper()
	var collected metricdata.ResourceMetrics
	if err := b.reader.Collect(context.Background(), &collected); err != nil {
		b.t.Fatal(err)
	}
	series := map[string]int64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(labels attribute.Set, value int64) {
				series[m.Name+"{"+labels.Encoded(attribute.DefaultEncoder())+"}"] = value
			}
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, int64(p.Value))
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, int64(p.Count))
				}
			}
			for _, p := range points {
				add(p.Attributes, p.Value)
			}
		}
	}
	return series
}

// sumSeries adds up the series of a metric that have a label, or returns -1 if there are none.
func (b *backend) sumSeries(name, label string) (sum int64) {
	found := false
	for key, value := range b.collectSeries() {
		if strings.HasPrefix(key, name+"{") && strings.Contains(key, label) {
			sum, found = sum+value, true
		}
	}
	if !found {
		return -1
	}
	return sum
}

func (b *backend) waitForSum(name, label string, expected int64) {
	b.t.Helper()
	kafkatest.WaitUntil(b.t, fmt.Sprintf("%s{%s} to be %d", name, label, expected), func() bool { return b.sumSeries(name, label) == expected })
}

// fixture is a topic, and a group of either type.
type fixture struct {
	*kafkatest.Cluster
	*backend
	groupType, topic, group string
}

func runOnEachGroupType(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, groupType := range []string{"share", "consumer"} {
		t.Run(groupType, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.New(t)
			test(t, &fixture{c, newBackend(t), groupType, c.NewTopic(1), c.NewGroup()})
		})
	}
}

func (r *fixture) startContainer(h listener.Handler, opts ...listener.Option) (stop func()) {
	t := r.t
	t.Helper()
	cluster := factory.Config{Brokers: r.Brokers, Logger: zap.NewNop()}
	opts = append(opts, telemetry.Instrument(r.config))
	var c *listener.Container
	var err error
	if r.groupType == "share" {
		c, err = factory.NewShare(cluster).Container(share.Config{Group: r.group, Topics: []string{r.topic}}, h, opts...)
	} else {
		c, err = factory.NewConsumer(cluster).Container(consumer.Config{Group: r.group, Topics: []string{r.topic}}, h, opts...)
	}
	return r.runContainer(c, err)
}

// runContainer gives Run a context with a span in it, which must be no attempt's parent.
func (b *backend) runContainer(c *listener.Container, err error) (stop func()) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
	ctx, _ := b.config.TracerProvider.Tracer("test").Start(context.Background(), "main")
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := kafkatest.ReceiveValue(b.t, "Run to return", done); err != nil {
			b.t.Error(err)
		}
	})
	b.t.Cleanup(stop)
	return stop
}

func formatTraceID(n int) string { return fmt.Sprintf("%032x", n) }

const producerSpan = "00f067aa0ba902b7"

// newTracedRecord is a record whose producer was in trace n.
func (r *fixture) newTracedRecord(n int, value string) *kgo.Record {
	return &kgo.Record{Topic: r.topic, Key: []byte(value), Value: []byte(value), Headers: []kgo.RecordHeader{
		{Key: "traceparent", Value: []byte("00-" + formatTraceID(n) + "-" + producerSpan + "-01")},
		{Key: "baggage", Value: []byte("tenant=blue")},
	}}
}

func headerValues(r *kgo.Record, key string) (values []string) {
	for _, h := range r.Headers {
		if h.Key == key {
			values = append(values, string(h.Value))
		}
	}
	return values
}

func toAttributeMap(kvs []attribute.KeyValue) map[string]string {
	m := map[string]string{}
	for _, kv := range kvs {
		m[string(kv.Key)] = kv.Value.String()
	}
	return m
}
