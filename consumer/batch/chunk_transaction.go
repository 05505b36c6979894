package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

// abandonTimeout is how long a handler that ignores the end of its context keeps its transaction open.
const abandonTimeout = 5 * time.Second

var (
	errAlreadySaved    = errors.New("a checkpoint covers records of the chunk")
	errWorkCalledTwice = fmt.Errorf("%w: the store's Save called work twice", listener.ErrConfig)
)

// chunkTransaction is the transaction.Transaction of one attempt at a chunk: one
// call of Store.Save. That takes a callback, so it runs on a goroutine of its own,
// which Begin starts and Commit or Rollback waits for.
type chunkTransaction struct {
	ctx          context.Context // of the attempt
	checkpointer *checkpointer
	table        *leaseTable
	log          *zap.Logger

	records []*listener.Raw
	ends    targetOffsets
	leases  []*lease // those of ends, in lock order

	// end commits if cause is nil, and otherwise rolls back. It is nil unless the transaction is open.
	end func(cause error) error
}

func (t *chunkTransaction) Begin() (context.Context, error) {
	if _, isAsync := t.checkpointer.store.(asyncStore); isAsync { // it has no transaction to keep open
		t.end = func(cause error) error {
			if cause != nil {
				return cause
			}
			return t.saveChunk(doNothing)
		}
		return nil, ack.Outage(t.checkpointer.awaitCheckpoints(t.ctx, t.leases))
	}
	opened, workResult, saveResult := make(chan context.Context), make(chan error, 1), make(chan error, 1)
	go func() {
		saveResult <- t.saveChunk(func(workCtx context.Context) error {
			opened <- workCtx
			return awaitWorkResult(t.ctx, workResult)
		})
	}()
	select {
	case workCtx := <-opened:
		t.end = func(cause error) error {
			workResult <- cause
			return <-saveResult
		}
		return workCtx, nil
	case err := <-saveResult:
		return nil, err
	}
}

func (t *chunkTransaction) Commit() error {
	if t.end == nil { // no record reached the handler
		return nil
	}
	return t.end(nil)
}

func (t *chunkTransaction) Rollback(cause error) error {
	if t.end == nil {
		return cause
	}
	return t.end(cause)
}

func (t *chunkTransaction) ExemptTimeout() bool { return t.table.exemptTimeout(t.leases) }

// awaitWorkResult receives from result until abandonTimeout after ctx ends.
func awaitWorkResult(ctx context.Context, result <-chan error) error {
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(abandonTimeout):
		return context.Cause(ctx)
	}
}

// saveChunk has the store call work at most once, and move the checkpoints past
// the chunk. Failures of the store itself are outages.
func (t *chunkTransaction) saveChunk(work func(context.Context) error) (err error) {
	for _, l := range t.leases {
		if l.saveLock.Acquire(t.ctx, 1) != nil {
			return ack.Outage(context.Cause(t.ctx))
		}
		defer l.saveLock.Release(1)
	}
	var workCalled bool
	var workErr error
	defer func() { // the container recovers no panic on this goroutine
		if value := recover(); value != nil {
			err = cmp.Or(workErr, ack.Outage(fmt.Errorf("the store panicked: %v", value)))
			t.log.Error("the store panicked", zap.Stack("stack"))
		}
	}()
	err = t.checkpointer.retryIfFenced(t.ctx, t.leases, func() error {
		if workCalled || len(t.table.filterUnsavedRecords(t.records, t.leases)) < len(t.records) {
			return cmp.Or(workErr, errAlreadySaved)
		}
		return t.checkpointer.saveCheckpoints(t.ctx, t.ends, func(ctx context.Context) error {
			if workCalled {
				return errWorkCalledTwice
			}
			workCalled = true
			workErr = work(ctx)
			return workErr
		})
	})
	if workErr != nil {
		return cmp.Or(err, workErr)
	}
	if ack.IsPermanent(err) {
		return err
	}
	return ack.Outage(err)
}
