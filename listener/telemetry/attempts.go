package telemetry

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/semconv/v1.44.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/redact"
	"github.com/hark-go/hark/listener"
)

const (
	operation = "process"

	// refreshInterval is how long attempts rely on one reading of the wall clock,
	// and on the tracer being a no-op.
	refreshInterval = 10 * time.Millisecond
)

// attemptInstruments traces and times the attempts of one container's handler.
type attemptInstruments struct {
	config           Config
	meter            metric.Meter
	buffer           *measurementBuffer
	topics           *labelLimiter
	errorTypes       *labelLimiter
	destinations     sync.Map                    // of *destination by topic label; an entry never changes
	firstDestination atomic.Pointer[destination] // saves a listener of one topic the lookup

	// Attempts read only the monotonic clock, which costs half as much as time.Now.
	refreshAt  atomic.Int64 // in nanoseconds since baseTime
	baseMicros atomic.Int64 // baseTime as Unix time, by the wall clock of the last refresh

	// The first attempt sets the fields below.
	initOnce      sync.Once
	baseTime      time.Time
	tracer        *attemptTracer
	identity      []attribute.KeyValue
	duration, age *histogram
}

// destination holds the precomputed span and metric options of one topic.
type destination struct {
	topic         string // the label
	spanName      string
	span          []trace.SpanStartOption
	attributes    []attribute.KeyValue
	duration, age *series
}

func newAttemptInstruments(cfg Config, meter metric.Meter, topics *labelLimiter, buffer *measurementBuffer) *attemptInstruments {
	return &attemptInstruments{config: cfg, meter: meter, buffer: buffer, topics: topics, errorTypes: newLabelLimiter(maxErrorTypes)}
}

// initialize must precede any use of the fields that the first attempt sets.
func (a *attemptInstruments) initialize(ctx context.Context) {
	a.initOnce.Do(func() {
		a.identity = slices.Clip(append(buildIdentityAttributes(listener.FromContext(ctx).Status()), semconv.MessagingOperationName(operation)))
		// The conventions' buckets, and more at each end.
		a.duration = newHistogram(a.meter, messagingconv.ProcessDuration{}.Name(), messagingconv.ProcessDuration{}.Description(),
			0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300)
		a.age = newHistogram(a.meter, "hark.record.age", "Time from a record's timestamp to the first attempt at each delivery.",
			0.01, 0.05, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 21600, 86400)
		a.tracer, a.baseTime = newAttemptTracer(a.config), time.Now()
		a.baseMicros.Store(a.baseTime.UnixMicro())
	})
}

func (a *attemptInstruments) injectTraceContext(ctx context.Context, m *listener.Message) {
	a.initialize(ctx)
	a.tracer.injectContext(ctx, m)
}

// resolveDestination returns the cached destination of topic, which is "" for a batch
// from several topics.
func (a *attemptInstruments) resolveDestination(topic string) *destination {
	if d := a.firstDestination.Load(); d != nil && d.topic == topic {
		return d
	}
	known, ok := a.destinations.Load(topic)
	if !ok && topic != "" {
		topic = a.topics.limitValue(topic)
		known, ok = a.destinations.Load(topic)
	}
	if !ok {
		known, _ = a.destinations.LoadOrStore(topic, a.newDestination(topic))
		a.firstDestination.CompareAndSwap(nil, known.(*destination))
	}
	return known.(*destination)
}

func (a *attemptInstruments) newDestination(topic string) *destination {
	d := &destination{topic: topic, spanName: operation, attributes: a.identity}
	if topic != "" {
		d.attributes = slices.Clip(append(d.attributes, semconv.MessagingDestinationName(topic)))
	}
	if topic != "" && topic != otherLabel {
		d.spanName += " " + topic
	}
	d.duration, d.age = a.duration.newSeries(d.attributes), a.age.newSeries(d.attributes)
	d.span = []trace.SpanStartOption{
		trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(append(d.attributes, semconv.MessagingOperationTypeProcess)...),
	}
	return d
}

// readClock returns the time since baseTime, and refreshes what is due.
func (a *attemptInstruments) readClock() time.Duration {
	elapsed := time.Since(a.baseTime)
	if int64(elapsed) >= a.refreshAt.Load() {
		now := time.Now()
		a.baseMicros.Store(now.UnixMicro() - now.Sub(a.baseTime).Microseconds())
		a.refreshAt.Store(int64(elapsed + refreshInterval))
		a.tracer.isNoop.Store(false)
	}
	return elapsed
}

// attempt is one call of the handler.
type attempt struct {
	ctx         context.Context // the handler's
	span        trace.Span      // nil unless one has been started
	destination *destination
	startTime   time.Duration // since baseTime
	shard       *bufferShard  // nil if span is sampled, so that the measurements can become exemplars
}

