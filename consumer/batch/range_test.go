package batch_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func (f *fixture) assertError(err, expected error, texts ...string) {
	f.t.Helper()
	if !errors.Is(err, expected) {
		f.t.Fatalf("error is %v, expected %v", err, expected)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			f.t.Errorf("%q lacks %q", err, text)
		}
	}
}

// runAndCancel runs the job until some chunks are written.
func (f *fixture) runAndCancel() {
	f.t.Helper()
	ctx, cancel := context.WithCancel(f.newContext())
	defer cancel()
	f.assertError(batch.Run(ctx, f.newJob(), func(ctx context.Context, rs records) error {
		cancel()
		return f.writeRecords(ctx, rs)
	}, fastOptions), context.Canceled)
}

func (f *fixture) deleteRecordsBelow(offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(f.topic, 0, offset, -1)
	deleted, err := f.Admin.DeleteRecords(f.newContext(), offsets)
	f.requireNoError(errors.Join(err, deleted.Error()))
}

func TestRestartKeepsTheRangeUntilAReset(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(3, 200)
		f.runAndCancel()
		f.AddPartitions(f.topic, 1)
		f.Produce(&kgo.Record{Topic: f.topic, Value: []byte("200")}, &kgo.Record{Topic: f.topic, Partition: 3, Value: []byte("201")})

		core, logs := observer.New(zap.WarnLevel)
		var last batch.Progress
		f.log, f.config.Until, f.config.OnProgress = zap.New(core), time.Now(), func(p batch.Progress) { last = p }
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(listNumbersBelow(200)...)
		if logs.FilterMessageSnippet("keeps the range").Len() != 1 {
			f.t.Errorf("no warning of the other range: %v", logs.All())
		}
		if last.Done != 200 || last.Total != 200 || last.Rate <= 0 || last.Left != 0 {
			f.t.Errorf("progress at the end: %+v", last)
		}
		f.assertError(f.runJob(f.writeRecords), batch.ErrFinished)

		f.requireNoError(f.newJob().Reset(f.newContext()))
		var readCount atomic.Int64
		f.config.Until = time.Time{}
		f.requireNoError(f.runJob(func(_ context.Context, rs records) error {
			readCount.Add(int64(len(rs)))
			return nil
		}))
		if readCount.Load() != 202 {
			f.t.Errorf("read %d records after the reset, expected 202", readCount.Load())
		}
	})
}

func TestConcurrentlyStartedWorkersShareOneRange(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		const workers, size = 5, 50
		f.fillTopic(workers, workers*size)
		var waits []func() error
		var totals [workers]int64
		for i := range int32(workers) { // each requests another range
			f.config.Offsets = map[listener.TopicPartition]int64{}
			for p := range int32(workers) {
				f.config.Offsets[f.topicPartition(p)] = int64(i)
			}
			f.config.Assign = func(tp listener.TopicPartition) bool { return tp.Partition == i }
			f.config.OnProgress = func(p batch.Progress) { totals[i] = p.Total }
			_, wait := f.startWorker(f.writeRecords)
			waits = append(waits, wait)
		}
		for _, wait := range waits {
			f.requireNoError(wait())
		}
		if slices.Min(totals[:]) != slices.Max(totals[:]) {
			f.t.Fatalf("the workers' ranges differ: %v", totals)
		}
		f.assertWritten(listNumbersBelow(workers * size)[workers*size-totals[0]:]...)
	})
}

func TestRangeByTimeAndOffsets(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(3, 0)
		firstTimestamp := time.Now().Add(-time.Hour).Truncate(time.Second)
		for i := range 20 {
			f.Produce(&kgo.Record{Topic: f.topic, Partition: int32(i % 2), Value: []byte(strconv.Itoa(i)), Timestamp: firstTimestamp.Add(time.Duration(i) * time.Second)})
		}
		f.config.From, f.config.Until = firstTimestamp.Add(6*time.Second), firstTimestamp.Add(12*time.Second)
		f.config.Offsets = map[listener.TopicPartition]int64{f.topicPartition(1): 1}
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(6, 8, 10, 3, 5, 7, 9, 11)
	}, "kafka")
}

func TestEmptyPartitionsMarkersAndCompactedTails(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(3, 0)
		f.BeginTransaction(kafkatest.NewRecords(f.topic, "0", "1")...).Commit()
		f.BeginTransaction(&kgo.Record{Topic: f.topic, Partition: 1, Value: []byte("99")}).Abort()
		compacted := f.NewTopic(1)
		for _, kv := range []string{"a98", "b2", "a3"} {
			f.Produce(&kgo.Record{Topic: compacted, Key: []byte(kv[:1]), Value: []byte(kv[1:])})
		}
		f.CompactTopic(compacted)
		f.config.Topics = append(f.config.Topics, compacted, f.NewTopic(1))
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(listNumbersBelow(4)...)
	})
}

