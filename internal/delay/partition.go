package delay

import (
	"math"
	"time"

	"github.com/hark-go/hark/internal/record"
)

// probeRetryInterval is the time between probes while none is read back.
const probeRetryInterval = 2 * time.Second

// waitingNodes is the nodes of one clock type that are not due: those without a
// payload, and those whose payload is requested or loaded.
type waitingNodes [2]dueHeap

// findEarliest returns the node that is due first, or nil.
func (w *waitingNodes) findEarliest() (earliest *node) {
	for _, nodes := range w {
		if len(nodes) > 0 && (earliest == nil || nodes[0].due < earliest.due) {
			earliest = nodes[0]
		}
	}
	return earliest
}

// partition is what this member has read of one queue partition. It does no I/O, and
// name is immutable.
type partition struct {
	name record.TopicPartition
	entryTable
	schedule *schedule
	waiting  [clockTypeCount]waitingNodes
	reads    readQueue

	nextOffset   int64
	nextPosition uint32 // the bytes read so far, modulo 2^32

	// assignmentID is zero unless this member owns the partition. A fetch that
	// began under another value does not count.
	assignmentID uint64
	isLoaded     bool // it has been read to its end since it was assigned

	clock   brokerClock
	probeAt time.Time

	// A lease expires only if the log shows no extension, and its holder has had time
	// to write one after whatever interrupted this member's fetches.
	caughtUpSince time.Time // the first fetch that reached the end after the last failure, or zero
	leasePresent  int64     // the broker's time up to which leases have expired
	isRecovering  bool      // a failure has made the grace period longer

	// The high watermark of a fetch that was sent at targetSentAt, which has not been reached yet.
	targetOffset int64
	targetSentAt time.Time
}

func newPartition(name record.TopicPartition, s *schedule) *partition {
	p := &partition{name: name, schedule: s, leasePresent: math.MinInt64}
	p.entryTable = newEntryTable(p)
	return p
}

// addNode implements [nodeObserver].
func (p *partition) addNode(n *node, entry *message, now time.Time) {
	n.partition = p
	p.schedule.addNode(n, entry.value, n.due <= max(now.UnixMilli(), entry.appendTime)+prefetchHorizon.Milliseconds())
}

// moveNode implements [nodeObserver].
func (p *partition) moveNode(n *node, clock clockType, due int64) {
	p.schedule.withdrawNode(n)
	n.clock, n.due = clock, due
	p.schedule.attachNode(n, stateWaiting)
}

// dropNode implements [nodeObserver].
func (p *partition) dropNode(n *node) { p.schedule.withdrawNode(n) }

// applyBatch applies the messages of the record batch that ends before nextOffset and
// has batchBytes. The batch may have been applied before, in part or whole.
func (p *partition) applyBatch(messages []message, nextOffset int64, batchBytes int, now time.Time) {
	if nextOffset <= p.nextOffset {
		return
	}
	for i := range messages {
		if m := &messages[i]; m.offset >= p.nextOffset {
			m.batchPosition, m.batchBytes = p.nextPosition, int32(batchBytes)
			p.applyMessage(m, now)
		}
	}
	p.nextOffset, p.nextPosition = nextOffset, p.nextPosition+uint32(batchBytes)
	if len(messages) == 0 {
		return
	}
	if p.clock.appendTime == 0 { // leasePresent is on the local clock
		p.leasePresent = math.MinInt64
	}
	if !p.isLoaded { // an old record may be from a broker whose clock was wrong
		p.clock = brokerClock{}
	}
	p.clock.observeRecord(messages[len(messages)-1].appendTime, now)
	p.probeAt = now.Add(sampleMaxAge)
}

// observeEndOffset takes the high watermark of a fetch that was sent at sentAt, and has been
// applied. An open transaction or the fetch's size may keep the reader below it.
func (p *partition) observeEndOffset(highWatermark int64, sentAt time.Time, leaseGracePeriod time.Duration) {
	if p.targetSentAt.IsZero() || p.nextOffset >= highWatermark {
		p.targetOffset, p.targetSentAt = highWatermark, sentAt
	}
	if p.nextOffset >= p.targetOffset {
		p.markCaughtUp(p.targetSentAt, leaseGracePeriod)
		p.targetSentAt = time.Time{}
	}
}

// markCaughtUp notes that every record that was confirmed before sentAt has been applied.
func (p *partition) markCaughtUp(sentAt time.Time, leaseGracePeriod time.Duration) {
	p.isLoaded = true
	if p.caughtUpSince.IsZero() {
		p.caughtUpSince, p.probeAt = sentAt, time.Time{} // the last record may be old
	}
	if p.isRecovering { // a holder's extension may wait for the publisher's timeout
		leaseGracePeriod = leaseGracePeriod * 5 / 2
	}
	if sentAt.Sub(p.caughtUpSince) >= leaseGracePeriod {
		p.leasePresent, p.isRecovering = p.clock.estimateAt(sentAt), false
	}
}

// markFailed notes that a fetch has failed, or that there is no leader.
func (p *partition) markFailed() {
	p.unloadEntries()
	p.isRecovering = true
}

// computePresent returns the time up to which nodes with clock are due at now.
func (p *partition) computePresent(clock clockType, now time.Time) int64 {
	switch clock {
	case leaseClock:
		return p.leasePresent
	case absoluteClock:
		return min(p.clock.estimateAt(now), now.UnixMilli())
	}
	return p.clock.estimateAt(now)
}

// takeProbe reports whether to write a record at now, for its timestamp.
func (p *partition) takeProbe(now time.Time) bool {
	if len(p.nodes) == 0 || now.Before(p.probeAt) {
		return false
	}
	p.probeAt = now.Add(probeRetryInterval)
	return true
}

// suspendEntries ends this member's ownership. It keeps the index, since an eager
// rebalance may assign the partition again.
func (p *partition) suspendEntries() {
	p.assignmentID, p.isLoaded = 0, false
	p.unloadEntries()
	p.dropPayloads()
}

// unloadEntries delivers nothing more until the reader has caught up. Payloads that
// cannot be read must not keep those of other partitions out of the cache.
func (p *partition) unloadEntries() {
	if p.isLoaded {
		p.dropPayloads()
	}
	p.isLoaded, p.caughtUpSince, p.targetSentAt, p.leasePresent = false, time.Time{}, time.Time{}, math.MinInt64
}

// dropPayloads returns every node to its heap, without a payload.
func (p *partition) dropPayloads() {
	for _, n := range p.nodes {
		if n.state != stateWaiting || n.payloadState != payloadAbsent {
			p.moveNode(n, n.clock, n.due)
		}
	}
}

// shrinkMemory frees the memory of a past peak.
func (p *partition) shrinkMemory() {
	if !p.shrinkMaps() {
		return
	}
	for clock := range p.waiting {
		for i, nodes := range p.waiting[clock] {
			p.waiting[clock][i] = append(dueHeap(nil), nodes...)
		}
	}
}
