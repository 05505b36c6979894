package consumer

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka/recordbatch"
)

const mebibyte = 1 << 20

// plannerFixture is a bufferFixture whose partitions lag by many batches of 1 MiB.
type plannerFixture struct {
	bufferFixture
	partitions []*partition
	now        time.Time
}

func newPlannerFixture(t *testing.T, partitionCount int) *plannerFixture {
	f := &plannerFixture{bufferFixture: newBufferFixture(t, Config{MaxBufferedBytes: 8 * mebibyte}), now: time.Now()}
	for i := range partitionCount {
		tps := []topicPartition{{Topic: "orders", Partition: int32(i)}}
		f.buffer.assignment.addPartitions(tps)
		p := f.buffer.assignment.findOwned(tps)[0]
		p.logEndOffset, p.estimate = 1<<30, batchEstimate{largestBytes: mebibyte, recordBytes: 1024, expansion: 1}
		f.partitions = append(f.partitions, p)
	}
	return f
}

// fetchBatches plans a fetch of partitions after any pause, adds a batch to each one that
// is planned, and returns those.
func (f *plannerFixture) fetchBatches(planner *fetchPlanner, partitions []*partition) []*partition {
	if pause := planner.beginPlan(f.now); pause > 0 {
		f.now = f.now.Add(pause)
		planner.beginPlan(f.now)
	}
	var candidates []fetchCandidate
	for _, p := range partitions {
		candidates = append(candidates, fetchCandidate{p, fetchCursor{offset: p.nextOffset}})
	}
	plan := fetchPlan{cursors: map[*partition]fetchCursor{}, maxBytes: unlimited}
	planner.planFetch(&plan, candidates)
	for p := range plan.cursors {
		f.partition, p.hasTurn, p.progressAt = p, false, f.now
		f.addRecords(1, p.estimate.largestBytes)
	}
	planner.endFetch()
	f.delivery.deliverPending()
	return slices.Collect(maps.Keys(plan.cursors))
}

// fetchUntilFull returns the partitions that are fetched until a plan is empty.
func (f *plannerFixture) fetchUntilFull(planner *fetchPlanner) (fetched []*partition) {
	for {
		planned := f.fetchBatches(planner, f.partitions)
		if len(planned) == 0 {
			return fetched
		}
		fetched = append(fetched, planned...)
	}
}

func TestLaggingPartitionsTakeTurnsWithinTheBudget(t *testing.T) {
	f := newPlannerFixture(t, 100)
	planner, seen := f.buffer.newPlanner(), map[*partition]bool{}
	for len(seen) < len(f.partitions) {
		f.buffer.hasReleased = false
		for _, p := range f.fetchUntilFull(planner) {
			if seen[p] && len(seen) < len(f.partitions) {
				t.Fatalf("%v has a second turn after only %d partitions had one", p.TopicPartition, len(seen))
			}
			seen[p] = true
		}
		if used := f.buffer.memory.used; used < 7*mebibyte || used > 8*mebibyte {
			t.Fatalf("the buffer holds %d bytes, expected 7 to 8 MiB", used)
		}
		f.deliverAndAccept()
	}
}

func TestBrokerThatWaitedLongestGetsFreedMemory(t *testing.T) {
	f := newPlannerFixture(t, 100)
	first, second := f.buffer.newPlanner(), f.buffer.newPlanner()
	f.addRecords(1, 8*mebibyte)
	f.fetchBatches(first, f.partitions[1:50])
	f.fetchBatches(second, f.partitions[50:])
	f.buffer.memory.used -= mebibyte + 1
	if planned := f.fetchBatches(second, f.partitions[50:]); len(planned) != 0 {
		t.Errorf("the second broker got %d partitions, expected none", len(planned))
	}
	if planned := f.fetchBatches(first, f.partitions[1:50]); len(planned) != 1 {
		t.Errorf("the first broker got %d partitions, expected 1", len(planned))
	}
}

func TestBrokersTakeTurnsInAFullBuffer(t *testing.T) {
	f := newPlannerFixture(t, 100)
	first, second := f.buffer.newPlanner(), f.buffer.newPlanner()
	served, waiting := f.partitions[1:2], f.partitions[2:3]
	served[0].lastTurn, f.buffer.turnCount = 1, 1
	f.addRecords(1, 8*mebibyte)
	f.fetchBatches(second, waiting) // no handler is idle
	f.sink.idleCount = 1
	if planned := f.fetchBatches(first, served); len(planned) != 0 {
		t.Errorf("planned %v before a partition that has had no turn", collectNames(planned))
	}
	if planned := f.fetchBatches(second, waiting); !slices.Equal(planned, waiting) {
		t.Errorf("planned %v, expected the partition that has had no turn", collectNames(planned))
	}
}

func TestLargeBatchGetsATurnBesideBlockedAndActivePartitions(t *testing.T) {
	f := newPlannerFixture(t, 100)
	planner, active, large := f.buffer.newPlanner(), f.partitions[1], f.partitions[2:3]
	f.addRecords(1, 10*mebibyte)
	f.partition = active
	f.addRecords(1, 3*mebibyte)
	f.delivery.deliverPending()
	active.progressAt, f.sink.idleCount = f.now, 1
	if planned := f.fetchBatches(planner, large); !slices.Equal(planned, large) {
		t.Errorf("planned %v, expected %v", collectNames(planned), collectNames(large))
	}
}

