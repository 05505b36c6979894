package consumer

import (
	"math/bits"
	"slices"

	"github.com/hark-go/hark/internal/commitmeta"
	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/listener"
)

type checkpoint = commitmeta.Checkpoint

const (
	// minEstimatedCount is enough records to deliver without measuring how many more would fit.
	minEstimatedCount = 256

	// copyOverhead is about the memory of a copy's batch, claim and task group, in bytes.
	copyOverhead = 512
)

// noCheckpoint stands for a partition with no commit.
var noCheckpoint = checkpoint{UpperBound: -1}

// trackedBatch is records of one partition that were decoded together.
type trackedBatch struct {
	records         []listener.Raw
	bytes           int // the memory that they hold
	response        responseRef
	deliveredCount  int // records[:deliveredCount] are delivered
	unfinishedCount int
	unfinishedBits  []uint64 // bit i is set while records[i] is unfinished
	decodedCount    int      // len(records), and those that a previous owner had finished
	isCopy          bool     // see copyRecords
}

func newTrackedBatch(records []listener.Raw, bytes int) *trackedBatch {
	n := len(records)
	b := &trackedBatch{records: records, bytes: bytes, decodedCount: n, unfinishedCount: n, unfinishedBits: make([]uint64, (n+63)/64)}
	for w := range b.unfinishedBits {
		b.unfinishedBits[w] = buildWordMask(w, 0, n)
	}
	return b
}

// completionTracker tracks which records of a partition are finished. It does no
// I/O, and environment.mu guards it.
type completionTracker struct {
	batches        []*trackedBatch // those with unfinished records, in offset order
	nextOffset     int64           // the offset to decode from
	upperBound     int64           // no record at or above it is finished
	pendingOffsets []int64         // unfinished offsets in [nextOffset, upperBound), from a previous owner
	copiedOffsets  []int64         // ascending; the unfinished records of copies, which are not in batches

	queuedCount   int // records decoded and not delivered
	inFlightCount int // records delivered and not finished
	decodedBytes  int
}

func newCompletionTracker(c checkpoint) completionTracker {
	return completionTracker{nextOffset: c.Offset(), upperBound: c.UpperBound, pendingOffsets: c.Unfinished}
}

// addRecords adds the records decoded from c.nextOffset up to next, and drops those
// that a previous owner finished. Offsets with no record count as finished.
func (c *completionTracker) addRecords(records []listener.Raw, bytes int, next int64) {
	decodedCount := len(records)
	if c.nextOffset < c.upperBound {
		inherited := checkpoint{UpperBound: c.upperBound, Unfinished: c.pendingOffsets}
		records = slices.DeleteFunc(records, func(r listener.Raw) bool { return inherited.Covers(r.Offset) })
		passedCount, _ := slices.BinarySearch(c.pendingOffsets, next)
		c.pendingOffsets = c.pendingOffsets[passedCount:]
	}
	c.nextOffset = next
	n := len(records)
	if n == 0 {
		return
	}
	b := newTrackedBatch(records, bytes)
	b.decodedCount = decodedCount
	c.batches = append(c.batches, b)
	c.queuedCount += n
	c.decodedBytes += bytes
}

// markDelivered marks up to limit queued records as delivered, and yields their ranges.
func (c *completionTracker) markDelivered(limit int, yield func(b *trackedBatch, from, to int)) {
	if limit = min(limit, c.queuedCount); limit <= 0 {
		return
	}
	first := len(c.batches)
	for first > 0 && c.batches[first-1].deliveredCount < len(c.batches[first-1].records) {
		first--
	}
	for _, b := range c.batches[first:] {
		n := min(limit, len(b.records)-b.deliveredCount)
		if n <= 0 {
			return
		}
		yield(b, b.deliveredCount, b.deliveredCount+n)
		b.deliveredCount += n
		c.queuedCount -= n
		c.inFlightCount += n
		limit -= n
	}
}

// countEncodable returns how many more records, up to limit, may be delivered so that a
// checkpoint can still name the unfinished ones, whichever of them finish.
func (c *completionTracker) countEncodable(limit int) int {
	if n := commitmeta.CountFitting(c.nextOffset-c.commitOffset()) - int64(c.inFlightCount); n >= minEstimatedCount {
		return min(int(n), limit, c.queuedCount)
	}
	var meter commitmeta.GapMeter
	n := 0
	for offset := range c.unfinishedOffsets {
		if n-c.inFlightCount >= limit || !meter.Add(offset) {
			break
		}
		n++
	}
	return n - c.inFlightCount
}

