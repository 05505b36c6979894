package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
)

const (
	// serverAssignmentDelay covers two heartbeats of a KIP-848 group on the broker's
	// defaults. The coordinator computes an assignment only at a heartbeat.
	serverAssignmentDelay = 10 * time.Second

	// emptyFetchTimeout is how long fetches may return nothing below the log end.
	emptyFetchTimeout = time.Minute

	// openTransactionTimeout exceeds the default transaction.max.timeout.ms, after
	// which the broker has aborted any transaction that is not hanging.
	openTransactionTimeout = 16 * time.Minute
)

// unreadCondition is why a partition is not being read. It is a problem once it
// has lasted for timeout with the same reason.
type unreadCondition struct {
	reason  string
	timeout time.Duration
}

// conditionTracker times unreadConditions across samples. It does no I/O.
type conditionTracker map[topicPartition]trackedCondition

type trackedCondition struct {
	reason     string
	since      time.Time
	isReported bool
}

// addSample takes a sample of all conditions. It calls report with an error for each
// that has become a problem, and with nil for each problem that has ended.
func (t conditionTracker) addSample(now time.Time, sample map[topicPartition]unreadCondition, report func(topicPartition, error)) {
	for tp, tracked := range t {
		if sample[tp].reason != tracked.reason {
			delete(t, tp)
			if tracked.isReported {
				report(tp, nil)
			}
		}
	}
	for tp, condition := range sample {
		tracked, ok := t[tp]
		if !ok {
			tracked = trackedCondition{reason: condition.reason, since: now}
		}
		if !tracked.isReported && now.Sub(tracked.since) >= condition.timeout {
			tracked.isReported = true
			report(tp, errors.New(condition.reason))
		}
		t[tp] = tracked
	}
}

// monitorInterval is the time between samples of unread partitions.
func (c Config) monitorInterval() time.Duration { return max(2*c.RefreshInterval, time.Second) }

// unreadTimeout is how long a partition may lack an owner or a leader. On the
// defaults it covers a metadata refresh and a drain.
func (c Config) unreadTimeout() time.Duration { return 3 * c.monitorInterval() }

// stallMonitor reports owned partitions that go unread with no failing request.
type stallMonitor struct {
	*environment
	metadata   *metadataCache
	assignment *assignment
	throttle   *throttleObserver
}

func (m *stallMonitor) runSampleLoop() {
	tracker := conditionTracker{}
	for retry.Sleep(m.fetchCtx, retry.UntilNextTick(time.Second)) {
		sample := map[topicPartition]unreadCondition{}
		m.mu.Lock()
		for tp, p := range m.assignment.partitions {
			if condition := m.findStallCondition(p); condition.reason != "" {
				sample[tp] = condition
			}
		}
		m.mu.Unlock()
		tracker.addSample(time.Now(), sample, func(tp topicPartition, err error) {
			m.reportProblem(monitor.PartitionStalled, "reading "+tp.String(), err)
		})
	}
}

// findStallCondition returns why p is not read, or the zero value if it is read
// or another problem covers it. The caller holds mu.
func (m *stallMonitor) findStallCondition(p *partition) unreadCondition {
	leader, isKnown := m.metadata.current.leaders[p.TopicPartition]
	isIdle := p.queuedCount+p.inFlightCount == 0 && p.backlog.isEmpty() && p.nextOffset < p.endOffset
	switch {
	case p.isHalted || m.metadata.current.missing[p.Topic] != nil:
		return unreadCondition{}
	case !p.isAnnounced:
		return unreadCondition{"OnAssigned has not returned", m.config.RebalanceTimeout}
	case !isKnown:
		return unreadCondition{"it is assigned to this member, but is not a partition of a subscribed topic", m.config.unreadTimeout()}
	case leader.Broker < 0:
		return unreadCondition{"it has no leader: bring one of its in-sync replicas online", m.config.unreadTimeout()}
	case !p.isInitialized:
		return unreadCondition{"it has no position: StartAt or an offset lookup has not succeeded", m.config.RebalanceTimeout}
	case !isIdle || p.isDeferred || m.throttle.isRecent():
		return unreadCondition{}
	case p.nextOffset < p.logEndOffset:
		return unreadCondition{fmt.Sprintf("fetches return no records at offset %d, which is below the log end", p.nextOffset), emptyFetchTimeout}
	case p.nextOffset < p.highWatermark:
		return unreadCondition{fmt.Sprintf("an open transaction at offset %d blocks the later records: "+
			"find and abort it with kafka-transactions.sh", p.logEndOffset), openTransactionTimeout}
	}
	return unreadCondition{}
}

// assignmentMonitor reports subscribed partitions that no member owns. It
// sends nothing while this member owns them all.
type assignmentMonitor struct {
	*environment
	client     *groupClient
	metadata   *metadataCache
	assignment *assignment
}

func (m *assignmentMonitor) runSampleLoop() {
	tracker := conditionTracker{}
	for retry.Sleep(m.fetchCtx, m.config.monitorInterval()) {
		sample, err := m.findUnassigned(m.fetchCtx)
		if err != nil { // heartbeats and commits report a failing coordinator
			m.client.handleCoordinatorError(err)
			m.sink.Logger().Debug("could not describe the group", zap.Error(err))
			continue
		}
		tracker.addSample(time.Now(), sample, func(tp topicPartition, err error) {
			m.reportProblem(monitor.PartitionUnassigned, tp.String(), err)
		})
	}
}

// findUnassigned returns the subscribed partitions that have no owner. One that
// is moving between members has an owner.
func (m *assignmentMonitor) findUnassigned(ctx context.Context) (map[topicPartition]unreadCondition, error) {
	m.mu.Lock()
	subscribed := m.metadata.current
	foreign := slices.DeleteFunc(slices.Collect(maps.Keys(subscribed.leaders)), func(tp topicPartition) bool { return m.assignment.partitions[tp] != nil })
	m.mu.Unlock()
	if len(foreign) == 0 {
		return nil, nil
	}
	group, err := m.client.describeClassicGroup(ctx)
	if err != nil {
		return nil, err
	}

	condition := unreadCondition{"no member of the group owns it: check the members' subscriptions and assignors", m.config.unreadTimeout()}
	unassigned := foreign
	switch group.State {
	case "Empty":
	case "Stable":
		unassigned = engine.FindUnassigned(group, subscribed.topics)
	case "Dead": // or a KIP-848 group
		assigned, err := m.client.fetchServerAssignment(ctx)
		if err != nil {
			return nil, err
		}
		unassigned = slices.DeleteFunc(foreign, func(tp topicPartition) bool { return assigned[tp] })
		condition.timeout += serverAssignmentDelay
	default: // the coordinator shows no assignment during a rebalance
		_, generation := m.client.conn.Member()
		condition.reason = fmt.Sprintf("the rebalance after generation %d has not ended: look for a member that does not rejoin", generation)
		condition.timeout += m.config.RebalanceTimeout + m.config.SessionTimeout
	}
	sample := map[topicPartition]unreadCondition{}
	for _, tp := range unassigned {
		sample[tp] = condition
	}
	return sample, nil
}
