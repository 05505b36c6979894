package consumer

const (
	// With ByPartition, a partition is decoded in steps of about stepBytes of memory. That is
	// worth a goroutine, and is still in the processor's cache when the handler reads it.
	stepBytes                      = 160 << 10
	minStepRecords, maxStepRecords = 32, 1024

	// With ByKey, a running record keeps its trackedBatch in memory while the other keys go
	// on, so a batch has at most about keyedDecodeLimit records and 1/keyedBatchDivisor of
	// MaxBufferedBytes. Decoding pauses while keyedQueueLimit records are undelivered.
	keyedDecodeLimit  = 2048
	keyedBatchDivisor = 64
	keyedQueueLimit   = 2 * keyedDecodeLimit
)

// responseBuffer is one allocation of fetched bytes. It may have the batches of several
// partitions, and stays in memory until the last reference is released. mu guards it.
type responseBuffer struct {
	size           int
	referenceCount int
}

// responseRef is the reference that a trackedBatch or a backlog has to a responseBuffer.
// The zero value refers to none.
type responseRef struct {
	buffer *responseBuffer
	bytes  int // the part of buffer that counts towards the holder's partition
}

// backlog is what has been fetched for a partition and not decoded. Records in
// this form cost the garbage collector nothing to scan, and they are decoded
// while the next fetch is in flight. mu guards it, except for the contents of
// responses[0], which the decoder goroutine owns.
type backlog struct {
	responses   []*undecodedBatches
	bytes       int
	nextOffset  int64 // the offset after the last response
	leaderEpoch int32 // the leader epoch before nextOffset
	isDecoding  bool  // a decoder goroutine is running
}

func (b *backlog) isEmpty() bool { return len(b.responses) == 0 }

// fetchBuffer accounts for the memory of fetched records, within
// Config.MaxBufferedBytes, and decodes backlogs on demand. Its methods need mu
// held, unless they say otherwise.
type fetchBuffer struct {
	*environment
	metadata   *metadataCache
	assignment *assignment
	delivery   *deliveryQueue

	decodeByteLimit int // the memory of the records of a partition to decode at a time; immutable

	memory      budget // in bytes; used is what the partitions hold
	pinnedBytes int    // the bytes of referenced responseBuffers that no partition holds

	planners    []*fetchPlanner
	turnCount   uint64
	hasReleased bool // a batch has finished since the last overflowGrant
	hasWarned   bool // that the limit leaves handlers idle

	// hasFastHandlers is true from when handlers leave half of the buffer free, until it
	// stays full for fullBufferPause.
	hasFastHandlers bool
}

func newFetchBuffer(env *environment, metadata *metadataCache, assignment *assignment, delivery *deliveryQueue) *fetchBuffer {
	b := &fetchBuffer{
		environment: env, metadata: metadata, assignment: assignment, delivery: delivery,
		decodeByteLimit: unlimited, memory: budget{limit: env.config.MaxBufferedBytes},
	}
	if env.config.Order == ByKey {
		b.decodeByteLimit = env.config.MaxBufferedBytes / keyedBatchDivisor
	}
	return b
}

// computeDecodeLimit returns how many records of p to decode at a time.
func (b *fetchBuffer) computeDecodeLimit(p *partition) int {
	switch b.config.Order {
	case ByKey:
		return keyedDecodeLimit
	case Unordered: // it is not known which records the handlers take next
		return unlimited
	case ByPartition:
	}
	recordCount := stepBytes / max(p.estimate.computeRecordMemory(), 1)
	return max(min(recordCount, maxStepRecords), minStepRecords, b.sink.RecordsPerCall())
}

// newPlanner returns the planner of one fetcher, whose wakeLoop each wakeFetchers notifies.
func (b *fetchBuffer) newPlanner() *fetchPlanner {
	pl := &fetchPlanner{buffer: b, wakeLoop: newSignal(), estimate: initialBatchEstimate}
	b.planners = append(b.planners, pl)
	return pl
}

func (b *fetchBuffer) wakeFetchers() {
	for _, pl := range b.planners {
		pl.wakeLoop.notify()
	}
}

// reservedBytes is the memory that each partition may hold also when the buffer is full.
func (b *fetchBuffer) reservedBytes() int {
	return b.memory.reservedShare(len(b.assignment.partitions))
}

