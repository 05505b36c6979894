package share

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka/recordbatch"
)

// batchProbe excludes a partition from share fetches until plain fetches, which
// spend no delivery, have shown that the quota admits its next batch. It does no I/O.
type batchProbe struct {
	retryAt      time.Time
	failureCount int // throttled reads in sequence
	passCount    int // unthrottled reads in sequence
	batchBytes   int // of the largest batch that has passed
	isComplete   bool

	// isRepeated says that the partition was in several throttled fetches and did
	// not advance. If it is shared, its first unfinished batch may be held by
	// another member, so the withheld one can be any batch of the window.
	isRepeated bool
	scan       offsetRange // the offsets of the window that are still to be read; zero before the first read
}

// selectOffset returns the offset to read, given the group's start offset and the
// offsets that the member has acquired.
func (p *batchProbe) selectOffset(start int64, acquired offsetSet) int64 {
	return acquired.nextAbsent(max(start, p.scan.first))
}

// recordPass notes an unthrottled read, and reports whether it was of the last
// batch that a share fetch could acquire next.
func (p *batchProbe) recordPass(read logRead, window offsetRange, isShared bool) (isLast bool) {
	p.failureCount = 0
	p.passCount++
	p.batchBytes = max(p.batchBytes, len(read.batches))
	if p.scan.end == 0 {
		p.scan = window
	}
	for raw := range recordbatch.Batches(read.batches) {
		batch, err := recordbatch.ParseBatch(raw)
		if err != nil || batch.LastOffset < read.offset || batch.LastOffset+1 >= p.scan.end {
			break
		}
		isAborted := batch.Transactional && slices.ContainsFunc(read.aborted, func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return t.ProducerID == batch.ProducerID && t.FirstOffset <= batch.LastOffset
		})
		if isShared || isAborted || batch.Control {
			p.scan.first = batch.LastOffset + 1
			return false
		}
	}
	return true
}

// hasPriorityOver puts a batch that has passed first, and one that was throttled last.
func (p *batchProbe) hasPriorityOver(other *batchProbe) bool {
	if p.isComplete != other.isComplete {
		return p.isComplete
	}
	if p.isComplete {
		return p.batchBytes > other.batchBytes
	}
	return p.failureCount < other.failureCount
}

// probeTrigger counts the throttled fetches since a partition last advanced.
// Records from other partitions do not show that its withheld batch has passed.
type probeTrigger struct{ throttleCount int }

// recordThrottledFetch reports whether the partition needs a probe although the
// member's rate explains the throttle time.
func (t *probeTrigger) recordThrottledFetch(isRequestLimited bool) (needsProbe bool) {
	t.throttleCount++
	return t.throttleCount > 2 || t.throttleCount == 2 && !isRequestLimited
}

// recordAcquired notes acquired ranges. The broker acquires the lowest available
// offsets first, so a first delivery shows that the withheld records have passed,
// unless they are still locked.
func (t *probeTrigger) recordAcquired(acquired []acquiredRange, isWithheldLocked bool) {
	if t.throttleCount > 0 && !isWithheldLocked && slices.ContainsFunc(acquired, func(r acquiredRange) bool { return r.DeliveryCount == 1 }) {
		t.throttleCount = 0
	}
}
