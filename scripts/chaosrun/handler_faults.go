//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

const (
	// outageFile exists in the run's directory while the handlers' dependency is down.
	// Unlike a command, it also reaches a worker that starts meanwhile.
	outageFile         = "outage"
	outagePollInterval = 20 * time.Millisecond
	minOutageDuration  = 8 * time.Second

	maxCrashCount = 8 // of one group's workers, for one record
)

// failDependency makes every handler call fail with a plain error.
func (r *chaosRun) failDependency(ctx context.Context, d faultParameters) error {
	path := filepath.Join(r.dir, outageFile)
	err := os.WriteFile(path, nil, 0o600)
	sleepContext(ctx, minOutageDuration+d.duration)
	return errors.Join(err, os.Remove(path))
}

// watchDependency keeps w.isDependencyDown current for as long as the process runs.
func (w *worker) watchDependency() {
	readState := func() {
		_, err := os.Stat(filepath.Join(filepath.Dir(w.JournalPath), outageFile))
		w.isDependencyDown.Store(err == nil)
	}
	readState()
	go func() {
		for range time.Tick(outagePollInterval) {
			readState()
		}
	}()
}

// sendCrashingRecord sends a record at which a worker exits, and restarts workers until
// every group has dead-lettered it.
func (r *chaosRun) sendCrashingRecord(ctx context.Context, _ faultParameters) error {
	ctx, cancel := context.WithTimeout(ctx, (maxCrashCount+4)*r.profile.recoveryTimeout())
	defer cancel()
	r.producer.isThrottled.Store(true)
	id := r.mainLoad.sendRecord(crashing)
	return r.forEachGroup(func(c *workerGroup) error {
		startCount := len(c.listProcesses())
		for polls := 0; !c.isJob; polls++ {
			if err := c.restartExited(ctx); err != nil {
				return err
			}
			crashCount := len(c.listProcesses()) - startCount
			if crashCount > maxCrashCount || !sleepContext(ctx, 100*time.Millisecond) {
				return errors.Join(ctx.Err(), fmt.Errorf("%s has not dead-lettered the record after %d crashes", c.name, crashCount))
			}
			if polls%30 != 0 {
				continue
			}
			deadLetters, err := r.readTopic(ctx, r.mainLoad.topic+deadLetterSuffix)
			if slices.ContainsFunc(parseDeadLetters(c.groupID(), deadLetters), func(l check.DeadLetter) bool { return l.Record == id }) {
				r.logf("  %s dead-lettered it after %d crashes", c.name, crashCount)
				return err
			}
		}
		return nil
	})
}
