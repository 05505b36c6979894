package delay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

const (
	// preferredSessionTimeout is how long a crashed member's entries wait. The other
	// value is for brokers whose group.min.session.timeout.ms is higher.
	preferredSessionTimeout, fallbackSessionTimeout = 10 * time.Second, 45 * time.Second

	// handoverTimeout bounds the writes before a partition moves. rebalanceTimeout is
	// barely longer, since it is also how long entries wait when a JoinGroup is lost.
	handoverTimeout, rebalanceTimeout = 8 * time.Second, 10 * time.Second

	// responseMargin is how long franz-go waits for a response beyond its request's own wait,
	// such as rebalanceTimeout. Its default would also let one lost heartbeat end the session.
	responseMargin = 5 * time.Second
)

// member is this feed in the consumer group that divides the queue's partitions. It
// implements [engine.RebalanceListener], and environment.mu guards it.
type member struct {
	*environment
	isTimeoutRefused bool // the broker has refused preferredSessionTimeout
	hasLeft          bool
}

// runMemberLoop keeps the member in its group until Stop.
func (m *member) runMemberLoop() {
	sourceTimeout := cmp.Or(m.config.SessionTimeout, fallbackSessionTimeout)
	m.runSession(min(sourceTimeout, preferredSessionTimeout), true)
	m.runSession(sourceTimeout, false)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hasLeft = true
}

// runSession connects once a topic is readable, and runs until Stop, or with
// hasFallback until the broker refuses sessionTimeout.
func (m *member) runSession(sessionTimeout time.Duration, hasFallback bool) {
	var conn engine.Conn
	var subscription map[string]engine.Topic
	var fetchLoops sync.WaitGroup
	memberCtx := m.fetchCtx
	if m.transactions != nil {
		memberCtx = m.transactions.memberCtx
	}
	ctx, cancel := context.WithCancel(memberCtx)
	defer cancel()
	hasFetchLoops := map[int32]bool{}
	for m.wakeMember.notify(); m.wakeMember.waitForSignal(ctx, nil); {
		m.mu.Lock()
		topics, leaders, plainRouter, isRefused := m.listReadableTopics(), m.leaders, m.router, m.isTimeoutRefused
		m.mu.Unlock()
		if isRefused && hasFallback {
			break
		}
		if conn == nil && len(topics) > 0 {
			conn = m.connectEngine(ctx, sessionTimeout)
			m.transactions.setGroupConn(conn)
		}
		if conn == nil {
			continue
		}
		if !maps.Equal(topics, subscription) {
			subscription = topics
			conn.Subscribe(topics)
		}
		// A long poll occupies its connection, so payloads are read over the other.
		for _, leader := range leaders {
			if leader.Broker >= 0 && !hasFetchLoops[leader.Broker] {
				hasFetchLoops[leader.Broker] = true
				tail := &tailFetcher{fetcher: m.newFetcher(engine.NewRouter(conn, requestTimeout), leader.Broker, "entries", &m.tailSignals)}
				payloads := &payloadFetcher{m.newFetcher(plainRouter, leader.Broker, "payloads", &m.readSignals)}
				fetchLoops.Go(func() { tail.runFetchLoop(ctx, tail.fetchEntries) })
				fetchLoops.Go(func() { payloads.runFetchLoop(ctx, payloads.fetchPayloads) })
			}
		}
	}
	cancel()
	fetchLoops.Wait()
	if conn != nil {
		m.leaveGroup(conn)
	}
}

// listReadableTopics returns the subscription. The caller holds mu.
func (m *member) listReadableTopics() map[string]engine.Topic {
	topics := map[string]engine.Topic{}
	for name, topic := range m.topics {
		if topic.isReadable && topic.metadata.PartitionCount > 0 {
			topics[name] = topic.metadata
		}
	}
	return topics
}

