// Package outboxtelemetry exports the status of an outbox relay as OpenTelemetry metrics.
//
//	registration, err := outboxtelemetry.ObserveRelay(relay, nil)
//	if err != nil {
//		return err
//	}
//	defer registration.Unregister()
//
// For trace headers, see telemetry.InjectTraceContext.
package outboxtelemetry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/hark-go/hark/outbox"
)

const (
	scope    = "github.com/hark-go/hark/outbox/outboxtelemetry"
	tableKey = attribute.Key("hark.outbox.table")
)

// ObserveRelay reports the [outbox.Status] of relay whenever metrics are collected, until
// the result is unregistered. A nil provider is the global one.
func ObserveRelay(relay *outbox.Relay, provider metric.MeterProvider) (metric.Registration, error) {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	meter := provider.Meter(scope)
	var errs []error
	newGauge := func(name, unit, description string) metric.Int64ObservableGauge {
		gauge, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return gauge
	}
	backlog := newGauge("hark.outbox.backlog", "{message}", "Committed messages that are not published yet.")
	refused := newGauge("hark.outbox.refused", "{message}", "Messages that are set aside.")
	active := newGauge("hark.outbox.active", "{relay}", "1 if this relay is the active one, else 0.")
	failing := newGauge("hark.outbox.failing", "{relay}", "1 if this relay is retrying the database or a topic, else 0.")
	age, ageErr := meter.Float64ObservableGauge("hark.outbox.age", metric.WithUnit("s"),
		metric.WithDescription("How long ago the oldest unpublished message was stored."))
	published, publishedErr := meter.Int64ObservableCounter("hark.outbox.published", metric.WithUnit("{message}"),
		metric.WithDescription("Messages that this relay has published and deleted."))
	if err := errors.Join(append(errs, ageErr, publishedErr)...); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		status := relay.Status()
		table := metric.WithAttributes(tableKey.String(status.Table))
		observer.ObserveInt64(backlog, status.Backlog, table)
		observer.ObserveInt64(refused, status.RefusedCount, table)
		observer.ObserveInt64(active, countIf(status.IsActive), table)
		observer.ObserveInt64(failing, countIf(status.Err != nil), table)
		observer.ObserveFloat64(age, status.OldestAge.Seconds(), table)
		observer.ObserveInt64(published, status.PublishedCount, table)
		return nil
	}, backlog, refused, active, failing, age, published)
}

func countIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
