package delay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const defaultLeaseDuration = 20 * time.Second

// Config configures the queue of one listener.
type Config struct {
	Group   string
	Cluster engine.Cluster

	// Publisher is the container's, which closes it after the feed.
	Publisher source.Publisher

	// These are the settings of a consumer group, so that members that can share one can
	// share its queue. They are zero for a share group.
	Engine         engine.Engine
	Balance        engine.Balance
	SessionTimeout time.Duration

	// IsTransactional deletes entries in transactions with the outputs of their records.
	// MaxInFlight then bounds the entries that are delivered and not deleted, unless it is zero.
	IsTransactional bool
	MaxInFlight     int

	// LeaseDuration is 20 seconds by default.
	LeaseDuration time.Duration

	readClock func() time.Time // time.Now, except in tests
}

// NewQueue returns the delay queue of config.Group. It does no I/O.
func NewQueue(config Config) source.DelayQueue {
	config.LeaseDuration = cmp.Or(config.LeaseDuration, defaultLeaseDuration)
	if config.Engine == nil {
		config.Engine = engine.Franz{}
	}
	if config.readClock == nil {
		config.readClock = time.Now
	}
	return queue{&config}
}

type queue struct{ config *Config }

// Open implements [source.DelayQueue].
func (q queue) Open(sink source.DelaySink) source.DelayFeed {
	env := newEnvironment(q.config, sink)
	env.transactions = newTransactionCommitter(env)
	f := &feed{environment: env, member: &member{environment: env}, deliverer: &deliverer{environment: env}}
	f.writer = &writer{environment: env, queued: map[putClass][]*put{}, putBytes: map[putClass]int{}, sorters: map[record.TopicPartition]*putSorter{}}
	f.manager = &topicManager{environment: env}
	return f
}

// feed is the [source.DelayFeed]. It starts and stops the goroutines of its components.
type feed struct {
	*environment
	manager   *topicManager
	member    *member
	deliverer *deliverer
	writer    *writer

	loops        sync.WaitGroup
	sourceTopics map[string]string // by watched topic; guarded by mu
}

// activateTopic returns the queue topic of sourceTopic, and starts the goroutines
// with the first. The caller holds mu, and the feed is not closed.
func (f *feed) activateTopic(sourceTopic string) *queueTopic {
	if topic := f.topicsBySource[sourceTopic]; topic != nil {
		return topic
	}
	if len(f.topics) == 0 {
		f.loops.Go(f.manager.runMetadataLoop)
		f.loops.Go(f.deliverer.runDeliveryLoop)
		f.loops.Go(f.writer.runWriteLoop)
		f.loops.Go(f.member.runMemberLoop)
		if f.transactions != nil {
			f.loops.Go(f.transactions.runCommitLoop)
		}
	}
	topic := &queueTopic{name: TopicName(f.config.Group, sourceTopic), sourceTopic: sourceTopic}
	f.topics[topic.name], f.topicsBySource[sourceTopic] = topic, topic
	f.wakeManager.notify()
	return topic
}

// ListWatchedTopics implements [source.TopicWatcher].
func (f *feed) ListWatchedTopics(subscribedTopics []string) []string {
	names, sourceTopics := make([]string, len(subscribedTopics)), make(map[string]string, len(subscribedTopics))
	for i, sourceTopic := range subscribedTopics {
		names[i] = TopicName(f.config.Group, sourceTopic)
		sourceTopics[names[i]] = sourceTopic
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sourceTopics = sourceTopics
	return names
}

// ObserveWatchedTopics implements [source.TopicWatcher].
func (f *feed) ObserveWatchedTopics(existingTopics []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range existingTopics {
		if sourceTopic, isWatched := f.sourceTopics[name]; isWatched && f.fetchCtx.Err() == nil {
			f.activateTopic(sourceTopic)
		}
	}
}

// Put implements [source.DelayFeed].
func (f *feed) Put(entry *source.DelayEntry, done func(error)) {
	f.submitPut(&put{entry: entry, done: func(_ source.Claim, err error) { done(err) }})
}

// Lease implements [source.DelayFeed].
func (f *feed) Lease(entry *source.DelayEntry, done func(source.Claim, error)) {
	f.submitPut(&put{entry: entry, isLease: true, done: done})
}

func (f *feed) submitPut(p *put) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.openCtx.Err() != nil {
		go p.done(nil, errClosed)
		return
	}
	f.writer.addPut(p, f.activateTopic(p.entry.SourceTopic))
}

// Status implements [source.DelayFeed].
func (f *feed) Status() source.DelayStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	status := f.index.buildStatus(f.config.readClock())
	status.IsActive = len(f.leaders) > 0
	return status
}

// Wake implements [source.Feed].
func (f *feed) Wake() { f.wakeDeliverer.notify() }

// Stop implements [source.Feed]. The member then leaves its group, so that others take
// over the entries while the container drains.
func (f *feed) Stop(context.Context) {
	f.cancelFetchCtx()
	f.deliverer.waitForDelivery()
}

// Close implements [source.Feed].
func (f *feed) Close(ctx context.Context) error {
	f.Stop(ctx)
	if f.transactions != nil {
		f.transactions.flushFinished(ctx)
		f.transactions.cancelMemberCtx()
	}
	ctx, cancel := engine.WithLeaveGracePeriod(ctx) // a drain may have used up ctx
	defer cancel()
	f.waitUntil(ctx, func() bool {
		return f.writer.isIdle() && len(f.index.holds.listHolds(func(h *hold) bool { return h.outcome != 0 && !h.hasFailed })) == 0
	})
	f.waitUntil(ctx, func() bool { return len(f.topics) == 0 || f.member.hasLeft })

	f.mu.Lock()
	f.cancelOpenCtx()
	unconfirmedCount := len(f.index.holds.listHolds(func(h *hold) bool { return h.outcome != 0 && h.outcome != ack.Release }))
	f.index.abandonHolds(errors.Join(ack.ErrLost, errClosed))
	f.mu.Unlock()
	f.loops.Wait()
	f.writer.failPending()
	unconfirmedCount += f.transactions.countUncommitted()
	if unconfirmedCount > 0 {
		return fmt.Errorf("delay queue of group %q: the deletion of %d finished entries is not confirmed, so they may be delivered again", f.config.Group, unconfirmedCount)
	}
	return nil
}
