package consumer

import (
	"cmp"
	"slices"
	"time"

	"go.uber.org/zap"
)

const (
	maxPartitionFetchBytes = 2 << 20

	// fullBufferPause is how long fetching pauses when the buffer is full. Fast
	// handlers free enough for a large fetch meanwhile.
	fullBufferPause = 100 * time.Millisecond

	// blockedTimeout is how long a partition must finish no record for its memory to
	// count as unavailable to the others.
	blockedTimeout = time.Second
)

// fetchGrant is why a partition is part of a fetch, which decides how much of the
// response is retained: see fetchBuffer.computeRetainedBytes.
type fetchGrant uint8

const (
	reservedGrant fetchGrant = iota // it holds less than its reserved share, or has no known lag
	turnGrant                       // the buffer has free memory, and it has waited longest
	overflowGrant                   // the buffer is full, it holds less than its share, and a handler has no record
)

// planState is the part of a partition that fetchPlanner owns.
type planState struct {
	estimate   batchEstimate // zero until a response has had one of its batches
	grant      fetchGrant    // in its last fetch
	lastTurn   uint64        // the value of fetchBuffer.turnCount at its last turn, or zero
	hasTurn    bool          // its last turn has brought no batch yet
	isDeferred bool          // the last plan left it out for lack of memory

	progressMark int64 // changes when a record finishes
	progressAt   time.Time
}

// fetchCandidate is a partition that a broker can serve now.
type fetchCandidate struct {
	*partition
	cursor fetchCursor // without maxBytes
}

// fetchPlan is one fetch.
type fetchPlan struct {
	cursors  map[*partition]fetchCursor
	maxBytes int
	maxWait  time.Duration // for records, or until the next plan if cursors is empty
}

// fetchPlanner chooses the partitions and sizes of one broker's fetches. A broker
// returns whole batches, and the buffer may hold fewer than there are partitions.
// So lagging partitions take turns, in FIFO order, and nothing is requested that
// would have to be dropped. It does no I/O, and mu guards it.
type fetchPlanner struct {
	buffer   *fetchBuffer
	wakeLoop signal
	estimate batchEstimate // the latest of any partition, for those that have none

	plannedAt time.Time
	fullSince time.Time // when freeBytes fell below a turn, or zero
	freeBytes int       // as of plannedAt

	// The partition with the oldest turn of those that the last plan refused an overflowGrant
	// because every handler had a record, or nil.
	firstWaiting *partition

	// Of the fetch in flight.
	fetchedBytes, memoryBytes int // what its lagging partitions are expected to bring
	overflowCount             int
}

// beginPlan returns how long to wait before planFetch, if that is positive.
func (pl *fetchPlanner) beginPlan(now time.Time) (pause time.Duration) {
	b := pl.buffer
	turnBytes := b.memory.limit/8 + 1
	pl.plannedAt, pl.freeBytes = now, b.memory.limit-b.countPlannedBytes()
	for _, other := range b.planners {
		// Brokers take turns too.
		hasWaitedLonger := !other.fullSince.IsZero() && (pl.fullSince.IsZero() || other.fullSince.Before(pl.fullSince))
		if hasWaitedLonger && other.isResponsive(now) {
			pl.freeBytes -= turnBytes
		}
	}
	if pl.freeBytes > b.memory.limit/2 && b.hasReleased {
		b.hasFastHandlers = true
	}
	if pl.freeBytes >= turnBytes {
		pl.fullSince = time.Time{}
		return 0
	}
	if pl.fullSince.IsZero() {
		pl.fullSince = now
	}
	return fullBufferPause - now.Sub(pl.fullSince)
}

func (pl *fetchPlanner) isFull() bool { return !pl.fullSince.IsZero() }

// isResponsive reports whether pl has planned recently. Other planners do not wait for the
// turn of one whose fetch has no response or is throttled.
func (pl *fetchPlanner) isResponsive(now time.Time) bool {
	return now.Sub(pl.plannedAt) < 2*maxFetchWait
}

