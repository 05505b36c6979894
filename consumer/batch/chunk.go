package batch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/transaction"
	"github.com/hark-go/hark/listener"
)

// Run processes job to its end, and stores a checkpoint after each chunk that
// handle returns nil for. It returns nil only once the whole job is done. When ctx
// ends it drains running chunks and returns ctx's cause. If the job had finished
// before the call, it returns [ErrFinished].
//
// A chunk succeeds or fails as a whole, its middleware included. One that fails
// is split until the failing record is isolated, and that record goes to the failure
// policy; see Config.SkipLimit. Chunks of different partitions run concurrently.
//
// opts are those of any listener, such as listener.BatchLimits for the size of
// a chunk, listener.Concurrency, listener.Attempts and listener.Decode.
func Run[T any](ctx context.Context, job *Job, handle listener.Batch[T], opts ...listener.Option) error {
	if handle == nil {
		return job.wrapError(fmt.Errorf("%w: the handler is nil", listener.ErrConfig))
	}
	w, err := startWorker(ctx, job)
	if err != nil {
		return job.wrapError(err)
	}
	defer w.session.releaseResources()
	policy := chunkPolicy{w.session, w.checkpointer, w.leases, w.log}
	container, err := w.buildContainer(policy, handle, opts...)
	if err != nil {
		return job.wrapError(err)
	}
	return job.wrapError(w.runContainer(ctx, policy, container))
}

// The save at a revocation delays the rebalance. Throttling extends its timeout,
// but not beyond maxRevocationSaveTime.
const (
	revocationSaveTimeout = 3 * time.Second
	maxRevocationSaveTime = 15 * time.Second
)

// chunkPolicy is the checkpointPolicy of [Run]: one checkpoint per chunk.
type chunkPolicy struct {
	session      *session
	checkpointer *checkpointer
	leases       *leaseTable
	log          *zap.Logger
}

func (p chunkPolicy) newTransaction(ctx context.Context, chunk []*listener.Raw, ends targetOffsets) (transaction.Transaction, []*listener.Raw) {
	tx := &chunkTransaction{ctx: ctx, checkpointer: p.checkpointer, table: p.leases, log: p.log, ends: ends, leases: ends.sortLeases()}
	tx.records = p.leases.filterUnsavedRecords(chunk, tx.leases)
	return tx, tx.records
}

func (p chunkPolicy) onPoll(ctx context.Context) error {
	return p.checkpointer.saveSettledOffsets(ctx, p.leases.listLeases())
}

func (p chunkPolicy) onRevoke(ctx context.Context, leases []*lease, isLost bool) {
	if isLost {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, maxRevocationSaveTime)
	defer cancel()
	err := p.session.retryWithin(ctx, revocationSaveTimeout, func(ctx context.Context) error {
		if err := p.checkpointer.saveSettledOffsets(ctx, leases); err != nil || len(p.leases.findUnsavedOffsets(leases...)) == 0 {
			return err
		}
		return errors.New("another save is still in progress")
	})
	if err != nil {
		p.log.Warn("the last checkpoint before a revocation failed, so some records may be redelivered", zap.Error(err))
	}
}
