package delay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

const (
	refreshInterval, minRefreshInterval = 5 * time.Second, 50 * time.Millisecond

	checkInterval = 30 * time.Second

	// checkRetryPeriod is how long a check is repeated after an error that may pass.
	checkRetryPeriod = 3 * time.Second

	// deletionDelay is how long a topic is missing before it counts as deleted. A
	// broker's metadata may lack a new one.
	deletionDelay = 2 * time.Second

	// lossReportDuration is how long the loss of a topic's entries is a problem.
	lossReportDuration = time.Minute
)

var recheckBackoff = retry.ExponentialBackoff{Initial: 250 * time.Millisecond, Max: refreshInterval}

// topicManager is the goroutine that creates the queue topics, checks that the group
// can use them, and keeps their metadata up to date. That goroutine owns its fields.
type topicManager struct {
	*environment
	conn engine.Conn // in no group

	failureCounts  map[*queueTopic]int
	lossReportedAt map[string]time.Time // by the problem's subject
}

func (t *topicManager) runMetadataLoop() {
	t.failureCounts, t.lossReportedAt = map[*queueTopic]int{}, map[string]time.Time{}
	defer t.closeConnection()
	for {
		startedAt := time.Now()
		refreshErr, wait := t.refreshMetadata(t.openCtx), refreshInterval
		if refreshErr != nil {
			wait = time.Second
		}
		for _, topic := range t.listTopics() {
			wait = min(wait, t.checkIfDue(topic, refreshErr))
		}
		for subject, reportedAt := range t.lossReportedAt {
			if time.Since(reportedAt) >= lossReportDuration {
				delete(t.lossReportedAt, subject)
				t.reportFailure(subject, nil)
			}
		}
		if !t.wakeManager.waitForSignal(t.openCtx, time.After(wait)) || !retry.Sleep(t.openCtx, minRefreshInterval-time.Since(startedAt)) {
			return
		}
	}
}

func (t *topicManager) closeConnection() {
	if t.conn != nil {
		_ = t.conn.Close(t.openCtx) // it has no group to leave
	}
}

func (t *topicManager) listTopics() []*queueTopic {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.topics))
}

// refreshMetadata connects if necessary, and updates the topics and their leaders.
func (t *topicManager) refreshMetadata(ctx context.Context) error {
	if t.conn == nil {
		conn, err := t.config.Engine.InternalDriver().Connect(ctx, t.config.Cluster, engine.Group{}, nil)
		if err != nil {
			return err
		}
		t.conn = conn
		t.mu.Lock()
		t.router = engine.NewRouter(conn, requestTimeout)
		t.mu.Unlock()
	}
	topics := t.listTopics()
	names := make([]string, len(topics))
	for i, topic := range topics {
		names[i] = topic.name
	}
	metadata, err := kafka.FetchMetadata(ctx, t.router, names...)
	if err != nil {
		return fmt.Errorf("fetching metadata: %w", err)
	}
	lostCounts := map[string]int{}
	t.updateIndex(func(now time.Time) {
		t.leaders = metadata.Leaders()
		for _, topic := range topics {
			if t.applyMetadata(topic, metadata) {
				topic.cancelCount.Add(1)
				lostCounts[topic.name] = t.index.resetTopic(topic.name)
			}
			t.index.setTopicDeleted(topic.name, topic.metadata.PartitionCount == 0, now)
		}
		for name, p := range t.index.partitions {
			if leader, ok := t.leaders[name]; !ok || leader.Broker < 0 {
				p.markFailed()
			}
		}
		notifyAll(t.tailSignals)
	})
	t.wakeMember.notify()
	for name, lostCount := range lostCounts {
		t.reportDeletion(name, lostCount)
	}
	return nil
}

// applyMetadata updates topic, and reports whether its log is gone. The caller holds mu.
func (t *topicManager) applyMetadata(topic *queueTopic, metadata kafka.Metadata) (isDeleted bool) {
	described, err := metadata.FindTopic(topic.name)
	previous := topic.metadata
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		topic.missingSince = cmp.Or(topic.missingSince, time.Now())
		if isDeleted = previous.PartitionCount > 0 && time.Since(topic.missingSince) >= deletionDelay; isDeleted {
			topic.metadata = engine.Topic{}
		}
	case err != nil:
		topic.missingSince = time.Time{}
		if topic.isWritable {
			topic.checkAt = time.Time{}
		}
		return false
	default:
		topic.missingSince = time.Time{}
		topic.metadata = engine.Topic{ID: cmp.Or(described.TopicID, previous.ID), PartitionCount: len(described.Partitions)}
		isDeleted = previous.IsRecreatedAs(topic.metadata)
	}
	if isDeleted || previous.PartitionCount == 0 && err == nil {
		topic.isWritable, topic.checkAt = false, time.Time{}
	}
	return isDeleted
}

