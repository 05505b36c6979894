//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// runSoakTest keeps the workers of slot 0 running and samples their resource usage. Their
// connections and handlers fail, and the workers of slot 1 are also restarted.
func (r *chaosRun) runSoakTest(ctx context.Context) (err error) {
	random := rand.New(rand.NewPCG(r.seed, 0))
	restartedSlotFaults := faultShuffler{all: r.selectFaults(workerFaults)}
	measuredSlotFaults := faultShuffler{all: slices.DeleteFunc(slices.Clone(restartedSlotFaults.all), func(f faultType) bool { return strings.HasSuffix(f.name, "workers") })}
	samples := map[*workerGroup][]check.Usage{}
	for end := time.Now().Add(r.duration); time.Now().Before(end); {
		var sequences [][]injection
		for slot, d := range []*faultShuffler{&measuredSlotFaults, &restartedSlotFaults} {
			if len(d.all) > 0 {
				sequences = append(sequences, []injection{planInjection(random, d.nextFault(random), slot)})
			}
		}
		if err := r.runRound(ctx, sequences...); err != nil {
			return err
		}
		sleepContext(ctx, 2*r.profile.SessionTimeout)
		for _, c := range r.groups {
			v, err := c.processAt(0).requestUsage()
			if err != nil {
				return err
			}
			samples[c] = append(samples[c], v.Usage)
		}
	}
	for _, c := range r.groups {
		summary, hasGrown := check.DetectGrowth(samples[c])
		if r.logf("%-8s %d samples:%s", c.name, len(samples[c]), summary); hasGrown {
			err = errors.Join(err, fmt.Errorf("%s has grown:%s", c.name, summary))
		}
	}
	return err
}
