package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hark-go/hark/listener"
)

// asyncStore is a Store that has no transactions, and whose Save returns before
// the checkpoints are durable.
type asyncStore interface {
	// awaitCheckpoint returns once the last checkpoint that was saved for tp is durable.
	awaitCheckpoint(ctx context.Context, tp listener.TopicPartition) error
}

// checkpointer moves checkpoints between a Store and a leaseTable. It has no
// mutable state of its own.
type checkpointer struct {
	store  Store
	plan   Plan
	leases *leaseTable

	hasStaticAssignment bool // Config.Assign is set
	sessionTimeout      time.Duration
	stopWorker          func(cause error)
}

// loadCheckpoints returns errReset if the store has another plan.
func (c *checkpointer) loadCheckpoints(ctx context.Context) (Checkpoints, error) {
	plan, stored, err := c.store.Load(ctx, c.plan.Job)
	if err != nil {
		return nil, err
	}
	if plan.ID != c.plan.ID {
		return nil, errReset
	}
	c.leases.updateStoredSkips(stored)
	return stored, nil
}

// saveCheckpoints has the store call work and move the checkpoints to targets.
// No other save of these leases may run meanwhile.
func (c *checkpointer) saveCheckpoints(ctx context.Context, targets targetOffsets, work func(context.Context) error) error {
	leases := targets.sortLeases()
	moves := c.leases.buildMoves(leases, targets)
	workSucceeded := false
	err := c.store.Save(ctx, c.plan, slices.Clone(moves), func(ctx context.Context) error {
		err := work(ctx)
		workSucceeded = err == nil
		return err
	})
	if err != nil {
		return err
	}
	if !workSucceeded {
		return fmt.Errorf("%w: the store's Save returned nil, but its work failed or was not called", listener.ErrConfig)
	}
	c.leases.applyMoves(leases, moves)
	return nil
}

func doNothing(context.Context) error { return nil }

// saveSettledOffsets saves progress that no chunk has carried: skipped records,
// and the offsets after a partition's last record. It omits leases that a chunk
// is saving, and returns once all earlier saves of leases are durable.
func (c *checkpointer) saveSettledOffsets(ctx context.Context, leases []*lease) error {
	var errs []error
	for l := range c.leases.findUnsavedOffsets(leases...) {
		if !l.saveLock.TryAcquire(1) {
			continue
		}
		errs = append(errs, c.retryIfFenced(ctx, []*lease{l}, func() error {
			if targets := c.leases.findUnsavedOffsets(l); len(targets) > 0 {
				return c.saveCheckpoints(ctx, targets, doNothing)
			}
			return nil
		}))
		l.saveLock.Release(1)
	}
	return errors.Join(append(errs, c.awaitCheckpoints(ctx, leases))...)
}

// awaitCheckpoints returns once the saved checkpoints of leases are durable.
func (c *checkpointer) awaitCheckpoints(ctx context.Context, leases []*lease) error {
	if store, isAsync := c.store.(asyncStore); isAsync {
		for _, l := range leases {
			if err := store.awaitCheckpoint(ctx, l.TopicPartition); err != nil {
				return err
			}
		}
	}
	return nil
}

// retryIfFenced calls save, and once more if it returns [ErrFenced] although this
// worker still owns leases.
func (c *checkpointer) retryIfFenced(ctx context.Context, leases []*lease, save func() error) error {
	if err := save(); !errors.Is(err, ErrFenced) {
		return err
	}
	stored, err := c.loadCheckpoints(ctx)
	if err != nil {
		return err
	}
	for _, l := range leases {
		if err := c.resyncLease(ctx, l, stored[l.TopicPartition]); err != nil {
			return err
		}
	}
	return save()
}

// resyncLease adopts the stored checkpoint of l, unless l has another owner. If
// the epoch is unchanged, an earlier commit that returned an error took effect.
func (c *checkpointer) resyncLease(ctx context.Context, l *lease, stored Checkpoint) error {
	previous := c.leases.readCheckpoint(l)
	switch {
	case stored.Epoch == previous.Epoch:
	case c.hasStaticAssignment:
		err := fmt.Errorf("%s: %w: Assign must give each partition to one worker", l.TopicPartition, ErrFenced)
		c.stopWorker(err)
		return err
	case c.leases.markFenced(l, c.sessionTimeout):
		claimed, err := c.store.Claim(ctx, c.plan, []listener.TopicPartition{l.TopicPartition})
		if err != nil {
			return err
		}
		stored = claimed[l.TopicPartition]
	default:
		return fmt.Errorf("%s: %w", l.TopicPartition, ErrFenced)
	}
	if stored.Offset < previous.Offset {
		return fmt.Errorf("%w: the checkpoint of %s decreased from %d to %d: run the job again to resume there",
			ErrState, l.TopicPartition, previous.Offset, stored.Offset)
	}
	c.leases.replaceCheckpoint(l, stored)
	return nil
}
