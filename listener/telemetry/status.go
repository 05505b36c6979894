package telemetry

import (
	"context"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/semconv/v1.44.0/messagingconv"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// statusMetrics reads one container's Status whenever metrics are collected.
//
// Totals are added to synchronous counters as deltas. Observable counters would be
// unregistered with the container, before the program has exported their last values.
type statusMetrics struct {
	meter                       metric.Meter
	topics                      *labelLimiter
	buffer                      *measurementBuffer
	counters                    []counterBinding
	concurrency, busy, inFlight metric.Int64ObservableUpDownCounter
	state, problems, lag        metric.Int64ObservableUpDownCounter
	maxLag                      metric.Int64ObservableGauge
	pendingEntries              metric.Int64ObservableUpDownCounter
	nextDue, lateness           metric.Float64ObservableGauge

	registrationMu sync.Mutex // guards registration; acquired before countedMu
	registration   metric.Registration

	countedMu sync.Mutex // guards counted
	counted   listener.Totals
}

// counterBinding maps one field of listener.Totals to a counter.
type counterBinding struct {
	counter metric.Int64Counter
	read    func(listener.Totals) int64
	label   []attribute.KeyValue
}

func newStatusMetrics(meter metric.Meter, topics *labelLimiter, buffer *measurementBuffer) *statusMetrics {
	type T = listener.Totals
	counter := func(name, unit, description string) metric.Int64Counter {
		return reportInstrumentError(meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	upDownCounter := func(name, unit, description string) metric.Int64ObservableUpDownCounter {
		return reportInstrumentError(meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	secondsGauge := func(name, description string) metric.Float64ObservableGauge {
		return reportInstrumentError(meter.Float64ObservableGauge(name, metric.WithUnit("s"), metric.WithDescription(description)))
	}
	one := func(label attribute.KeyValue) []attribute.KeyValue { return []attribute.KeyValue{label} }
	settled := counter("hark.records.settled", "{record}", "Records settled, by outcome.")
	return &statusMetrics{
		meter: meter, topics: topics, buffer: buffer,
		counters: []counterBinding{
			{reportInstrumentError(messagingconv.NewClientConsumedMessages(meter)).Inst(), func(t T) int64 { return t.Received }, one(semconv.MessagingOperationName("receive"))},
			{settled, func(t T) int64 { return t.Accepted }, one(outcomeKey.String(ack.Accept.String()))},
			{settled, func(t T) int64 { return t.Released }, one(outcomeKey.String(ack.Release.String()))},
			{settled, func(t T) int64 { return t.Rejected }, one(outcomeKey.String(ack.Reject.String()))},
			{counter("hark.records.redelivered", "{record}", "Records that had been delivered before."), func(t T) int64 { return t.Redelivered }, nil},
			{counter("hark.retries", "{attempt}", "Failed attempts that were followed by another."), func(t T) int64 { return t.Retries }, nil},
			{counter("hark.dead_letters", "{record}", "Dead letters that the broker confirmed."), func(t T) int64 { return t.DeadLetters }, nil},
			{counter("hark.records.delayed", "{record}", "Records moved to the delay queue."), func(t T) int64 { return t.Delayed }, nil},
			{counter("hark.locks.renewed", "{lock}", "Share locks renewed."), func(t T) int64 { return t.Renewals }, nil},
			{counter("hark.locks.lost", "{lock}", "Share locks that ended before their record was settled."), func(t T) int64 { return t.LostLocks }, nil},
			{counter("hark.acknowledgements.failed", "{record}", "Outcomes that the broker did not store."), func(t T) int64 { return t.FailedAcks }, nil},
			{counter("hark.commits", "{commit}", "Offset commits."), func(t T) int64 { return t.Commits }, nil},
			{counter("hark.commits.failed", "{commit}", "Offset commits that failed."), func(t T) int64 { return t.CommitErrors }, nil},
			{counter("hark.rebalances", "{rebalance}", "Changes of this member's assignment."), func(t T) int64 { return t.Rebalances }, nil},
		},
		concurrency: upDownCounter("hark.handlers.limit", "{handler}", "Handlers that may run at once."),
		busy:        upDownCounter("hark.handlers.busy", "{handler}", "Handlers that are running."),
		inFlight:    upDownCounter("hark.records.in_flight", "{record}", "Records received and not yet settled."),
		state:       upDownCounter("hark.listener.state", "{listener}", "1 for the state that the listener is in, else 0."),
		problems:    upDownCounter("hark.listener.problems", "{problem}", "Conditions that keep the listener from doing all its work, by cause."),
		lag:         upDownCounter("hark.lag", "{record}", "Records that the group has yet to finish, in this member's partitions."),
		maxLag: reportInstrumentError(meter.Int64ObservableGauge("hark.lag.max", metric.WithUnit("{record}"),
			metric.WithDescription("The largest lag of any of this member's partitions."))),
		pendingEntries: upDownCounter("hark.delay_queue.pending", "{record}", "Entries in this member's part of the delay queue."),
		nextDue:        secondsGauge("hark.delay_queue.next_due", "The earliest due time of those entries, as Unix time."),
		lateness:       secondsGauge("hark.delay_queue.lateness", "How long after its due time the latest entry was delivered, or the next is overdue."),
	}
}

// observeEvent registers the collection callback at the first event of a run, and
// unregisters it at the Stopped event.
func (m *statusMetrics) observeEvent(e listener.Event) {
	m.registrationMu.Lock()
	defer m.registrationMu.Unlock()
	switch c := e.Container; {
	case e.Kind == listener.Stopped:
		m.updateCounters(context.Background(), c)
		if m.registration != nil {
			if err := m.registration.Unregister(); err != nil {
				otel.Handle(err)
			}
		}
		m.registration = nil
	case m.registration == nil:
		m.updateCounters(context.Background(), c)
		m.registration = reportInstrumentError(m.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
			m.observeGauges(o, m.updateCounters(ctx, c))
			return nil
		}, m.concurrency, m.busy, m.inFlight, m.state, m.problems, m.lag, m.maxLag, m.pendingEntries, m.nextDue, m.lateness))
	}
}

// updateCounters adds the deltas since its previous call, flushes the histograms'
// buffer, and returns the Status that it read.
func (m *statusMetrics) updateCounters(ctx context.Context, c *listener.Container) listener.Status {
	m.countedMu.Lock()
	defer m.countedMu.Unlock()
	s := c.Status()
	m.buffer.flushShards()
	for _, t := range m.counters {
		t.counter.Add(ctx, max(t.read(s.Totals)-t.read(m.counted), 0), metric.WithAttributes(append(buildIdentityAttributes(s), t.label...)...))
	}
	m.counted = s.Totals
	return s
}

func (m *statusMetrics) observeGauges(o metric.Observer, s listener.Status) {
	report := func(instrument metric.Int64Observable, value int64, label ...attribute.KeyValue) {
		o.ObserveInt64(instrument, value, metric.WithAttributes(append(buildIdentityAttributes(s), label...)...))
	}
	report(m.concurrency, int64(s.Concurrency))
	report(m.busy, int64(s.Busy))
	report(m.inFlight, int64(s.InFlight))

	if queue := s.DelayQueue; queue.IsActive {
		identity := metric.WithAttributes(buildIdentityAttributes(s)...)
		report(m.pendingEntries, int64(queue.PendingCount))
		o.ObserveFloat64(m.lateness, queue.Lateness.Seconds(), identity)
		if !queue.NextDue.IsZero() {
			o.ObserveFloat64(m.nextDue, float64(queue.NextDue.UnixMilli())/1000, identity)
		}
	}

	// Zeros are reported too, so that an alert ends when its condition does.
	states := map[listener.State]int64{listener.StateStarting: 0, listener.StateRunning: 0, listener.StatePaused: 0, listener.StateStopping: 0}
	states[s.State] = 1
	for state, n := range states {
		report(m.state, n, stateKey.String(string(state)))
	}
	causes := map[listener.Cause]int64{
		listener.NotJoined: 0, listener.BrokerUnreachable: 0, listener.TopicMissing: 0, listener.PartitionStalled: 0,
		listener.DeadLettersFailing: 0, listener.CommitsFailing: 0, listener.BreakerOpen: 0, listener.ObserversStuck: 0,
		listener.Throttled: 0, listener.PartitionUnassigned: 0, listener.RetentionTooShort: 0, listener.DelayQueueFailing: 0,
		listener.EntryUnreadable: 0, listener.OutputFailing: 0, listener.Outage: 0, listener.RecordStuck: 0, listener.KeyBacklogFull: 0,
	}
	for _, p := range s.Problems {
		causes[p.Cause]++
	}
	for cause, n := range causes {
		report(m.problems, n, causeKey.String(string(cause)))
	}

	sum, maxLag := map[string]int64{}, map[string]int64{}
	for tp, lag := range s.Lag {
		topic := m.topics.limitValue(tp.Topic)
		sum[topic], maxLag[topic] = sum[topic]+lag, max(maxLag[topic], lag)
	}
	for topic := range sum {
		report(m.lag, sum[topic], semconv.MessagingDestinationName(topic))
		report(m.maxLag, maxLag[topic], semconv.MessagingDestinationName(topic))
	}
}
