//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/netfault"
	"github.com/hark-go/hark/scripts/chaosrun/check"
)

const (
	deadLetterSuffix    = "-dlt"
	stateSuffix         = "-state"
	partitionCount      = 6
	replyPartitionCount = 3
	recreatedTopicRate  = 40

	delayLeaseDuration = 20 * time.Second // of a running record's entry in the delay queue
)

// chaosRun is a load, the groups that consume it and the injected faults. The goroutine of the
// current cluster fault owns the loads and savedDeadLetters. The main goroutine owns the rest.
type chaosRun struct {
	options
	*cluster
	producer                producer
	mainLoad, recreatedLoad *topicLoad
	proxies                 [slotCount][]*netfault.Injector // for each slot, one per server
	groups                  []*workerGroup
	savedDeadLetters        []*kgo.Record
	injected                []check.Fault
	faultFreePeriods        []check.Interval
	upgradedAt              check.Time // when the last worker of the first release stopped, if there was one

	waitAfterRound func(context.Context) error // returns once the groups have caught up
	database       *postgresServer             // nil unless the run is a pipeline
}

// runUnderLoad starts the load and the workers, calls injectFaults, and verifies the result.
func runUnderLoad(ctx context.Context, o options, c *cluster, injectFaults func(*chaosRun, context.Context) error) error {
	r := &chaosRun{options: o, cluster: c}
	r.producer.retriedRecordDivisor = o.profile.RetriedRecordDivisor
	r.producer.omitsNewFeatures.Store(o.upgrade)
	r.waitAfterRound = func(ctx context.Context) error { return r.waitForRecovery(ctx, true) }
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		r.tearDown()
	}()
	if err := r.setUp(ctx); err != nil {
		return err
	}
	if err := r.waitForRecovery(ctx, false); err != nil {
		return err
	}
	injectErr := injectFaults(r, ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}

	r.mainLoad.stop()
	r.recreatedLoad.stop()
	for _, c := range r.groups {
		c.broadcastCommand(commandProceed)
	}
	// With no load, a killed worker's leased record may be the only one that a partition has left.
	leasesEndAt := check.Now().Add(delayLeaseDuration)
	drainErr := r.drainTopic(ctx, "")
	r.faultFreePeriods = append(r.faultFreePeriods, check.Interval{From: leasesEndAt, To: check.Now()})
	stopErr := r.forEachGroup(func(c *workerGroup) error { return errors.Join(c.waitUntilIdle(ctx), c.stopWorkers(ctx)) })
	return errors.Join(injectErr, drainErr, stopErr, r.verifyHistory(ctx))
}

// jobTopic is the topic that the batch job reads.
func (r *chaosRun) jobTopic() string { return r.name + "-archive" }

func (r *chaosRun) setUp(ctx context.Context) (err error) {
	if slices.ContainsFunc(r.listenerTypes, func(k *listenerType) bool { return k.isJob }) {
		jobDuration := r.duration
		if r.upgrade {
			jobDuration += upgradeDuration
		}
		f, err := r.producer.startLoad(ctx, r.cluster, r.jobTopic(), partitionCount, jobRate, jobRate*int(1+jobDuration/time.Second), r.seed)
		if err != nil {
			return err
		}
		f.stop()
	}
	if r.mainLoad, err = r.producer.startLoad(ctx, r.cluster, r.name, partitionCount, r.rate, 0, r.seed); err != nil {
		return err
	}
	if r.recreatedLoad, err = r.producer.startLoad(ctx, r.cluster, r.name+"-cycled", 2, recreatedTopicRate, 0, r.seed); err != nil {
		return err
	}
	routes, err := r.startProxies(r.workerAddresses)
	if err != nil {
		return err
	}
	for _, k := range r.listenerTypes {
		c := &workerGroup{listenerType: k, dir: r.dir, readCounts: map[*process]int{}, lastFinished: map[int32]uint32{}, progressAt: map[int32]check.Time{}}
		r.groups = append(r.groups, c)
		group, topics := r.name+"-"+k.name, []string{r.mainLoad.topic, r.recreatedLoad.topic}
		outputTopic := ""
		if k.isJob {
			topics = []string{r.jobTopic()}
		} else if !r.ackFirst {
			outputTopic = group + "-replies"
			if _, err := r.createTopic(ctx, outputTopic, replyPartitionCount, nil); err != nil {
				return err
			}
		}
		if !r.profile.UsesDefaults {
			if err := r.setSessionTimeout(ctx, group, r.profile.SessionTimeout); err != nil {
				return err
			}
		}
		for slot := range slotCount {
			c.configs[slot] = workerConfig{
				Profile: r.profile, ListenerType: k.name, Group: group, Topics: topics, FirstReleasePath: r.firstReleasePath,
				Routes: routes[slot], UseSASL: r.broker == "", Slot: uint8(slot), AckFirst: r.ackFirst,
				// In partition order, so few records can be tried that an outage may dead-letter good ones.
				OutputTopic: outputTopic, HasDependency: k.guarantees.Order != check.ByPartition,
			}
			if err := c.startWorker(slot); err != nil {
				return err
			}
		}
	}
	return nil
}

// startProxies returns, for each slot, the address of its proxy to each of addresses.
func (r *chaosRun) startProxies(addresses []string) (routes [slotCount]map[string]string, err error) {
	for slot := range slotCount {
		routes[slot] = map[string]string{}
		for _, address := range addresses {
			proxy := netfault.New()
			r.proxies[slot] = append(r.proxies[slot], proxy)
			if routes[slot][address], err = proxy.Listen(address); err != nil {
				return routes, err
			}
		}
	}
	return routes, nil
}