func TestEmptyJobFinishes(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(2, 0)
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertError(f.runJob(f.writeRecords), batch.ErrFinished)
	}, "kafka")
}

func TestJobWaitsForOpenTransaction(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 1)
		tx := f.BeginTransaction(kafkatest.NewRecords(f.topic, "1")...)
		f.Produce(kafkatest.NewRecords(f.topic, "2")...)
		var stalledPollCount atomic.Int32
		f.config.OnProgress = func(p batch.Progress) {
			if p.Done == 1 {
				stalledPollCount.Add(1)
			}
		}
		_, wait := f.startWorker(f.writeRecords)
		kafkatest.WaitUntil(f.t, "several empty polls", func() bool { return stalledPollCount.Load() >= 4 })
		tx.Produce(kafkatest.NewRecords(f.topic, "3")...) // past the end of the range
		tx.Commit()
		f.requireNoError(wait())
		f.assertWritten(0, 1, 2)
	}, "kafka")
}

func TestDeletedRangeIsAnError(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 100)
		f.runAndCancel()
		f.deleteRecordsBelow(90)
		f.assertError(f.runJob(f.writeRecords), consumer.ErrOutOfRange, "deleted before they were read")

		f.requireNoError(f.newJob().Reset(f.newContext()))
		f.config.Offsets = map[listener.TopicPartition]int64{f.topicPartition(0): 89}
		f.assertError(f.runJob(f.writeRecords), consumer.ErrOutOfRange, "from 90 to 100")

		f.SetTopicConfig(f.topic, "retention.ms=3600000")
		f.config.Offsets, f.config.From = nil, time.Now().Add(-2*time.Hour)
		f.assertError(f.runJob(f.writeRecords), consumer.ErrOutOfRange, "retention")
	}, "kafka")
}

func TestDifferentOrRecreatedTopicsAreRejected(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 100)
		f.runAndCancel()
		f.config.Topics = []string{f.NewTopic(1)}
		f.assertError(f.runJob(f.writeRecords), batch.ErrState, f.topic)

		f.config.Topics = []string{f.topic}
		f.DeleteTopic(f.topic)
		f.CreateTopic(f.topic, 1)
		f.FillTopic(f.topic, 100)
		f.assertError(f.runJob(f.writeRecords), batch.ErrState, "recreated")
	})
}

func TestUnknownFormatIsRejected(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 100)
		f.runAndCancel()
		if f.db != nil {
			f.execSQL(`UPDATE hark_batch_jobs SET plan_range = '{"version":2,"topics":[]}'`)
		} else {
			f.Produce(&kgo.Record{Topic: f.config.StateTopic, Key: []byte(f.config.Name + "\tnews"), Value: []byte(`{"version":2}`)})
		}
		f.assertError(f.runJob(f.writeRecords), batch.ErrState, "format 2")
		f.requireNoError(f.newJob().Reset(f.newContext()))
		f.requireNoError(f.runJob(f.writeRecords))
	})
}

func TestStateSurvivesCompaction(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(2, 100)
		f.requireNoError(f.runJob(func(context.Context, records) error { return nil }))
		f.requireNoError(f.newJob().Reset(f.newContext()))
		f.runAndCancel()
		f.SetTopicConfig(f.config.StateTopic, "min.compaction.lag.ms=0")
		f.CompactTopic(f.config.StateTopic)
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(listNumbersBelow(100)...)
	}, "kafka")
}

func TestInvalidConfig(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		_, err := factory.NewConsumer(factory.Config{Brokers: f.Brokers}).Job(batch.Config{Name: "a\tb", SkipLimit: -1})
		f.assertError(err, listener.ErrConfig, "Name must", "no Topics", "SkipLimit")
		_, err = factory.NewConsumer(factory.Config{Brokers: f.Brokers}).Job(batch.Config{Name: "a", Topics: []string{"a"}, RebalanceTimeout: 1})
		f.assertError(err, listener.ErrConfig, "RebalanceTimeout")

		f.fillTopic(1, 1)
		validConfig := f.config
		for text, change := range map[string]func(*batch.Config){
			"UNKNOWN_TOPIC":  func(c *batch.Config) { c.Topics = []string{f.Name()} },
			"in the future":  func(c *batch.Config) { c.Until = time.Now().Add(time.Hour) },
			"cleanup.policy": func(c *batch.Config) { c.StateTopic = f.topic },
			"no partition":   func(c *batch.Config) { c.Offsets = map[listener.TopicPartition]int64{f.topicPartition(7): 0} },
		} {
			f.config = validConfig
			change(&f.config)
			f.assertError(f.runJob(f.writeRecords), listener.ErrConfig, text)
		}
		f.config = validConfig
		f.assertError(f.runJob(f.writeRecords, listener.RetryTopics(time.Second)), listener.ErrConfig, "remove RetryTopics")
		f.config.Assign = func(listener.TopicPartition) bool { return false }
		f.assertError(f.runJob(f.writeRecords), listener.ErrConfig, "selects none")
	}, "kafka")
}
