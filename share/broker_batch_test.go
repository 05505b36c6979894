package share

import (
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// newBatchPlanner returns a planner whose one acquisition is a brokerBatch that fills the window.
func newBatchPlanner() (*planner, *acquisition) {
	p, a := newTestPlanner(defaultWindow)
	a.batch, p.lastBusyAt = &brokerBatch{openCount: defaultWindow}, plannerStart
	p.partitions[a.partition].nextOffset, p.partitions[a.partition].hasBacklog = defaultWindow, true
	return p, a
}

func TestOutcomesOfABrokerBatchAreSentTogether(t *testing.T) {
	t.Parallel()
	p, a := newBatchPlanner()
	if !p.settleRecords(a, 0, 500, ack.Accept) {
		t.Error("the first outcome does not wake the session")
	}
	if actual := p.planStep(newPlanInput(0, 5000)); actual.kind != stepWait || actual.wakeAt.Sub(plannerStart) != ackLinger {
		t.Errorf("step %+v, expected a wait of ackLinger", actual)
	}
	if p.settleRecords(a, 500, 1000, ack.Accept) || !p.settleRecords(a, 1000, defaultWindow, ack.Accept) {
		t.Error("expected only the last outcome to wake the session again")
	}
	actual := p.planStep(newPlanInput(time.Millisecond, 5000))
	if ranges := mergeRanges(actual.acks)[a.partition]; actual.kind != stepFetch || len(ranges) != 1 || ranges[0].last != defaultWindow-1 {
		t.Errorf("step %d with ranges %+v, expected a fetch that accepts the whole batch", actual.kind, ranges)
	}
}

func TestPartialBrokerBatchDelaysNothingElse(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		elapsed          time.Duration
		modify           func(*planner)
		expected         stepKind
		expectedAckCount int
	}{
		"linger ends": {elapsed: ackLinger, modify: func(*planner) {}, expected: stepFetch, expectedAckCount: 1},
		"Confirm":     {modify: func(p *planner) { p.isUrgent = true }, expected: stepAcknowledge, expectedAckCount: 1},
		"another partition has records": {expected: stepFetch, modify: func(p *planner) {
			p.partitions[partitionID{index: 1}] = &partition{name: listener.TopicPartition{Topic: "t", Partition: 1}, isAssigned: true, hasBacklog: true}
		}},
	} {
		p, a := newBatchPlanner()
		p.settleRecords(a, 0, 500, ack.Accept)
		p.planStep(newPlanInput(0, 0))
		test.modify(p)
		if actual := p.planStep(newPlanInput(test.elapsed, 5000)); actual.kind != test.expected || len(actual.acks) != test.expectedAckCount {
			t.Errorf("%s: step %+v, expected kind %d with %d acknowledgments", name, actual, test.expected, test.expectedAckCount)
		}
	}
}

func TestOutcomeThatOpensTheWindowWakesTheSession(t *testing.T) {
	t.Parallel()
	const recordCount = 2 * defaultWindow
	p, a := newTestPlanner(recordCount)
	a.batch = &brokerBatch{openCount: recordCount}
	p.settleRecords(a, 1, recordCount-1, ack.Accept)
	for _, elapsed := range []time.Duration{0, ackLinger} {
		if actual := p.planStep(newPlanInput(elapsed, 0)); actual.kind != stepWait {
			t.Fatalf("step %+v after %v, expected the outcomes to be deferred", actual, elapsed)
		}
	}
	if !p.settleRecords(a, 0, 1, ack.Accept) {
		t.Error("the outcome of the oldest record does not wake the session")
	}
}
