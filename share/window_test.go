package share

import (
	"errors"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

func TestOutcomesAWindowPastAnOpenRecordAreDeferred(t *testing.T) {
	var tracker ackTracker
	now := time.Now()
	acquire := func(partition int32, first, n int) *acquisition {
		a := &acquisition{partition: partitionID{index: partition}, chunk: &source.Chunk{}, ackDeadline: now.Add(time.Second)}
		for i := range n {
			a.chunk.Records = append(a.chunk.Records, listener.Raw{Offset: int64(first + i)})
		}
		tracker.addAcquisition(a)
		return a
	}
	within, past, other := acquire(0, 0, 101), acquire(0, 101, 10), acquire(1, 500, 1)
	tracker.settleRecords(within, 0, 1, ack.Accept)
	tracker.settleRecords(within, 2, 101, ack.Accept)
	tracker.settleRecords(past, 0, 10, ack.Accept)
	tracker.settleRecords(other, 0, 1, ack.Accept)

	if actual := tracker.findDeferred(100, now); len(actual) != 1 || !actual[past] {
		t.Errorf("with offset 1 open, %d acquisitions are deferred", len(actual))
	}
	if actual := tracker.findDeferred(100, now.Add(time.Second)); len(actual) != 0 {
		t.Error("outcomes wait past their deadline")
	}
	tracker.settleRecords(within, 1, 2, ack.Release)
	if actual := tracker.findDeferred(100, now); len(actual) != 0 {
		t.Error("outcomes wait though nothing is open")
	}
}

func TestStallDetector(t *testing.T) {
	start := time.Now()
	for name, c := range map[string]struct {
		start, lag int64
		emptySince time.Time
		stalled    bool
	}{
		"the lag grows":            {7, 60, start, true},
		"an aborted tail":          {7, 50, start, false},
		"the start moves":          {8, 60, start, false},
		"a fetch returned records": {7, 60, start.Add(time.Minute), false},
		"no fetch is sent":         {7, 60, time.Time{}, false},
	} {
		var s stallDetector
		early := errors.Join(s.checkProgress(7, 50, start, start), s.checkProgress(7, 55, start, start.Add(stallTimeout-1)))
		if err := s.checkProgress(c.start, c.lag, c.emptySince, start.Add(stallTimeout)); early != nil || errors.Is(err, errNoDeliveries) != c.stalled {
			t.Errorf("%s: %v, then %v", name, early, err)
		}
	}
}
