package share

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

var plannerStart = time.Unix(1000, 0)

// newTestPlanner returns a planner with one assigned partition, of which it
// acquired recordCount records at plannerStart with a lock of 30 s.
func newTestPlanner(recordCount int) (*planner, *acquisition) {
	p := newPlanner(1, 3*time.Second)
	p.assignPartition(partitionID{}, listener.TopicPartition{Topic: "t"})
	p.acks.setLockDuration(30_000)
	a := &acquisition{chunk: &source.Chunk{}}
	for offset := range int64(recordCount) {
		a.chunk.Records = append(a.chunk.Records, listener.Raw{Offset: offset})
	}
	p.acks.startLocks(a, plannerStart, plannerStart, true)
	p.acks.pruneFinished()
	return p, a
}

func newPlanInput(elapsed time.Duration, demand int) planInput {
	return planInput{
		transportState: transportState{epoch: 1, lastRequestAt: plannerStart},
		now:            plannerStart.Add(elapsed), records: demand, bytes: 1 << 20, window: defaultWindow,
	}
}

func TestPlannerChoosesTheNextStep(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		acquiredCount, settledCount, demand int
		elapsed                             time.Duration
		modify                              func(*planner, *planInput)
		expected                            stepKind
		expectedAckCount                    int
	}{
		"no demand":                {expected: stepWait},
		"demand":                   {demand: 5, expected: stepFetch},
		"fetch carries outcomes":   {acquiredCount: 2, settledCount: 1, demand: 5, expected: stepFetch, expectedAckCount: 1},
		"outcome lingers":          {acquiredCount: 2, settledCount: 1, expected: stepWait},
		"last outcome":             {acquiredCount: 2, settledCount: 2, expected: stepAcknowledge, expectedAckCount: 1},
		"keep-alive":               {acquiredCount: 1, elapsed: 3 * time.Second, expected: stepAcknowledge},
		"renewal precedes a fetch": {acquiredCount: 1, demand: 5, elapsed: 15 * time.Second, expected: stepRenew, expectedAckCount: 1},
		"Confirm ends the linger": {
			acquiredCount: 2, settledCount: 1, modify: func(p *planner, _ *planInput) { p.isUrgent = true }, expected: stepAcknowledge, expectedAckCount: 1,
		},
		"outcomes precede the close": {
			acquiredCount: 2, settledCount: 1, modify: func(_ *planner, in *planInput) { in.isClosing = true }, expected: stepAcknowledge, expectedAckCount: 1,
		},
		"closing":       {acquiredCount: 1, modify: func(_ *planner, in *planInput) { in.isClosing = true }, expected: stepCloseSession},
		"closed":        {modify: func(_ *planner, in *planInput) { in.isClosing, in.epoch = true, 0 }, expected: stepExit},
		"stale session": {demand: 5, modify: func(_ *planner, in *planInput) { in.isStale, in.epoch = true, 0 }, expected: stepCloseSession},
		"backoff":       {demand: 5, modify: func(_ *planner, in *planInput) { in.retryAt = in.now.Add(time.Second) }, expected: stepWait},
		"revoked":       {demand: 5, modify: func(p *planner, _ *planInput) { p.revokeMoved(nil) }, expected: stepCloseSession},
	} {
		p, a := newTestPlanner(test.acquiredCount)
		p.settleRecords(a, 0, test.settledCount, ack.Accept)
		in := newPlanInput(test.elapsed, test.demand)
		if test.modify != nil {
			test.modify(p, &in)
		}
		if actual := p.planStep(in); actual.kind != test.expected || len(actual.acks) != test.expectedAckCount {
			t.Errorf("%s: step %+v, expected kind %d with %d acknowledgments", name, actual, test.expected, test.expectedAckCount)
		}
	}
}

func TestPlannerWakesWhenTheLingerEnds(t *testing.T) {
	t.Parallel()
	p, a := newTestPlanner(2)
	p.settleRecords(a, 0, 1, ack.Accept)
	if actual := p.planStep(newPlanInput(0, 0)).wakeAt.Sub(plannerStart); actual != ackLinger {
		t.Errorf("wakes after %v, expected %v", actual, ackLinger)
	}
	if actual := p.planStep(newPlanInput(ackLinger, 0)); actual.kind != stepAcknowledge {
		t.Errorf("step %+v, expected an acknowledgment", actual)
	}
}

func TestDemandIsDividedAmongProductiveSessions(t *testing.T) {
	t.Parallel()
	flow := flowControl{maxRecords: 100, maxBytes: 1 << 20}
	for i := range 3 {
		p, _ := newTestPlanner(10)
		p.sizer.isProductive = i < 2
		flow.planners = append(flow.planners, p)
	}
	for _, test := range []struct{ index, demand, expected int }{{0, 60, 30}, {2, 60, 20}, {0, 1000, 35}, {0, 0, 0}} {
		if actual, _ := flow.allocateDemandLocked(flow.planners[test.index], test.demand); actual != test.expected {
			t.Errorf("%+v: allocated %d records", test, actual)
		}
	}
	flow.stopFetching()
	if actual, _ := flow.allocateDemandLocked(flow.planners[0], 60); actual != 0 {
		t.Errorf("allocated %d records after the stop", actual)
	}
}

func TestTransportReportsOnlyPersistentFailures(t *testing.T) {
	t.Parallel()
	var tr transport
	tr.recordSuccess(plannerStart)
	if !tr.recordServerError(plannerStart) || tr.epoch != 2 {
		t.Errorf("epoch %d after a server error, expected the session to continue at 2", tr.epoch)
	}
	for count := 1; count <= failureReportThreshold; count++ {
		if actual := tr.recordFailure(plannerStart, kerr.RequestTimedOut); actual != (count == failureReportThreshold) || tr.epoch != 0 || !tr.isStale {
			t.Errorf("failure %d: persistent %v, state %+v", count, actual, tr.transportState)
		}
	}
	if !tr.recordSuccess(plannerStart) || tr.recordSuccess(plannerStart) {
		t.Error("expected exactly one recovery")
	}
}
