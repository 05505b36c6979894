//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// injectFaults runs rounds until r.duration has passed and the minimum counts are reached.
func (r *chaosRun) injectFaults(ctx context.Context) error {
	planner := newRoundPlanner(r.options)
	for end := time.Now().Add(r.duration); time.Now().Before(end) || len(r.injected) < r.minFaultCount || r.producer.countConfirmed() < r.minRecordCount; {
		planRound := planner.planShortRound
		if r.profile.UsesDefaults {
			planRound = planner.planLongRound
		}
		if err := r.runRound(ctx, planRound()...); err != nil {
			return err
		}
	}
	return nil
}

// selectFaults returns those of faults that -faults and the profile allow.
func (o options) selectFaults(faults []faultType) []faultType {
	omitsSlow := o.profile.UsesDefaults && o.faultPattern.String() == ""
	return filterFaults(faults, func(f faultType) bool { return o.faultPattern.MatchString(f.name) && (!f.isSlow || !omitsSlow) })
}

func filterFaults(faults []faultType, isIncluded func(faultType) bool) []faultType {
	return slices.DeleteFunc(slices.Clone(faults), func(f faultType) bool { return !isIncluded(f) })
}

// runRound injects sequences concurrently, and then waits for every group to recover.
func (r *chaosRun) runRound(ctx context.Context, sequences ...[]injection) error {
	injected, errs := make([][]check.Fault, len(sequences)), make([]error, len(sequences))
	var all sync.WaitGroup
	for i, sequence := range sequences {
		all.Go(func() { injected[i], errs[i] = r.injectSequence(ctx, sequence) })
	}
	all.Wait()
	faultsEndedAt := time.Now()
	err := errors.Join(errs...)
	if err == nil {
		err = r.waitAfterRound(ctx)
	}
	if err == nil {
		err = r.forEachGroup(func(c *workerGroup) error { return c.waitUntilHealthy(ctx) })
	}
	r.logf("recovery took %v", time.Since(faultsEndedAt).Round(100*time.Millisecond))
	for _, p := range slices.Concat(r.proxies[:]...) {
		p.ResetDiscarding()
	}
	for _, f := range slices.Concat(injected...) {
		if f.To == 0 {
			f.To = check.Now().Add(r.profile.SessionTimeout) // it may still have effects
		}
		r.injected = append(r.injected, f)
	}
	return err
}

func (r *chaosRun) injectSequence(ctx context.Context, sequence []injection) (injected []check.Fault, err error) {
	for _, b := range sequence {
		if !sleepContext(ctx, b.startDelay) {
			return injected, ctx.Err()
		}
		r.logf("%s (slot %d, choice %d, %v)", b.name, b.slot, b.choice%6, b.duration.Round(100*time.Millisecond))
		f := check.Fault{Name: b.name, Slot: b.slot, Effects: b.effects, Interval: check.Interval{From: check.Now()}}
		err := b.inject(r, ctx, b.faultParameters)
		if b.endsOnReturn {
			f.To = check.Now()
		}
		if injected = append(injected, f); err != nil {
			return injected, fmt.Errorf("%s: %w", b.name, err)
		}
	}
	return injected, nil
}
