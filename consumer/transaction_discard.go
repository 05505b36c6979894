package consumer

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

var (
	errStaleOutput = &source.DiscardError{Err: errors.New(
		"its topic was deleted, its commit metadata was too large, or a batch had records of a partition that was lost")}
	errOutputDiscarded = errors.New("a transaction failed, and its uncommitted output was discarded")
)

// transactionState is the part of a partition that transactionCommitter owns.
type transactionState struct {
	// origin is the partition from which seeks have led to this one, or nil. Output that was
	// staged before a seek commits with the new position.
	origin *partition

	hasDiscardedOutput bool // set only in an origin; see isDiscarded
	isRewound          bool // it replaces a discarded partition, and starts at the group's offset
	mayFinishUnordered bool // even with ByPartition, so its deliveries are limited by countEncodable
}

func (p *partition) getOrigin() *partition {
	if p.origin != nil {
		return p.origin
	}
	return p
}

// isDiscarded reports whether the progress of p since the last commit is never committed. That
// includes a seek, whose position would skip the records of the discarded outputs.
func (p *partition) isDiscarded() bool { return p.getOrigin().hasDiscardedOutput }

func (p *partition) markDiscarded() { p.getOrigin().hasDiscardedOutput = true }

// hasScheduledRecord reports whether one of records has a header that takes it out of its order.
func hasScheduledRecord(records []listener.Raw) bool {
	for i := range records {
		if _, exists := records[i].Header(record.NotBeforeHeader); exists {
			return true
		}
	}
	return false
}

// removeStale removes and returns the pending outputs of partitions that are discarded or no longer
// owned. It discards the partitions that share a batch with those. The caller holds mu.
func (t *transactionCommitter) removeStale() (stale []source.Output) {
	staleBatches := map[uint64]bool{}
	for {
		var checked *partition
		var isStale bool
		removed := t.removePending(func(i int) bool {
			if t.pending.partitions[i] != checked {
				checked = t.pending.partitions[i]
				current := t.committer.assignment.partitions[checked.TopicPartition]
				isStale = checked.isDiscarded() || current == nil || current.getOrigin() != checked.getOrigin()
			}
			return isStale
		})
		if len(removed) == 0 {
			return stale
		}
		stale = append(stale, removed...)
		for _, output := range removed {
			staleBatches[output.BatchID] = output.BatchID != 0
		}
		for i, output := range t.pending.outputs {
			if staleBatches[output.BatchID] {
				t.pending.partitions[i].markDiscarded()
			}
		}
	}
}

// removePending removes and returns the pending outputs whose indexes match.
func (t *transactionCommitter) removePending(matches func(i int) bool) (removed []source.Output) {
	var kept stagedOutputs
	for i := range t.pending.outputs {
		switch {
		case matches(i):
			if removed == nil {
				kept = stagedOutputs{t.pending.outputs[:i:i], t.pending.partitions[:i:i]}
			}
			removed = append(removed, t.pending.outputs[i])
		case removed != nil:
			kept.addOutput(t.pending.outputs[i], t.pending.partitions[i])
		}
	}
	if removed != nil {
		t.pending = kept
	}
	return removed
}

// removeDiscarded discards the partitions of the outputs that cause names, or else of all that
// are pending, and returns their outputs. It takes mu.
func (t *transactionCommitter) removeDiscarded(cause *source.DiscardError) []source.Output {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, refusal := range cause.Refusals {
		t.pending.partitions[refusal.OutputIndex].markDiscarded()
	}
	if len(cause.Refusals) == 0 {
		for _, p := range t.pending.partitions {
			p.markDiscarded()
		}
	}
	return t.removeStale()
}

// discardOutputs ends outputs, and rewinds the discarded partitions that are not being revoked.
func (t *transactionCommitter) discardOutputs(outputs []source.Output, cause *source.DiscardError) {
	if len(outputs) > 0 {
		t.outputSink.ReleaseOutputs(outputs, cause)
	}
	for {
		successors := map[*partition]*partition{}
		var undoneSeeks []*partition
		t.mu.Lock()
		for _, p := range t.committer.assignment.partitions {
			if p.isDiscarded() && !p.isHalted {
				successors[p] = p.newRewoundSuccessor()
				successors[p].isRecreated = t.committer.metadata.current.isTopicRecreated(p)
				if p.origin != nil && p.stored.Offset() < 0 {
					undoneSeeks = append(undoneSeeks, p)
				}
			}
		}
		t.mu.Unlock()
		if len(successors) == 0 {
			return
		}
		if t.lifecycle.replacePartitions(fmt.Errorf("a transaction failed: %w", cause), successors) {
			t.sink.Logger().Warn("a transaction failed, so partitions are read again from their committed offsets",
				zap.Stringers("partitions", collectNames(slices.Collect(maps.Keys(successors)))), zap.Error(cause))
			if len(undoneSeeks) > 0 {
				t.sink.Logger().Warn("the failed transaction has undone a seek", zap.Stringers("partitions", collectNames(undoneSeeks)))
			}
			return
		}
	}
}

// newRewoundSuccessor returns a partition that continues the crash detection of p, since the
// marker that it will find is this member's own. The caller holds mu.
func (p *partition) newRewoundSuccessor() *partition {
	next := newPartition(p.TopicPartition)
	next.isRewound, next.scores, next.inheritedStarts = true, p.scores, min(p.inheritedStarts, p.storedMarker.StartCount)
	next.mayFinishUnordered = p.mayFinishUnordered
	return next
}

// discardUncommittable discards the partitions of the entries that no later transaction could commit. It takes mu.
func (t *transactionCommitter) discardUncommittable(entries []*commitEntry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, entry := range entries {
		isTooLarge := errors.Is(entry.err, errCheckpointTooLarge)
		if p := entry.partition; isTooLarge || isUnknownTopic(entry.err) {
			p.markDiscarded()
			p.mayFinishUnordered = p.mayFinishUnordered || isTooLarge
		}
	}
}
