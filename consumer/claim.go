package consumer

import (
	"context"
	"fmt"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
)

// claim is a [source.KeyedClaim] on batch.records[baseIndex:].
type claim struct {
	chunk     source.Chunk
	settler   *settler
	partition *partition
	batch     *trackedBatch
	baseIndex int
}

// Settle implements [source.Claim]. A released record stays unfinished.
func (c *claim) Settle(from, to int, outcome ack.Outcome) {
	if from != to {
		c.SettleRanges([]source.Range{{Claim: c, From: int32(from), To: int32(to)}}, outcome)
	}
}

// SettleRanges implements [source.KeyedClaim].
func (c *claim) SettleRanges(ranges []source.Range, outcome ack.Outcome) {
	if outcome != ack.Release {
		c.settler.finishRecords(c.partition, ranges)
	}
}

// IsSparse implements [source.KeyedClaim].
func (c *claim) IsSparse() bool {
	c.settler.mu.Lock()
	defer c.settler.mu.Unlock()
	return c.batch.isSparse()
}

// CopyRecords implements [source.KeyedClaim].
func (c *claim) CopyRecords(indexes []int) *source.Chunk {
	s, p := c.settler, c.partition
	batchIndexes := make([]int, len(indexes))
	for i, index := range indexes {
		batchIndexes[i] = c.baseIndex + index
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.isRemoved {
		return nil
	}
	copied := &claim{chunk: c.chunk, settler: s, partition: p, batch: p.copyRecords(c.batch, batchIndexes)}
	copied.chunk.Records, copied.chunk.Claim = copied.batch.records, copied
	s.buffer.memory.used += copied.batch.bytes
	s.releaseIfEmpty(c.batch)
	s.buffer.startDecoder(p)
	return &copied.chunk
}

// RequestRecords implements [source.KeyedClaim].
func (c *claim) RequestRecords() (isAtLimit bool) {
	s, p := c.settler, c.partition
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buffer.startDecoder(p) // it may have ended while other partitions held the memory
	if p.queuedCount > 0 {
		s.delivery.scheduleDelivery(p)
		return true
	}
	return s.buffer.memory.availableShare(p.decodedBytes, len(s.delivery.assignment.partitions)) == 0
}

// unwrapClaim returns the claim that trackDelivery has returned as c.
func unwrapClaim(c source.Claim) *claim {
	if plain, isPlain := c.(*claim); isPlain {
		return plain
	}
	return c.(suspectClaim).claim
}

// Confirm implements [source.Claim].
func (c *claim) Confirm(ctx context.Context, i int) error {
	index := c.baseIndex + i
	if err := c.settler.committer.waitForCommit(ctx, c.partition, c.batch, index); err != nil {
		return c.settler.config.wrapError(fmt.Errorf("confirming %v: %w", &c.batch.records[index], err))
	}
	return nil
}

// settler applies the settlements of a feed's claims. It has no state.
type settler struct {
	*environment
	delivery  *deliveryQueue
	buffer    *fetchBuffer
	committer *committer
}

// finishRecords marks the ranges of p as finished, and frees their budgets. It
// runs under the container's mutex, so it neither blocks nor calls the sink.
func (s *settler) finishRecords(p *partition, ranges []source.Range) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.isRemoved {
		return
	}
	recordCount := 0
	for _, r := range ranges {
		c := unwrapClaim(r.Claim)
		p.markFinished(c.batch, c.baseIndex+int(r.From), c.baseIndex+int(r.To))
		s.releaseIfEmpty(c.batch)
		recordCount += int(r.To - r.From)
	}
	s.delivery.releaseRecords(recordCount)
	if t := s.committer.transactions; t != nil {
		t.uncommittedCount += recordCount
	}
	s.buffer.startDecoder(p)
	s.delivery.scheduleRefill(p)
	if s.config.CommitEachRecord {
		s.committer.commitRequested.notify()
	}
}

// releaseIfEmpty frees the memory of b if no record of it is unfinished. The caller holds mu.
func (s *settler) releaseIfEmpty(b *trackedBatch) {
	if b.unfinishedCount == 0 {
		s.buffer.releaseBatch(b)
	}
}
