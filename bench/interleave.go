package main

import (
	"context"
	"errors"
	"iter"
	"slices"
	"syscall"
	"time"
)

// The speed of a shared machine drifts by tens of percent within seconds. Peers that are
// interleaved take turns for short slices of their windows, so the drift affects all alike.
const (
	sliceDuration = 250 * ms

	// resumeDuration precedes each slice, and is not measured. In it a peer consumes what
	// the broker has sent while it was stopped, and fills its caches again.
	resumeDuration = 60 * ms
)

// runInterleaved is runTimed for each of runners, of which one runs at a time.
func runInterleaved(ctx context.Context, runners []*peerRunner) []result {
	results := make([]result, len(runners))
	var turns []func() (struct{}, bool)
	for i, e := range runners {
		takeTurn, stop := iter.Pull(func(yield func(struct{}) bool) {
			e.endTurn = func() { yield(struct{}{}) }
			results[i] = e.runTimed(ctx)
			e.endTurn = nil
		})
		defer stop()
		turns = append(turns, takeTurn)
	}
	for len(turns) > 0 {
		turns = slices.DeleteFunc(turns, func(takeTurn func() (struct{}, bool)) bool {
			_, isRunning := takeTurn()
			return !isRunning
		})
	}
	return results
}

// runSlices is waitForPhase for a window, in slices if r is interleaved. It excludes the time
// between them from opened.
func (r *activeRun) runSlices(ctx context.Context, window time.Duration, limit int64, opened *windowSample) error {
	for ; r.endTurn != nil && window > sliceDuration; window -= sliceDuration {
		if err := r.waitForPhase(ctx, sliceDuration, limit); err != nil {
			return err
		}
		before, err := r.takeSample(ctx, opSample)
		if err != nil || countHandled(before.replies) >= limit {
			return err
		}
		if err := r.waitForTurn(ctx); err != nil {
			return err
		}
		after, err := r.takeSample(ctx, opSample)
		if err != nil {
			return err
		}
		opened.excludeGap(before, after)
	}
	return r.waitForPhase(ctx, window, limit)
}

// waitForTurn stops the workers while each other peer has a turn. It does nothing unless r is interleaved.
func (r *activeRun) waitForTurn(ctx context.Context) error {
	if r.endTurn == nil {
		return nil
	}
	if err := r.workers.sendSignal(syscall.SIGSTOP); err != nil {
		return err
	}
	r.endTurn()
	return errors.Join(r.workers.sendSignal(syscall.SIGCONT), sleepContext(ctx, resumeDuration))
}
