package batch

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hark-go/hark/listener"
)

// maxTimeoutExemptions is how many consecutive timeouts of a partition's chunks may count as outages of the store.
const maxTimeoutExemptions = 3

var errNotAssigned = errors.New("the partition has been revoked")

// lease is one assignment of a partition to a worker. Only the methods of its
// [leaseTable] use the fields after saveLock.
type lease struct {
	listener.TopicPartition
	offsetRange
	saveLock *semaphore.Weighted // held during a save, so that each starts where the last ended

	saved          Checkpoint // as the store has it
	settledOffset  int64      // every record below it is accepted or skipped
	exemptionCount int        // since the last save
	fencedAt       time.Time  // when the store was first seen to have another owner

	skippedCount int64
	skipReserved bool          // a dead letter within SkipLimit is being written
	blocked      bool          // a record was discarded beyond SkipLimit, so settledOffset stays before it
	lastFailure  recordFailure // of a chunk of one record
}

func (l *lease) hasUnsavedProgress() bool { return l.settledOffset > l.resumeOffset(l.saved) }

// targetOffsets are the offsets that checkpoints are to move to.
type targetOffsets map[*lease]int64

// sortLeases returns the leases in lock order.
func (t targetOffsets) sortLeases() []*lease {
	return slices.SortedFunc(maps.Keys(t), func(a, b *lease) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
}

// leaseTable is the progress of a worker's partitions. It does no I/O. mu guards
// the fields below it and every lease. It is taken under the container's lock.
type leaseTable struct {
	jobRange  jobRange
	skipLimit int64

	mu          sync.Mutex
	assigned    map[listener.TopicPartition]bool
	leases      map[listener.TopicPartition]*lease
	storedSkips map[listener.TopicPartition]int64 // the highest counts seen in the store
}

func newLeaseTable(r jobRange, skipLimit int64) *leaseTable {
	return &leaseTable{
		jobRange: r, skipLimit: skipLimit, assigned: map[listener.TopicPartition]bool{},
		leases: map[listener.TopicPartition]*lease{}, storedSkips: map[listener.TopicPartition]int64{},
	}
}

func (t *leaseTable) assignPartitions(partitions []listener.TopicPartition) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, tp := range partitions {
		t.assigned[tp] = true
	}
}

// addLease starts a lease at claimed, unless tp was revoked during the claim.
func (t *leaseTable) addLease(tp listener.TopicPartition, claimed Checkpoint) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if offsets := t.jobRange.findOffsets(tp); t.assigned[tp] {
		t.leases[tp] = &lease{
			TopicPartition: tp, offsetRange: offsets, saveLock: semaphore.NewWeighted(1),
			saved: claimed, settledOffset: offsets.resumeOffset(claimed), skippedCount: claimed.Skipped,
		}
	}
}

// unassignPartitions returns the leases of partitions, which last until removeLeases.
func (t *leaseTable) unassignPartitions(partitions []listener.TopicPartition) (leases []*lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, tp := range partitions {
		delete(t.assigned, tp)
		if l := t.leases[tp]; l != nil {
			leases = append(leases, l)
		}
	}
	return leases
}

func (t *leaseTable) removeLeases(leases []*lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range leases {
		delete(t.leases, l.TopicPartition)
	}
}

// findLease returns nil if tp has no lease.
func (t *leaseTable) findLease(tp listener.TopicPartition) *lease {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.leases[tp]
}

func (t *leaseTable) listLeases() []*lease {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.leases))
}

// settleBelow marks the records of l below offset as settled.
func (t *leaseTable) settleBelow(l *lease, offset int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !l.blocked {
		l.settledOffset = offset
	}
}

func (t *leaseTable) readSettledOffset(l *lease) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return l.settledOffset
}

// isFullySettled reports whether every lease is settled to the end of its range.
func (t *leaseTable) isFullySettled() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.leases {
		if l.settledOffset < l.End {
			return false
		}
	}
	return true
}