// holdsShare reports whether p has all the fetched bytes that it may have. Fast handlers may use
// the whole buffer, or they would run out of records while a fetch is in flight.
func (b *fetchBuffer) holdsShare(p *partition) bool {
	partitionCount := len(b.assignment.partitions)
	return b.memory.availableShare(p.heldBytes(), partitionCount) == 0 && (!b.hasFastHandlers || p.heldBytes() >= b.memory.limit/partitionCount)
}

// overflowBytes is the memory up to which a full buffer retains whole batches.
func (b *fetchBuffer) overflowBytes() int {
	return b.memory.limit + min(b.memory.limit/2, unlimited-b.memory.limit)
}

// countPlannedBytes returns the memory in use, and what the fetches in flight are expected to add.
func (b *fetchBuffer) countPlannedBytes() int {
	byteCount := b.memory.used + b.pinnedBytes
	for _, pl := range b.planners {
		byteCount += pl.memoryBytes
	}
	return byteCount
}

// computeRetainedBytes returns how much of p's part of a response to keep, or unlimited.
func (b *fetchBuffer) computeRetainedBytes(p *partition) int {
	switch {
	case p.grant == turnGrant || b.memory.used+b.pinnedBytes < b.overflowBytes():
		return unlimited
	case p.grant == overflowGrant:
		return max(b.reservedBytes()-p.heldBytes(), 1)
	}
	return b.reservedBytes()
}

// mayShareResponse reports whether the partitions of a response may refer to it, and
// not to copies. One slow record then keeps all of it in memory.
func (b *fetchBuffer) mayShareResponse() bool {
	return b.memory.used+b.pinnedBytes < b.memory.limit && b.pinnedBytes < b.memory.limit/2
}

func (b *fetchBuffer) retainResponse(ref responseRef) {
	if ref.buffer == nil {
		return
	}
	if ref.buffer.referenceCount == 0 {
		b.pinnedBytes += ref.buffer.size
	}
	ref.buffer.referenceCount++
	b.pinnedBytes -= ref.bytes
}

func (b *fetchBuffer) releaseResponse(ref responseRef) {
	if ref.buffer == nil {
		return
	}
	b.pinnedBytes += ref.bytes
	ref.buffer.referenceCount--
	if ref.buffer.referenceCount == 0 {
		b.pinnedBytes -= ref.buffer.size
	}
}

// addDecoded adds records that were decoded from p.nextOffset on.
func (b *fetchBuffer) addDecoded(p *partition, decoded decodeResult) {
	if decoded.nextOffset <= p.nextOffset {
		return
	}
	if b.config.Transactional && b.config.Order == ByPartition && !p.mayFinishUnordered {
		p.mayFinishUnordered = hasScheduledRecord(decoded.records)
	}
	previousCount := len(p.batches)
	p.addRecords(decoded.records, decoded.bytes, decoded.nextOffset)
	if len(p.batches) > previousCount {
		p.batches[previousCount].response = decoded.response
		b.retainResponse(decoded.response)
		b.memory.used += decoded.bytes
	}
	p.lastEpoch = decoded.leaderEpoch
	if decoded.nextOffset >= p.upperBound { // below that, the previous owner's epoch still applies
		p.commitEpoch = decoded.leaderEpoch
	}
	b.delivery.enqueuePartition(p)
}

// addUndecoded appends batches, which start at p's fetch position, to its backlog.
func (b *fetchBuffer) addUndecoded(p *partition, batches *undecodedBatches) {
	p.backlog.responses = append(p.backlog.responses, batches)
	p.backlog.nextOffset, p.backlog.leaderEpoch = batches.nextOffset, batches.leaderEpoch
	p.backlog.bytes += batches.size
	b.memory.used += batches.size
	b.retainResponse(batches.buildResponseRef())
	b.startDecoder(p)
}

// releaseBatch returns the memory of batch to the budget.
func (b *fetchBuffer) releaseBatch(batch *trackedBatch) {
	b.memory.used -= batch.bytes
	b.releaseResponse(batch.response)
	b.hasReleased = true
	b.wakeFetchers()
}

