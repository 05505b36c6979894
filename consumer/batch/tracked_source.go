package batch

import (
	"context"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// settlementTracker applies the outcomes of records to their leases. Its
// functions are called under the container's lock.
type settlementTracker struct {
	leases      *leaseTable
	stopWorker  func(cause error)
	requestPoll func()
}

// trackedSource is a source whose claims report to tracker.
type trackedSource struct {
	source.Source
	tracker *settlementTracker
}

func (s trackedSource) Open(ctx context.Context, sink source.Sink) (source.Feed, error) {
	return s.Source.Open(ctx, trackedSink{sink, s.tracker})
}

type trackedSink struct {
	source.Sink
	tracker *settlementTracker
}

func (s trackedSink) Deliver(chunks ...*source.Chunk) {
	for _, c := range chunks {
		if l := s.tracker.leases.findLease(partitionOf(&c.Records[0])); l != nil {
			c.Claim = trackedClaim{c.Claim, s.tracker, l, c.Records}
		}
	}
	s.Sink.Deliver(chunks...)
}

type trackedClaim struct {
	source.Claim
	tracker *settlementTracker
	lease   *lease
	records []listener.Raw
}

func (c trackedClaim) Settle(from, to int, outcome ack.Outcome) {
	c.tracker.applyOutcome(c.lease, c.records[from:to], outcome)
	c.Claim.Settle(from, to, outcome)
}

// applyOutcome relies on partition order: records are settled in offset order.
func (t *settlementTracker) applyOutcome(l *lease, records []listener.Raw, outcome ack.Outcome) {
	if len(records) == 0 {
		return
	}
	if outcome == ack.Accept {
		t.leases.settleBelow(l, records[len(records)-1].Offset+1)
	}
	if outcome == ack.Reject {
		for i := range records {
			if err := t.leases.skipRecord(l, &records[i]); err != nil {
				t.stopWorker(err)
			}
		}
		t.requestPoll()
	}
}

// finishPartition settles the offsets after the last record of tp.
func (t *settlementTracker) finishPartition(tp listener.TopicPartition) {
	if l := t.leases.findLease(tp); l != nil {
		t.leases.settleBelow(l, l.End)
	}
	if t.leases.isFullySettled() {
		t.requestPoll()
	}
}
