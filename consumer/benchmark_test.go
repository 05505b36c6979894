package consumer_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// BenchmarkEmptyHandler reads 1.5 million 100-byte records in batches of 16 KiB, in a new
// group each time. The clock runs from the first record to the last.
func BenchmarkEmptyHandler(b *testing.B) {
	for _, partitionCount := range []int{6, 1000} {
		b.Run("partitions="+strconv.Itoa(partitionCount), func(b *testing.B) { runEmptyHandlers(b, partitionCount) })
	}
}

func runEmptyHandlers(b *testing.B, partitionCount int) {
	const n = 1_500_000
	c := kafkatest.New(b)
	topic := c.NewTopic(partitionCount)
	producer := c.NewClient(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(time.Second),
		kgo.ProducerBatchMaxBytes(16<<10), kgo.MaxBufferedRecords(300_000))
	value := make([]byte, 100)
	for i := range n {
		producer.Produce(b.Context(), &kgo.Record{Topic: topic, Partition: int32(i % 1000 % partitionCount), Key: []byte(strconv.Itoa(i % 1000)), Value: value}, nil)
	}
	if err := producer.Flush(b.Context()); err != nil {
		b.Fatal(err)
	}
	measure := func(name string, read func(b *testing.B, count func() (more bool))) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var elapsed time.Duration
			for b.Loop() {
				var seen atomic.Int64
				var start, end atomic.Int64
				read(b, func() bool {
					switch seen.Add(1) {
					case 1:
						start.Store(time.Now().UnixNano())
					case n:
						end.Store(time.Now().UnixNano())
						return false
					}
					return true
				})
				elapsed += time.Duration(end.Load() - start.Load())
			}
			b.ReportMetric(float64(b.N)*n/elapsed.Seconds(), "records/s")
		})
	}

	measure("kgo/loop", func(b *testing.B, count func() bool) {
		cl, err := kgo.NewClient(kgo.SeedBrokers(c.Brokers...), kgo.ConsumerGroup(c.NewGroup()), kgo.ConsumeTopics(topic))
		if err != nil {
			b.Fatal(err)
		}
		defer cl.Close()
		for more := true; more; {
			cl.PollFetches(b.Context()).EachRecord(func(*kgo.Record) { more = count() })
		}
	})
	measure("Reader/loop", func(b *testing.B, count func() bool) {
		reader := kafka.NewReader(kafka.ReaderConfig{Brokers: c.Brokers, GroupID: c.NewGroup(), Topic: topic, CommitInterval: time.Second, MaxWait: 500 * time.Millisecond})
		defer reader.Close()
		for more := true; more; more = count() {
			if _, err := reader.ReadMessage(b.Context()); err != nil {
				b.Fatal(err)
			}
		}
	})
	for name, engine := range engines {
		for order, by := range []string{"partition", "key", "none"} {
			measure(name+"/"+by, func(b *testing.B, count func() bool) {
				ctx, cancel := context.WithCancel(b.Context())
				defer cancel()
				config := consumer.Config{Group: c.NewGroup(), Topics: []string{topic}, Engine: engine, Order: consumer.Order(order)}
				l, err := factory.NewConsumer(factory.Config{Brokers: c.Brokers}).Container(config, listener.Func[[]byte](func(context.Context, *listener.Raw) error {
					if !count() {
						cancel()
					}
					return nil
				}))
				if err == nil {
					err = l.Run(ctx)
				}
				if err != nil {
					b.Fatal(err)
				}
			})
		}
	}
}
