package batch

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/hark-go/hark/listener"
)

// noTimeout is a reader's attempt timeout. An attempt includes the body of the user's loop.
const noTimeout = 100 * 365 * 24 * time.Hour

// Reader reads a job record by record. It is not safe for concurrent use.
type Reader[T any] struct {
	job   *Job
	flush func(context.Context) error
	opts  []listener.Option
	loop  *readLoop[T] // nil outside All
}

// NewReader returns a reader of job. Each checkpoint first calls flush, which
// must write whatever the loop has buffered. With a SQL store, its context
// holds the checkpoint's transaction. opts are as for [Run], but
// middleware wraps only the decoding of a chunk, and not the loop.
//
// While a fast loop processes one chunk, the next is decoded on another
// goroutine. listener.Concurrency(1) disables that, for decoders and middleware
// that must not run concurrently with each other or with the loop.
func NewReader[T any](job *Job, flush func(ctx context.Context) error, opts ...listener.Option) *Reader[T] {
	return &Reader[T]{job: job, flush: flush, opts: opts}
}

// All yields this worker's records, in order within each partition, until the
// whole job is done. Anything else ends it with one error, as for [Run].
//
// The loop may call [Reader.Checkpoint] after any record. The reader also makes
// a checkpoint itself, between two records: before a revocation, when ctx ends,
// and after this worker's last record. A break makes none. After a break or an
// error, discard what is buffered: the next call of All resumes at the last checkpoint.
func (r *Reader[T]) All(ctx context.Context) iter.Seq2[*listener.Record[T], error] {
	return func(yield func(*listener.Record[T], error) bool) {
		if err := r.readRecords(ctx, yield); err != nil {
			yield(nil, r.job.wrapError(err))
		}
	}
}

// Checkpoint calls flush and stores the position after the current record. Call
// it from the body of the loop. If it fails, the loop ends with the same error.
func (r *Reader[T]) Checkpoint(ctx context.Context) error {
	if r.loop == nil {
		return r.job.wrapError(errors.New("a checkpoint can be made only inside the loop over All"))
	}
	return r.job.wrapError(r.loop.saveCheckpoint(ctx))
}

// readRecords returns nil if the job is done or yield has returned false.
func (r *Reader[T]) readRecords(ctx context.Context, yield func(*listener.Record[T], error) bool) error {
	if r.flush == nil {
		return fmt.Errorf("%w: the reader's flush function is nil", listener.ErrConfig)
	}
	w, err := startWorker(ctx, r.job)
	if err != nil {
		return err
	}
	defer w.session.releaseResources()
	policy := newReaderPolicy[T](w.leases)
	container, err := w.buildContainer(policy, listener.Batch[T](bufferRecords[T]), listener.Options(r.opts...), listener.TimeLimit(noTimeout))
	if err != nil {
		return err
	}
	loop := &readLoop[T]{
		session: w.session, checkpointer: w.checkpointer, leases: w.leases, flush: r.flush,
		prefetch: newChunkPrefetch(container), cursors: map[*lease]*int64{},
	}

	runCtx, stopWorker := context.WithCancel(ctx)
	workerCtx, markStopped := context.WithCancel(context.WithoutCancel(ctx)) // the worker outlives ctx while it drains
	var workerErr error
	go func() {
		defer markStopped()
		workerErr = w.runContainer(runCtx, policy, container)
	}()
	r.loop = loop
	defer func() {
		r.loop = nil
		stopWorker()
		close(policy.loopEnded)
		<-workerCtx.Done()
	}()

	for loop.checkpointErr == nil {
		select {
		case request := <-policy.chunks:
			if !loop.yieldChunk(request, yield) {
				return nil
			}
		case request := <-policy.revocations:
			_ = loop.saveCheckpoint(request.ctx) // it sets checkpointErr
			close(request.done)
		case <-policy.idle:
			if loop.saveCheckpoint(workerCtx) != nil && workerCtx.Err() != nil {
				return workerErr
			}
			w.requestPoll()
		case <-workerCtx.Done():
			return workerErr
		}
	}
	return loop.checkpointErr
}