func (r *chaosRun) tearDown() {
	for _, c := range r.groups {
		for _, p := range c.listProcesses() {
			p.sendSignal(syscall.SIGKILL)
			<-p.exited
		}
	}
	for _, p := range slices.Concat(r.proxies[:]...) {
		p.Close()
	}
	for _, f := range []*topicLoad{r.mainLoad, r.recreatedLoad} {
		if f != nil {
			f.stop()
		}
	}
}

func (r *chaosRun) forEachGroup(f func(*workerGroup) error) error {
	errs := make([]error, len(r.groups))
	var all sync.WaitGroup
	for i, c := range r.groups {
		all.Go(func() { errs[i] = f(c) })
	}
	all.Wait()
	return errors.Join(errs...)
}

// waitForRecovery waits until every group has finished, in every partition, a record sent after the
// faults ended. A job need only have progressed or finished. It fails if a partition stalls for
// stallTimeout. With isChecked, the checker's progress rule applies to the wait.
func (r *chaosRun) waitForRecovery(ctx context.Context, isChecked bool) error {
	faultsEndedAt := check.Now()
	if isChecked {
		defer func() {
			r.faultFreePeriods = append(r.faultFreePeriods, check.Interval{From: faultsEndedAt, To: check.Now()})
		}()
	}
	defer r.producer.isThrottled.Store(false)
	for polls := 1; sleepContext(ctx, 100*time.Millisecond); polls++ {
		r.producer.isThrottled.Store(!isChecked || check.Now() > faultsEndedAt.Add(r.profile.SessionTimeout))
		if err := r.forEachGroup(func(c *workerGroup) error { return c.restartExited(ctx) }); err != nil {
			return err
		}
		var deadLetters []*kgo.Record
		if polls%100 == 0 { // a partition may have only poison records
			deadLetters, _ = r.readDeadLetters(ctx)
		}
		isBehind, stallErr := r.checkProgress(faultsEndedAt, deadLetters)
		if stallErr != nil || !isBehind {
			return stallErr
		}
		if check.Now() > faultsEndedAt.Add(2*adminTimeout+r.profile.recoveryTimeout()) {
			return errors.New("the groups do not catch up with the producer: lower -rate")
		}
	}
	return ctx.Err()
}

func (r *chaosRun) checkProgress(faultsEndedAt check.Time, deadLetters []*kgo.Record) (isBehind bool, stallErr error) {
	p := &r.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range r.groups {
		c.updateProgress(p.records, deadLetters)
		for i, stream := range p.streams {
			s := int32(i)
			switch {
			case !c.consumesStream(stream):
				continue
			case c.isJob && (c.progressAt[s] > faultsEndedAt || c.lastFinished[s] >= p.lastNonPoison[s]):
				continue
			case !c.isJob && (!slices.Contains(p.activeStreams, s) || c.progressAt[s] > faultsEndedAt && p.records[c.lastFinished[s]].Sent > faultsEndedAt):
				continue
			}
			isBehind = true
			stallDuration := time.Duration(check.Now() - max(c.progressAt[s], faultsEndedAt))
			if stallDuration > r.profile.recoveryTimeout()-2*time.Second && c.dumpedAt < faultsEndedAt {
				c.dumpStacks()
			}
			if stallDuration > r.profile.stallTimeout() {
				return true, fmt.Errorf("%s is stalled on %s/%d; its workers' logs have their stacks", c.name, p.streams[s].Topic, p.streams[s].Partition)
			}
		}
	}
	return isBehind, nil
}

// drainTopic waits until every group has finished topic, or all topics if it is empty. It fails
// after stallTimeout without progress.
func (r *chaosRun) drainTopic(ctx context.Context, topic string) error {
	lastCount, since := -1, time.Now()
	for {
		deadLetters, err := r.readDeadLetters(ctx)
		if err != nil {
			return err
		}
		remaining, laggingGroup := r.countUnfinished(topic, deadLetters)
		switch {
		case remaining == 0:
			return nil
		case remaining != lastCount:
			lastCount, since = remaining, time.Now()
		case time.Since(since) > r.profile.stallTimeout():
			laggingGroup.dumpStacks()
			return fmt.Errorf("%d records stay unfinished, some of them by %s", remaining, laggingGroup.name)
		}
		if !sleepContext(ctx, 500*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (r *chaosRun) countUnfinished(topic string, deadLetters []*kgo.Record) (remaining int, laggingGroup *workerGroup) {
	p := &r.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range r.groups {
		c.updateProgress(p.records, deadLetters)
		isIncluded := make([]bool, len(p.streams))
		for i, s := range p.streams {
			isIncluded[i] = c.consumesStream(s) && (topic == "" || topic == s.Topic)
		}
		for id, done := range c.isFinished {
			if record := &p.records[id]; !done && record.Confirmed != 0 && isIncluded[record.Stream] {
				remaining, laggingGroup = remaining+1, c
			}
		}
	}
	return remaining, laggingGroup
}

func (r *chaosRun) readDeadLetters(ctx context.Context) ([]*kgo.Record, error) {
	deadLetters := slices.Clone(r.savedDeadLetters)
	for _, topic := range []string{r.mainLoad.topic, r.recreatedLoad.topic, r.jobTopic()} {
		found, err := r.readTopic(ctx, topic+deadLetterSuffix)
		if err != nil {
			return nil, err
		}
		deadLetters = append(deadLetters, found...)
	}
	return deadLetters, nil
}
