package consumer

import (
	"errors"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// recordingSink keeps the delivered chunks. Its other methods must not be called.
type recordingSink struct {
	source.Sink
	chunks     []*source.Chunk
	idleCount  int
	batchSize  int
	hasWaiting bool
}

func (s *recordingSink) Deliver(chunks ...*source.Chunk) { s.chunks = append(s.chunks, chunks...) }

func (s *recordingSink) HasShortQueue() bool { return false }

func (s *recordingSink) HasWaitingRecords() bool { return s.hasWaiting }

func (s *recordingSink) CountIdleHandlers() int { return s.idleCount }

func (s *recordingSink) RecordsPerCall() int { return max(s.batchSize, 1) }

func (s *recordingSink) Logger() *zap.Logger { return zap.NewNop() }

// bufferFixture is a fetchBuffer and a deliveryQueue with one partition and no connection.
type bufferFixture struct {
	sink      *recordingSink
	buffer    *fetchBuffer
	delivery  *deliveryQueue
	partition *partition
}

func newBufferFixture(t *testing.T, config Config) bufferFixture {
	config.Order = Unordered // so that the buffer does not query the sink
	sink := &recordingSink{}
	env := &environment{config: &settings{Config: config.withDefaults()}, sink: sink, fetchCtx: t.Context()}
	assignment := newAssignment(env)
	delivery := newDeliveryQueue(env, assignment, newSignal())
	buffer := newFetchBuffer(env, newMetadataCache(env, nil), assignment, delivery)
	delivery.settler = &settler{environment: env, delivery: delivery, buffer: buffer, committer: &committer{}}
	return bufferFixture{sink, buffer, delivery, assignment.addPartitions([]topicPartition{{Topic: "orders"}})[0]}
}

func newRecords(firstOffset int64, recordCount int) []listener.Raw {
	records := make([]listener.Raw, recordCount)
	for i := range records {
		records[i].Offset = firstOffset + int64(i)
	}
	return records
}

// addRecords adds recordCount decoded records that take byteCount of memory.
func (f bufferFixture) addRecords(recordCount, byteCount int) {
	from := f.partition.nextOffset
	f.buffer.addDecoded(f.partition, decodeResult{records: newRecords(from, recordCount), bytes: byteCount, nextOffset: from + int64(recordCount)})
}

// deliverAndAccept runs one delivery, accepts all delivered records and returns their count.
func (f bufferFixture) deliverAndAccept() (recordCount int) {
	f.delivery.deliverPending()
	for _, chunk := range f.sink.chunks {
		chunk.Claim.Settle(0, len(chunk.Records), ack.Accept)
		recordCount += len(chunk.Records)
	}
	f.sink.chunks = nil
	return recordCount
}

func TestDeliveryQueueRefillsWithinInFlightBudget(t *testing.T) {
	f := newBufferFixture(t, Config{MaxInFlight: 20})
	f.addRecords(25, 1000)
	for _, expected := range []int{10, 10, 5, 0} { // a partition's reserved share is half the limit
		if actual := f.deliverAndAccept(); actual != expected {
			t.Fatalf("delivered %d records, expected %d", actual, expected)
		}
	}
	if f.delivery.inFlight.used != 0 || f.buffer.memory.used != 0 {
		t.Errorf("%d records and %d bytes remain in the budgets", f.delivery.inFlight.used, f.buffer.memory.used)
	}
}

func TestDeliveryQueueSuspensionsNest(t *testing.T) {
	f := newBufferFixture(t, Config{})
	tps := []topicPartition{f.partition.TopicPartition}
	f.delivery.suspendDeliveries(tps)
	f.delivery.suspendDeliveries(tps)
	f.addRecords(3, 100)
	for _, expected := range []int{0, 3} {
		f.delivery.resumeDeliveries(tps)
		if actual := f.deliverAndAccept(); actual != expected {
			t.Fatalf("delivered %d records, expected %d", actual, expected)
		}
	}
}

func TestChangedCommitAfterFailureIsUncertainOnce(t *testing.T) {
	for _, isRefresh := range []bool{false, true} {
		state := commitState{stored: checkpoint{UpperBound: 3}}
		state.recordFailure(isRefresh)
		if isRefresh {
			state.recordSuccess(state.stored, time.Time{}) // its retry does not cancel the failed request
		}
		for step, expected := range []bool{true, false, false} {
			state.recordSuccess(checkpoint{UpperBound: 5 + int64(step/2)}, time.Time{})
			if state.isUncertain != expected {
				t.Errorf("isRefresh %t, step %d: isUncertain is %t, expected %t", isRefresh, step, state.isUncertain, expected)
			}
		}
	}
}

func TestMetadataCacheIgnoresOlderLeaderEpochOfSameTopic(t *testing.T) {
	tp := topicPartition{Topic: "orders"}
	newMetadata := func(topicID byte, epoch int32) topicMetadata {
		return topicMetadata{
			topics:  map[string]engine.Topic{tp.Topic: {ID: [16]byte{topicID}}},
			leaders: map[topicPartition]kafka.Leader{tp: {Epoch: epoch}},
		}
	}
	for name, test := range map[string]struct {
		previousID, currentID byte
		expectedEpoch         int32
	}{
		"same topic":      {1, 1, 7},
		"recreated topic": {1, 2, 0},
		"no topic IDs":    {0, 0, 0},
	} {
		cache := metadataCache{current: newMetadata(test.previousID, 7)}
		cache.replaceCurrent(newMetadata(test.currentID, 0))
		if actual := cache.current.leaders[tp].Epoch; actual != test.expectedEpoch {
			t.Errorf("%s: epoch %d, expected %d", name, actual, test.expectedEpoch)
		}
	}
}

func TestAssignmentAddsNoOwnedPartitionAndNoneWhileClosing(t *testing.T) {
	a := newAssignment(&environment{})
	tps := []topicPartition{{Partition: 0}, {Partition: 1}, {Partition: 2}}
	a.addPartitions(tps[:1])[0].isHalted = true
	if added := collectNames(a.addPartitions(tps[:2])); !slices.Equal(added, tps[1:2]) {
		t.Errorf("added %v, expected %v", added, tps[1:2])
	}
	a.markClosing()
	a.addPartitions(tps)
	for i, expected := range []error{ErrNotAssigned, nil, ErrNotAssigned} {
		if _, err := a.requireActive(tps[i : i+1]); !errors.Is(err, expected) {
			t.Errorf("partition %d: error %v, expected %v", i, err, expected)
		}
	}
}

func TestDecodeStepFollowsTheRecordSizeAndCoversABatch(t *testing.T) {
	f := newBufferFixture(t, Config{})
	f.buffer.config.Order = ByPartition
	for _, test := range []struct {
		estimate            batchEstimate
		batchSize, expected int
	}{
		{batchEstimate{}, 0, maxStepRecords},
		{batchEstimate{recordBytes: 10, expansion: 2}, 0, maxStepRecords},
		{batchEstimate{recordBytes: 512, expansion: 1.25}, 0, 256},
		{batchEstimate{recordBytes: 128, expansion: 5}, 0, 256}, // compressed
		{batchEstimate{recordBytes: 1 << 20, expansion: 1}, 0, minStepRecords},
		{batchEstimate{recordBytes: 1 << 20, expansion: 1}, 500, 500},
	} {
		f.partition.estimate, f.sink.batchSize = test.estimate, test.batchSize
		if actual := f.buffer.computeDecodeLimit(f.partition); actual != test.expected {
			t.Errorf("%+v: the limit is %d", test, actual)
		}
	}
}

func TestWaitingRecordsDoNotStopDecodingWhileAnotherPartitionIsBlocked(t *testing.T) {
	f := newBufferFixture(t, Config{}) // whose sink has a long queue
	f.buffer.config.Order = ByPartition
	f.partition.estimate, f.partition.inFlightCount = batchEstimate{recordBytes: 1024, expansion: 1}, 1000
	if !f.buffer.hasEnoughDecoded(f.partition) {
		t.Error("1,000 records that handlers can run are not enough")
	}
	f.sink.hasWaiting = true
	if f.buffer.hasEnoughDecoded(f.partition) {
		t.Error("1,000 records that may all be waiting are enough")
	}
}
