package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestReadsCommitsAndResumes(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(4)
		f.FillTopic(topic, 2000)
		config := f.newConfig(topic)
		config.CommitInterval = time.Hour
		m := f.startMember(config, nil)
		next := map[int32]int64{}
		for _, rec := range m.waitForRecords(2000) {
			if rec.Offset != next[rec.Partition] {
				t.Fatalf("actual %v, expected offset %d", &rec, next[rec.Partition])
			}
			next[rec.Partition]++
		}
		m.stopAndWait()
		f.WaitCommitted(f.group, topic)

		f.FillTopic(topic, 10)
		m.startRun()
		m.waitForRecords(2010)
		m.stopAndWait()
		assertHandledOnce(t, 2010, m)
	})
}

func TestRecordsAreDeliveredUnchanged(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		var sent []*kgo.Record
		for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
			records := []*kgo.Record{
				{},
				{Key: []byte{}, Value: []byte{}},
				{Key: []byte("k"), Value: bytes.Repeat([]byte("v\x00"), 200_000)},
				{Value: []byte("h"), Headers: []kgo.RecordHeader{{Key: "a"}, {Key: "a", Value: []byte{}}, {Key: "b", Value: []byte("c")}}},
			}
			for _, rec := range records {
				rec.Topic, rec.Timestamp = topic, time.Now().Truncate(time.Millisecond)
			}
			if err := f.NewClient(kgo.ProducerBatchCompression(codec)).ProduceSync(t.Context(), records...).FirstErr(); err != nil {
				t.Fatal(err)
			}
			sent = append(sent, records...)
		}
		isSameBytes := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
		for _, limit := range []int{0, 1000} { // the second limit is smaller than one record
			config := f.newConfig(topic)
			config.Group, config.MaxBufferedBytes = f.NewGroup(), limit
			for i, actual := range f.startMember(config, nil).waitForRecords(len(sent)) {
				expected := sent[i]
				ok := isSameBytes(actual.Key, expected.Key) && isSameBytes(actual.Value, expected.Value) && actual.Tombstone == (expected.Value == nil) &&
					actual.Timestamp.Equal(expected.Timestamp) && actual.DeliveryCount == 1 && len(actual.Headers) == len(expected.Headers)
				for j := 0; ok && j < len(expected.Headers); j++ {
					ok = actual.Headers[j].Key == expected.Headers[j].Key && isSameBytes(actual.Headers[j].Value, expected.Headers[j].Value)
				}
				if !ok {
					t.Fatalf("record %d differs: key %#v, %d bytes, headers %#v", i, actual.Key, len(actual.Value), actual.Headers)
				}
			}
		}
	})
}

func TestTransactions(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.BeginTransaction(kafkatest.NewRecords(topic, "aborted")...).Abort()
		f.BeginTransaction(kafkatest.NewRecords(topic, "a", "b")...).Commit()
		open := f.BeginTransaction(kafkatest.NewRecords(topic, "open")...)
		f.Produce(kafkatest.NewRecords(topic, "c")...)

		uncommittedConfig := f.newConfig(topic)
		uncommittedConfig.Group, uncommittedConfig.ReadUncommitted = f.NewGroup(), true
		assertEqual(t, "uncommitted", collectValues(f.startMember(uncommittedConfig, nil).waitForRecords(5)), "aborted", "a", "b", "open", "c")

		m := f.startMember(f.newConfig(topic), nil)
		f.WaitCommittedAt(f.group, topic, 0, 5)
		assertEqual(t, "before the open transaction", collectValues(m.handledRecords()), "a", "b")
		open.Abort()
		f.WaitCommitted(f.group, topic) // past the trailing marker
		assertEqual(t, "committed", collectValues(m.handledRecords()), "a", "b", "c")
	})
}

func TestCompactedLogFinishedOutOfOrder(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		produceKeys := func(keys ...string) {
			var records []*kgo.Record
			for _, k := range keys {
				records = append(records, &kgo.Record{Topic: topic, Key: []byte(k), Value: []byte(k)})
			}
			f.Produce(records...)
		}
		produceKeys("a", "z", "b", "z", "c", "z", "d", "z") // compaction removes the last record of this batch
		produceKeys("z")                                    // and these two batches entirely
		produceKeys("z")
		produceKeys("z")
		f.CompactTopic(topic)

		config := f.newConfig(topic)
		config.Order = consumer.Unordered
		first := make(chan struct{})
		m := f.startMember(config, func(ctx context.Context, rec *listener.Raw) error {
			if rec.Offset == 0 {
				return waitForSignal(ctx, first)
			}
			return nil
		})
		m.waitForRecords(4)
		close(first)
		f.WaitCommitted(f.group, topic)
		assertEqual(t, "offsets", sortValues(collectOffsets(m.handledRecords())), 0, 2, 4, 6, 10)
	})
}

