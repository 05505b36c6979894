package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// skipLimitPublisher publishes dead letters up to the job's SkipLimit, and stops the worker at the next.
type skipLimitPublisher struct {
	source.Publisher
	checkpointer *checkpointer
	leases       *leaseTable
	stopWorker   func(cause error)
}

func (p skipLimitPublisher) Publish(ctx context.Context, m listener.Message) error {
	if origin, failure, isDeadLetter := deadletter.ReadHeaders(m.Headers); isDeadLetter {
		if _, err := p.checkpointer.loadCheckpoints(ctx); err != nil { // for the other workers' skips
			return err
		}
		tp := listener.TopicPartition{Topic: origin.Topic, Partition: origin.Partition}
		if err := p.leases.reserveSkip(tp, origin.Offset, failure.Type); err != nil {
			p.stopWorker(err)
			return err
		}
	}
	return p.Publisher.Publish(ctx, m)
}

// reserveSkip counts the dead letter of the record at offset, or returns
// [ErrSkipLimit]. exceptionType is from the dead letter's headers.
func (t *leaseTable) reserveSkip(tp listener.TopicPartition, offset int64, exceptionType string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.leases[tp]
	if l == nil || l.skipReserved {
		return nil
	}
	if t.countSkipsLocked() >= t.skipLimit {
		return fmt.Errorf("%w: %w", newSkipLimitError(t.skipLimit, fmt.Sprintf("%s@%d", tp, offset)), l.lastFailure.findCause(offset, exceptionType))
	}
	l.skipReserved = true
	return nil
}

// skipRecord settles r, a rejected record of l. A discarded record has no
// reservation, so it may exceed the limit: that blocks l and returns [ErrSkipLimit].
func (t *leaseTable) skipRecord(l *lease, r *listener.Raw) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.blocked {
		return nil
	}
	if !l.skipReserved && t.countSkipsLocked() >= t.skipLimit {
		l.blocked = true
		return newSkipLimitError(t.skipLimit, r.String())
	}
	if r.Offset >= l.saved.Offset {
		l.skippedCount++
	}
	l.settledOffset, l.skipReserved = r.Offset+1, false
	return nil
}

// countSkipsLocked counts the job's skipped records that this worker knows of.
func (t *leaseTable) countSkipsLocked() (total int64) {
	for tp := range t.jobRange.allPartitions {
		count := t.storedSkips[tp]
		if l := t.leases[tp]; l != nil {
			count = max(count, l.skippedCount)
			if l.skipReserved {
				count++
			}
		}
		total += count
	}
	return total
}

func (t *leaseTable) updateStoredSkips(stored Checkpoints) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for tp, checkpoint := range stored {
		t.storedSkips[tp] = max(t.storedSkips[tp], checkpoint.Skipped)
	}
}

// setLastFailure keeps err as the cause for an [ErrSkipLimit] at r.
func (t *leaseTable) setLastFailure(r *listener.Raw, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.leases[partitionOf(r)]; l != nil {
		l.lastFailure = recordFailure{r.Offset, err}
	}
}

func newSkipLimitError(skipLimit int64, position string) error {
	return fmt.Errorf("%w: SkipLimit is %d, so the job stops at %s", ErrSkipLimit, skipLimit, position)
}

// recordFailure is the error of an attempt at the record at offset.
type recordFailure struct {
	offset int64
	err    error
}

// findCause returns the error behind the dead letter of the record at offset. It
// does not use the dead letter's exception message, which may quote the record.
func (f recordFailure) findCause(offset int64, exceptionType string) error {
	var cause error
	if f.offset == offset {
		cause = f.err
	}
	switch {
	case exceptionType == "hark.Panic":
		return listener.ErrPanic
	case exceptionType == "hark.TimeLimit" && !errors.Is(cause, listener.ErrTimeLimit):
		return listener.ErrTimeLimit
	}
	return cmp.Or(cause, errors.New(exceptionType))
}
