package consumer_test

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// backlogTopic is a topic whose partitions each have the same uncompressed batches.
type backlogTopic struct {
	partitionCount, batchCount int // batchCount is for each partition
	batchRecords, recordBytes  int

	cluster *kafkatest.Cluster
	name    string
}

func (b *backlogTopic) recordCount() int { return b.partitionCount * b.batchCount * b.batchRecords }

func (b *backlogTopic) createTopic(tb testing.TB, cluster *kafkatest.Cluster) {
	b.cluster, b.name = cluster, cluster.NewTopic(b.partitionCount)
	producer := cluster.NewClient(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(1<<20), kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(b.recordCount()))
	defer producer.Close()
	value, failure := make([]byte, b.recordBytes), kgo.AbortingFirstErrPromise(producer)
	for range b.batchCount {
		for i := range b.partitionCount * b.batchRecords {
			producer.Produce(tb.Context(), &kgo.Record{Topic: b.name, Partition: int32(i / b.batchRecords), Value: value}, failure.Promise())
		}
		if err := producer.Flush(tb.Context()); err != nil {
			tb.Fatal(err)
		}
	}
	if err := failure.Err(); err != nil {
		tb.Fatal(err)
	}
}

// fetchCost is what it took to consume a backlogTopic. Heap sizes exclude the heap before the run.
type fetchCost struct {
	readRatio     float64 // bytes read per byte of the values
	liveHeapBytes int     // the most in eight samples, each after a garbage collection
	heapBytes     int     // the most in use, with garbage
	firstRound    int     // records handled until every partition had one
}

type countingConn struct {
	net.Conn
	readBytes *atomic.Int64
}

func (c countingConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.readBytes.Add(int64(n))
	return n, err
}

func readHeapBytes() (liveBytes, totalBytes int) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64()), int(samples[1].Value.Uint64())
}

// consumeTopic handles every record once, in a new group, with handlers that take handlerTime.
func (b *backlogTopic) consumeTopic(tb testing.TB, config consumer.Config, concurrency int, handlerTime time.Duration) (cost fetchCost) {
	var readBytes, handledCount, startedCount, firstRound atomic.Int64
	var sampleMu sync.Mutex // stops the handlers during a sample, or it would include what they free meanwhile
	var initialBytes int
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return countingConn{conn, &readBytes}, nil
	}
	ctx, cancel := context.WithTimeout(tb.Context(), 4*kafkatest.WaitTimeout)
	defer cancel()
	config.Group, config.Topics = b.cluster.NewGroup(), []string{b.name}
	cluster := factory.Config{Brokers: b.cluster.Brokers, Options: []kgo.Opt{kgo.Dialer(dial)}}
	container, err := factory.NewConsumer(cluster).Container(config, listener.Func[[]byte](func(_ context.Context, r *listener.Raw) error {
		time.Sleep(handlerTime)
		sampleMu.Lock()
		defer sampleMu.Unlock()
		count := handledCount.Add(1)
		if count%int64(b.recordCount()/8) == 0 {
			runtime.GC()
			liveBytes, _ := readHeapBytes()
			cost.liveHeapBytes = max(cost.liveHeapBytes, liveBytes-initialBytes)
		}
		if r.Offset == 0 && startedCount.Add(1) == int64(b.partitionCount) {
			firstRound.Store(count)
		}
		if count == int64(b.recordCount()) {
			cancel()
		}
		return nil
	}), listener.Concurrency(concurrency))
	if err != nil {
		tb.Fatal(err)
	}
	runtime.GC()
	runtime.GC() // the second empties the pools of the producer
	initialBytes, _ = readHeapBytes()
	runResult := make(chan error, 1)
	go func() { runResult <- container.Run(ctx) }()
	for ; len(runResult) == 0; time.Sleep(2 * time.Millisecond) {
		_, totalBytes := readHeapBytes()
		cost.heapBytes = max(cost.heapBytes, totalBytes-initialBytes)
	}
	if err := <-runResult; err != nil || handledCount.Load() != int64(b.recordCount()) {
		tb.Fatalf("%d of %d records were handled, and Run returned %v", handledCount.Load(), b.recordCount(), err)
	}
	cost.readRatio, cost.firstRound = float64(readBytes.Load())/float64(b.recordCount()*b.recordBytes), int(firstRound.Load())
	return cost
}

