package consumer

import (
	"testing"
	"time"

	"github.com/hark-go/hark/internal/commitmeta"
)

func TestMarkerCountsOnlyStartsThatEndEarly(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		inheritedCount, expectedCount   int
		isIdle, hasAdvanced, isRevoking bool
		age                             time.Duration
	}{
		"idle":                       {isIdle: true},
		"idle after a crash":         {inheritedCount: 2, isIdle: true, expectedCount: 2},
		"started":                    {expectedCount: 1},
		"stuck":                      {inheritedCount: 1, age: time.Hour, expectedCount: 2},
		"advanced briefly":           {hasAdvanced: true, age: time.Second, expectedCount: 1},
		"advanced":                   {inheritedCount: 5, hasAdvanced: true, age: time.Minute},
		"revoked":                    {isRevoking: true},
		"revoked after a crash":      {inheritedCount: 1, isRevoking: true, expectedCount: 1},
		"advanced, and then revoked": {inheritedCount: 1, hasAdvanced: true, isRevoking: true},
	} {
		p := newPartition(topicPartition{}).newSuccessor(7)
		p.inheritMarker(commitmeta.Marker{StartCount: c.inheritedCount}, ByPartition)
		if !c.isIdle {
			p.limitDelivery(1)
		}
		current := checkpoint{UpperBound: 7}
		if c.hasAdvanced {
			current.UpperBound++
		}
		p.isHalted = c.isRevoking
		if actual := p.buildMarker(current, time.Now().Add(c.age)).StartCount; actual != c.expectedCount {
			t.Errorf("%s: %d starts, expected %d", name, actual, c.expectedCount)
		}
	}
}

func TestDeliveriesWaitForTheMarker(t *testing.T) {
	t.Parallel()
	for inheritedCount, expectedCount := range []int{1000, recoveryWindow} {
		p := newPartition(topicPartition{}).newSuccessor(7)
		p.inheritMarker(commitmeta.Marker{StartCount: inheritedCount}, ByPartition)
		if allowedCount, needsCommit := p.limitDelivery(1000); allowedCount != 0 || !needsCommit {
			t.Errorf("%d records are allowed before the commit, which is requested: %v", allowedCount, needsCommit)
		}
		p.renewLease(time.Now().Add(time.Hour))
		p.endMarkerCommit(p.beginMarkerCommit(commitmeta.Marker{}), false) // a failed commit stops nothing
		if allowedCount, _ := p.limitDelivery(1000); allowedCount != expectedCount {
			t.Errorf("%d records are allowed after %d starts, expected %d", allowedCount, inheritedCount, expectedCount)
		}
		p.endRecoveryIfDue(time.Now().Add(recoveryPeriod + time.Second))
		if allowedCount, _ := p.limitDelivery(1000); allowedCount != 1000 {
			t.Errorf("%d records are allowed after the recovery, expected 1000", allowedCount)
		}
	}
}

// recoverRecords delivers and finishes recoveryWindow records of a partition that has inherited
// startCount. It returns the number of commits that deliveries waited for, and of suspects.
func recoverRecords(startCount int, order Order) (commitCount, suspectCount int) {
	p := newPartition(topicPartition{}).newSuccessor(7)
	p.inheritMarker(commitmeta.Marker{StartCount: startCount}, order)
	p.renewLease(time.Now().Add(time.Hour))
	for p.deliveredTotal < recoveryWindow {
		allowedCount, needsCommit := p.limitDelivery(1000)
		if p.isNextRecordSuspect() {
			suspectCount += allowedCount
		}
		p.deliveredTotal += allowedCount
		if allowedCount == 0 && needsCommit {
			p.endMarkerCommit(p.beginMarkerCommit(commitmeta.Marker{}), true)
			commitCount++
		}
	}
	return commitCount, suspectCount
}

func TestPartitionOrderNarrowsTheSuspects(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		order                                         Order
		startCount, expectedCommits, expectedSuspects int
	}{
		{ByPartition, 1, 1, 0},
		{ByPartition, 2, recoveryWindow / narrowWindow, 0},
		{ByPartition, 3, recoveryWindow / narrowWindow, narrowWindow},
		{ByKey, 2, 1, recoveryWindow},
	} {
		if commitCount, suspectCount := recoverRecords(c.startCount, c.order); commitCount != c.expectedCommits || suspectCount != c.expectedSuspects {
			t.Errorf("%+v: %d commits and %d suspects", c, commitCount, suspectCount)
		}
	}
}

func TestNarrowingOutlastsTheRecoveryPeriod(t *testing.T) {
	t.Parallel()
	p := newPartition(topicPartition{}).newSuccessor(7)
	p.inheritMarker(commitmeta.Marker{StartCount: 3}, ByPartition)
	p.limitDelivery(1000)
	p.deliveredTotal, p.queuedCount = narrowWindow, 1000
	now := time.Now().Add(recoveryPeriod + time.Second)
	if p.endRecoveryIfDue(now) || p.isNextRecordSuspect() {
		t.Error("slow suspects end the recovery, or make the later records suspects")
	}
	if marker := p.buildMarker(checkpoint{UpperBound: 7 + narrowWindow}, now); marker.StartCount != 4 {
		t.Errorf("the marker has %d starts, expected 4", marker.StartCount)
	}
	for name, finishedCount := range map[string]int{"with no progress": narrowWindow, "after recoveryWindow records": recoveryWindow} {
		p.deliveredTotal, p.isLimited = finishedCount, true
		if !p.endRecoveryIfDue(now.Add(recoveryPeriod + time.Second)) {
			t.Errorf("the recovery does not end %s", name)
		}
	}
}
