//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/scripts/chaosrun/check"
)

const (
	targetRowCount, targetFaultCount = 1_000_000, 100

	pipelineFaultsPerSlot = 6 // in each round

	// maxDatabaseFaultDelay spreads the database's fault over the worker faults of its round.
	maxDatabaseFaultDelay = 12 * time.Second
)

// pipelineWorkerFaults adds a kill that is much more likely than a plain one to cause a repeat.
var pipelineWorkerFaults = append(slices.Clone(workerFaults), faultType{name: "kill workers in transit", inject: (*chaosRun).killWorkersInTransit})

// killWorkersInTransit delays the traffic between a slot and the brokers, and drops it when it kills
// the workers. That loses the confirmations of a relay's messages and a sink's acknowledgments.
func (r *chaosRun) killWorkersInTransit(ctx context.Context, d faultParameters) error {
	brokerProxies := r.proxies[d.slot][:len(r.workerAddresses)]
	for _, proxy := range brokerProxies {
		delayData(proxy)
	}
	sleepContext(ctx, d.duration/2)
	err := r.forEachGroup(func(c *workerGroup) error { return c.processAt(d.slot).terminate(ctx, syscall.SIGKILL) })
	for _, proxy := range brokerProxies {
		proxy.Reset()
		proxy.Restore()
	}
	return errors.Join(err, r.forEachGroup(func(c *workerGroup) error { return c.startWorker(d.slot) }))
}

// databaseFaults has the kill twice, so that it is two thirds of them.
var databaseFaults = []faultType{
	{name: "kill the database", inject: newDatabaseFault((*postgresServer).killServer)},
	{name: "kill the database", inject: newDatabaseFault((*postgresServer).killServer)},
	{name: "restart the database", inject: newDatabaseFault((*postgresServer).stopServer)},
}

func newDatabaseFault(stopServer func(*postgresServer) error) func(*chaosRun, context.Context, faultParameters) error {
	return func(r *chaosRun, ctx context.Context, d faultParameters) error {
		if err := stopServer(r.database); err != nil {
			return err
		}
		sleepContext(ctx, d.duration/2)
		return r.database.startServer(ctx)
	}
}

// listPipelineClusterFaults returns the cluster faults that apply to a pipeline's topics and handlers.
func listPipelineClusterFaults() []faultType {
	faults := slices.DeleteFunc(slices.Clone(clusterFaults), func(f faultType) bool { return !f.appliesToPipeline })
	return append(faults, faultType{name: "move leaders", inject: (*chaosRun).movePipelineLeaders})
}

func (r *chaosRun) movePipelineLeaders(ctx context.Context, _ faultParameters) error {
	var topics []string
	for _, c := range r.groups {
		for _, topic := range c.configs[0].Topics {
			topics = append(topics, topic, delay.TopicName(c.groupID(), topic))
		}
	}
	return r.cluster.moveLeaders(ctx, topics...)
}

// injectPipelineFaults runs rounds until p.duration has passed or the targets are reached. No fault
// permits a repeated effect, so each round combines cluster, database and worker faults.
func (p *pipelineRun) injectPipelineFaults(ctx context.Context) error {
	random := rand.New(rand.NewPCG(p.seed, 0))
	clusterShuffler := &faultShuffler{all: p.selectFaults(listPipelineClusterFaults())}
	databaseShuffler, workerShuffler := &faultShuffler{all: p.selectFaults(databaseFaults)}, &faultShuffler{all: p.selectFaults(pipelineWorkerFaults)}
	for end := time.Now().Add(p.duration); time.Now().Before(end); {
		databaseSequence := databaseShuffler.planSequence(random, check.AllSlots, 1)
		for i := range databaseSequence {
			databaseSequence[i].startDelay = time.Duration(random.Int64N(int64(maxDatabaseFaultDelay)))
		}
		sequences := [][]injection{databaseSequence, clusterShuffler.planSequence(random, check.AllSlots, 1)}
		for slot := range slotCount {
			sequences = append(sequences, workerShuffler.planSequence(random, slot, pipelineFaultsPerSlot))
		}
		if err := p.runRound(ctx, sequences...); err != nil {
			return err
		}
		if p.hasTargets && len(p.injected) >= targetFaultCount {
			if rowCount, err := p.countRows(ctx, "source_rows"); err != nil || rowCount >= targetRowCount {
				return err
			}
		}
	}
	if p.hasTargets {
		return fmt.Errorf("the run did not reach %d rows and %d faults in %v", targetRowCount, targetFaultCount, p.duration)
	}
	return nil
}
