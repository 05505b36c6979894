package delay

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

func TestSorterCutsBatchesOnlyBetweenDistantDueTimes(t *testing.T) {
	var sorter putSorter
	attempt, now := writeAttempt{writer: &writer{environment: newEnvironment(&Config{}, nil)}, topic: new(queueTopic)}, time.Now()
	addPuts := func(count int, delay time.Duration) {
		for range count {
			entry := &source.DelayEntry{DelayState: source.DelayState{Due: now.Add(delay)}}
			sorter.addPut(&put{writeAttempt: attempt, entry: entry, weight: putOverhead + maxScatteredBytes/4 - entryOverhead})
		}
	}
	assertBatchSize := func(expected int) {
		t.Helper()
		if actual, overlapping := len(sorter.appendBatch(nil)), len(sorter.appendBatch(nil)); actual != expected || overlapping > 0 {
			t.Fatalf("a batch of %d puts and another of %d, expected one of %d", actual, overlapping, expected)
		}
		for range expected {
			sorter.endPut()
		}
	}
	for i := range 14 {
		addPuts(1, time.Duration(i+1)*time.Hour)
	}
	addPuts(100, time.Minute)
	assertBatchSize(100)
	addPuts(7, time.Second) // they must not overtake the earlier arrivals
	assertBatchSize(4)
	attempt.topic.cancelCount.Add(1)
	assertBatchSize(10)
	assertBatchSize(7)
	if !sorter.isIdle() {
		t.Error("puts remain")
	}
}

func TestScatteredEntriesAreStoredInSmallBatches(t *testing.T) {
	t.Parallel()
	f := newFixture(t, kafkatest.New(t), engine.Franz{})
	entries, random := make([]*source.DelayEntry, 3000), rand.NewChaCha8([32]byte{})
	for offset, rank := range rand.Perm(len(entries)) {
		entries[offset] = f.newEntry(int64(offset), time.Duration(rank+1)*time.Hour)
		entries[offset].Record.Value = make([]byte, 1000)
		_, _ = random.Read(entries[offset].Record.Value) // it never fails
	}
	f.openMember().putEntries(entries...)

	name := record.TopicPartition{Topic: f.queueTopic}
	metadata, err := kafka.FetchMetadata(t.Context(), f.Client, f.queueTopic)
	if err != nil {
		t.Fatal(err)
	}
	result, err := kafka.FetchPartition(t.Context(), f.Client.Broker(int(metadata.Leaders()[name].Broker)), kafka.FetchQuery{TopicPartition: name, MaxBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	batches := slices.Collect(recordbatch.Batches(result.Partition.RecordBatches))
	if len(batches) < 10 || slices.ContainsFunc(batches, func(batch []byte) bool { return len(batch) > maxScatteredBytes*5/4 }) {
		t.Errorf("%d bytes are in %d batches, expected about %d in each", len(result.Partition.RecordBatches), len(batches), maxScatteredBytes)
	}
}
