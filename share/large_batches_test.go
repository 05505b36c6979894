package share_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// produceLargeBatches writes batchCount uncompressed batches of about 1 MB, to each partition in turn.
func produceLargeBatches(tb testing.TB, c *kafkatest.Cluster, topic string, partitionCount, batchCount, valueBytes int) (recordCount int) {
	tb.Helper()
	client := c.NewClient(kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(20_000))
	batchRecords, value := 990_000/(valueBytes+12), make([]byte, valueBytes)
	failure := kgo.AbortingFirstErrPromise(client)
	for i := range batchCount {
		for range batchRecords {
			client.Produce(tb.Context(), &kgo.Record{Topic: topic, Partition: int32(i % partitionCount), Value: value}, failure.Promise())
		}
		if err := client.Flush(tb.Context()); err != nil {
			tb.Fatal(err)
		}
	}
	if err := failure.Err(); err != nil {
		tb.Fatal(err)
	}
	return batchCount * batchRecords
}

// newSlowHandler takes 20 ms for a record, and then adds 1 to handledCount.
func newSlowHandler(handledCount *atomic.Int64) listener.Func[[]byte] {
	return func(context.Context, *listener.Raw) error {
		time.Sleep(20 * time.Millisecond)
		handledCount.Add(1)
		return nil
	}
}

// fetchByteCounter is a kgo hook that sums the sizes of ShareFetch responses.
type fetchByteCounter struct{ atomic.Int64 }

func (c *fetchByteCounter) OnBrokerRead(_ kgo.BrokerMetadata, key int16, bytesRead int, _, _ time.Duration, _ error) {
	if key == kmsg.ShareFetch.Int16() {
		c.Add(int64(bytesRead))
	}
}

// measureReadRatio returns the bytes that one member with a slow handler reads for each byte of values.
func measureReadRatio(tb testing.TB, partitionCount, batchCount, valueBytes, concurrency int) float64 {
	c := kafkatest.NewReal(tb) // kfake ignores a fetch's byte limit
	topic := c.NewTopic(partitionCount)
	recordCount := produceLargeBatches(tb, c, topic, partitionCount, batchCount, valueBytes)
	var readBytes fetchByteCounter
	var handledCount atomic.Int64
	cluster := factory.Config{Brokers: c.Brokers, Logger: zap.NewNop(), Options: []kgo.Opt{kgo.WithHooks(&readBytes)}}
	container, err := factory.NewShare(cluster).Container(
		share.Config{Group: c.NewGroup(), Topics: []string{topic}}, newSlowHandler(&handledCount), listener.Concurrency(concurrency))
	if err != nil {
		tb.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- container.Run(tb.Context()) }()
	kafkatest.WaitUntil(tb, "every record", func() bool { return handledCount.Load() >= int64(recordCount) })
	container.Stop()
	if err := <-result; err != nil {
		tb.Fatal(err)
	}
	return float64(readBytes.Load()) / float64(recordCount*valueBytes)
}

func TestSlowMemberRereadsLargeBatchesRarely(t *testing.T) {
	t.Parallel()
	ratio := measureReadRatio(t, 1, 8, 2500, 16)
	t.Logf("read %.1f times the topic's bytes", ratio)
	if ratio < 1 || ratio > 4 {
		t.Error("expected a ratio of 1 to 4")
	}
}

func BenchmarkLargeBatchesWithSlowHandler(b *testing.B) {
	for _, size := range []struct{ partitionCount, batchCount, valueBytes, concurrency int }{{1, 10, 1000, 32}, {6, 12, 1000, 64}, {1, 8, 100, 256}} {
		b.Run(fmt.Sprintf("%d-partitions-%d-bytes", size.partitionCount, size.valueBytes), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(measureReadRatio(b, size.partitionCount, size.batchCount, size.valueBytes, size.concurrency), "bytes-read/byte")
			}
		})
	}
}

func TestSlowMembersShareThePartitionsLargeBatches(t *testing.T) {
	r := newFixture(t, 1)
	r.RequireVersion("4.2") // Kafka 4.1 acquires whole batches
	const memberCount = 20
	var handledCounts [memberCount]atomic.Int64
	var members []*member
	for i := range memberCount {
		members = append(members, r.runMember(newSlowHandler(&handledCounts[i]), listener.Concurrency(2)))
	}
	defer func() {
		for _, m := range members {
			m.Stop()
		}
	}()
	for _, m := range members {
		m.waitForEvent(listener.Assigned)
	}

	// A member may open its session late on an overloaded machine, so there are up to maxRounds.
	const maxRounds, minHandledCount = 5, 50
	counts := make([]int64, memberCount)
	for round := 0; round < maxRounds && slices.Min(counts) < minHandledCount; round++ {
		produceLargeBatches(t, r.Cluster, r.topic, 1, 5, 1000)
		r.waitForZeroLag()
		for i := range counts {
			counts[i] = handledCounts[i].Load()
		}
	}
	t.Log("records handled by each member:", counts)
	if slices.Min(counts) < minHandledCount {
		t.Errorf("expected at least %d records for each member", minHandledCount)
	}
}