func waitForSignal(ctx context.Context, ch <-chan struct{}) error {
	select {
	case <-ch:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestStart(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		baseTime := time.Now().Add(-time.Hour)
		for i := range 4 {
			f.Produce(&kgo.Record{Topic: topic, Timestamp: baseTime.Add(time.Duration(i) * time.Minute)})
		}
		members := map[int64][]*member{}
		for start, first := range map[consumer.Position]int64{
			consumer.Earliest(): 0, consumer.Latest(): 4, consumer.AtOffset(3): 3,
			consumer.AtTime(baseTime.Add(90 * time.Second)): 2, consumer.AtTime(baseTime.Add(time.Hour / 2)): 4,
		} {
			config := f.newConfig(topic)
			config.Group, config.Start = f.NewGroup(), start
			members[first] = append(members[first], f.startMember(config, nil))
			f.WaitCommitted(config.Group, topic)
		}
		f.FillTopic(topic, 1)
		for first, started := range members {
			for _, m := range started {
				if actual := m.waitForRecords(1)[0].Offset; actual != first {
					t.Errorf("started at %d, expected %d", actual, first)
				}
			}
		}
	})
}

func TestStartAtOverridesCommitsAndIsRetried(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.FillTopic(topic, 10)
		f.commitOffset(topic, 0, 1, "")
		f.commitOffset(topic, 1, 4, "")
		config := f.newConfig(topic)
		var calls atomic.Int32
		config.StartAt = func(context.Context, []listener.TopicPartition) (map[listener.TopicPartition]consumer.Position, error) {
			if calls.Add(1) < 3 {
				return nil, errors.New("the store is down")
			}
			return map[listener.TopicPartition]consumer.Position{{Topic: topic}: consumer.AtOffset(3)}, nil
		}
		m := f.startMember(config, nil)
		f.WaitCommitted(f.group, topic)
		assertEqual(t, "values", sortValues(collectValues(m.handledRecords())), "6", "8", "9")
	})
}

// commitOffset writes an offset as an operator's tool would.
func (f *fixture) commitOffset(topic string, partition int32, offset int64, metadata string) {
	f.t.Helper()
	var o kadm.Offsets
	o.Add(kadm.Offset{Topic: topic, Partition: partition, At: offset, LeaderEpoch: -1, Metadata: metadata})
	kafkatest.WaitUntil(f.t, "a commit", func() bool { return f.Admin.CommitAllOffsets(f.t.Context(), f.group, o) == nil })
}

func TestExplicitPartitions(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(3)
		f.FillTopic(topic, 6)
		config := f.newConfig()
		config.Partitions = []listener.TopicPartition{{Topic: topic, Partition: 1}, {Topic: topic, Partition: 3}}
		m := f.startMember(config, nil)
		if p := m.waitForProblem(listener.TopicMissing); p.Subject != topic+"/3" {
			t.Errorf("problem: %v", p)
		}
		f.AddPartitions(topic, 1)
		f.fillPartition(topic, 3, 1, nil)
		f.WaitCommittedAt(f.group, topic, 1, 2)
		f.WaitCommittedAt(f.group, topic, 3, 1)
		m.waitUntilHealthy()
		assertEqual(t, "values", sortValues(collectValues(m.handledRecords())), "0", "1", "4")

		config.Group = ""
		assertEqual(t, "with no group", sortValues(collectValues(f.startMember(config, nil).waitForRecords(3))), "0", "1", "4")
	})
}

func TestPatternFindsNewTopicsButNotDeadLetters(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		prefix := f.Name()
		f.CreateTopic("x"+prefix+"-a", 1)
		f.FillTopic("x"+prefix+"-a", 1)
		config := f.newConfig()
		config.Pattern = regexp.QuoteMeta(prefix) + "-.*"
		m := f.startMember(config, func(_ context.Context, rec *listener.Raw) error {
			if string(rec.Value) == "bad" {
				return ack.Permanent(errors.New("bad"))
			}
			return nil
		})
		m.waitForProblem(listener.TopicMissing)
		f.CreateTopic(prefix+"-a", 1)
		f.Produce(kafkatest.NewRecords(prefix+"-a", "bad", "a")...)
		f.WaitCommitted(f.group, prefix+"-a")
		f.CreateTopic(prefix+"-b", 1)
		f.Produce(kafkatest.NewRecords(prefix+"-b", "b")...)
		assertEqual(t, "values", collectValues(m.waitForRecords(2)), "a", "b")
		m.waitForAssignment(2)
	})
}

func TestMissingTopicIsReportedAndConsumedOnceCreated(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		present, missing := f.NewTopic(1), f.Name()
		config := f.newConfig(present, missing)
		config.Start = consumer.Latest()
		m := f.startMember(config, nil)
		if p := m.waitForProblem(listener.TopicMissing); p.Subject != missing {
			t.Errorf("problem: %v", p)
		}
		f.WaitCommittedAt(f.group, present, 0, 0)
		kafkatest.WaitUntil(t, "a first commit", func() bool { return len(f.CommittedOffsets(f.group, present)) == 1 })
		f.FillTopic(present, 1)
		m.waitForRecords(1)
		if f.TopicExists(missing) {
			t.Fatal("the missing topic was created")
		}
		f.CreateTopic(missing, 2)
		f.FillTopic(missing, 4)
		f.AddPartitions(present, 1)
		f.fillPartition(present, 1, 3, nil)
		m.waitForRecords(8)
		m.waitUntilHealthy()
	})
}

