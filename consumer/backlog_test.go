package consumer_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// fillInBatches writes n records of 100 bytes to partition 0, in batches of 200,
// so that one response takes many decode steps.
func (f *fixture) fillInBatches(topic string, n int) {
	f.t.Helper()
	cl := f.NewClient(kgo.ProducerBatchCompression(kgo.NoCompression()))
	for range n / 200 {
		records := make([]*kgo.Record, 200)
		for i := range records {
			records[i] = &kgo.Record{Topic: topic, Value: make([]byte, 100)}
		}
		if err := cl.ProduceSync(f.t.Context(), records...).FirstErr(); err != nil {
			f.t.Fatal(err)
		}
	}
}

// startBlockedMember starts a member whose handler waits for release, and lets it fetch.
func (f *fixture) startBlockedMember(config consumer.Config) (m *member, release func()) {
	f.t.Helper()
	unblock := make(chan struct{})
	m = f.startMember(config, func(ctx context.Context, _ *listener.Raw) error { return waitForSignal(ctx, unblock) })
	kafkatest.WaitUntil(f.t, "a lag", func() bool { s := m.Status(); return s.InFlight > 0 && len(s.Lag) > 0 })
	return m, func() { close(unblock) }
}

// assertOffsetRanges checks that records have the offsets from each pair's first up to its second.
func assertOffsetRanges(t *testing.T, records []listener.Raw, expected ...[2]int64) {
	t.Helper()
	assertEqual(t, "runs of offsets", collectOffsetRanges(records), expected...)
}

func collectOffsetRanges(records []listener.Raw) (all [][2]int64) {
	for _, rec := range records {
		if len(all) == 0 || all[len(all)-1][1] != rec.Offset {
			all = append(all, [2]int64{rec.Offset})
		}
		all[len(all)-1][1] = rec.Offset + 1
	}
	return all
}

func TestBacklogIsDecodedOnDemand(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		if f.Fake != nil {
			t.Skip("kfake names no aborted transaction in a response that reaches its size limit")
		}
		topic := f.NewTopic(1)
		aborted := f.BeginTransaction(kafkatest.NewRecords(topic, "aborted")...) // it spans decode steps and responses
		f.fillInBatches(topic, 6000)
		aborted.Produce(kafkatest.NewRecords(topic, "aborted")...)
		f.fillInBatches(topic, 14_000)
		aborted.Produce(kafkatest.NewRecords(topic, "aborted")...)
		aborted.Abort()
		m, release := f.startBlockedMember(f.newConfig(topic))
		kafkatest.WaitUntil(t, "the whole lag", func() bool { return m.Status().Lag[listener.TopicPartition{Topic: topic}] >= 20_000 })
		if n := m.Status().InFlight; n > 4000 {
			t.Errorf("%d records were decoded ahead of a blocked handler", n)
		}
		release()
		f.WaitCommitted(f.group, topic)
		assertOffsetRanges(t, m.handledRecords(), [2]int64{1, 6001}, [2]int64{6002, 20_002})
	})
}

func TestBacklogFillsALargeBatch(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.fillInBatches(topic, 20_000)
		sizes := make(chan int, 2)
		c, err := f.newFactory(nil).Container(f.newConfig(topic), listener.Batch[[]byte](func(_ context.Context, rs []*listener.Raw) error {
			sizes <- len(rs)
			return nil
		}), listener.BatchLimits(10_000, 0, time.Hour))
		if err != nil {
			t.Fatal(err)
		}
		(&member{Container: c, t: t}).startRun()
		assertEqual(t, "sizes", []int{kafkatest.ReceiveValue(t, "a batch", sizes), kafkatest.ReceiveValue(t, "a batch", sizes)}, 10_000, 10_000)
	})
}

func TestSeekDropsTheBacklog(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.fillInBatches(topic, 20_000)
		m, release := f.startBlockedMember(f.newConfig(topic))
		if err := consumer.Seek(t.Context(), m.Container, consumer.AtOffset(7100)); err != nil {
			t.Fatal(err)
		}
		release()
		f.WaitCommitted(f.group, topic)
		assertOffsetRanges(t, m.handledRecords(), [2]int64{7100, 20_000})
	})
}

func TestBoundInsideTheBacklog(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.fillInBatches(topic, 20_000)
		finished := make(chan listener.TopicPartition, 1)
		m := f.startBoundedMember(f.newConfig(topic), engine.Bounds{
			End:      func(listener.TopicPartition) int64 { return 15_050 },
			Finished: func(tp listener.TopicPartition) { finished <- tp }, NoCommits: true,
		}, acceptAll)
		kafkatest.ReceiveValue(t, "the partition to finish", finished)
		if totals := m.Status().Totals; totals.Received != 15_050 {
			t.Errorf("%d records were received", totals.Received)
		}
	})
}

func TestRetentionDoesNotAffectBacklog(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.fillInBatches(topic, 8000) // one response
		m, release := f.startBlockedMember(f.newConfig(topic))
		m.network.Refuse()
		f.fillPartition(topic, 0, 20, nil)
		f.deleteRecordsBefore(topic, 8010)
		m.waitForProblem(listener.BrokerUnreachable)
		m.network.Restore()
		m.waitUntilHealthy() // so a fetch has failed as out of range
		release()
		f.WaitCommitted(f.group, topic)
		assertOffsetRanges(t, m.handledRecords(), [2]int64{0, 8000}, [2]int64{8010, 8020})
		if e := m.waitForEvent(listener.Skipped); e.Count != 10 {
			t.Errorf("%d records were reported as skipped: %v", e.Count, e.Err)
		}
	})
}

func TestCorruptBatchInTheBacklogIsFetchedAgain(t *testing.T) {
	for _, corruptIndex := range []int{20, 39} {
		t.Run(strconv.Itoa(corruptIndex), func(t *testing.T) {
			runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
				topic := f.NewTopic(1)
				f.fillInBatches(topic, 8000)
				batches := slices.Collect(recordbatch.Batches(f.fetchRawLog(topic)))
				batches[corruptIndex][100]++
				f.interceptFetchOnce(0, func(_ *kmsg.FetchRequest, p *kmsg.FetchResponseTopicPartition) {
					p.HighWatermark, p.RecordBatches = 8000, slices.Concat(batches...)
				})
				m := f.startMember(f.newConfig(topic), nil)
				f.WaitCommitted(f.group, topic)
				assertOffsetRanges(t, m.handledRecords(), [2]int64{0, 8000})
			})
		})
	}
}

// fetchRawLog returns the encoded record batches of partition 0.
func (f *fixture) fetchRawLog(topic string) []byte {
	f.t.Helper()
	p := kmsg.NewFetchRequestTopicPartition()
	p.PartitionMaxBytes = 10 << 20
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: f.Fake.TopicInfo(topic).TopicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	resp, err := req.RequestWith(f.t.Context(), f.Client.Broker(int(f.Fake.LeaderFor(topic, 0))))
	if err != nil {
		f.t.Fatal(err)
	}
	return resp.Topics[0].Partitions[0].RecordBatches
}
