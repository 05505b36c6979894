package consumer

import (
	"context"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
)

// feed is an open groupSource. It builds the components, starts their
// goroutines and shuts them down. A record passes through fetcher, fetchBuffer,
// deliveryQueue, settler and committer, in that order.
//
// The lock order is rebalanceListener.rebalanceMu, startPlan.planMu,
// committer.inFlightCommit, deliveryQueue.deliveryMu, the container's mutex,
// environment.mu.
type feed struct {
	*environment
	cancelOpenCtx, cancelFetchCtx context.CancelFunc
	background                    sync.WaitGroup // the goroutines that return when openCtx is done
	onClosed                      func()

	client     *groupClient
	metadata   *metadataCache
	assignment *assignment
	delivery   *deliveryQueue
	committer  *committer
	startPlan  *startPlan
	rebalancer *rebalanceListener
	refresher  *metadataRefresher
	seeker     *seeker
	lag        *lagMonitor
}

func newFeed(ctx context.Context, config *settings, sink source.Sink) *feed {
	env := &environment{config: config, sink: sink, activeProblems: map[monitor.Problem]bool{}}
	f := &feed{environment: env}
	env.openCtx, f.cancelOpenCtx = context.WithCancel(ctx)
	env.fetchCtx, f.cancelFetchCtx = context.WithCancel(env.openCtx)

	f.client = newGroupClient(config.Group, kafka.NewThrottleMonitor(config.clientID, sink.Report))
	f.metadata = newMetadataCache(env, f.client)
	f.assignment = newAssignment(env)
	resolver := &offsetResolver{environment: env, client: f.client, metadata: f.metadata}

	commitRequested := newSignal()
	f.delivery = newDeliveryQueue(env, f.assignment, commitRequested)
	f.committer = newCommitter(env, f.client, f.metadata, f.assignment, f.delivery, commitRequested)
	buffer := newFetchBuffer(env, f.metadata, f.assignment, f.delivery)
	f.delivery.settler = &settler{environment: env, delivery: f.delivery, buffer: buffer, committer: f.committer}

	fetchers := newFetcherPool(env, f.client, f.metadata, f.assignment, buffer, f.delivery)
	lifecycle := &partitionLifecycle{
		environment: env, metadata: f.metadata, assignment: f.assignment,
		fetchers: fetchers, buffer: buffer, delivery: f.delivery, commitRequested: commitRequested,
	}
	fetchers.onLogTruncated = lifecycle.recoverPartition

	f.startPlan = &startPlan{environment: env, client: f.client, metadata: f.metadata, resolver: resolver, committer: f.committer}
	f.rebalancer = &rebalanceListener{
		environment: env, assignment: f.assignment, lifecycle: lifecycle, resolver: resolver,
		startPlan: f.startPlan, committer: f.committer, firstJoin: newFirstJoin(),
	}
	f.seeker = &seeker{environment: env, metadata: f.metadata, assignment: f.assignment, resolver: resolver, lifecycle: lifecycle}
	f.lag = &lagMonitor{environment: env, assignment: f.assignment, delivery: f.delivery, resolver: resolver, throttle: &f.client.throttle}
	f.refresher = &metadataRefresher{
		environment: env, metadata: f.metadata, assignment: f.assignment, fetchers: fetchers, lifecycle: lifecycle, lag: f.lag,
		onTopicsChanged: f.updateSubscription,
		initializer: &offsetInitializer{
			environment: env, client: f.client, metadata: f.metadata, assignment: f.assignment, resolver: resolver,
			startPlan: f.startPlan, fetchers: fetchers, delivery: f.delivery, lifecycle: lifecycle,
		},
	}
	return f
}

// connectEngine opens the connection. After an error the feed needs no Close.
func (f *feed) connectEngine(ctx context.Context, cluster engine.Cluster) (err error) {
	var owner engine.RebalanceListener
	if f.config.joinsGroup() {
		owner = f.rebalancer
	}
	f.client.conn, err = f.config.Engine.InternalDriver().Connect(ctx, cluster, f.config.buildEngineGroup(), owner)
	if err != nil {
		f.cancelOpenCtx()
	}
	return err
}

// startConsuming makes the checks that fail a start, starts the goroutines, and
// waits briefly for the first join.
func (f *feed) startConsuming(ctx context.Context, cluster engine.Cluster) error {
	var initial topicMetadata
	err := retryWithBackoff(ctx, func(ctx context.Context) (err error) {
		initial, err = f.metadata.fetchMetadata(ctx)
		if err != nil {
			return err
		}
		return f.client.checkTopicAccess(ctx, initial)
	})
	if err == nil && f.config.Group != "" {
		err = retryWithBackoff(ctx, f.client.checkGroupType)
	}
	if err == nil && f.config.Transactional {
		err = f.openTransactions(ctx, cluster)
	}
	if err != nil {
		return err
	}
	f.metadata.storeInitial(initial)
	f.startPlan.initializePositions(ctx)

	f.readers.Go(f.refresher.runMetadataLoop)
	f.readers.Go(f.delivery.runDeliveryLoop)
	stalls := &stallMonitor{environment: f.environment, metadata: f.metadata, assignment: f.assignment, throttle: &f.client.throttle}
	f.readers.Go(stalls.runSampleLoop)
	if f.config.joinsGroup() {
		unassigned := &assignmentMonitor{environment: f.environment, client: f.client, metadata: f.metadata, assignment: f.assignment}
		f.readers.Go(unassigned.runSampleLoop)
	}
	f.background.Go(f.committer.runCommitLoop)
	f.background.Go(f.lag.runReportLoop)
	return f.rebalancer.waitForFirstJoin(ctx, len(initial.topics) > 0)
}

// updateSubscription passes the topics of metadata to the group, or assigns those
// of Config.Partitions that exist.
func (f *feed) updateSubscription(metadata topicMetadata) {
	if f.config.joinsGroup() {
		f.client.conn.Subscribe(metadata.topics)
		return
	}
	f.rebalancer.Assigned(slices.DeleteFunc(slices.Clone(f.config.Partitions), func(tp topicPartition) bool {
		_, exists := metadata.leaders[tp]
		return !exists
	}))
}

// Wake implements [source.Feed]. No other member could handle these records, so
// the feed fills its buffer regardless of demand, and only decodes on it.
func (f *feed) Wake() { f.delivery.settler.buffer.startDecoders() }

// Stop implements [source.Feed].
func (f *feed) Stop(context.Context) {
	f.cancelFetchCtx()
	f.delivery.waitForDeliveries()
}

// Close implements [source.Feed].
func (f *feed) Close(ctx context.Context) error {
	defer f.onClosed()
	defer context.AfterFunc(ctx, f.cancelOpenCtx)()
	f.assignment.markClosing()
	f.readers.Wait()
	err := f.rebalancer.revokePartitions(f.assignment.listPartitions())
	if err := f.client.conn.Close(ctx); err != nil { // no record is lost: the session times out instead
		f.sink.Logger().Warn("could not leave the group", zap.Error(err))
	}
	f.cancelOpenCtx()
	f.background.Wait()
	if f.committer.transactions != nil {
		f.committer.transactions.closeTransactor(ctx)
	}
	f.client.throttle.monitor.Close()
	if err != nil {
		return f.config.wrapError(err)
	}
	return nil
}
