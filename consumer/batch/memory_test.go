package batch_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// BenchmarkMemory shows the peak heap of a job, and of one with ten times the
// input. It needs Apache Kafka, whose log is not in this process.
func BenchmarkMemory(b *testing.B) {
	for _, n := range []int{500_000, 5_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			c := kafkatest.NewReal(b)
			config := batch.Config{Name: c.Name(), Topics: []string{c.NewTopic(6)}, StateTopic: c.NewTopic(1, "cleanup.policy=compact")}
			producer, value := c.NewClient(kgo.ProducerBatchCompression(kgo.NoCompression())), make([]byte, 100)
			for i := range n {
				producer.Produce(b.Context(), &kgo.Record{Topic: config.Topics[0], Partition: int32(i % 6), Value: value}, nil)
			}
			job, err := factory.NewConsumer(factory.Config{Brokers: c.Brokers}).Job(config)
			if err = errors.Join(err, producer.Flush(b.Context())); err != nil {
				b.Fatal(err)
			}
			runtime.GC()
			heap, peak := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}, uint64(0)
			for b.Loop() {
				read := 0
				err := batch.Run(b.Context(), job, func(_ context.Context, rs []*listener.Raw) error {
					metrics.Read(heap)
					read, peak = read+len(rs), max(peak, heap[0].Value.Uint64())
					return nil
				}, listener.Concurrency(1), listener.BatchLimits(1000, 0, 0))
				if err = errors.Join(err, job.Reset(b.Context())); err != nil || read != n {
					b.Fatalf("read %d of %d: %v", read, n, err)
				}
			}
			b.ReportMetric(float64(peak)/(1<<20), "peak-heap-MiB")
		})
	}
}