func (t *topicManager) reportDeletion(name string, lostCount int) {
	if lostCount == 0 {
		t.sink.Logger().Info("a delay queue topic was deleted, and is created again when it is needed", zap.String("topic", name))
		return
	}
	subject := "deleted " + name
	t.lossReportedAt[subject] = time.Now()
	t.reportFailure(subject, fmt.Errorf("queue topic %q was deleted with %d pending entries in this member's partitions, which are lost", name, lostCount))
}

// checkIfDue checks topic if that is due, and returns the time until it needs attention.
// refreshErr is the error of the latest refreshMetadata.
func (t *topicManager) checkIfDue(topic *queueTopic, refreshErr error) time.Duration {
	t.mu.Lock()
	wait, isMissing := time.Until(topic.checkAt), !topic.missingSince.IsZero()
	isIdle := isMissing && !topic.isNeeded
	if isMissing && topic.metadata.PartitionCount > 0 {
		wait = min(wait, deletionDelay/2)
	}
	t.mu.Unlock()
	if wait > 0 {
		return wait
	}
	var result checkResult
	switch {
	case t.conn == nil:
		result.err = refreshErr
	case !isIdle:
		result = t.checkWithRetries(topic)
	}
	wait = checkInterval
	if result.err != nil {
		t.failureCounts[topic]++
		result.err, wait = wrapTopicError(t.config.Group, topic.name, result.err), recheckBackoff.ComputeDelay(t.failureCounts[topic])
	} else {
		delete(t.failureCounts, topic)
	}
	t.reportFailure(topic.name, result.err)

	t.mu.Lock()
	defer t.mu.Unlock()
	topic.err, topic.isWritable = result.err, result.err == nil && !isIdle && topic.metadata.PartitionCount > 0
	topic.isReadable = result.isReadable || topic.isReadable && !errors.Is(result.err, record.ErrAuthorization)
	topic.isNeeded = topic.isNeeded && !topic.isWritable
	if result.err == nil && topic.isNeeded { // since the check began
		wait = 0
	}
	topic.checkAt = time.Now().Add(wait)
	t.wakeWriter.notify()
	t.wakeMember.notify()
	return min(wait, deletionDelay)
}

// checkResult says whether entries may be written to a topic, and whether those that it has may be run.
type checkResult struct {
	err        error
	isReadable bool
}

func (t *topicManager) checkWithRetries(topic *queueTopic) (result checkResult) {
	startedAt := time.Now()
	isPermanent := func(err error) bool {
		return time.Since(startedAt) >= checkRetryPeriod ||
			kafka.IsAny(kafka.ClassifyError(err), record.ErrAuthorization, record.ErrConfig, record.ErrGroupKind, kerr.PolicyViolation)
	}
	_ = retry.Do(t.openCtx, retry.Policy{IsPermanent: isPermanent}, func(ctx context.Context) error { // result has the error
		result = t.checkTopic(ctx, topic)
		return result.err
	})
	return result
}

// checkTopic creates topic if it is missing, and tries everything that an owner does with it.
func (t *topicManager) checkTopic(ctx context.Context, topic *queueTopic) checkResult {
	if err := engine.CheckGroupAccess(ctx, t.router, GroupID(t.config.Group)); err != nil {
		return checkResult{err: fmt.Errorf("group %q: %w", GroupID(t.config.Group), err)}
	}
	_, ensureErr := ensureTopic(ctx, t.router, t.config.Group, topic.sourceTopic)
	err := t.refreshMetadata(ctx)
	t.mu.Lock()
	leader, hasLeader := t.leaders[record.TopicPartition{Topic: topic.name}]
	t.mu.Unlock()
	if err != nil || !hasLeader || leader.Broker < 0 {
		return checkResult{err: cmp.Or(ensureErr, err, error(kerr.LeaderNotAvailable))}
	}
	if _, err := engine.CheckTopicAccess(ctx, t.router, topic.name); err != nil {
		return checkResult{err: fmt.Errorf("reading: %w", err)}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := t.config.Publisher.Publish(ctx, buildMessage(record.TopicPartition{Topic: topic.name}, messageKey{}, nil)); err != nil {
		return checkResult{err: err}
	}
	return checkResult{err: cmp.Or(ensureErr, t.checkLeaders(topic)), isReadable: true}
}

// checkLeaders returns an error if a partition of topic has no leader.
func (t *topicManager) checkLeaders(topic *queueTopic) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for partition, leader := range t.leaders {
		if partition.Topic == topic.name && leader.Broker < 0 {
			return fmt.Errorf("partition %d: %w", partition.Partition, kerr.LeaderNotAvailable)
		}
	}
	return nil
}
