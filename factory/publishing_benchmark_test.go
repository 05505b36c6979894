package factory_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// Run these on Apache Kafka, with a fixed count:
//
//	go test ./factory -run '^$' -bench 'SendAsync|Pipelined' -benchtime 500000x
//	go test ./factory -run '^$' -bench 'LoneSend|Call' -benchtime 10000x

// publishingBenchmark has a topic of 6 partitions, and 10,000 keys with JSON values of about 600 bytes.
type publishingBenchmark struct {
	*kafkatest.Cluster
	b            *testing.B
	config       factory.Config
	topic        string
	keys, values [][]byte
}

func newPublishingBenchmark(b *testing.B) *publishingBenchmark {
	c, random := kafkatest.New(b), rand.New(rand.NewPCG(1, 2))
	p := &publishingBenchmark{Cluster: c, b: b, config: factory.Config{Brokers: c.Brokers, Logger: zap.NewNop()}, topic: c.NewTopic(6)}
	for i := range 10_000 {
		items := make([]map[string]any, 3+random.IntN(5))
		for j := range items {
			items[j] = map[string]any{"sku": fmt.Sprintf("%016x", random.Uint64()), "quantity": random.IntN(9), "description": fmt.Sprint("article number ", random.IntN(1e5)), "price_cents": random.IntN(1e5)}
		}
		value, err := json.Marshal(map[string]any{"id": i, "customer": fmt.Sprintf("%032x", random.Uint64()), "items": items})
		p.requireNoError(err)
		p.keys, p.values = append(p.keys, strconv.AppendInt(nil, int64(i), 10)), append(p.values, value)
	}
	return p
}

func (p *publishingBenchmark) requireNoError(err error) {
	if err != nil {
		p.b.Fatal(err)
	}
}

func (p *publishingBenchmark) newRecord(index int) *kgo.Record {
	return &kgo.Record{Topic: p.topic, Key: p.keys[index%len(p.keys)], Value: p.values[index%len(p.values)]}
}

// newSender returns a connected sender of indexes.
func (p *publishingBenchmark) newSender() *listener.Sender[int] {
	selectFrom := func(table [][]byte) listener.Encoder[int] {
		return func(_ context.Context, _ *listener.Message, index int) ([]byte, error) {
			return table[index%len(table)], nil
		}
	}
	sender, err := factory.NewSender(p.config, listener.Output[int]{Topic: p.topic, Key: selectFrom(p.keys), Encoder: selectFrom(p.values)})
	p.requireNoError(err)
	p.b.Cleanup(sender.Close)
	p.requireNoError(sender.Send(p.b.Context(), 0))
	return sender
}

// newBareClient returns a connected client with franz-go's defaults.
func (p *publishingBenchmark) newBareClient(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(p.Brokers...))...)
	p.requireNoError(err)
	p.b.Cleanup(client.Close)
	p.requireNoError(client.ProduceSync(p.b.Context(), p.newRecord(0)).FirstErr())
	return client
}

func (p *publishingBenchmark) sendValues(sender *listener.Sender[int]) {
	for i := range p.b.N {
		sender.SendAsync(p.b.Context(), i)
	}
	p.requireNoError(sender.Flush(p.b.Context()))
}

func (p *publishingBenchmark) startListener(h listener.Handler) *listener.Container {
	c, err := factory.NewConsumer(p.config).Container(consumer.Config{Group: p.NewGroup(), Topics: []string{p.topic}}, h)
	p.requireNoError(err)
	result := make(chan error, 1)
	go func() { result <- c.Run(p.b.Context()) }()
	p.b.Cleanup(func() { p.requireNoError(<-result) })
	return c
}

// measureCalls makes b.N calls from callerCount goroutines.
func (p *publishingBenchmark) measureCalls(callerCount int, call func(index int) error) {
	latencies := make([]time.Duration, p.b.N)
	var next atomic.Int64
	var callers sync.WaitGroup
	p.b.ResetTimer()
	for range callerCount {
		callers.Go(func() {
			for index := int(next.Add(1)) - 1; index < p.b.N; index = int(next.Add(1)) - 1 {
				start := time.Now()
				if err := call(index); err != nil {
					p.b.Error(err)
					return
				}
				latencies[index] = time.Since(start)
			}
		})
	}
	callers.Wait()
	p.reportRate()
	slices.Sort(latencies)
	p.b.ReportMetric(float64(latencies[p.b.N/2].Microseconds()), "p50-µs")
	p.b.ReportMetric(float64(latencies[p.b.N*99/100].Microseconds()), "p99-µs")
}