func TestFullBufferPausesAndThenFetchesReservedShares(t *testing.T) {
	f := newPlannerFixture(t, 100)
	planner, small := f.buffer.newPlanner(), f.partitions[1]
	small.estimate.largestBytes = 1024
	f.addRecords(1, 8*mebibyte)
	if pause := planner.beginPlan(f.now); pause != fullBufferPause {
		t.Errorf("a full buffer pauses for %v, expected %v", pause, fullBufferPause)
	}
	if planned := f.fetchBatches(planner, f.partitions); !slices.Equal(planned, []*partition{small}) {
		t.Errorf("planned %v, expected only the partition with small batches", collectNames(planned))
	}
	for len(planner.wakeLoop) > 0 {
		<-planner.wakeLoop
	}
	f.deliverAndAccept()
	if pause := planner.beginPlan(f.now); pause > 0 || planner.isFull() || len(planner.wakeLoop) != 1 {
		t.Errorf("an empty buffer pauses for %v, with %d notifications", pause, len(planner.wakeLoop))
	}
}

func TestIdleHandlersGetPartialBatchesOnlyWhenTheBufferIsBlocked(t *testing.T) {
	f := newPlannerFixture(t, 100)
	planner := f.buffer.newPlanner()
	f.sink.idleCount = 1
	if fetched := f.fetchUntilFull(planner); len(fetched) != 12 || !f.buffer.hasWarned {
		t.Fatalf("%d batches were fetched, expected 12 and a warning", len(fetched))
	}
	f.now = f.now.Add(blockedTimeout)
	planned := f.fetchBatches(planner, f.partitions)
	if len(planned) != 1 || f.buffer.computeRetainedBytes(planned[0]) > f.buffer.reservedBytes() {
		t.Errorf("planned %v, expected the reserved share of one partition", collectNames(planned))
	}
}

func TestSharedResponseCountsUntilItsLastBatchFinishes(t *testing.T) {
	f := newPlannerFixture(t, 2)
	shared := &responseBuffer{size: 1000}
	for _, p := range f.partitions {
		f.buffer.addDecoded(p, decodeResult{records: newRecords(0, 1), bytes: 500, nextOffset: 1, response: responseRef{shared, 500}})
	}
	for i, expected := range []int{1000, 0} {
		f.buffer.dropPartition(f.partitions[i])
		if actual := f.buffer.countPlannedBytes(); actual != expected {
			t.Errorf("%d bytes count after %d of 2 batches, expected %d", actual, i+1, expected)
		}
	}
}

func TestDroppedPartitionReleasesItsCopies(t *testing.T) {
	f := newBufferFixture(t, Config{})
	f.addRecords(10, 1000)
	f.delivery.deliverPending()
	unwrapClaim(f.sink.chunks[0].Claim).CopyRecords([]int{0, 1})
	f.buffer.dropPartition(f.partition)
	if actual := f.buffer.countPlannedBytes(); actual != 0 {
		t.Errorf("%d bytes count after the partition was dropped, expected 0", actual)
	}
}

func TestTurnsAreLargeOnlyWhileHandlersKeepUp(t *testing.T) {
	f := newPlannerFixture(t, 128)
	planner, p := f.buffer.newPlanner(), f.partitions[1]
	assertTurnBytes := func(description string, expected int) {
		t.Helper()
		planner.beginPlan(f.now)
		if actual := planner.computePartitionBytes(p); actual/1024 != expected/1024 {
			t.Errorf("%s: a turn has %d bytes, expected about %d", description, actual, expected)
		}
	}
	assertTurnBytes("before any record has finished", 64<<10)
	f.addRecords(1, mebibyte)
	f.deliverAndAccept()
	assertTurnBytes("with an empty buffer", mebibyte)
	f.addRecords(1, 3*mebibyte)
	f.addRecords(1, 5*mebibyte)
	f.fetchBatches(planner, nil)
	f.sink.chunks[0].Claim.Settle(0, 1, ack.Accept)
	assertTurnBytes("after the buffer was full", 64<<10)
}

// A buffer with an eighth or less free is full.
func TestFastHandlersMayUseTheWholeBuffer(t *testing.T) {
	for hasFastHandlers, expected := range map[bool]int{false: 4 * mebibyte, true: 7 * mebibyte} {
		f := newPlannerFixture(t, 2)
		f.buffer.hasFastHandlers = hasFastHandlers
		f.fetchUntilFull(f.buffer.newPlanner())
		if used := f.buffer.memory.used; used != expected {
			t.Errorf("with hasFastHandlers %t the buffer holds %d bytes, expected %d", hasFastHandlers, used, expected)
		}
	}
}

func TestRequestEndsJustAfterABatch(t *testing.T) {
	for _, batchBytes := range []int{100, 16 << 10, 300_000, 600_000, 1_000_000, 3 * mebibyte} {
		var estimate batchEstimate
		estimate.observeBatches(recordbatch.Sizes{CompleteBytes: batchBytes, LargestBytes: batchBytes, BatchCount: 1, RecordCount: 1}, 0, 0)
		actual := estimate.computeRequestBytes(mebibyte)
		if truncatedBytes := actual % batchBytes; actual < max(batchBytes, mebibyte/2) || truncatedBytes < 12 || truncatedBytes > actual/20 {
			t.Errorf("batches of %d bytes: a request for %d truncates %d", batchBytes, actual, truncatedBytes)
		}
	}
}
