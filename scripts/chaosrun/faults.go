//go:build unix

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/netfault"
	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// faultType is a fault that a run can inject. inject returns when the fault has ended.
type faultType struct {
	name         string
	effects      check.Effects
	inject       func(r *chaosRun, ctx context.Context, d faultParameters) error
	isLong       bool // it lasts long enough to overlap several worker faults
	isExclusive  bool // it controls the workers itself, so no worker fault accompanies it
	endsOnReturn bool // it has no effects after inject returns
	isSlow       bool // it takes minutes with the default timeouts, and then needs -faults
	disconnects  bool // it can keep a worker from its coordinator for its duration

	appliesToPipeline bool // a cluster fault that needs none of the load's topics
}

// faultParameters are the values of one injection that the seed determines.
type faultParameters struct {
	slot     int
	choice   int
	duration time.Duration // up to maxFaultDuration, unless it is to outlast a session
}

// The permitted effects of faults.
var (
	noEffects              = check.Effects{}
	deadLetterWriteEffects = check.Effects{DeadLetterRepeats: true}
	revocationEffects      = check.Effects{Revocations: true}
	leaderMoveEffects      = check.Effects{ShareRepeats: true}
	throttleEffects        = check.Effects{ShareRepeats: true} // a throttle time can outlast a lock
	disconnectEffects      = check.Effects{Revocations: true, ShareRepeats: true, ConsumerRepeats: true}
)

var (
	killFault    = faultType{name: "kill workers", effects: disconnectEffects, inject: newRestartFault(syscall.SIGKILL), endsOnReturn: true}
	restartFault = faultType{name: "restart workers", effects: revocationEffects, inject: newRestartFault(syscall.SIGTERM), endsOnReturn: true}
)

// workerFaults affect one worker of every group.
var workerFaults = []faultType{
	killFault,
	restartFault,
	{name: "overlap workers", effects: revocationEffects, inject: (*chaosRun).overlapWorkers, endsOnReturn: true},
	{name: "freeze workers", effects: disconnectEffects, inject: (*chaosRun).freezeWorkers, disconnects: true},
	{name: "reset connections", effects: disconnectEffects, inject: (*chaosRun).resetConnections},
	{name: "delay connections", effects: noEffects, inject: newNetworkFault(delayData)},
	{name: "deliver Produce requests late", effects: noEffects, inject: newNetworkFault(delayProduceRequests)},
	{name: "hold connections", effects: disconnectEffects, inject: newNetworkFault((*netfault.Injector).Stall), disconnects: true},
	{name: "black-hole connections", effects: disconnectEffects, inject: newNetworkFault((*netfault.Injector).Discard), disconnects: true},
	{name: "handlers panic", effects: noEffects, inject: newHandlerFault(commandPanic)},
	{name: "handlers hang", effects: noEffects, inject: newHandlerFault(commandHang), isSlow: true},
	{name: "handlers outlive their locks", effects: noEffects, inject: newHandlerFault(commandExceedLock)},
}

// clusterFaults affect every worker.
var clusterFaults = []faultType{
	{name: "kill a coordinator", effects: disconnectEffects, inject: (*chaosRun).killCoordinator, isLong: true, appliesToPipeline: true},
	{name: "kill a broker", effects: disconnectEffects, inject: (*chaosRun).killBroker, isLong: true, appliesToPipeline: true},
	{name: "restart a broker", effects: disconnectEffects, inject: (*chaosRun).restartBroker, isLong: true, appliesToPipeline: true},
	{name: "move leaders", effects: leaderMoveEffects, inject: (*chaosRun).moveLeaders},
	{name: "move coordinators", effects: disconnectEffects, inject: (*chaosRun).moveCoordinators, appliesToPipeline: true},
	{name: "set fetch quotas", effects: throttleEffects, inject: (*chaosRun).throttleFetches, isLong: true},
	{name: "deny dead letters", effects: deadLetterWriteEffects, inject: (*chaosRun).denyDeadLetters},
	{name: "delete the dead-letter topic", effects: deadLetterWriteEffects, inject: (*chaosRun).deleteDeadLetterTopic},
	{name: "recreate a topic", effects: noEffects, inject: (*chaosRun).recreateTopic},
	{name: "add a partition", effects: noEffects, inject: (*chaosRun).addPartition},
	{name: "handlers ignore the time limit", effects: noEffects, inject: newHandlerFault(commandIgnoreTimeout), isLong: true, isSlow: true, appliesToPipeline: true},
	{name: "a dependency is down", effects: noEffects, inject: (*chaosRun).failDependency, isLong: true, appliesToPipeline: true},
	{name: "a record crashes workers", effects: disconnectEffects, inject: (*chaosRun).sendCrashingRecord, isExclusive: true, isSlow: true},
}

