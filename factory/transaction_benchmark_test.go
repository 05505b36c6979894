package factory_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/listener"
)

// Run these on Apache Kafka, with a fixed count:
//
//	go test ./factory -run '^$' -bench Transactional -benchtime 100000x

// BenchmarkTransactionalLatency offers 20,000 records a second. It reports the time from a
// handler's call until a read_committed reader has its reply.
func BenchmarkTransactionalLatency(b *testing.B) {
	const recordsPerTick, tickInterval = 100, 5 * time.Millisecond
	p := newPublishingBenchmark(b)
	reader := p.startTransactionalCopy(func(context.Context, *listener.Raw) (string, error) {
		return strconv.FormatInt(time.Now().UnixNano(), 10), nil
	})
	b.ResetTimer()
	go func() {
		ticker := time.NewTicker(tickInterval)
		defer ticker.Stop()
		for i := range b.N {
			if i%recordsPerTick == 0 {
				<-ticker.C
			}
			reader.Produce(b.Context(), p.newRecord(i), nil)
		}
	}()
	var latencies []time.Duration
	p.readReplies(reader, func(r *kgo.Record) {
		handledAt, err := strconv.ParseInt(string(r.Value), 10, 64)
		p.requireNoError(err)
		latencies = append(latencies, time.Since(time.Unix(0, handledAt)))
	})
	slices.Sort(latencies)
	b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1000, "p99-ms")
}

// BenchmarkTransactionalByKey reports the rate of 128 handlers of 5 ms, as a share of their limit.
func BenchmarkTransactionalByKey(b *testing.B) {
	const concurrency, handlerTime = 128, 5 * time.Millisecond
	p := newPublishingBenchmark(b)
	sender := p.newSender()
	for i := range b.N - 1 { // newSender has sent one
		sender.SendAsync(b.Context(), i)
	}
	p.requireNoError(sender.Flush(b.Context()))
	reader := p.startTransactionalCopy(func(context.Context, *listener.Raw) (string, error) {
		time.Sleep(handlerTime)
		return "reply", nil
	}, listener.Concurrency(concurrency))
	var first, last time.Time // the replies of the first commit are not counted
	skippedCount := 0
	p.readReplies(reader, func(*kgo.Record) {
		if first.IsZero() {
			first = time.Now()
		}
		if last = time.Now(); last.Sub(first) < 50*time.Millisecond {
			skippedCount++
		}
	})
	b.ReportMetric(100*float64(b.N-skippedCount)*handlerTime.Seconds()/concurrency/last.Sub(first).Seconds(), "%-of-limit")
}

// startTransactionalCopy runs a listener by key that replies with handle, and returns a reader of its replies.
func (p *publishingBenchmark) startTransactionalCopy(handle func(context.Context, *listener.Raw) (string, error), opts ...listener.Option) *kgo.Client {
	f := newTransactionFixture(p.b, p.Cluster, 1)
	f.config.Topics, f.config.Order = []string{p.topic}, consumer.ByKey
	f.startListener(listener.Reply[[]byte, string]{To: listener.Output[string]{Topic: f.output}, Handle: handle}, opts...)
	reader, err := kgo.NewClient(kgo.SeedBrokers(p.Brokers...), kgo.ConsumeTopics(f.output), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	p.requireNoError(err)
	p.b.Cleanup(reader.Close)
	return reader
}

func (p *publishingBenchmark) readReplies(reader *kgo.Client, visit func(*kgo.Record)) {
	for count := 0; count < p.b.N; {
		fetches := reader.PollFetches(p.b.Context())
		p.requireNoError(fetches.Err())
		fetches.EachRecord(visit)
		count += fetches.NumRecords()
	}
}
