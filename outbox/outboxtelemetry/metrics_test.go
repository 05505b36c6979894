package outboxtelemetry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/telemetry"
	"github.com/hark-go/hark/outbox"
)

// collectValues returns the value of each metric, by name.
func collectValues(t *testing.T, reader metric.Reader) map[string]float64 {
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Gauge[int64]:
			values[m.Name] = float64(data.DataPoints[0].Value)
		case metricdata.Gauge[float64]:
			values[m.Name] = data.DataPoints[0].Value
		case metricdata.Sum[int64]:
			values[m.Name] = float64(data.DataPoints[0].Value)
		}
	}
	return values
}

func TestMetricsAndTraceHeader(t *testing.T) {
	cluster, pool := kafkatest.New(t), sqltest.New(t, sqltest.SQLite).Pool
	topic, box := cluster.Name(), outbox.New(pool, outbox.OnPublish(telemetry.InjectTraceContext(telemetry.Config{})))
	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})
	ctx, cancel := context.WithCancel(trace.ContextWithSpanContext(t.Context(), span))
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()

	session, err := pool.Begin(ctx, sqldialect.Statement{})
	if err != nil {
		t.Fatal(err)
	}
	sendErr := errors.Join(outbox.NewSender(box, listener.Output[int]{Topic: topic}).SendBatch(ctx, session.Tx(), []int{1, 2}), session.Commit())
	session.Release()
	reader, relay := metric.NewManualReader(), outbox.NewRelay(factory.Config{Brokers: cluster.Brokers, Logger: zap.NewNop()}, box)
	if _, err := ObserveRelay(relay, metric.NewMeterProvider(metric.WithReader(reader))); err != nil || sendErr != nil {
		t.Fatal(err, sendErr)
	}
	running.Go(func() {
		if err := relay.Run(ctx); err != nil {
			t.Error(err)
		}
	})

	kafkatest.WaitUntil(t, "the metrics show the backlog of a missing topic", func() bool {
		v := collectValues(t, reader)
		return v["hark.outbox.backlog"] == 2 && v["hark.outbox.age"] > 0 && v["hark.outbox.active"] == 1 && v["hark.outbox.failing"] == 1
	})
	cluster.CreateTopic(topic, 1)
	kafkatest.WaitUntil(t, "the metrics show no backlog", func() bool {
		v := collectValues(t, reader)
		return v["hark.outbox.published"] == 2 && v["hark.outbox.backlog"]+v["hark.outbox.age"]+v["hark.outbox.failing"]+v["hark.outbox.refused"] == 0
	})
	expected := fmt.Sprintf("00-%s-%s-00", span.TraceID(), span.SpanID())
	headers := cluster.Read(topic, 2)[0].Headers
	if !slices.ContainsFunc(headers, func(h kgo.RecordHeader) bool { return h.Key == "traceparent" && string(h.Value) == expected }) {
		t.Errorf("headers are %q, expected traceparent %s", headers, expected)
	}
}