// planFetch adds some of candidates, which it overwrites, to plan, and lowers the
// plan's limits. It follows beginPlan, and endFetch follows the response.
func (pl *fetchPlanner) planFetch(plan *fetchPlan, candidates []fetchCandidate) {
	b := pl.buffer
	pl.firstWaiting = nil
	plan.maxBytes = min(plan.maxBytes, b.memory.limit/4)
	memoryLimit := b.memory.limit / 4
	if !pl.isFull() {
		memoryLimit = min(pl.freeBytes, b.memory.limit/2)
	}
	lagging := candidates[:0]
	for _, c := range candidates {
		c.isDeferred = false
		maxBytes := pl.computePartitionBytes(c.partition)
		switch {
		case maxBytes == 0:
			pl.deferPartition(plan, c.partition)
		case c.logEndOffset >= 0 && c.cursor.offset >= c.logEndOffset:
			plan.addPartition(c, reservedGrant, maxBytes)
		case !pl.isFull() && c.hasTurn:
			// Its batch may exceed the limit. A broker returns such a batch only as the first
			// of a response, and rotates the partitions that stay in the session.
			plan.addPartition(c, turnGrant, pl.findEstimate(c.partition).computeRequestBytes(maxBytes))
		default:
			lagging = append(lagging, c)
		}
	}
	slices.SortFunc(lagging, func(a, b fetchCandidate) int { return cmp.Compare(a.lastTurn, b.lastTurn) })
	if pl.isFull() {
		b.hasFastHandlers = false
		plan.maxWait = min(plan.maxWait, maxFetchWait)
		pl.planFullBuffer(plan, lagging, memoryLimit)
	} else {
		pl.planTurns(plan, lagging, memoryLimit)
	}
	spareBytes := pl.estimate.toFetchedBytes(max(memoryLimit-pl.memoryBytes, 0))
	plan.maxBytes = max(min(plan.maxBytes, pl.fetchedBytes+spareBytes), 1)
}

// endFetch releases the memory that planFetch has set aside.
func (pl *fetchPlanner) endFetch() {
	if pl.memoryBytes > 0 {
		pl.buffer.wakeFetchers()
	}
	pl.fetchedBytes, pl.memoryBytes, pl.overflowCount = 0, 0, 0
}

// computePartitionBytes returns about how many bytes to fetch for p, or zero if it holds its share.
func (pl *fetchPlanner) computePartitionBytes(p *partition) int {
	b := pl.buffer
	memoryBytes, partitionCount := b.memory.limit/8, len(b.assignment.partitions)
	switch spareBytes := b.reservedBytes() - p.heldBytes(); {
	case pl.isFull() && spareBytes <= 0, b.holdsShare(p):
		return 0
	case pl.isFull():
		memoryBytes = min(memoryBytes, spareBytes)
	case !b.hasFastHandlers: // large turns take fewer requests, but the other partitions wait for them
		memoryBytes = min(memoryBytes, b.memory.limit/partitionCount)
	}
	return min(pl.findEstimate(p).toFetchedBytes(memoryBytes)+1, maxPartitionFetchBytes)
}

// planTurns gives the free memory to the first of lagging.
func (pl *fetchPlanner) planTurns(plan *fetchPlan, lagging []fetchCandidate, memoryLimit int) {
	hasCapacity := true
	for _, c := range lagging {
		hasCapacity = hasCapacity && pl.addLagging(plan, c, turnGrant, memoryLimit)
		switch {
		case hasCapacity:
		case c.logEndOffset < 0: // the response reports its lag, with or without a batch
			plan.addPartition(c, reservedGrant, pl.findEstimate(c.partition).computeRequestBytes(pl.computePartitionBytes(c.partition)))
		default:
			pl.deferPartition(plan, c.partition)
		}
	}
}

// planFullBuffer adds those of lagging whose batches fit their reserved share, and
// as many others as there are handlers without a record.
func (pl *fetchPlanner) planFullBuffer(plan *fetchPlan, lagging []fetchCandidate, memoryLimit int) {
	b := pl.buffer
	overflowLimit, isBlocked := pl.computeOverflowLimit()
	for _, c := range lagging {
		estimate, isAdded := pl.findEstimate(c.partition), false
		batchMemory := estimate.toMemoryBytes(estimate.largestBytes)
		switch {
		case c.heldBytes()+batchMemory <= b.reservedBytes():
			isAdded = pl.addLagging(plan, c, reservedGrant, memoryLimit)
		case !c.backlog.isEmpty():
		case pl.overflowCount+pl.countEarlierWaiters(c.partition) >= overflowLimit:
			pl.firstWaiting = cmp.Or(pl.firstWaiting, c.partition)
		// Past overflowBytes most of a batch is dropped and fetched again, unless it is the
		// one record that the handler runs. Only a blocked buffer justifies that.
		case b.countPlannedBytes()+batchMemory <= b.overflowBytes() || estimate.hasSingleRecord || isBlocked:
			isAdded = pl.addLagging(plan, c, overflowGrant, memoryLimit)
		case !b.hasWarned && b.sink.CountIdleHandlers() > 0:
			b.hasWarned = true
			b.sink.Logger().Warn("handlers are idle because MaxBufferedBytes holds too few record batches: raise it to use them",
				zap.Int("max_buffered_bytes", b.memory.limit), zap.Int("batch_bytes", batchMemory))
		}
		if !isAdded {
			pl.deferPartition(plan, c.partition)
		}
	}
}

