package share

import "time"

// minBrokerBatchRecords is the size from which a brokerBatch is worth a wait.
const minBrokerBatchRecords = 64

// brokerBatch is the records that one response acquired from one partition in one
// range. The broker keeps one state and one lock timer for them all. An acknowledgment
// of only some makes it keep and store one for each, at many times the cost, so a
// session defers their outcomes for up to ackLinger. flowControl.mu guards it.
type brokerBatch struct {
	firstOffset int64
	openCount   int       // records with no outcome yet
	splitAt     time.Time // its outcomes are not deferred beyond this; zero until it has one
	isSplit     bool      // splitAt has passed, or outcomes have been sent while others were open
}

// isGathering reports whether b, which may be nil, still waits for outcomes to send them together.
func (b *brokerBatch) isGathering() bool { return b != nil && b.openCount > 0 && !b.isSplit }

// deferPartialBatches adds to deferred the acquisitions that have outcomes in a gathering brokerBatch.
func (p *planner) deferPartialBatches(deferred *deferredOutcomes, deadlines *schedule) {
	for _, a := range p.acks.acquisitions {
		if len(a.unsentRanges) == 0 || !a.batch.isGathering() {
			continue
		}
		if a.batch.splitAt.IsZero() {
			a.batch.splitAt = deadlines.now.Add(ackLinger)
		}
		if deadlines.checkDue(a.batch.splitAt) {
			a.batch.isSplit = true
			continue
		}
		if deferred.acquisitions == nil {
			deferred.acquisitions = map[*acquisition]bool{}
		}
		deferred.acquisitions[a] = true
	}
}

// shouldAwaitBatch reports whether a fetch would only delay the outcomes of a gathering
// brokerBatch: such batches fill the window of each partition that is likely to have records.
func (p *planner) shouldAwaitBatch(window int64, deadlines *schedule) bool {
	var isFull map[partitionID]bool
	for _, a := range p.acks.acquisitions {
		if a.batch.isGathering() && p.partitions[a.partition].nextOffset-a.batch.firstOffset >= window {
			if isFull == nil {
				isFull = map[partitionID]bool{}
			}
			isFull[a.partition] = true
		}
	}
	if isFull == nil {
		return false
	}
	for id, part := range p.partitions {
		if part.hasBacklog && !isFull[id] && part.isFetchable(deadlines.now) {
			return false
		}
	}
	return !deadlines.checkDue(p.lastBusyAt.Add(ackLinger))
}
