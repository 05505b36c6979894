package consumer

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
	"golang.org/x/sync/semaphore"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/listener"
)

const (
	// maxCommitRefreshInterval is the time between commits of an unchanged offset,
	// which would otherwise expire. offsets.retention.minutes is at least 1.
	maxCommitRefreshInterval = 20 * time.Second

	// lastRefreshTimeout bounds the refresh at shutdown, which stores no progress.
	lastRefreshTimeout = 2 * time.Second
)

// commitState is the part of a partition that committer owns. A refresh is a
// commit that repeats stored.
type commitState struct {
	commitLease

	stored        checkpoint // the last commit known to have succeeded
	isUncertain   bool       // the broker may hold another, so the checkpoint is sent even if unchanged
	refreshFailed bool       // a refresh may still reach the broker
	refreshedAt   time.Time  // when this member last stored a commit or skipped a refresh
	commitEpoch   int32      // no finished record has a higher leader epoch; -1 if unknown
}

func (s *commitState) recordFailure(isRefresh bool) {
	s.isUncertain = s.isUncertain || !isRefresh
	s.refreshFailed = s.refreshFailed || isRefresh
}

// recordSuccess notes that the broker has stored committed. A request that failed
// may still reach the broker after it, so the first changed checkpoint after a
// failure stays uncertain, and is sent twice.
func (s *commitState) recordSuccess(committed checkpoint, now time.Time) {
	hasChanged := !committed.Equal(s.stored)
	s.isUncertain = hasChanged && (s.isUncertain || s.refreshFailed)
	s.refreshFailed = s.refreshFailed && !hasChanged
	s.stored, s.refreshedAt = committed, now
}

// commitResult is the outcome of one commit. failed is set before done is closed.
type commitResult struct {
	done   chan struct{}
	failed map[*partition]error
}

func newCommitResult() *commitResult {
	return &commitResult{done: make(chan struct{}), failed: map[*partition]error{}}
}

// commitScope selects what to commit.
type commitScope struct {
	partitions    []*partition // nil for all that are owned
	refreshBefore time.Time    // a commit that is older is sent again
	refreshOnly   bool         // progress waits for its own commit
}

// committer decides what to commit and when. Its methods take mu unless they say otherwise.
type committer struct {
	*environment
	client          *groupClient
	metadata        *metadataCache
	assignment      *assignment
	delivery        *deliveryQueue
	commitRequested signal
	transactions    *transactionCommitter // nil unless Config.Transactional; set before the goroutines start

	inFlightCommit *semaphore.Weighted // a cancellable mutex, held during a commit; guards sender
	sender         commitSender

	nextResult *commitResult // of the next commit to end
	pacer      commitPacer
}

func newCommitter(env *environment, client *groupClient, metadata *metadataCache, assignment *assignment, delivery *deliveryQueue, commitRequested signal) *committer {
	return &committer{
		environment: env, client: client, metadata: metadata, assignment: assignment, delivery: delivery, commitRequested: commitRequested,
		inFlightCommit: semaphore.NewWeighted(1), nextResult: newCommitResult(),
		pacer:  commitPacer{interval: env.config.CommitInterval, isTransactional: env.config.Transactional},
		sender: commitSender{environment: env, client: client, metadata: metadata},
	}
}

// runCommitLoop commits every CommitInterval and on request, and refreshes idle commits.
func (c *committer) runCommitLoop() {
	commitTicker := time.NewTicker(c.config.CommitInterval)
	defer commitTicker.Stop()
	refreshInterval := min(maxCommitRefreshInterval, 10*min(c.config.CommitInterval, maxCommitRefreshInterval))
	if c.transactions != nil {
		refreshInterval = max(refreshInterval, minTransactionalRefreshInterval)
	}
	refreshTicker := time.NewTicker(refreshInterval)
	defer refreshTicker.Stop()
	var retryTimer <-chan time.Time
	scope := commitScope{refreshBefore: time.Now()}
	for failureCount := 0; ; {
		scope.refreshOnly = false
		select {
		case <-c.openCtx.Done():
			return
		case <-refreshTicker.C:
			scope = commitScope{refreshBefore: time.Now().Add(-refreshInterval / 2), refreshOnly: true}
		case <-commitTicker.C:
		case <-c.commitRequested:
		case <-retryTimer:
		}
		err := c.commitCheckpoints(c.openCtx, scope)
		if err == nil {
			failureCount, retryTimer = 0, nil
		} else {
			failureCount++
			retryTimer = time.After(retry.Backoff(failureCount))
		}
		isProblem := failureCount >= failureReportThreshold && !isRebalancing(err) || errors.Is(err, context.DeadlineExceeded)
		if c.openCtx.Err() == nil && (err == nil || isProblem) {
			c.reportProblem(monitor.CommitsFailing, "", kafka.ClassifyError(err))
		}
	}
}

