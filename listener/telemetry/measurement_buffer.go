package telemetry

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	maxShards     = 16
	shardCapacity = 512 // in measurements

	// flushInterval bounds how long a measurement is buffered if no collection flushes it,
	// as when views drop every observable instrument.
	flushInterval = 100 * time.Millisecond
)

// histogram is an instrument of seconds.
type histogram struct {
	instrument  metric.Float64Histogram
	aggregators []aggregator // see readAggregators
}

func newHistogram(meter metric.Meter, name, description string, bounds ...float64) *histogram {
	instrument := reportInstrumentError(meter.Float64Histogram(name, metric.WithUnit("s"),
		metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...)))
	return &histogram{instrument, readAggregators(instrument)}
}

// series is a histogram with one set of labels. It never changes.
type series struct {
	*histogram
	labels  attribute.Set
	options []metric.RecordOption // has labels
}

func (h *histogram) newSeries(attributes []attribute.KeyValue) *series {
	labels := attribute.NewSet(slices.Clone(attributes)...)
	return &series{h, labels, []metric.RecordOption{metric.WithAttributeSet(labels)}}
}

func (s *series) recordValue(ctx context.Context, value float64) {
	if s.aggregators == nil {
		s.instrument.Record(ctx, value, s.options...)
	}
	for _, aggregate := range s.aggregators {
		aggregate(ctx, value, s.labels)
	}
}

// measurement is a value in seconds for a series.
type measurement struct {
	series *series
	value  float64
}

// measurementBuffer passes measurements to their histograms in bursts. Processors that
// record one at a time spend most of that time contending for the SDK's atomic counters.
type measurementBuffer struct {
	shards []bufferShard
	local  sync.Pool // of pointers into shards, so that a processor keeps using one
}

// bufferShard is a part of a measurementBuffer. mu guards it.
type bufferShard struct {
	mu           sync.Mutex
	pending      []measurement
	isTimerArmed bool     // a timer will flush pending
	_            [88]byte // keeps other shards off its cache lines
}

func newMeasurementBuffer() *measurementBuffer {
	b := &measurementBuffer{shards: make([]bufferShard, min(2*runtime.GOMAXPROCS(0), maxShards))}
	var takenCount atomic.Uint32
	b.local.New = func() any { return &b.shards[takenCount.Add(1)%uint32(len(b.shards))] }
	return b
}

// selectShard returns the shard of the calling processor. Any goroutine may use it.
func (b *measurementBuffer) selectShard() *bufferShard {
	shard := b.local.Get()
	b.local.Put(shard)
	return shard.(*bufferShard)
}

// flushShards records every measurement that was added before the call.
func (b *measurementBuffer) flushShards() {
	for i := range b.shards {
		shard := &b.shards[i]
		shard.mu.Lock()
		shard.flushLocked()
		shard.mu.Unlock()
	}
}

func (s *bufferShard) addMeasurement(m measurement) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, m)
	if len(s.pending) == shardCapacity {
		s.flushLocked()
	} else if !s.isTimerArmed {
		s.isTimerArmed = true
		time.AfterFunc(flushInterval, s.flushOnTimer)
	}
}

func (s *bufferShard) flushOnTimer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isTimerArmed = false
	s.flushLocked()
}

func (s *bufferShard) flushLocked() {
	pending := s.pending
	s.pending = pending[:0]
	for _, m := range pending {
		m.series.recordValue(context.Background(), m.value)
	}
}
