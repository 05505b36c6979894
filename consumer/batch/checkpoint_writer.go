package batch

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/listener"
)

// checkpointLinger is how long a checkpoint that no caller awaits is delayed. Fast
// chunks then share one round trip, where the first would make the rest wait for two.
const checkpointLinger = time.Millisecond

// checkpointWriter writes batches of checkpoints in the background, and retries
// indefinitely during an outage. mu guards the fields below it.
type checkpointWriter struct {
	writeRecords func(context.Context, ...stateRecord) error
	ctx          context.Context // ends at stopWriteLoop
	cancel       context.CancelFunc
	ready        chan struct{} // holds a value from when pending is flushed until the write loop takes it
	lingerTimer  *time.Timer
	writeLoop    sync.WaitGroup

	mu      sync.Mutex
	pending *checkpointBatch // nil while nothing is queued
	latest  map[listener.TopicPartition]*checkpointBatch
}

// checkpointBatch is one write. err is set before done is closed.
type checkpointBatch struct {
	records []stateRecord
	flushed bool // guarded by the writer's mu
	done    chan struct{}
	err     error
}

func newCheckpointWriter(writeRecords func(context.Context, ...stateRecord) error) *checkpointWriter {
	w := &checkpointWriter{writeRecords: writeRecords, ready: make(chan struct{}, 1), latest: map[listener.TopicPartition]*checkpointBatch{}}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.lingerTimer = time.AfterFunc(time.Hour, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.flushLocked(w.pending)
	})
	w.writeLoop.Go(w.runWriteLoop)
	return w
}

func (w *checkpointWriter) enqueueCheckpoint(tp listener.TopicPartition, r stateRecord) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil { // the caller is an abandoned handler
		return
	}
	if w.pending == nil {
		w.pending = &checkpointBatch{done: make(chan struct{})}
		w.lingerTimer.Reset(checkpointLinger)
	}
	w.pending.records = append(w.pending.records, r)
	w.latest[tp] = w.pending
}

// flushLocked ends the linger time of b, which may be nil.
func (w *checkpointWriter) flushLocked(b *checkpointBatch) {
	if b != nil && !b.flushed {
		b.flushed = true
		w.ready <- struct{}{}
	}
}

func (w *checkpointWriter) runWriteLoop() {
	for range w.ready {
		w.mu.Lock()
		b := w.pending
		w.pending = nil
		w.mu.Unlock()
		err := retry.Do(w.ctx, retry.Policy{IsPermanent: isPermanent}, func(ctx context.Context) error { return w.writeRecords(ctx, b.records...) })
		if err != nil {
			b.err = fmt.Errorf("%w: writing checkpoints: %w", ErrState, err)
		}
		b.records = nil
		close(b.done)
	}
}

// awaitCheckpoint returns once the latest checkpoint of tp is written.
func (w *checkpointWriter) awaitCheckpoint(ctx context.Context, tp listener.TopicPartition) error {
	w.mu.Lock()
	b := w.latest[tp]
	w.flushLocked(b)
	w.mu.Unlock()
	if b == nil {
		return nil
	}
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return fmt.Errorf("the checkpoint of %s is not written yet: %w", tp, context.Cause(ctx))
	}
}

// stopWriteLoop fails the checkpoints that are not written yet, and waits for the write loop.
func (w *checkpointWriter) stopWriteLoop() {
	w.mu.Lock()
	w.cancel()
	w.lingerTimer.Stop()
	w.flushLocked(w.pending)
	close(w.ready)
	w.mu.Unlock()
	w.writeLoop.Wait()
}