// dropPartition frees all memory of p, which has been removed.
func (b *fetchBuffer) dropPartition(p *partition) {
	b.memory.used -= p.decodedBytes // with the copies, which are not in batches
	for _, batch := range p.batches {
		b.releaseResponse(batch.response)
	}
	p.batches = nil
	b.dropBacklog(p)
	b.wakeFetchers()
}

// dropBacklog discards what p has not decoded, which is then fetched again.
func (b *fetchBuffer) dropBacklog(p *partition) {
	for _, batches := range p.backlog.responses {
		b.releaseResponse(batches.buildResponseRef())
	}
	b.memory.used -= p.backlog.bytes
	p.backlog.responses, p.backlog.bytes = nil, 0
}

// computeDecodeBytes returns the memory that p's next decoded records may take,
// or zero if none are needed. The backlog does not count, or it could leave no
// memory for its own records.
func (b *fetchBuffer) computeDecodeBytes(p *partition) int {
	if p.backlog.isEmpty() || p.isHalted || b.fetchCtx.Err() != nil {
		return 0
	}
	if b.hasEnoughDecoded(p) {
		return 0
	}
	return b.memory.availableShare(p.decodedBytes, len(b.assignment.partitions))
}

// hasEnoughDecoded reports whether the handlers need no more of p's backlog for now.
func (b *fetchBuffer) hasEnoughDecoded(p *partition) bool {
	if b.config.Order == ByKey { // any number of the records in flight may wait for one key
		return p.queuedCount >= keyedQueueLimit
	}
	// Records that wait for their output or a due time are in flight, and give the handlers no work.
	// The queue may still be long because of another partition, whose first record is blocked.
	limit := b.computeDecodeLimit(p)
	if b.sink.HasWaitingRecords() {
		limit = max(limit, maxStepRecords)
	}
	return (p.queuedCount+p.inFlightCount)/2 >= limit && (p.queuedCount > 0 || !b.sink.HasShortQueue())
}

// startDecoders calls startDecoder for every partition. It takes mu.
func (b *fetchBuffer) startDecoders() {
	if b.config.Order != ByPartition || !b.sink.HasShortQueue() && !b.sink.HasWaitingRecords() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.assignment.partitions {
		b.startDecoder(p)
	}
}

// startDecoder starts a goroutine that decodes p's backlog, if one is needed.
func (b *fetchBuffer) startDecoder(p *partition) {
	if !p.backlog.isDecoding && !b.assignment.isClosing && b.computeDecodeBytes(p) > 0 {
		p.backlog.isDecoding = true
		b.readers.Go(func() {
			for b.decodeBacklog(p) {
				b.delivery.deliverPending()
			}
		})
	}
}

// decodeBacklog decodes the next records of p's backlog, or returns false
// to end the decoder goroutine. It takes mu, and releases it while it decodes.
func (b *fetchBuffer) decodeBacklog(p *partition) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	maxBytes := b.computeDecodeBytes(p)
	if maxBytes == 0 {
		p.backlog.isDecoding = false
		return false
	}
	batches, from, maxRecords := p.backlog.responses[0], p.nextOffset, b.computeDecodeLimit(p)
	b.mu.Unlock()
	decoded := batches.decodeRecords(p.TopicPartition, from, b.config.decompressor, maxRecords, min(maxBytes, b.decodeByteLimit))
	decoded.truncateRecords(p.endOffset, unlimited)
	b.mu.Lock()
	if p.isHalted {
		return true
	}

	if len(batches.data) == 0 || decoded.nextOffset >= p.endOffset { // its last records account for its bytes
		p.backlog.responses[0], p.backlog.responses = nil, p.backlog.responses[1:]
		p.backlog.bytes -= batches.size
		b.memory.used -= batches.size
		b.releaseResponse(batches.buildResponseRef())
		decoded.bytes += batches.size
		decoded.response = batches.buildResponseRef()
	}
	b.addDecoded(p, decoded)
	// A corrupt batch is fetched again, and reported if it is still corrupt.
	if decoded.err != nil || p.nextOffset >= p.endOffset {
		b.dropBacklog(p)
		p.isOutOfRange = false // that applied to a later offset
	}
	if p.backlog.isEmpty() {
		b.wakeFetchers()
		if p.isOutOfRange {
			b.metadata.wakeRefresher.notify()
		}
	}
	return true
}