// commitRevoked makes the last commit of partitions, and retries until ctx is
// done. At shutdown it also refreshes their unchanged commits.
func (c *committer) commitRevoked(ctx context.Context, partitions []*partition) error {
	if c.transactions != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lastTransactionTimeout)
		defer cancel()
	}
	startedAt, attemptCount := time.Now(), 0
	var lastErr error
	err := retry.Do(ctx, retry.Policy{IsPermanent: func(err error) bool {
		lastErr = err
		isTopicDeleted := isUnknownTopic(err) && attemptCount >= failureReportThreshold
		return isTopicDeleted || toPermanentError(err) != nil || kafka.IsAny(err, kerr.UnknownMemberID, errEvicted)
	}}, func(ctx context.Context) error {
		attemptCount++
		return c.commitCheckpoints(ctx, commitScope{partitions: partitions})
	})
	if err != nil {
		return kafka.ClassifyError(err)
	}
	c.mu.Lock()
	isClosing, isDiscarded := c.assignment.isClosing, slices.ContainsFunc(partitions, (*partition).isDiscarded)
	c.mu.Unlock()
	if isDiscarded { // so the commit that succeeded has omitted it
		return errors.Join(errOutputDiscarded, kafka.ClassifyError(lastErr))
	}
	if isClosing {
		ctx, cancel := context.WithTimeout(ctx, lastRefreshTimeout)
		defer cancel()
		if err := c.commitCheckpoints(ctx, commitScope{partitions: partitions, refreshBefore: startedAt, refreshOnly: true}); err != nil {
			c.sink.Logger().Info("could not refresh the committed offsets at shutdown", zap.Error(err))
		}
	}
	return nil
}

// commitCheckpoints stores the checkpoints in scope that have changed or are due for a refresh.
func (c *committer) commitCheckpoints(ctx context.Context, scope commitScope) error {
	if c.transactions != nil {
		return c.transactions.commitTransaction(ctx, scope.refreshBefore)
	}
	return c.commitEntries(ctx, func(metadata topicMetadata) []*commitEntry { return c.selectEntries(scope, metadata) })
}

// selectEntries returns the entries of commitCheckpoints. The caller holds mu.
func (c *committer) selectEntries(scope commitScope, metadata topicMetadata) (entries []*commitEntry) {
	partitions, now := scope.partitions, time.Now()
	c.pacer.selectedAt = now
	if partitions == nil {
		partitions = slices.Collect(maps.Values(c.assignment.partitions))
	}
	for _, p := range partitions {
		if !p.isInitialized {
			continue
		}
		_, topicExists := metadata.topics[p.Topic]
		current := p.buildCheckpoint()
		if p.endRecoveryIfDue(now) {
			c.delivery.scheduleDelivery(p)
		}
		switch marker := p.buildMarker(current, now); {
		case p.isUncertain, !scope.refreshOnly && (!current.Equal(p.stored) || p.needsRenewal || p.needsMarkerCommit(marker)):
			entry := newCommitEntry(p, current, metadata)
			entry.markerCommit = p.beginMarkerCommit(marker)
			entries = append(entries, entry)
		case topicExists && !p.isRemoved && p.stored.Offset() >= 0 && p.refreshedAt.Before(scope.refreshBefore):
			entry := newCommitEntry(p, p.stored, metadata)
			entry.isRefresh, entry.marker = true, p.storedMarker
			entries = append(entries, entry)
		}
	}
	return entries
}

// commitStartOffsets commits positions, which are offsets in the topics as they
// were at Open. Other members may own the partitions.
func (c *committer) commitStartOffsets(ctx context.Context, positions map[topicPartition]Position) error {
	return c.commitEntries(ctx, func(metadata topicMetadata) (entries []*commitEntry) {
		for tp, position := range positions {
			placeholder := newPartition(tp)
			placeholder.topicID, placeholder.isHalted = c.metadata.initial.topics[tp.Topic].ID, true
			entries = append(entries, newCommitEntry(placeholder, checkpoint{UpperBound: position.value}, metadata))
		}
		return entries
	})
}

