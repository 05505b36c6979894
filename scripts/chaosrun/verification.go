//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// verifyHistory checks and reports every group, once the load and the workers have stopped.
func (r *chaosRun) verifyHistory(ctx context.Context) (failure error) {
	deadLetters, readErr := r.readDeadLetters(ctx)
	log, err := r.readTopic(ctx, offsetsTopic)
	if err := errors.Join(readErr, err); err != nil {
		return err
	}
	history := &check.History{
		Streams: r.producer.streams, Records: r.producer.records, Faults: r.injected,
		FaultFreePeriods: r.faultFreePeriods, RecoveryTimeout: r.profile.recoveryTimeout(),
	}
	r.logf("seed %d: %d records confirmed, %d refused, %d faults", r.seed, r.producer.countConfirmed(), r.producer.failedCount, len(r.injected))
	results := make([]check.Result, len(r.groups))
	var verifiers errgroup.Group
	verifiers.SetLimit(min(runtime.GOMAXPROCS(0), 2)) // each needs about 100 bytes a record
	for i, c := range r.groups {
		verifiers.Go(func() error {
			g, err := r.readGroupHistory(ctx, c, deadLetters, log)
			if err == nil {
				results[i] = check.VerifyGroup(history, g)
			}
			return err
		})
	}
	if err := verifiers.Wait(); err != nil {
		return err
	}
	for i, c := range r.groups {
		v := results[i]
		r.logf("%-8s %d handled, %d replies, %d dead letters, %d repeats, %d commits, longest stall %v",
			c.name, v.Handled, v.Replies, v.Poison, v.Repeats, v.Commits, v.LongestStall.Round(100*time.Millisecond))
		if v.Repeats > 0 {
			r.logf("  repeats by fault: %v", v.RepeatsByFault)
		}
		failure = errors.Join(failure, r.reportViolations(c.name, v.Violations))
	}
	return failure
}

// readGroupHistory returns what c did. log is the records of offsetsTopic.
func (r *chaosRun) readGroupHistory(ctx context.Context, c *workerGroup, deadLetters, log []*kgo.Record) (g check.Group, err error) {
	g = c.guarantees
	g.Topics, g.DeadLetters = c.configs[0].Topics, parseDeadLetters(c.groupID(), deadLetters)
	if g.Commits, err = parseCommits(c.groupID(), log, r.producer.streams); err != nil {
		return g, err
	}
	var journals [][]check.HandlerCall
	for _, p := range c.listProcesses() {
		journals = append(journals, p.journal.readCalls())
	}
	g.Calls = slices.Concat(journals...)
	if topic := c.configs[0].OutputTopic; topic != "" {
		// The other topic may be deleted before a lost reply is repeated.
		g.OutputsOf, g.OutputsFrom = r.mainLoad.topic, r.upgradedAt
		g.Outputs, err = r.readReplies(ctx, topic)
	}
	return g, err
}

// reportViolations logs the examples of violations, and returns an error for each rule.
func (r *chaosRun) reportViolations(subject string, violations check.Violations) (failure error) {
	for _, rule := range slices.Sorted(maps.Keys(violations)) {
		failure = errors.Join(failure, fmt.Errorf("%s: %s (%d times)", subject, rule, violations[rule].Count))
		for _, example := range violations[rule].Examples {
			r.logf("  %s: %s", rule, example)
		}
	}
	return failure
}