// faultShuffler returns the faults in random order, each once before any repeats.
type faultShuffler struct {
	all, remaining []faultType
}

func (d *faultShuffler) nextFault(random *rand.Rand) faultType {
	if len(d.remaining) == 0 {
		d.remaining = slices.Clone(d.all)
		random.Shuffle(len(d.remaining), func(i, j int) { d.remaining[i], d.remaining[j] = d.remaining[j], d.remaining[i] })
	}
	f := d.remaining[0]
	d.remaining = d.remaining[1:]
	return f
}

// newRestartFault returns a fault that terminates a worker with s and starts its replacement.
func newRestartFault(s syscall.Signal) func(*chaosRun, context.Context, faultParameters) error {
	return func(r *chaosRun, ctx context.Context, d faultParameters) error {
		return r.forEachGroup(func(c *workerGroup) error {
			err := c.processAt(d.slot).terminate(ctx, s)
			sleepContext(ctx, d.duration/4)
			return errors.Join(err, c.startWorker(d.slot))
		})
	}
}

// overlapWorkers simulates a rolling deployment: the old worker stops while the new one joins, or
// soon after.
func (r *chaosRun) overlapWorkers(ctx context.Context, d faultParameters) error {
	return r.forEachGroup(func(c *workerGroup) error {
		old := c.processAt(d.slot)
		if err := c.startWorker(d.slot); err != nil {
			return err
		}
		sleepContext(ctx, d.duration/4)
		return old.terminate(ctx, syscall.SIGTERM)
	})
}

// quotaWindow is the period over which a broker measures a rate. It is also about the
// longest throttle time, which continues after the quota is removed.
const quotaWindow = 11 * time.Second

// throttleFetches allows each group about a seventh of the bytes that it needs.
func (r *chaosRun) throttleFetches(ctx context.Context, d faultParameters) error {
	rates := map[string]float64{}
	for _, c := range r.groups {
		rates[c.groupID()] = float64(2 * r.rate)
		if c.isJob {
			rates[c.groupID()] = mebibyte / 8 // its topic has large batches, and a broker sends them whole
		}
	}
	err := r.alterFetchQuotas(ctx, rates, false)
	sleepContext(ctx, 3*time.Second+d.duration)
	err = errors.Join(err, r.alterFetchQuotas(ctx, rates, true))
	sleepContext(ctx, quotaWindow)
	return err
}

func (r *chaosRun) freezeWorkers(ctx context.Context, d faultParameters) error {
	return r.forEachGroup(func(c *workerGroup) error {
		c.processAt(d.slot).sendSignal(syscall.SIGSTOP)
		sleepContext(ctx, d.duration)
		c.processAt(d.slot).sendSignal(syscall.SIGCONT)
		return nil
	})
}

// newHandlerFault returns a fault that sends command to a worker of every group, and then waits for
// its handler. A handler that outlives a default lock overlaps the next faults instead.
func newHandlerFault(command string) func(*chaosRun, context.Context, faultParameters) error {
	return func(r *chaosRun, ctx context.Context, d faultParameters) error {
		for _, c := range r.groups {
			c.processAt(max(d.slot, 0)).sendCommand(command)
		}
		switch command {
		case commandHang:
			sleepContext(ctx, r.profile.AttemptTimeout)
		case commandIgnoreTimeout:
			sleepContext(ctx, r.profile.stuckDuration())
		case commandExceedLock:
			sleepContext(ctx, min(r.profile.pastLockDuration(), maxFaultDuration))
		}
		return nil
	}
}

// selectProxies returns the proxies of d.slot to one server, or to all servers.
func (r *chaosRun) selectProxies(d faultParameters) []*netfault.Injector {
	proxies := r.proxies[d.slot]
	if i := d.choice % (2 * len(proxies)); i < len(proxies) {
		return proxies[i : i+1]
	}
	return proxies
}

func (r *chaosRun) resetConnections(_ context.Context, d faultParameters) error {
	for _, p := range r.selectProxies(d) {
		p.Reset()
	}
	return nil
}

func delayData(proxy *netfault.Injector) { proxy.Delay(100 * time.Millisecond) }

func delayProduceRequests(proxy *netfault.Injector) {
	proxy.DeliverProducesLate(500 * time.Millisecond)
}

// newNetworkFault returns a fault that applies enableFault to the selected proxies for d.duration.
func newNetworkFault(enableFault func(*netfault.Injector)) func(*chaosRun, context.Context, faultParameters) error {
	return func(r *chaosRun, ctx context.Context, d faultParameters) error {
		for _, p := range r.selectProxies(d) {
			enableFault(p)
			defer p.Restore()
		}
		sleepContext(ctx, d.duration)
		return nil
	}
}