// connectEngine retries until it has a connection, and returns nil if ctx ends first.
func (m *member) connectEngine(ctx context.Context, sessionTimeout time.Duration) (conn engine.Conn) {
	group := engine.Group{
		ID: GroupID(m.config.Group), Balance: m.config.Balance, RefreshInterval: refreshInterval,
		SessionTimeout: sessionTimeout, HeartbeatInterval: min(time.Second, sessionTimeout/3), RebalanceTimeout: rebalanceTimeout,
	}
	if group.Balance == engine.ServerSide { // the broker would set the session timeout
		group.Balance = engine.Cooperative
	}
	cluster := m.config.Cluster
	cluster.Options = slices.Concat([]kgo.Opt{kgo.RequestTimeoutOverhead(responseMargin)}, cluster.Options) // the user's value prevails

	_ = retry.Do(ctx, retry.Policy{}, func(ctx context.Context) (err error) { // it fails only when ctx ends
		conn, err = m.config.Engine.InternalDriver().Connect(ctx, cluster, group, m)
		if err != nil {
			m.Failed(err)
		}
		return err
	})
	return conn
}

func (m *member) leaveGroup(conn engine.Conn) {
	m.Revoked(m.listPartitions())
	ctx, cancel := context.WithTimeout(m.openCtx, closeTimeout)
	defer cancel()
	if err := conn.Close(ctx); err != nil { // its session times out instead
		m.sink.Logger().Warn("could not leave the delay queue's group", zap.Error(err))
	}
}

func (m *member) listPartitions() []record.TopicPartition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.index.listPartitions()
}

// Assigned implements [engine.RebalanceListener].
func (m *member) Assigned(partitions []record.TopicPartition) {
	m.mu.Lock()
	if m.fetchCtx.Err() == nil {
		isUnknown := func(p record.TopicPartition) bool { return m.topics[p.Topic] == nil }
		m.index.assignPartitions(slices.DeleteFunc(slices.Clone(partitions), isUnknown))
	}
	m.groupErr = nil
	notifyAll(m.tailSignals)
	m.mu.Unlock()
	m.wakeManager.notify() // the leader of the group may know of more partitions
	m.reportFailure(GroupID(m.config.Group), nil)
}

// Revoked implements [engine.RebalanceListener]. It waits for no handler.
func (m *member) Revoked(partitions []record.TopicPartition) {
	if m.transactions != nil && len(partitions) > 0 {
		m.transactions.flushFinished(m.openCtx)
	}
	var holds []*hold
	m.updateIndex(func(now time.Time) { holds = m.index.revokePartitions(partitions, now) })
	ctx, cancel := context.WithTimeout(m.openCtx, handoverTimeout)
	defer cancel()
	m.waitUntil(ctx, func() bool {
		return !slices.ContainsFunc(holds, func(h *hold) bool { return !h.isHandedOver() && !h.hasFailed })
	})
	m.mu.Lock()
	count := len(slices.DeleteFunc(holds, (*hold).isHandedOver))
	m.mu.Unlock()
	if count > 0 {
		m.sink.Logger().Warn("could not lease or delete entries of revoked delay queue partitions, so they may be delivered again", zap.Int("count", count))
	}
}

// Lost implements [engine.RebalanceListener]. Handlers continue: the usual cause is an
// outage after which no other member has started their records.
func (m *member) Lost() {
	m.updateIndex(func(now time.Time) { m.index.revokePartitions(m.index.listPartitions(), now) })
}

// Failed implements [engine.RebalanceListener].
func (m *member) Failed(err error) {
	if m.fetchCtx.Err() != nil {
		return
	}
	group := GroupID(m.config.Group)
	isPermanent := kafka.IsAny(err, kerr.GroupAuthorizationFailed, kerr.InconsistentGroupProtocol, kerr.InvalidGroupID,
		kerr.InvalidSessionTimeout, kerr.GroupMaxSizeReached, kerr.GroupIDNotFound)
	err = addGrants(m.config.Group, fmt.Errorf("joining group %q: %w", group, kafka.ClassifyError(err)))
	m.reportFailure(group, err)
	m.mu.Lock()
	defer m.mu.Unlock()
	if isPermanent {
		m.groupErr = err
	}
	if errors.Is(err, kerr.InvalidSessionTimeout) {
		m.isTimeoutRefused = true
		m.wakeMember.notify()
	}
}