// commitEntries commits the result of selectEntries, which it calls with mu held.
// Commits are serialized, each with the latest checkpoints, so none goes backwards.
func (c *committer) commitEntries(ctx context.Context, selectEntries func(topicMetadata) []*commitEntry) error {
	if !c.config.commitsOffsets() {
		return nil
	}
	if err := c.acquireCommitLock(ctx); err != nil {
		return err
	}
	defer c.inFlightCommit.Release(1)

	// The member's identity is read before ownership is checked. If a partition
	// moves after the check, the broker rejects the identity.
	req := c.sender.newRequest()
	c.mu.Lock()
	entries := selectEntries(c.metadata.current)
	c.mu.Unlock()

	entries, lookupErr := c.filterRefreshes(ctx, entries)
	c.sender.sendCommit(ctx, req, entries)
	err := cmp.Or(c.recordResults(entries), lookupErr)
	if err != nil {
		c.sink.Count(monitor.Totals{CommitErrors: 1})
	} else if len(entries) > 0 {
		c.sink.Count(monitor.Totals{Commits: 1})
	}
	return err
}

// acquireCommitLock takes inFlightCommit. Acquire alone would fail once ctx is done, even with nothing to commit.
func (c *committer) acquireCommitLock(ctx context.Context) error {
	if c.inFlightCommit.TryAcquire(1) {
		return nil
	}
	return c.inFlightCommit.Acquire(ctx, 1)
}

// filterRefreshes returns entries without the refreshes that could overwrite
// another client's commit, such as a reset. No generation fences a member that
// joins no group, so it compares the stored commits with its own. The error is
// that of the lookup, and the returned entries are valid even with it.
func (c *committer) filterRefreshes(ctx context.Context, entries []*commitEntry) ([]*commitEntry, error) {
	var refreshed []*partition
	for _, entry := range entries {
		if entry.isRefresh && !c.config.joinsGroup() {
			refreshed = append(refreshed, entry.partition)
		}
	}
	if len(refreshed) == 0 {
		return entries, nil
	}
	failed := partitionErrors{}
	commits, err := c.client.fetchCommits(ctx, collectNames(refreshed), failed)
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(entries, func(entry *commitEntry) bool {
		p := entry.partition
		commit, exists := commits[p.TopicPartition]
		if entry.isRefresh && exists && !commit.Equal(entry.checkpoint) {
			p.refreshedAt = time.Now()
			return true
		}
		return failed[p.TopicPartition] != nil
	}), cmp.Or(err, failed.firstError())
}

// recordResults updates the partitions of entries, wakes those that wait for them, and
// returns the error of one entry that failed.
func (c *committer) recordResults(entries []*commitEntry) (err error) {
	now := time.Now()
	c.mu.Lock()
	result := c.nextResult
	c.nextResult = newCommitResult()
	storedCount := 0
	for _, entry := range entries {
		p := entry.partition
		if p.endMarkerCommit(entry.markerCommit, entry.err == nil) {
			c.delivery.scheduleDelivery(p)
		}
		if entry.err != nil {
			p.recordFailure(entry.isRefresh)
			result.failed[p] = entry.err
			if err == nil || isUnknownTopic(err) { // a deleted topic must not end the retries of others
				err = fmt.Errorf("committing %s@%d: %w", p.TopicPartition, entry.Offset(), entry.err)
			}
			continue
		}
		p.recordSuccess(entry.checkpoint, now)
		p.committedTotal = max(p.committedTotal, entry.finishedTotal) // a refresh has none
		storedCount++
		if c.config.CommitEachRecord {
			c.delivery.scheduleDelivery(p)
		}
	}
	if storedCount > 0 {
		c.renewLeases(c.pacer.recordCommit(storedCount, now))
	}
	c.mu.Unlock()
	close(result.done)
	for _, entry := range entries {
		for _, done := range entry.waiters {
			done()
		}
	}
	return err
}

// renewLeases applies to every partition, since the broker checks the member. The caller holds mu.
func (c *committer) renewLeases(endsAt time.Time) {
	for _, p := range c.assignment.partitions {
		if p.renewLease(endsAt) {
			c.delivery.scheduleDelivery(p)
		}
	}
}

// waitForCommit requests a commit, and waits for one that covers b.records[index].
func (c *committer) waitForCommit(ctx context.Context, p *partition, b *trackedBatch, index int) error {
	if !c.config.commitsOffsets() {
		return fmt.Errorf("%w: this consumer commits nothing", listener.ErrUnsupported)
	}
	for isRequested := false; ; isRequested = true {
		c.mu.Lock()
		isFinished, result := b.isFinished(index), c.nextResult
		isCovered, isRemoved := p.stored.Covers(b.records[index].Offset), p.isRemoved
		c.mu.Unlock()
		switch {
		case isFinished && isCovered:
			return nil
		case isRemoved || !isFinished:
			return ack.ErrLost
		case !isRequested: // a commit that includes the record follows any that is in flight
			c.commitRequested.notify()
		}
		select {
		case <-result.done:
		case <-c.openCtx.Done():
			return ack.ErrLost
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := toPermanentError(result.failed[p]); err != nil {
			return err
		}
	}
}
