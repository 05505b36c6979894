//go:build unix

package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

const (
	minFaultDuration, maxFaultDuration = 500 * time.Millisecond, 4500 * time.Millisecond

	// The size of a round with the default timeouts, whose recovery takes about a minute.
	longRoundClusterFaultCount, longRoundWorkerFaultCount = 2, 22
)

// injection is a fault with its parameters.
type injection struct {
	faultType
	faultParameters
	startDelay time.Duration
}

func planInjection(random *rand.Rand, f faultType, slot int) injection {
	duration := minFaultDuration + time.Duration(random.Int64N(int64(maxFaultDuration-minFaultDuration)))
	return injection{f, faultParameters{slot, random.IntN(1 << 20), duration}, time.Duration(random.Int64N(int64(time.Second)))}
}

// planSequence returns the next count faults of d for slot, or none if d is empty.
func (d *faultShuffler) planSequence(random *rand.Rand, slot, count int) (sequence []injection) {
	for len(d.all) > 0 && len(sequence) < count {
		sequence = append(sequence, planInjection(random, d.nextFault(random), slot))
	}
	return sequence
}

// roundPlanner derives rounds from a seed. A round is sequences of faults that run concurrently.
type roundPlanner struct {
	random         *rand.Rand
	sessionTimeout time.Duration

	cluster, workers faultShuffler

	// Subsets of workers.
	withoutRepeats, withoutKill, kills, disconnections faultShuffler
}

func newRoundPlanner(o options) *roundPlanner {
	workers := o.selectFaults(workerFaults)
	return &roundPlanner{
		random: rand.New(rand.NewPCG(o.seed, 0)), sessionTimeout: o.profile.SessionTimeout,
		cluster:        faultShuffler{all: o.selectFaults(clusterFaults)},
		workers:        faultShuffler{all: workers},
		withoutRepeats: faultShuffler{all: filterFaults(workers, func(f faultType) bool { return !f.effects.ConsumerRepeats })},
		withoutKill:    faultShuffler{all: filterFaults(workers, func(f faultType) bool { return f.name != killFault.name })},
		kills:          faultShuffler{all: filterFaults(workers, func(f faultType) bool { return f.name == killFault.name })},
		disconnections: faultShuffler{all: filterFaults(workers, func(f faultType) bool { return f.disconnects })},
	}
}

// planShortRound combines one cluster fault with worker faults in both slots. If the cluster fault
// permits no duplicates, the worker faults may be chosen likewise, so that the checker permits
// none in that round.
func (p *roundPlanner) planShortRound() [][]injection {
	sequences := [][]injection{p.cluster.planSequence(p.random, check.AllSlots, 1)}
	workers, faultsPerSlot := &p.workers, 2
	for _, f := range sequences[0] {
		if f.isExclusive {
			faultsPerSlot = 0
		} else if f.isLong {
			faultsPerSlot = 4
		} else if !f.effects.ConsumerRepeats && len(p.withoutRepeats.all) > 0 && p.random.IntN(2) == 0 {
			workers = &p.withoutRepeats
		}
	}
	for slot := range slotCount {
		sequences = append(sequences, workers.planSequence(p.random, slot, faultsPerSlot))
	}
	return sequences
}

// planLongRound overlaps many faults. One slot is killed, and the other is disconnected for longer
// than a session. Each happens once, since it stops partitions for a session timeout, during which
// other faults meet fewer records.
func (p *roundPlanner) planLongRound() [][]injection {
	cluster := p.cluster.planSequence(p.random, check.AllSlots, longRoundClusterFaultCount)
	if slices.ContainsFunc(cluster, func(f injection) bool { return f.isExclusive }) {
		return [][]injection{cluster}
	}
	killedSlot := p.random.IntN(slotCount)
	disconnectedSlot := (killedSlot + 1) % slotCount
	disconnection := p.disconnections.planSequence(p.random, disconnectedSlot, 1)
	for i := range disconnection {
		disconnection[i].duration += p.sessionTimeout
	}
	return [][]injection{
		cluster,
		p.planAround(p.kills.planSequence(p.random, killedSlot, 1), killedSlot, longRoundWorkerFaultCount),
		p.planAround(disconnection, disconnectedSlot, longRoundWorkerFaultCount/3),
	}
}

// planAround returns count faults other than kills, with inserted at a random index.
func (p *roundPlanner) planAround(inserted []injection, slot, count int) []injection {
	sequence := p.withoutKill.planSequence(p.random, slot, count)
	return slices.Insert(sequence, p.random.IntN(len(sequence)+1), inserted...)
}
