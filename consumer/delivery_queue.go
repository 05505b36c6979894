package consumer

import (
	"sync"

	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// deliveryState is the part of a partition that deliveryQueue owns.
type deliveryState struct {
	isEnqueued      bool // it is in deliveryQueue.pending
	refillThreshold int  // more records are delivered when inFlightCount falls to this
	hasReachedEnd   bool // reported to Bounds.Reached
	hasFinished     bool // reported to Bounds.Finished
}

// deliveryQueue passes decoded records to the sink, within Config.MaxInFlight.
// Whichever goroutine decodes records delivers them, and runDeliveryLoop delivers
// those that had to wait.
type deliveryQueue struct {
	*environment
	assignment      *assignment
	settler         *settler // for the claims
	commitRequested signal
	wakeLoop        signal

	deliveryMu sync.Mutex // held from selecting records until the sink has them

	pending   []*partition           // those that may have records to deliver
	suspended map[topicPartition]int // counts the replacements in progress
	inFlight  budget                 // in records
}

func newDeliveryQueue(env *environment, assignment *assignment, commitRequested signal) *deliveryQueue {
	return &deliveryQueue{
		environment: env, assignment: assignment, commitRequested: commitRequested, wakeLoop: newSignal(),
		suspended: map[topicPartition]int{}, inFlight: budget{limit: env.config.MaxInFlight},
	}
}

func (q *deliveryQueue) runDeliveryLoop() {
	for {
		select {
		case <-q.wakeLoop:
			q.deliverPending()
		case <-q.fetchCtx.Done():
			return
		}
	}
}

// enqueuePartition includes p in the next deliverPending. The caller holds mu.
func (q *deliveryQueue) enqueuePartition(p *partition) {
	if !p.isEnqueued {
		p.isEnqueued = true
		q.pending = append(q.pending, p)
	}
}

// scheduleDelivery enqueues p and wakes runDeliveryLoop. The caller holds mu.
func (q *deliveryQueue) scheduleDelivery(p *partition) {
	q.enqueuePartition(p)
	q.wakeLoop.notify()
}

// scheduleRefill is scheduleDelivery if enough of p's records have finished. The
// caller holds mu.
func (q *deliveryQueue) scheduleRefill(p *partition) {
	if !p.isEnqueued && (p.queuedCount > 0 && p.inFlightCount <= p.refillThreshold || p.hasReachedEnd && p.inFlightCount == 0) {
		q.scheduleDelivery(p)
	}
}

// releaseRecords returns recordCount to the budget. The caller holds mu.
func (q *deliveryQueue) releaseRecords(recordCount int) { q.inFlight.used -= recordCount }

// suspendDeliveries delivers nothing for tps until resumeDeliveries, so that the
// sink can drop their earlier records. Calls nest. The caller holds mu.
func (q *deliveryQueue) suspendDeliveries(tps []topicPartition) {
	for _, tp := range tps {
		q.suspended[tp]++
	}
}

// resumeDeliveries undoes one suspendDeliveries. The caller holds mu.
func (q *deliveryQueue) resumeDeliveries(tps []topicPartition) {
	for _, tp := range tps {
		q.suspended[tp]--
		if q.suspended[tp] == 0 {
			delete(q.suspended, tp)
		}
	}
	for _, p := range q.assignment.findOwned(tps) {
		q.scheduleDelivery(p)
	}
}

// deliverPending delivers what the enqueued partitions allow. It takes deliveryMu and mu.
func (q *deliveryQueue) deliverPending() {
	q.deliveryMu.Lock()
	defer q.deliveryMu.Unlock()
	if q.fetchCtx.Err() != nil {
		return
	}
	var chunks []*source.Chunk
	var reached, finished []topicPartition
	q.mu.Lock()
	for _, p := range q.pending {
		p.isEnqueued = false
		if p.isHalted || q.suspended[p.TopicPartition] > 0 {
			continue
		}
		p.markDelivered(q.countDeliverable(p), func(b *trackedBatch, from, to int) {
			c := &claim{settler: q.settler, partition: p, batch: b, baseIndex: from}
			c.chunk = source.Chunk{Records: b.records[from:to:to], Claim: p.trackDelivery(c, to-from), TopicID: p.topicID, Window: q.estimateWindow(p, b)}
			chunks = append(chunks, &c.chunk)
			q.inFlight.used += to - from
		})
		q.settler.buffer.startDecoder(p) // it ends while enough records are queued
		p.refillThreshold = p.inFlightCount - max(p.inFlightCount/8, 1)
		if p.nextOffset >= p.endOffset && p.queuedCount == 0 && !p.hasReachedEnd {
			p.hasReachedEnd, reached = true, append(reached, p.TopicPartition)
		}
		if p.hasReachedEnd && p.inFlightCount == 0 && !p.hasFinished {
			p.hasFinished, finished = true, append(finished, p.TopicPartition)
		}
	}
	clear(q.pending)
	q.pending = q.pending[:0]
	q.mu.Unlock()

	if len(chunks) > 0 {
		q.sink.Deliver(chunks...)
	}
	for _, tp := range reached {
		if q.config.bounds.Reached != nil {
			q.config.bounds.Reached(tp)
		}
	}
	for _, tp := range finished {
		if q.config.bounds.Finished != nil {
			q.config.bounds.Finished(tp)
		}
	}
}

// countDeliverable returns how many more records of p may be delivered now, and
// requests the commit that the next one waits for, if any. The caller holds mu.
func (q *deliveryQueue) countDeliverable(p *partition) int {
	limit := min(p.queuedCount, q.inFlight.availableShare(p.inFlightCount, len(q.assignment.partitions)))
	if limit == 0 || !q.config.commitsOffsets() {
		return limit
	}
	limit, needsCommit := p.limitDelivery(limit)
	if needsCommit {
		q.commitRequested.notify()
	}
	if q.config.Transactional {
		limit = q.settler.committer.transactions.limitDelivery(limit)
	}
	switch {
	case limit == 0, q.config.Transactional && p.stored.Offset() < 0: // see transactionCommitter
		return 0
	case q.config.Order != ByPartition:
		return p.countEncodable(limit)
	case !q.config.CommitEachRecord && p.mayFinishUnordered:
		return p.countEncodable(limit)
	case !q.config.CommitEachRecord:
		return limit
	case p.inFlightCount > 0:
		return 0
	case min(p.upperBound, p.commitOffset()) > p.stored.Offset():
		q.commitRequested.notify()
		return 0
	}
	return 1
}

// estimateWindow returns about how many records like those of b the budgets allow p.
// The caller holds mu.
func (q *deliveryQueue) estimateWindow(p *partition, b *trackedBatch) int {
	partitionCount, first := len(q.assignment.partitions), &b.records[0]
	recordBytes := max(p.estimate.computeRecordMemory(), recordbatch.RecordSize+record.PayloadSize(first))
	byteLimit := budget{limit: q.config.MaxBufferedBytes}.availableShare(0, partitionCount)
	return max(min(budget{limit: q.config.MaxInFlight}.availableShare(0, partitionCount), byteLimit/recordBytes), 1)
}

// waitForDeliveries returns once the sink has all records selected before the call.
func (q *deliveryQueue) waitForDeliveries() { q.runBetweenDeliveries(func() {}) }

// runBetweenDeliveries calls action while no delivery is in progress, and delays
// every waitForDeliveries until it returns.
func (q *deliveryQueue) runBetweenDeliveries(action func()) {
	q.deliveryMu.Lock()
	defer q.deliveryMu.Unlock()
	action()
}