// markFinished marks b.records[from:to], which are delivered and unfinished, as finished.
func (c *completionTracker) markFinished(b *trackedBatch, from, to int) {
	c.upperBound = max(c.upperBound, b.records[to-1].Offset+1)
	c.inFlightCount -= to - from
	for i := from; b.isCopy && i < to; i++ {
		index, _ := slices.BinarySearch(c.copiedOffsets, b.records[i].Offset)
		c.copiedOffsets = slices.Delete(c.copiedOffsets, index, index+1)
	}
	c.removeRecords(b, from, to)
}

// copyRecords moves the records of b at indexes, which are ascending, delivered and
// unfinished, to a new batch that shares no memory with b.
func (c *completionTracker) copyRecords(b *trackedBatch, indexes []int) *trackedBatch {
	records, bytes := make([]listener.Raw, len(indexes)), copyOverhead
	for i, index := range indexes {
		r := &b.records[index]
		records[i] = *r
		bytes += recordbatch.MeasureClone(r)
		if !b.isCopy {
			position, _ := slices.BinarySearch(c.copiedOffsets, r.Offset)
			c.copiedOffsets = slices.Insert(c.copiedOffsets, position, r.Offset)
		}
		c.removeRecords(b, index, index+1)
	}
	copied := newTrackedBatch(recordbatch.CloneRecords(records), bytes)
	copied.deliveredCount, copied.isCopy = len(records), true
	c.decodedBytes += bytes
	return copied
}

// removeRecords takes b.records[from:to] out of b, and removes b if they were its last.
func (c *completionTracker) removeRecords(b *trackedBatch, from, to int) {
	for w := from / 64; w*64 < to; w++ {
		b.unfinishedBits[w] &^= buildWordMask(w, from, to)
	}
	b.unfinishedCount -= to - from
	if b.unfinishedCount > 0 {
		return
	}
	c.decodedBytes -= b.bytes
	if b.isCopy {
		return
	}
	if i := slices.Index(c.batches, b); i == 0 { // the usual case, without moving the rest
		c.batches[0] = nil
		c.batches = c.batches[1:]
	} else {
		c.batches = slices.Delete(c.batches, i, i+1)
	}
}

// buildCheckpoint returns what to commit now.
func (c *completionTracker) buildCheckpoint() checkpoint {
	var unfinished []int64
	for offset := range c.unfinishedOffsets {
		if offset >= c.upperBound {
			break
		}
		unfinished = append(unfinished, offset)
	}
	if unfinished == nil {
		return checkpoint{UpperBound: c.commitOffset()}
	}
	return checkpoint{UpperBound: c.upperBound, Unfinished: unfinished}
}

// commitOffset is the first offset that is not finished.
func (c *completionTracker) commitOffset() int64 {
	for offset := range c.unfinishedOffsets {
		return offset
	}
	return max(c.nextOffset, c.upperBound)
}

// unfinishedOffsets yields the known unfinished offsets in order.
func (c *completionTracker) unfinishedOffsets(yield func(int64) bool) {
	copied := c.copiedOffsets
	for _, b := range c.batches {
		for w, word := range b.unfinishedBits {
			for ; word != 0; word &= word - 1 {
				offset := b.records[w*64+bits.TrailingZeros64(word)].Offset
				for ; len(copied) > 0 && copied[0] < offset; copied = copied[1:] {
					if !yield(copied[0]) {
						return
					}
				}
				if !yield(offset) {
					return
				}
			}
		}
	}
	for _, offsets := range [][]int64{copied, c.pendingOffsets} {
		for _, offset := range offsets {
			if !yield(offset) {
				return
			}
		}
	}
}

// isSparse reports whether b is delivered, and at most half of what was decoded with it is unfinished.
func (b *trackedBatch) isSparse() bool {
	return b.deliveredCount == len(b.records) && 2*b.unfinishedCount <= b.decodedCount
}

func (b *trackedBatch) isFinished(i int) bool { return b.unfinishedBits[i/64]&(1<<(i%64)) == 0 }

// buildWordMask returns the part of the bit range [from, to) that lies in 64-bit word w.
func buildWordMask(w, from, to int) uint64 {
	const all = ^uint64(0)
	return all << max(from-w*64, 0) & (all >> max((w+1)*64-to, 0))
}