// The heap is that of the process, so this test is not parallel.
func TestHeapIsBoundedWithManyPartitionsOfLargeRecords(t *testing.T) {
	const maxBufferedBytes, concurrency = 4 << 20, 4
	topic := backlogTopic{partitionCount: 64, batchCount: 2, batchRecords: 1, recordBytes: 300_000}
	topic.createTopic(t, kafkatest.NewReal(t)) // an embedded broker would share the heap
	for name, engine := range engines {
		cost := topic.consumeTopic(t, consumer.Config{Engine: engine, MaxBufferedBytes: maxBufferedBytes}, concurrency, 20*time.Millisecond)
		t.Logf("%s: %+v", name, cost)
		if limit := 2*maxBufferedBytes + concurrency*topic.recordBytes; cost.liveHeapBytes > limit {
			t.Errorf("%s: the live heap reached %d bytes, expected at most %d", name, cost.liveHeapBytes, limit)
		}
		if limit := topic.partitionCount * 3 / 2; cost.firstRound > limit {
			t.Errorf("%s: the last partition started after %d records, expected at most %d", name, cost.firstRound, limit)
		}
	}
}

func TestLargeBatchesOfManyPartitionsAreReadOnce(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		// The buffer holds the batches of a third of the partitions.
		topic := backlogTopic{partitionCount: 40, batchCount: 2, batchRecords: 15, recordBytes: 10_000}
		topic.createTopic(t, f.Cluster)
		cost := topic.consumeTopic(t, consumer.Config{Engine: f.engine, MaxBufferedBytes: 2 << 20}, 4, 5*time.Millisecond)
		t.Logf("%+v", cost)
		if cost.readRatio > 1.25 {
			t.Errorf("%.2f times the topic's bytes were read, expected at most 1.25", cost.readRatio)
		}
	})
}

func TestBlockedPartitionsWithLargeBatchesDoNotBlockOthers(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := backlogTopic{partitionCount: 12, batchCount: 1, batchRecords: 10, recordBytes: 10_000}
		topic.createTopic(t, f.Cluster)
		config := f.newConfig(topic.name)
		config.MaxBufferedBytes = 256 << 10
		var blockedCount atomic.Int32
		m := f.startMember(config, blockMatching(func(r *listener.Raw) bool { return r.Offset == 0 && blockedCount.Add(1) <= 8 }),
			listener.DrainTimeout(time.Millisecond))
		m.waitForRecords(4 * topic.batchRecords)
	})
}

// BenchmarkFetchCost consumes backlogs that are many times the default MaxBufferedBytes. Its
// heap sizes need HARK_TEST_BROKERS.
func BenchmarkFetchCost(b *testing.B) {
	for _, test := range []struct {
		name        string
		topic       backlogTopic
		handlerTime time.Duration
	}{
		{"large-records", backlogTopic{partitionCount: 1000, batchCount: 1, batchRecords: 1, recordBytes: 1_000_000}, 50 * time.Millisecond},
		{"large-batches", backlogTopic{partitionCount: 200, batchCount: 1, batchRecords: 100, recordBytes: 10_000}, 5 * time.Millisecond},
	} {
		b.Run(test.name, func(b *testing.B) {
			test.topic.createTopic(b, kafkatest.New(b))
			for name, engine := range engines {
				for _, concurrency := range []int{16, 64} {
					b.Run(fmt.Sprintf("%s/handlers=%d", name, concurrency), func(b *testing.B) {
						var cost fetchCost
						for b.Loop() {
							cost = test.topic.consumeTopic(b, consumer.Config{Engine: engine}, concurrency, test.handlerTime)
						}
						b.ReportMetric(cost.readRatio, "read/handled")
						b.ReportMetric(float64(cost.liveHeapBytes)/(1<<20), "live-MiB")
						b.ReportMetric(float64(cost.heapBytes)/(1<<20), "heap-MiB")
					})
				}
			}
		})
	}
}