// countEarlierWaiters returns how many other brokers have a partition that has waited longer
// than p for an overflowGrant.
func (pl *fetchPlanner) countEarlierWaiters(p *partition) (brokerCount int) {
	for _, other := range pl.buffer.planners {
		if other != pl && other.firstWaiting != nil && other.firstWaiting.lastTurn < p.lastTurn && other.isResponsive(pl.plannedAt) {
			brokerCount++
		}
	}
	return brokerCount
}

// computeOverflowLimit returns how many partitions may get an overflowGrant, and whether
// blocked partitions hold the whole budget, or nearly all of the memory that is in use.
func (pl *fetchPlanner) computeOverflowLimit() (partitionCount int, isBlocked bool) {
	b := pl.buffer
	activeBytes, blockedBytes, hasActiveTurn := 0, 0, false
	partitionCount = b.sink.CountIdleHandlers()
	for _, p := range b.assignment.partitions {
		if mark := p.nextOffset - int64(p.queuedCount+p.inFlightCount); mark != p.progressMark {
			p.progressMark, p.progressAt = mark, pl.plannedAt
		}
		if p.inFlightCount == 0 && p.heldBytes() > 0 { // its records are on their way to a handler
			partitionCount--
		}
		if pl.plannedAt.Sub(p.progressAt) < blockedTimeout {
			activeBytes += p.heldBytes()
			hasActiveTurn = hasActiveTurn || p.heldBytes() > b.reservedBytes()
		} else {
			blockedBytes += p.heldBytes()
		}
	}
	if !hasActiveTurn && b.hasReleased { // or partitions with small batches could keep every handler busy indefinitely
		partitionCount = max(partitionCount, 1)
	}
	for _, other := range b.planners {
		partitionCount -= other.overflowCount
	}
	return partitionCount, activeBytes <= b.memory.limit/4 || blockedBytes >= b.memory.limit
}

// addLagging adds c to plan, unless the plan has another lagging partition and would
// exceed its maxBytes or memoryLimit.
func (pl *fetchPlanner) addLagging(plan *fetchPlan, c fetchCandidate, grant fetchGrant, memoryLimit int) bool {
	estimate := pl.findEstimate(c.partition)
	maxBytes := estimate.computeRequestBytes(pl.computePartitionBytes(c.partition))
	expectedBytes := maxBytes
	if lag := c.logEndOffset - c.cursor.offset; lag > 0 {
		expectedBytes = int(min(int64(maxBytes), min(lag, int64(maxBytes))*int64(estimate.recordBytes)+int64(estimate.largestBytes)))
	}
	memoryBytes := estimate.toMemoryBytes(expectedBytes)
	if pl.fetchedBytes > 0 && (pl.fetchedBytes+expectedBytes > plan.maxBytes || pl.memoryBytes+memoryBytes > memoryLimit) {
		return false
	}
	plan.maxWait = min(plan.maxWait, maxFetchWait)
	pl.fetchedBytes += expectedBytes
	pl.memoryBytes += memoryBytes
	if grant != reservedGrant {
		pl.buffer.turnCount++
		c.lastTurn, c.hasTurn = pl.buffer.turnCount, true
	}
	if grant == overflowGrant {
		pl.overflowCount++
		pl.buffer.hasReleased = false
	}
	plan.addPartition(c, grant, maxBytes)
	return true
}

// deferPartition leaves p out of plan. It cannot join a fetch that is in flight, so
// maxWait stays short for as long as it is likely to get memory again soon.
func (pl *fetchPlanner) deferPartition(plan *fetchPlan, p *partition) {
	p.isDeferred = true
	plan.maxWait = min(plan.maxWait, maxFetchWait, pl.plannedAt.Sub(p.fetchedAt)/4)
}

func (pl *fetchPlanner) findEstimate(p *partition) *batchEstimate {
	if p.estimate.largestBytes == 0 {
		return &pl.estimate
	}
	return &p.estimate
}

// observeResult learns from p's part of a response, before that is added to the buffer.
func (pl *fetchPlanner) observeResult(p *partition, result *fetchResult) {
	if result.sizes.BatchCount == 0 {
		p.estimate.nextBytes = result.sizes.TruncatedBytes
		p.hasTurn = p.hasTurn && result.resp.HighWatermark > result.cursor.offset
		return
	}
	if p.estimate.largestBytes == 0 {
		p.estimate.expansion = pl.estimate.expansion
	}
	p.estimate.observeBatches(result.sizes, result.consumedBytes, result.allocatedBytes)
	p.hasTurn = false
	pl.estimate = p.estimate
	pl.estimate.nextBytes = 0
	if p.heldBytes() == 0 {
		p.progressAt = time.Now()
	}
}

func (plan *fetchPlan) addPartition(c fetchCandidate, grant fetchGrant, maxBytes int) {
	c.grant, c.cursor.maxBytes = grant, int32(maxBytes)
	plan.cursors[c.partition] = c.cursor
}
