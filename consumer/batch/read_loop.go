package batch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/transaction"
	"github.com/hark-go/hark/listener"
)

const (
	// checkpointTimeout is how long a reader's checkpoint is retried during an outage.
	checkpointTimeout = 5 * time.Minute

	// prefetchThreshold is the time per chunk below which the next chunk is decoded concurrently.
	prefetchThreshold = 10 * time.Millisecond
)

var errLoopEnded = errors.New("the loop has ended")

// readLoop is the state of one call of Reader.All. The goroutine that ranges owns it.
type readLoop[T any] struct {
	session      *session
	checkpointer *checkpointer
	leases       *leaseTable
	flush        func(context.Context) error

	prefetch      *chunkPrefetch
	cursors       map[*lease]*int64 // the offset after the last record yielded
	checkpointErr error             // ends the loop
}

// yieldChunk yields the records of request, and returns false if yield does.
func (l *readLoop[T]) yieldChunk(request loopRequest[T], yield func(*listener.Record[T], error) bool) bool {
	startedAt := time.Now()
	for _, partition := range request.partitions {
		if l.cursors[partition.lease] == nil {
			l.cursors[partition.lease] = new(int64)
		}
		cursor := l.cursors[partition.lease]
		firstOffset := *cursor
		for _, r := range partition.records {
			if request.ctx.Err() != nil || l.checkpointErr != nil {
				return true // the chunk is not accepted
			}
			if r.Offset < firstOffset { // yielded in an interrupted attempt
				continue
			}
			*cursor = r.Offset + 1
			if !yield(r, nil) {
				return false
			}
		}
	}
	l.prefetch.setEnabled(time.Since(startedAt) < prefetchThreshold)
	close(request.done)
	return true
}

// saveCheckpoint calls flush and saves the cursors. Its first error is final.
func (l *readLoop[T]) saveCheckpoint(ctx context.Context) error {
	if l.checkpointErr != nil {
		return l.checkpointErr
	}
	targets := l.leases.findUnsavedOffsets(l.leases.listLeases()...)
	for lease, cursor := range l.cursors {
		if *cursor > l.leases.readCheckpoint(lease).Offset {
			targets[lease] = max(targets[lease], *cursor)
		}
	}
	if len(targets) == 0 {
		return nil
	}
	err := l.flushAndSave(ctx, targets)
	if errors.Is(err, ErrFenced) {
		if _, loadErr := l.checkpointer.loadCheckpoints(ctx); isFatal(loadErr) { // a reset fences too
			err = loadErr
		}
	}
	if err != nil {
		l.checkpointErr = fmt.Errorf("checkpoint: %w", err)
	}
	return l.checkpointErr
}

// flushAndSave retries only until flush has run, since that may empty the loop's buffer.
func (l *readLoop[T]) flushAndSave(ctx context.Context, targets targetOffsets) error {
	var finalErr error
	err := l.session.retryWithin(ctx, checkpointTimeout, func(context.Context) error {
		flushed := false
		err := l.checkpointer.saveCheckpoints(ctx, targets, func(ctx context.Context) error {
			flushed = true
			return l.flush(ctx)
		})
		if flushed || errors.Is(err, ErrFenced) {
			finalErr, err = err, nil
		}
		return err
	})
	if err := errors.Join(err, finalErr); err != nil {
		return err
	}
	return l.checkpointer.awaitCheckpoints(ctx, targets.sortLeases())
}

// chunkPrefetch lets a container decode another partition's chunk while the loop
// processes one. A slow loop would gain nothing, and a drain waits for both chunks.
type chunkPrefetch struct {
	container                   *listener.Container
	concurrency, maxConcurrency int
}

func newChunkPrefetch(c *listener.Container) *chunkPrefetch {
	p := &chunkPrefetch{container: c, maxConcurrency: min(c.Status().Concurrency, 2)}
	p.setEnabled(false)
	return p
}

func (p *chunkPrefetch) setEnabled(enabled bool) {
	concurrency := 1
	if enabled {
		concurrency = p.maxConcurrency
	}
	if concurrency != p.concurrency {
		p.concurrency = concurrency
		_ = p.container.SetConcurrency(concurrency) // 1 and 2 are valid
	}
}

// readerPolicy is the checkpointPolicy of a [Reader]. Only the loop's goroutine
// may call flush, so the policy sends it requests.
type readerPolicy[T any] struct {
	leases      *leaseTable
	chunks      chan loopRequest[T]
	revocations chan loopRequest[T]
	idle        chan struct{} // all records are settled, and need a checkpoint
	loopEnded   chan struct{}
}

// loopRequest is work for the loop, which closes done when it has finished.
type loopRequest[T any] struct {
	ctx        context.Context
	done       chan struct{}
	partitions []partitionRecords[T] // of a chunk
}

func newReaderPolicy[T any](leases *leaseTable) *readerPolicy[T] {
	return &readerPolicy[T]{
		leases: leases, chunks: make(chan loopRequest[T]), revocations: make(chan loopRequest[T]),
		idle: make(chan struct{}, 1), loopEnded: make(chan struct{}),
	}
}

func (p *readerPolicy[T]) newTransaction(ctx context.Context, chunk []*listener.Raw, ends targetOffsets) (transaction.Transaction, []*listener.Raw) {
	return &readerTransaction[T]{table: p.leases, ends: ends, deliver: func(partitions []partitionRecords[T]) error {
		return ack.Outage(p.sendRequest(ctx, p.chunks, partitions))
	}}, chunk
}

func (p *readerPolicy[T]) onPoll(context.Context) error {
	// In this order, a lease that is added between the two calls prevents the signal.
	if len(p.leases.findUnsavedOffsets(p.leases.listLeases()...)) > 0 && p.leases.isFullySettled() {
		trySignal(p.idle)
	}
	return nil
}

func (p *readerPolicy[T]) onRevoke(ctx context.Context, _ []*lease, _ bool) {
	_ = p.sendRequest(ctx, p.revocations, nil) // on an error, the next owner resumes at the last checkpoint
}

// sendRequest sends a request to queue, and waits until the loop has finished it.
func (p *readerPolicy[T]) sendRequest(ctx context.Context, queue chan<- loopRequest[T], partitions []partitionRecords[T]) error {
	request := loopRequest[T]{ctx, make(chan struct{}), partitions}
	for {
		select {
		case queue <- request:
			queue = nil
		case <-request.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.loopEnded:
			return errLoopEnded
		}
	}
}
