package batch

import (
	"context"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/transaction"
	"github.com/hark-go/hark/listener"
)

// checkpointPolicy decides when a worker saves checkpoints. [Run] and [Reader] have one each.
type checkpointPolicy interface {
	// newTransaction is as in transaction.Transactor. ends has the offset that
	// follows chunk in each of its partitions.
	newTransaction(ctx context.Context, chunk []*listener.Raw, ends targetOffsets) (tx transaction.Transaction, pending []*listener.Raw)

	// onPoll is called before each poll of the job's state.
	onPoll(ctx context.Context) error

	// onRevoke is called before leases end. If isLost, they may have a new owner already.
	onRevoke(ctx context.Context, leases []*lease, isLost bool)
}

// transactor is the transaction.Transactor of a worker's container.
type transactor struct {
	policy     checkpointPolicy
	leases     *leaseTable
	stopWorker func(cause error)
}

func (t transactor) NewTransaction(ctx context.Context, chunk []*listener.Raw) (transaction.Transaction, []*listener.Raw, error) {
	ends, err := t.leases.findChunkEnds(chunk)
	if err != nil {
		return nil, nil, ack.Outage(err)
	}
	tx, pending := t.policy.newTransaction(ctx, chunk, ends)
	return tx, pending, nil
}

func (transactor) IsFatal(err error) bool { return isFatal(err) }

func (t transactor) ReportFailure(chunk []*listener.Raw, err error) {
	if isFatal(err) {
		t.stopWorker(err)
	}
	if len(chunk) == 1 {
		t.leases.setLastFailure(chunk[0], err)
	}
}
