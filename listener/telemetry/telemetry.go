// Package telemetry adds OpenTelemetry traces and metrics to a container.
//
//	c, err := factory.NewShare(cluster).Container(cfg, handler,
//		telemetry.Instrument(telemetry.Config{}))
//
// Names follow version 1.44 of the messaging semantic conventions. No span or
// label holds a key, a value or an error's text.
package telemetry

import (
	"slices"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/hark-go/hark/listener"
)

const scope = "github.com/hark-go/hark/listener/telemetry"

// Config selects the providers and the propagator. Its zero value uses OpenTelemetry's
// globals.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator reads trace context from record headers, and writes it to
	// replies. The default is the global one if that is set when the container
	// first runs, and otherwise W3C trace context and baggage.
	Propagator propagation.TextMapPropagator

	// StatusOnly keeps only the metrics that come from the container's Status,
	// which cost nothing per record: no spans, handler time or record age.
	StatusOnly bool
}

// Instrument returns the option that enables telemetry. Several containers may
// share it. Pass it before other middleware, so that its spans cover them.
func Instrument(cfg Config) listener.Option {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	meter := cfg.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	return buildPerContainer(func() listener.Option {
		topics, buffer := newLabelLimiter(maxTopics), newMeasurementBuffer()
		status := listener.OnEvent(newStatusMetrics(meter, topics, buffer).observeEvent)
		if cfg.StatusOnly {
			return status
		}
		a := newAttemptInstruments(cfg, meter, topics, buffer)
		return listener.Options(status, useUnguarded[listener.Option](a.wrapHandler), listener.OnPublish(a.injectTraceContext))
	})
}

// buildPerContainer returns an option that is built anew for each container it is
// given to.
func buildPerContainer[O ~func(S), S any](build func() O) O {
	return func(s S) { build()(s) }
}

// useUnguarded is listener.Use for a middleware that returns every error unchanged,
// and so needs no guard against accepting a record.
func useUnguarded[O ~func(S), S interface{ UseUnguarded(listener.Middleware) }](m listener.Middleware) O {
	return func(s S) { s.UseUnguarded(m) }
}

// Attributes that the conventions lack.
const (
	listenerKey = attribute.Key("hark.listener.name")
	kindKey     = attribute.Key("hark.group.kind")
	outcomeKey  = attribute.Key("hark.outcome")
	stateKey    = attribute.Key("hark.state")
	causeKey    = attribute.Key("hark.cause")
	attemptKey  = attribute.Key("hark.attempt")
	snoozedKey  = attribute.Key("hark.snoozed")
	deliveryKey = attribute.Key("hark.delivery.count")
)

// buildIdentityAttributes returns the attributes common to all of a container's
// telemetry.
func buildIdentityAttributes(s listener.Status) []attribute.KeyValue {
	return slices.Clip([]attribute.KeyValue{
		semconv.MessagingSystemKafka, semconv.MessagingConsumerGroupName(s.Group),
		listenerKey.String(s.Name), kindKey.String(s.Kind),
	})
}

// Limits on the values of a label, for each container.
const (
	maxTopics     = 100
	maxErrorTypes = 20
	otherLabel    = "_OTHER"
)

// labelLimiter bounds the cardinality of a label: it keeps the first limit distinct
// values, and replaces later ones with otherLabel. mu guards seen.
type labelLimiter struct {
	mu    sync.Mutex
	seen  map[string]bool
	limit int
}

func newLabelLimiter(limit int) *labelLimiter {
	return &labelLimiter{seen: map[string]bool{}, limit: limit}
}

func (b *labelLimiter) limitValue(value string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.seen[value] && len(b.seen) == b.limit {
		return otherLabel
	}
	b.seen[value] = true
	return value
}

// reportInstrumentError passes an instrument's creation error to OpenTelemetry's error
// handler. The API returns an instrument that can be used even then.
func reportInstrumentError[I any](instrument I, err error) I {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}