func (r *chaosRun) killCoordinator(ctx context.Context, d faultParameters) error {
	listeners := slices.DeleteFunc(slices.Clone(r.groups), func(c *workerGroup) bool { return len(c.configs[0].Topics) == 0 })
	group := listeners[d.choice%len(listeners)].groupID()
	if err := retryUntilSuccess(ctx, "finding a coordinator", func(ctx context.Context) error {
		found := r.admin.FindGroupCoordinators(ctx, group)[group]
		d.choice = int(found.NodeID) - 1
		return found.Err
	}); err != nil {
		return err
	}
	return r.killBroker(ctx, d)
}

func (d faultParameters) brokerNumber() string { return strconv.Itoa(d.choice%3 + 1) }

func (r *chaosRun) killBroker(ctx context.Context, d faultParameters) error {
	if err := r.runKafkaScript(ctx, "kill", d.brokerNumber()); err != nil {
		return err
	}
	return r.restartBroker(ctx, d)
}

func (r *chaosRun) restartBroker(ctx context.Context, d faultParameters) error {
	r.logf("  broker %s is going down and up", d.brokerNumber())
	if err := r.runKafkaScript(ctx, "restart", d.brokerNumber()); err != nil {
		return err
	}
	return errors.Join(r.waitForReplicas(ctx), retryUntilSuccess(ctx, "restoring leaders", r.electLeaders))
}

func (r *chaosRun) moveLeaders(ctx context.Context, _ faultParameters) error {
	topics := []string{r.mainLoad.topic, r.recreatedLoad.topic, r.mainLoad.topic + deadLetterSuffix, r.jobTopic(), r.jobTopic() + stateSuffix}
	for _, c := range r.groups {
		if c.configs[0].OutputTopic != "" {
			topics = append(topics, c.configs[0].OutputTopic, delay.TopicName(c.groupID(), r.mainLoad.topic))
		}
	}
	return r.cluster.moveLeaders(ctx, topics...)
}

func (r *chaosRun) moveCoordinators(ctx context.Context, _ faultParameters) error {
	return r.cluster.moveLeaders(ctx, offsetsTopic, shareStateTopic, transactionStateTopic)
}

func (r *chaosRun) denyDeadLetters(ctx context.Context, d faultParameters) error {
	deny := func(deny bool) error {
		return errors.Join(r.setWritesDenied(ctx, r.mainLoad.topic+deadLetterSuffix, deny), r.setWritesDenied(ctx, r.jobTopic()+deadLetterSuffix, deny))
	}
	err := deny(true)
	sleepContext(ctx, d.duration)
	return errors.Join(err, deny(false))
}

// deleteDeadLetterTopic denies writes first, so that it can save every dead letter for
// verification.
func (r *chaosRun) deleteDeadLetterTopic(ctx context.Context, _ faultParameters) error {
	topic := r.mainLoad.topic + deadLetterSuffix
	if err := r.setWritesDenied(ctx, topic, true); err != nil {
		return err
	}
	sleepContext(ctx, 1500*time.Millisecond)
	deadLetters, err := r.readTopic(ctx, topic)
	r.savedDeadLetters = append(r.savedDeadLetters, deadLetters...)
	return errors.Join(err, r.deleteTopic(ctx, topic), r.setWritesDenied(ctx, topic, false))
}

// recreateTopic lets the groups finish the old topic first, so that the loss check exempts no
// record. Their last acknowledgments and commits still race with the deletion.
func (r *chaosRun) recreateTopic(ctx context.Context, d faultParameters) (err error) {
	old := r.recreatedLoad
	old.stop()
	if err := errors.Join(r.drainTopic(ctx, old.topic), r.deleteTopic(ctx, old.topic)); err != nil {
		return err
	}
	sleepContext(ctx, time.Duration(d.choice%2)*d.duration/2)
	next, err := r.producer.startLoad(ctx, r.cluster, old.topic, 1+d.choice/2%3, recreatedTopicRate, 0, r.seed)
	if err == nil {
		r.recreatedLoad = next
	}
	return err
}

func (r *chaosRun) addPartition(ctx context.Context, _ faultParameters) error {
	f := r.mainLoad
	if err := retryUntilSuccess(ctx, "adding a partition", func(ctx context.Context) error {
		result, err := r.admin.UpdatePartitions(ctx, f.partitionCount+1, f.topic)
		return errors.Join(err, result.Error())
	}); err != nil {
		return err
	}
	// The producer rejects a partition that is missing from its metadata.
	sleepContext(ctx, 500*time.Millisecond)
	f.refreshMetadata()
	sleepContext(ctx, 500*time.Millisecond)
	r.producer.addStreams(f.topic, f.id, f.partitionCount, f.partitionCount+1)
	f.partitionCount++
	return nil
}