func TestUndecodableRecordIsDeadLetteredAndNextIsRetried(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(2)
		f.Produce(
			&kgo.Record{Topic: topic, Partition: 1, Key: []byte{}, Value: []byte("{"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}},
			&kgo.Record{Topic: topic, Partition: 1, Value: []byte("7")})
		attempts := make(chan int, 2)
		c, err := f.newFactory(nil).Container(f.newConfig(topic), listener.Func[int](func(_ context.Context, rec *listener.Record[int]) error {
			if attempts <- rec.Attempt; rec.Attempt == 1 {
				return errors.New("once")
			}
			return nil
		}), listener.Backoff(time.Millisecond, time.Millisecond))
		if err != nil {
			t.Fatal(err)
		}
		(&member{Container: c, t: t}).startRun()
		f.WaitCommittedAt(f.group, topic, 1, 2)
		assertEqual(t, "attempts", []int{<-attempts, <-attempts}, 1, 2)
		deadLetters := f.Read(topic+"-dlt", 1)
		if l := deadLetters[0]; len(deadLetters) != 1 || string(l.Value) != "{" || l.Partition != 1 || l.Key == nil || l.Headers[0].Key != "h" {
			t.Errorf("%d dead letters, the first %+v", len(deadLetters), l)
		}
	})
}

func TestRetryTopics(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		f.FillTopic(topic, 3)
		var failed atomic.Bool
		m := f.startMember(f.newConfig(topic), func(_ context.Context, rec *listener.Raw) error {
			if string(rec.Value) == "0" && !failed.Swap(true) {
				return errors.New("later")
			}
			return nil
		}, listener.Attempts(1), listener.RetryTopics(10*time.Millisecond))
		assertEqual(t, "values", sortValues(collectValues(m.waitForRecords(3))), "0", "1", "2")
		m.waitForEvent(listener.Deferred)
	})
}

func TestSlowKeyDoesNotBlockOtherKeys(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		const n = 20_000 // far more than commit metadata could list
		topic := f.NewTopic(1)
		f.fillPartition(topic, 0, n, func(i int) string { return strconv.Itoa(i % 100) })
		config := f.newConfig(topic)
		config.Order = consumer.ByKey
		first := f.startMember(config, blockMatching(func(rec *listener.Raw) bool { return string(rec.Key) == "7" }), listener.DrainTimeout(time.Millisecond))
		first.waitForRecords(n - n/100)
		kafkatest.WaitUntil(t, "the key's lag", func() bool { return first.Status().Lag[listener.TopicPartition{Topic: topic}] == n/100 })
		first.stopAndWait()
		if actual := f.CommittedOffsets(f.group, topic)[0]; actual != 7 {
			t.Fatalf("committed %d, expected 7", actual)
		}

		config.Order = consumer.ByPartition
		second := f.startMember(config, nil)
		f.WaitCommitted(f.group, topic)
		assertHandledOnce(t, n, first, second)
	})
}

func TestBlockedPartitionsAreBoundedAndDoNotBlockOthers(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		const partitionRecordCount = 400
		topic := f.NewTopic(6)
		var records []*kgo.Record
		for i := range 6 * partitionRecordCount {
			records = append(records, &kgo.Record{Topic: topic, Partition: int32(i / partitionRecordCount), Value: make([]byte, 500)})
		}
		f.Produce(records...)
		config := f.newConfig(topic)
		config.MaxInFlight, config.MaxBufferedBytes = 120, 256<<10
		unblock := make(chan struct{})
		m := f.startMember(config, func(ctx context.Context, rec *listener.Raw) error {
			if rec.Partition > 0 {
				return waitForSignal(ctx, unblock)
			}
			return nil
		}, listener.StallAfter(100*time.Millisecond))
		m.waitForRecords(partitionRecordCount)
		f.fillPartition(topic, 0, partitionRecordCount, nil)
		m.waitForRecords(2 * partitionRecordCount)
		if p := m.waitForProblem(listener.PartitionStalled); !strings.HasPrefix(p.Subject, topic+"/") {
			t.Errorf("problem: %v", p)
		}
		if n := m.Status().InFlight; n > 120 {
			t.Errorf("%d records are in flight", n)
		}
		f.fillPartition(topic, 5, 5, nil)
		kafkatest.WaitUntil(t, "a full partition's lag to grow", func() bool {
			return m.Status().Lag[listener.TopicPartition{Topic: topic, Partition: 5}] == partitionRecordCount+5
		})
		close(unblock)
		f.WaitCommitted(f.group, topic)
		assertHandledOnce(t, 7*partitionRecordCount+5, m)
	})
}
