package main

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

const chunkSize = 500

// memorySource is a Source, its Feed and its Claim. It delivers one record again and
// again as fast as the container accepts it, with no broker.
type memorySource struct {
	record   listener.Raw
	total    int64
	accepted atomic.Int64
	progress chan struct{}
	done     context.CancelFunc
	feeding  sync.WaitGroup
}

func (m *memorySource) Info() source.Info {
	return source.Info{Kind: "consumer", Group: "bench", Order: listener.Unordered}
}

func (m *memorySource) Open(_ context.Context, sink source.Sink) (source.Feed, error) {
	m.feeding.Go(func() {
		defer m.done()
		for sent := int64(0); m.accepted.Load() < m.total; {
			if sent == m.total || sent-m.accepted.Load() > 20*chunkSize {
				select {
				case <-m.progress:
					continue
				case <-time.After(stallTimeout):
					return
				}
			}
			records := slices.Repeat([]listener.Raw{m.record}, int(min(chunkSize, m.total-sent)))
			for i := range records {
				records[i].Offset = sent
				sent++
			}
			sink.Deliver(&source.Chunk{Records: records, Claim: m})
		}
	})
	return m, nil
}

func (m *memorySource) Settle(from, to int, outcome ack.Outcome) {
	if outcome != ack.Accept {
		return
	}
	if n := m.accepted.Add(int64(to - from)); n == m.total || n%chunkSize < int64(to-from) {
		select {
		case m.progress <- struct{}{}:
		default:
		}
	}
}

func (m *memorySource) Confirm(context.Context, int) error { return nil }
func (m *memorySource) Wake()                              {}
func (m *memorySource) Stop(context.Context)               { m.feeding.Wait() }
func (m *memorySource) Close(context.Context) error        { return nil }

// nopPublisher is a Publisher that confirms at once.
type nopPublisher struct{}

func (nopPublisher) Ensure(context.Context, source.TopicSpec) (source.TopicInfo, error) {
	return source.TopicInfo{}, nil
}

func (nopPublisher) Enqueue(_ context.Context, _ listener.Message, observer source.WriteObserver) error {
	observer.Complete(nil)
	return nil
}

func (nopPublisher) Publish(context.Context, listener.Message) error { return nil }
func (nopPublisher) Reopen()                                         {}
func (nopPublisher) Close()                                          {}

// benchmarkContainer times a container on records with this value: one operation is one record.
func benchmarkContainer(b *testing.B, name string, value []byte, h listener.Handler, opts ...listener.Option) {
	headers := []listener.Header{{Key: listener.TypeHeader, Value: []byte("sale")}}
	benchmarkRecord(b, name, listener.Raw{Topic: "sales", DeliveryCount: 1, Value: value, Headers: headers}, h, opts...)
}

// benchmarkRecord is benchmarkContainer on copies of r.
func benchmarkRecord(b *testing.B, name string, r listener.Raw, h listener.Handler, opts ...listener.Option) {
	b.Run(name, func(b *testing.B) {
		ctx, done := context.WithCancel(b.Context())
		defer done()
		m := &memorySource{total: int64(b.N), progress: make(chan struct{}, 1), done: done, record: r}
		c, err := listener.New(source.Wiring{Source: m, Publisher: nopPublisher{}, Logger: zap.NewNop()}, h, listener.Options(opts...), listener.OnFailure(listener.StopContainer))
		if err != nil {
			b.Fatal(err)
		}
		b.ReportAllocs()
		b.ResetTimer()
		defer reportCPUTime(b)()
		if err := c.Run(ctx); err != nil || m.accepted.Load() != m.total {
			b.Fatalf("%d of %d records were accepted: %v", m.accepted.Load(), m.total, err)
		}
	})
}

// reportCPUTime returns a function that reports the process's CPU time since the call,
// which includes the collector's and depends less on other processes than ns/op does.
func reportCPUTime(b *testing.B) (report func()) {
	readCPUTime := func() int64 {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	start := readCPUTime()
	return func() { b.ReportMetric(float64(readCPUTime()-start)/float64(b.N), "cpu-ns/op") }
}

func newNopHandler[T any]() listener.Func[T] {
	return func(context.Context, *listener.Record[T]) error { return nil }
}

func BenchmarkForms(b *testing.B) {
	plain := newNopHandler[[]byte]()
	benchmarkContainer(b, "Func", purchaseJSON, plain)
	benchmarkContainer(b, "Explicit", purchaseJSON, listener.Explicit[[]byte](func(_ context.Context, _ *listener.Raw, a ack.Acknowledgment) error { return a.Accept() }))
	benchmarkContainer(b, "Batch", purchaseJSON, listener.Batch[[]byte](func(context.Context, []*listener.Raw) error { return nil }))
	benchmarkContainer(b, "Router", purchaseJSON, listener.Router{Routes: map[string]listener.Handler{"sale": plain, "refund": plain}})
	benchmarkContainer(b, "Reply", purchaseJSON, listener.Reply[[]byte, []byte]{
		Handle: func(_ context.Context, r *listener.Raw) ([]byte, error) { return r.Value, nil },
		To:     listener.Output[[]byte]{Topic: "receipts"},
	})
	benchmarkContainer(b, "kafkago.Func", purchaseJSON, kafkago.Func(func(context.Context, kafka.Message) error { return nil }))
	benchmarkContainer(b, "Use", purchaseJSON, plain, listener.Use(func(next listener.Next) listener.Next {
		return func(ctx context.Context, rs []*listener.Raw) error { return next(ctx, rs) }
	}))
	benchmarkContainer(b, "Filter", purchaseJSON, plain, listener.Filter(func(*listener.Raw) bool { return true }))
	benchmarkContainer(b, "Timeout", purchaseJSON, plain, listener.Timeout(time.Minute))
	benchmarkContainer(b, "RateLimit", purchaseJSON, plain, listener.RateLimit(1e9, 1e6))
	benchmarkContainer(b, "CircuitBreaker", purchaseJSON, plain, listener.CircuitBreaker(listener.Breaker{}))
	benchmarkContainer(b, "SettledEvents", purchaseJSON, plain, listener.SettledEvents(), listener.OnEvent(func(listener.Event) {}))
}