func (p *publishingBenchmark) reportRate() {
	p.b.StopTimer()
	p.b.ReportMetric(float64(p.b.N)/p.b.Elapsed().Seconds(), "op/s")
}

func BenchmarkSendAsync(b *testing.B) {
	for _, name := range []string{"snappy", "none", "lz4", "zstd"} {
		b.Run(name, func(b *testing.B) {
			p := newPublishingBenchmark(b)
			codecs := map[string]kgo.CompressionCodec{"snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression()}
			p.config.Options = []kgo.Opt{kgo.ProducerBatchCompression(codecs[name])}
			sender := p.newSender()
			b.ResetTimer()
			p.sendValues(sender)
			p.reportRate()
		})
	}
	b.Run("franz-go", func(b *testing.B) {
		p := newPublishingBenchmark(b)
		client := p.newBareClient()
		promise := kgo.AbortingFirstErrPromise(client)
		b.ResetTimer()
		for i := range b.N {
			client.Produce(b.Context(), p.newRecord(i), promise.Promise())
		}
		p.requireNoError(errors.Join(client.Flush(b.Context()), promise.Err()))
		p.reportRate()
	})
}

func BenchmarkLoneSend(b *testing.B) {
	b.Run("hark", func(b *testing.B) {
		p := newPublishingBenchmark(b)
		sender := p.newSender()
		p.measureCalls(1, func(index int) error { return sender.Send(b.Context(), index) })
	})
	b.Run("franz-go", func(b *testing.B) {
		p := newPublishingBenchmark(b)
		client := p.newBareClient(kgo.ProducerLinger(0))
		p.measureCalls(1, func(index int) error { return client.ProduceSync(b.Context(), p.newRecord(index)).FirstErr() })
	})
}

// BenchmarkPipelinedWrites times a listener from its first record until its last is settled.
func BenchmarkPipelinedWrites(b *testing.B) {
	for _, name := range []string{"replies", "dead-letters"} {
		b.Run(name, func(b *testing.B) {
			p := newPublishingBenchmark(b)
			p.sendValues(p.newSender())
			var handlerErr error
			if name == "dead-letters" {
				handlerErr = ack.Permanent(errDownstream)
				p.CreateTopic(p.topic+"-dlt", 6)
			}
			started := make(chan struct{})
			signalStart := sync.OnceFunc(func() { close(started) })
			c := p.startListener(listener.Reply[[]byte, []byte]{To: listener.Output[[]byte]{Topic: p.NewTopic(6)},
				Handle: func(_ context.Context, r *listener.Raw) ([]byte, error) {
					signalStart()
					return r.Value, handlerErr
				}})
			kafkatest.ReceiveValue(b, "the first record", started)
			b.ResetTimer()
			kafkatest.WaitUntil(b, "the last record", func() bool {
				totals := c.Status().Totals
				return totals.Accepted+totals.Rejected > int64(b.N)
			})
			p.reportRate()
		})
	}
}

func BenchmarkCall(b *testing.B) {
	for _, callerCount := range []int{1, 64, 1024} {
		b.Run(fmt.Sprint("callers=", callerCount), func(b *testing.B) {
			p := newPublishingBenchmark(b)
			replies := p.NewTopic(6)
			p.startListener(listener.Reply[[]byte, []byte]{AllowedTopics: []string{replies},
				Handle: func(_ context.Context, r *listener.Raw) ([]byte, error) { return r.Value, nil }})
			requester, err := factory.NewRequester[[]byte, []byte](p.config, listener.Output[[]byte]{Topic: p.topic}, listener.ReplyTopic(replies))
			p.requireNoError(err)
			defer requester.Close()
			call := func(index int) error {
				_, err := requester.Call(b.Context(), p.values[index%len(p.values)])
				return err
			}
			p.requireNoError(call(0))
			p.measureCalls(callerCount, call)
		})
	}
}