// recordSeconds adds value to s.
func (t *attempt) recordSeconds(s *series, value float64) {
	if t.shard != nil {
		t.shard.addMeasurement(measurement{s, value})
	} else {
		s.recordValue(t.ctx, value)
	}
}

func (a *attemptInstruments) wrapHandler(next listener.Next) listener.Next {
	return func(ctx context.Context, rs []*listener.Raw) error {
		a.initialize(ctx)
		if len(rs) == 0 {
			return next(ctx, rs)
		}
		var t attempt
		a.beginAttempt(ctx, &t, rs)
		err := listener.ErrPanic // unless next returns; the panic propagates with its stack
		defer func() { a.endAttempt(&t, err) }()
		err = next(t.ctx, rs)
		return err
	}
}

// beginAttempt makes t an attempt at rs, and records their ages.
func (a *attemptInstruments) beginAttempt(ctx context.Context, t *attempt, rs []*listener.Raw) {
	topic := rs[0].Topic
	if slices.ContainsFunc(rs[1:], func(r *listener.Raw) bool { return r.Topic != topic }) {
		topic = ""
	}
	t.destination, t.startTime = a.resolveDestination(topic), a.readClock()
	t.ctx, t.span = a.tracer.traceAttempt(ctx, t.destination, topic, rs)
	if t.span == nil || !t.span.SpanContext().IsSampled() {
		t.shard = a.buffer.selectShard()
	}

	startMicros := a.baseMicros.Load() + t.startTime.Microseconds()
	for _, r := range rs {
		d := t.destination
		if topic == "" {
			d = a.resolveDestination(r.Topic)
		}
		if timestamp := r.Timestamp.UnixMilli(); r.Attempt <= 1 && timestamp > 0 {
			t.recordSeconds(d.age, max(float64(startMicros)*1e-6-float64(timestamp)*1e-3, 0))
		}
	}
}

// endAttempt records the duration of t, whose result is err, and ends its span.
func (a *attemptInstruments) endAttempt(t *attempt, err error) {
	elapsed := time.Since(a.baseTime) - t.startTime
	durations, errorType := t.destination.duration, a.classifyError(t.ctx, err)
	if errorType != "" {
		durations = a.duration.newSeries(append(t.destination.attributes, semconv.ErrorTypeKey.String(errorType)))
	}
	t.recordSeconds(durations, float64(elapsed)*1e-9)
	if t.span != nil {
		endSpan(t.span, errorType, err)
	}
}

func endSpan(span trace.Span, errorType string, err error) {
	if errorType != "" {
		span.SetAttributes(semconv.ErrorTypeKey.String(errorType))
		span.SetStatus(codes.Error, errorType) // an error's text may quote the payload
	} else if err != nil {
		span.SetAttributes(snoozedKey.Bool(true))
	}
	span.End()
}

// isSnoozed reports whether err, which may name several records of a batch, only snoozes.
func isSnoozed(err error) bool {
	named := map[failure.Position]error{}
	unnamed := failure.SplitBatchError(err, named)
	return !slices.ContainsFunc(slices.AppendSeq(unnamed, maps.Values(named)), func(err error) bool {
		_, snoozed := ack.SnoozeDelay(err)
		return !snoozed
	})
}

// classifyError returns the error.type of an attempt, or "" if it succeeded or snoozed.
func (a *attemptInstruments) classifyError(ctx context.Context, err error) string {
	var cause error
	if ctx.Err() != nil {
		cause = context.Cause(ctx)
	} else if err == nil {
		return ""
	}
	switch {
	case errors.Is(cause, listener.ErrTimeLimit), errors.Is(err, listener.ErrTimeLimit):
		return "hark.TimeLimit"
	case err == nil, isSnoozed(err):
		return ""
	case errors.Is(cause, ack.ErrLost):
		return "hark.Interrupted"
	case errors.Is(err, listener.ErrPanic):
		return "hark.Panic"
	case errors.Is(err, listener.ErrDecode):
		return "hark.DecodeError"
	}
	for isWrapper(err) && errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return a.errorTypes.limitValue(semconv.ErrorType(err).Value.AsString())
}

// isWrapper reports whether err only wraps the handler's error, as ack.Permanent and
// listener.Failed do.
func isWrapper(err error) bool {
	t := reflect.TypeOf(err)
	if t.Kind() != reflect.Pointer {
		return false
	}
	path := t.Elem().PkgPath()
	return path == "fmt" || t == reflect.TypeFor[*redact.Error]() ||
		path == reflect.TypeFor[ack.Outcome]().PkgPath() || path == reflect.TypeFor[listener.Status]().PkgPath()
}
