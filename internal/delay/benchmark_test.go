package delay

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
)

// BenchmarkMillionEntries writes a million entries that are due at 5,000 a second in random
// order, and has a new member load them and deliver the first tenth. It needs Apache Kafka:
//
//	go test -run '^$' -bench 'MillionEntries/value=1000$' -benchtime 1x ./internal/delay
func BenchmarkMillionEntries(b *testing.B) {
	for _, valueBytes := range []int{100, 1000} {
		b.Run(fmt.Sprintf("value=%d", valueBytes), func(b *testing.B) {
			for b.Loop() {
				measureMillionEntries(b, valueBytes)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

var (
	setupTime      = flag.Duration("setup", 45*time.Second, "the time that BenchmarkMillionEntries has for its writes and its load")
	benchmarkCount = flag.Int("entries", 1_000_000, "the number of entries in BenchmarkMillionEntries")
)

// readCounter is a kgo hook that counts the fetches of a member's clients.
type readCounter struct{ byteCount, fetchCount atomic.Int64 }

func (c *readCounter) OnBrokerRead(_ kgo.BrokerMetadata, key int16, byteCount int, _, _ time.Duration, _ error) {
	if kmsg.Key(key) == kmsg.Fetch {
		c.byteCount.Add(int64(byteCount))
		c.fetchCount.Add(1)
	}
}

func measureMillionEntries(b *testing.B, valueBytes int) {
	const dueInterval = time.Second / 5000
	entryCount := *benchmarkCount
	measuredCount := entryCount / 10
	f := newFixture(b, kafkatest.NewReal(b), engine.Franz{})
	writer := f.openMember()
	writer.Stop(b.Context())
	writer.putEntries(f.newEntry(int64(entryCount), time.Hour))
	startedAt := time.Now()
	writer.putEntries(f.newEntry(int64(entryCount)+1, time.Hour))
	b.ReportMetric(time.Since(startedAt).Seconds()*1000, "lone-put-ms")

	firstDue, ranks, randomBytes := time.Now().Add(*setupTime), rand.Perm(entryCount), rand.NewChaCha8([32]byte{})
	slots := make(chan struct{}, 8192)
	var failureCount atomic.Int64
	startedAt = time.Now()
	for offset, rank := range ranks {
		entry := f.newEntry(int64(offset), 0)
		entry.Record.Value, entry.Due, entry.Reason = make([]byte, valueBytes), firstDue.Add(time.Duration(rank)*dueInterval), source.Scheduled
		_, _ = randomBytes.Read(entry.Record.Value) // it never fails
		slots <- struct{}{}
		writer.Put(entry, func(err error) {
			if err != nil {
				failureCount.Add(1)
			}
			<-slots
		})
	}
	if err := writer.closeMember(); err != nil || failureCount.Load() > 0 {
		b.Fatalf("%d puts failed; Close: %v", failureCount.Load(), err)
	}
	b.ReportMetric(float64(entryCount)/time.Since(startedAt).Seconds(), "puts/s")

	reads := new(readCounter)
	f.config.Cluster.Options = append(f.config.Cluster.Options, kgo.WithHooks(reads))
	owner, latenesses := f.openMember(), make(chan time.Duration, entryCount)
	owner.onEntry = func(entry receivedEntry) {
		latenesses <- entry.receivedAt.Sub(entry.Due)
		entry.settleEntry(ack.Accept)
	}
	heapBefore := measureHeap()
	startedAt = time.Now()
	owner.ObserveWatchedTopics(owner.ListWatchedTopics([]string{f.sourceTopic}))
	owner.waitForLoaded(minPartitionCount)
	b.ReportMetric(time.Since(startedAt).Seconds(), "load-s")
	reads.byteCount.Store(0)
	reads.fetchCount.Store(0)
	if time.Now().After(firstDue) {
		b.Logf("the load ended %v after the first due time, which adds to the lateness: raise -setup", time.Since(firstDue))
	}

	measured := make([]time.Duration, measuredCount)
	for i := range measured {
		measured[i] = kafkatest.ReceiveValue(b, "an entry", latenesses)
	}
	// The heap includes the payload cache, and no response in flight.
	owner.demand.Store(0)
	kafkatest.WaitUntil(b, "the payload reads to end", func() bool {
		owner.mu.Lock()
		defer owner.mu.Unlock()
		return owner.index.holds.all.head == nil && !owner.index.schedule.isRefilling &&
			!slices.ContainsFunc(owner.index.listLoaded(), func(p *partition) bool { return p.reads.isInFlight || p.reads.hasWork() })
	})
	b.ReportMetric((measureHeap()-heapBefore)/float64(owner.Status().PendingCount), "B/entry")
	owner.mu.Lock()
	loadedCount := float64(len(latenesses) + measuredCount + len(owner.index.schedule.payloads))
	owner.mu.Unlock()
	b.ReportMetric(float64(reads.byteCount.Load())/loadedCount, "B-read/payload")
	b.ReportMetric(float64(reads.fetchCount.Load())/loadedCount, "fetches/payload")
	slices.Sort(measured)
	if measured[0] < 0 {
		b.Errorf("an entry was %v early", -measured[0])
	}
	b.ReportMetric(measured[measuredCount/2].Seconds()*1000, "p50-late-ms")
	b.ReportMetric(measured[measuredCount*99/100].Seconds()*1000, "p99-late-ms")
}

// measureHeap returns the live bytes of the heap.
func measureHeap() float64 {
	runtime.GC()
	runtime.GC() // sync.Pool keeps its contents for one cycle
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
