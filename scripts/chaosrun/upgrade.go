//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

const (
	// firstReleaseCommit is the version from which -upgrade starts.
	firstReleaseCommit = "0ccc0dd"

	// upgradeDuration is about how long upgradeWorkers takes before its usual faults.
	upgradeDuration = time.Minute
)

// firstReleaseConfig is a workerConfig as the worker of firstReleaseCommit reads it. That worker
// has the timeouts of shortProfile, and sends no replies.
type firstReleaseConfig struct {
	workerConfig
	Kind, Journal string
	Login         bool
	Process       uint16
}

func newFirstReleaseConfig(c workerConfig) firstReleaseConfig {
	return firstReleaseConfig{workerConfig: c, Kind: c.ListenerType, Journal: c.JournalPath, Login: c.UseSASL, Process: c.ProcessIndex}
}

// buildFirstRelease builds this program as of firstReleaseCommit under dir, and returns its path.
func buildFirstRelease(ctx context.Context, dir string) (string, error) {
	sourceDir := filepath.Join(dir, firstReleaseCommit)
	archive, executable := sourceDir+".tar", sourceDir+".worker"
	if err := os.Mkdir(sourceDir, 0o700); err != nil {
		return "", err
	}
	for _, args := range [][]string{
		{"git", "archive", "--output", archive, firstReleaseCommit},
		{"tar", "-x", "-f", archive, "-C", sourceDir},
		{"go", "build", "-C", sourceDir, "-trimpath", "-o", executable, "./scripts/chaosrun"},
	} {
		if output, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("building commit %s, which a shallow clone may lack: %s %s: %w\n%s", firstReleaseCommit, args[0], args[1], err, output)
		}
	}
	return executable, nil
}

// upgradeWorkers replaces the workers of the first release, one slot at a time. While the versions
// are mixed, it restarts and kills each. It then enables the features that the first release
// lacks, and injects faults as usual.
func (r *chaosRun) upgradeWorkers(ctx context.Context) error {
	r.upgradedAt = math.MaxInt64
	if err := r.raiseDeadLetterRetention(ctx); err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(r.seed, 1))
	upgrade := faultType{name: "upgrade workers", effects: revocationEffects, inject: (*chaosRun).upgradeSlot, endsOnReturn: true}
	steps := []injection{planInjection(random, upgrade, 0)}
	for _, f := range []faultType{restartFault, killFault} {
		for slot := range slotCount {
			steps = append(steps, planInjection(random, f, slot))
		}
	}
	for _, step := range append(steps, planInjection(random, upgrade, 1)) {
		step.startDelay += r.profile.SessionTimeout // so that no earlier fault excuses a repeat
		if err := r.runRound(ctx, []injection{step}); err != nil {
			return err
		}
	}
	r.logf("the last worker of %s has stopped", firstReleaseCommit)
	r.upgradedAt = check.Now()
	r.producer.omitsNewFeatures.Store(false)
	return r.injectFaults(ctx)
}

// raiseDeadLetterRetention is the changelog's upgrade step for the dead-letter topics that the first
// release creates. It waits for them to exist.
func (r *chaosRun) raiseDeadLetterRetention(ctx context.Context) error {
	retention := []kadm.AlterConfig{{Name: "retention.ms", Value: new(formatMillis(30 * 24 * time.Hour))}}
	return r.forEachGroup(func(c *workerGroup) error {
		return retryUntilSuccess(ctx, "raising the retention of dead letters", func(ctx context.Context) error {
			var topics []string
			for _, topic := range c.configs[0].Topics {
				topics = append(topics, topic+deadLetterSuffix)
			}
			results, err := r.admin.AlterTopicConfigs(ctx, retention, topics...)
			for _, result := range results {
				err = errors.Join(err, result.Err)
			}
			return err
		})
	})
}

func (r *chaosRun) upgradeSlot(ctx context.Context, d faultParameters) error {
	for _, c := range r.groups {
		c.mu.Lock()
		c.configs[d.slot].FirstReleasePath = ""
		c.mu.Unlock()
	}
	return r.overlapWorkers(ctx, d)
}