// findChunkEnds returns the offset that follows chunk in each of its partitions.
func (t *leaseTable) findChunkEnds(chunk []*listener.Raw) (targetOffsets, error) {
	ends := targetOffsets{}
	for tp, run := range splitRuns(chunk) {
		t.mu.Lock()
		l := t.leases[tp]
		isUsable := l != nil && !l.blocked
		t.mu.Unlock()
		if !isUsable {
			return nil, fmt.Errorf("%v: %w", run[0], errNotAssigned)
		}
		ends[l] = run[len(run)-1].Offset + 1
	}
	return ends, nil
}

// findUnsavedOffsets returns the settled offset of each of leases whose checkpoint is below it.
func (t *leaseTable) findUnsavedOffsets(leases ...*lease) targetOffsets {
	t.mu.Lock()
	defer t.mu.Unlock()
	targets := targetOffsets{}
	for _, l := range leases {
		if l.hasUnsavedProgress() {
			targets[l] = l.settledOffset
		}
	}
	return targets
}

// filterUnsavedRecords returns chunk without the records that a checkpoint of
// leases covers. Those are redelivered when an attempt fails after its commit.
func (t *leaseTable) filterUnsavedRecords(chunk []*listener.Raw, leases []*lease) []*listener.Raw {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range leases {
		if l.saved.Offset > l.settledOffset {
			chunk = slices.DeleteFunc(slices.Clone(chunk), func(r *listener.Raw) bool {
				return r.Offset < l.saved.Offset && partitionOf(r) == l.TopicPartition
			})
		}
	}
	return chunk
}

// exemptTimeout counts a timeout against leases, and reports whether any of them
// is within maxTimeoutExemptions.
func (t *leaseTable) exemptTimeout(leases []*lease) (isExempt bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range leases {
		l.exemptionCount++
		isExempt = isExempt || l.exemptionCount <= maxTimeoutExemptions
	}
	return isExempt
}

// buildMoves returns the move of each of leases to its offset in targets.
func (t *leaseTable) buildMoves(leases []*lease, targets targetOffsets) []Move {
	t.mu.Lock()
	defer t.mu.Unlock()
	moves := make([]Move, len(leases))
	for i, l := range leases {
		moves[i] = Move{l.TopicPartition, l.saved, Checkpoint{Offset: max(targets[l], l.saved.Offset), Skipped: l.skippedCount, Epoch: l.saved.Epoch}}
	}
	return moves
}

// applyMoves records that the store has made moves, which buildMoves returned for leases.
func (t *leaseTable) applyMoves(leases []*lease, moves []Move) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, l := range leases {
		l.saved, l.exemptionCount = moves[i].To, 0
	}
}

func (t *leaseTable) readCheckpoint(l *lease) Checkpoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	return l.saved
}

// replaceCheckpoint makes stored the checkpoint of l, which is then no longer fenced.
func (t *leaseTable) replaceCheckpoint(l *lease, stored Checkpoint) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l.saved, l.skippedCount, l.fencedAt = stored, max(l.skippedCount, stored.Skipped), time.Time{}
}

// markFenced records that the store has another owner for l. It reports whether
// l is still assigned although that was first seen over sessionTimeout ago. The
// group would have revoked it by then, so a previous owner made a late claim.
func (t *leaseTable) markFenced(l *lease, sessionTimeout time.Duration) (isLateClaim bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.fencedAt.IsZero() {
		l.fencedAt = time.Now()
	}
	return t.leases[l.TopicPartition] == l && time.Since(l.fencedAt) > sessionTimeout
}

func partitionOf[T any](r *listener.Record[T]) listener.TopicPartition {
	return listener.TopicPartition{Topic: r.Topic, Partition: r.Partition}
}

// splitRuns yields the longest subslices of records that are of one partition and in offset order.
func splitRuns[T any](records []*listener.Record[T]) iter.Seq2[listener.TopicPartition, []*listener.Record[T]] {
	return func(yield func(listener.TopicPartition, []*listener.Record[T]) bool) {
		for rest := records; len(rest) > 0; {
			tp, n := partitionOf(rest[0]), 1
			for n < len(rest) && rest[n].Partition == tp.Partition && rest[n].Offset >= rest[n-1].Offset && rest[n].Topic == tp.Topic {
				n++
			}
			if !yield(tp, rest[:n:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}
