package share

import (
	"testing"
	"time"
)

func TestFetchFromLargeBatchesExceedsTheDemand(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ batchBytes, skippedCount, surplusRecords, expected int }{
		"only member":         {batchBytes: 1e6, surplusRecords: 4000, expected: 500},
		"very slow handlers":  {batchBytes: 1e6, surplusRecords: 40, expected: 40},
		"no rate yet":         {batchBytes: 1e6, expected: 10},
		"one of five members": {batchBytes: 1e6, skippedCount: 400, surplusRecords: 4000, expected: 125},
		"one of many members": {batchBytes: 1e6, skippedCount: 10_000, surplusRecords: 4000, expected: 10},
		"small batches":       {batchBytes: 16 << 10, surplusRecords: 4000, expected: 10},
	} {
		sizer := fetchSizer{batchBytes: test.batchBytes, batchRecords: 1000, recordBytes: test.batchBytes / 1000, wireBytes: test.batchBytes / 1000}
		var nextOffset int64
		for range 50 {
			first := nextOffset + int64(test.skippedCount)
			nextOffset = sizer.recordAcquired([]acquiredRange{{FirstOffset: first, LastOffset: first + 99}}, nextOffset)
		}
		actual := sizer.computeSize(planInput{records: 10, surplusRecords: test.surplusRecords, bytes: 64 << 20, window: defaultWindow}, 1)
		if !actual.isExact || actual.records < test.expected-1 || actual.records > test.expected {
			t.Errorf("%s: size %+v, expected exactly %d records", name, actual, test.expected)
		}
	}
}

func TestSurplusFollowsTheSettlementRateWithinTheLimits(t *testing.T) {
	t.Parallel()
	p, _ := newTestPlanner(10)
	flow := flowControl{maxRecords: 1000, planners: []*planner{p}}
	now, actual := plannerStart, 0
	for range 1000 { // 100 records a second
		now = now.Add(10 * time.Millisecond)
		actual, _ = flow.allocateSurplusLocked(p, now)
		flow.settled.count++
	}
	if actual < 490 || actual > 500 {
		t.Errorf("a surplus of %d records, expected about 500", actual)
	}
	flow.maxRecords = 50
	if actual, _ := flow.allocateSurplusLocked(p, now); actual != 40 {
		t.Errorf("a surplus of %d records, expected the 40 that maxRecords leaves", actual)
	}
}

func TestIdleSessionWaitsLonger(t *testing.T) {
	t.Parallel()
	p, _ := newTestPlanner(0)
	for _, test := range []struct{ elapsed, expected time.Duration }{{0, maxFetchWait}, {2 * time.Second, time.Second}, {time.Minute, maxIdleFetchWait}} {
		if actual := p.planStep(newPlanInput(test.elapsed, 5)).maxWait; actual != test.expected {
			t.Errorf("%+v: waits %v", test, actual)
		}
	}
}

func TestFetchesGrowOverAbortedRecords(t *testing.T) {
	t.Parallel()
	p, _ := newTestPlanner(0)
	var elapsed time.Duration
	// fetchNothing returns the record limit of a fetch that gets an empty response after latency.
	fetchNothing := func(latency time.Duration, capacity int) int {
		in := newPlanInput(elapsed, 1)
		in.capacity = capacity
		sent := p.planStep(in)
		p.recordFetch(in.now.Add(latency), sent, &fetchResult{sentAt: in.now}, 5)
		elapsed += latency + minFetchWait
		return sent.size.records
	}
	passedCount := 0
	for range 40 {
		records := fetchNothing(time.Millisecond, 50_000)
		if records > min(max(passedCount/4, 1), maxAbortedFetchRecords) {
			t.Fatalf("a fetch of %d records after %d aborted ones", records, passedCount)
		}
		passedCount += records
	}
	if passedCount < defaultWindow {
		t.Errorf("40 fetches passed %d aborted records, expected at least %d", passedCount, defaultWindow)
	}
	if actual := fetchNothing(maxIdleFetchWait, 10); actual != 10 {
		t.Errorf("a fetch of %d records, expected the capacity of 10", actual)
	}
	if actual := fetchNothing(maxIdleFetchWait, 50_000); actual != 1 {
		t.Errorf("a fetch of %d records after a full wait, expected the demand of 1", actual)
	}
}
