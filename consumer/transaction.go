package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/commitmeta"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

const (
	transactionalCommitInterval = 100 * time.Millisecond
	// lastTransactionTimeout keeps a failing output topic from blocking a rebalance.
	lastTransactionTimeout = 10 * time.Second
	// minTransactionalRefreshInterval limits the transactions of an idle member.
	minTransactionalRefreshInterval = 10 * time.Second
)

var errCheckpointTooLarge = errors.New("too many earlier records are unfinished for the commit metadata to list them")

// validateTransactional returns why c cannot be exactly once, if it is to be.
func (c Config) validateTransactional() (validationErrors []error) {
	if !c.Transactional {
		return nil
	}
	if _, isFranz := c.Engine.(engine.Franz); !isFranz {
		validationErrors = append(validationErrors, fmt.Errorf("setting Transactional is %w on the kafka-go engine, which has no "+
			"transactional producer: use the default engine, or package inbox for writes to SQL", listener.ErrUnsupported))
	}
	if !c.joinsGroup() {
		validationErrors = append(validationErrors, errors.New("setting Transactional needs Topics or Pattern: with Partitions, no group fences a zombie"))
	}
	if c.StartAt != nil {
		validationErrors = append(validationErrors, errors.New("setting Transactional excludes StartAt: only the committed offsets match the committed output"))
	}
	return validationErrors
}

// stagedOutputs is outputs in the order of their settlements, with the partition of each.
type stagedOutputs struct {
	outputs    []source.Output
	partitions []*partition
}

func (s *stagedOutputs) addOutput(output source.Output, p *partition) {
	s.outputs, s.partitions = append(s.outputs, output), append(s.partitions, p)
}

// StageOutput implements [source.TransactionalClaim].
func (c *claim) StageOutput(_ int, output source.Output) {
	c.settler.committer.transactions.staged.addOutput(output, c.partition)
}

// RequestCommit implements [source.TransactionalClaim].
func (c *claim) RequestCommit() { c.settler.committer.commitRequested.notify() }

// TransactionalID implements [source.TransactionalClaim].
func (c *claim) TransactionalID() string { return c.settler.committer.transactions.id }

// transactionCommitter makes each commit of a Transactional feed one transaction, with the outputs
// of the records that it covers. It repeats a transaction that was aborted. If outputs must be
// discarded, it rewinds their partitions to the group's offsets.
//
// A partition delivers nothing before it has a commit, so those offsets always exist.
type transactionCommitter struct {
	*environment
	committer  *committer
	lifecycle  *partitionLifecycle
	outputSink source.TransactionalSink
	id         string

	// The container's mutex guards it.
	staged stagedOutputs

	uncommittedCount int // finished records that no transaction has ended; mu guards it

	// committer.inFlightCommit guards these.
	transactor *producer.Transactor
	pending    stagedOutputs // taken from staged, and not committed
	spare      stagedOutputs // empty; the storage of the last transaction
}

// openTransactions is called before the feed's goroutines start.
func (f *feed) openTransactions(ctx context.Context, cluster engine.Cluster) error {
	id := producer.NewTransactionalID(f.config.Group, f.config.InstanceID)
	transactor, err := producer.NewTransactor(cluster.Logger, cluster.Options, id, f.config.Group)
	if err != nil {
		return err
	}
	f.committer.transactions = &transactionCommitter{
		environment: f.environment, committer: f.committer, lifecycle: f.rebalancer.lifecycle,
		outputSink: f.sink.(source.TransactionalSink), id: id, transactor: transactor,
	}
	return retryWithBackoff(ctx, transactor.EnsureEpoch)
}

// closeTransactor is called once the feed's goroutines have returned.
func (t *transactionCommitter) closeTransactor(ctx context.Context) {
	_ = t.committer.acquireCommitLock(context.WithoutCancel(ctx)) // a commit in flight has been cancelled
	defer t.committer.inFlightCommit.Release(1)
	t.transactor.Close(ctx)
}

// commitTransaction commits the progress of all partitions, and the refreshes older than refreshBefore.
func (t *transactionCommitter) commitTransaction(ctx context.Context, refreshBefore time.Time) error {
	c := t.committer
	if err := c.acquireCommitLock(ctx); err != nil {
		return err
	}
	defer c.inFlightCommit.Release(1)

	req := c.sender.newRequest() // before ownership is checked, as in commitEntries
	var entries []*commitEntry
	var stale []source.Output
	var finishedCount int
	t.outputSink.RunBetweenSettlements(func() {
		t.takeStaged()
		t.mu.Lock()
		defer t.mu.Unlock()
		stale, finishedCount = t.removeStale(), t.uncommittedCount
		partitions := slices.AppendSeq([]*partition{}, maps.Values(c.assignment.partitions))
		partitions = slices.DeleteFunc(partitions, (*partition).isDiscarded)
		entries = c.selectEntries(commitScope{partitions: partitions, refreshBefore: refreshBefore}, c.metadata.current)
	})
	t.discardOutputs(stale, errStaleOutput)

	err := t.sendTransaction(ctx, req, entries)
	if discarded, ok := errors.AsType[*source.DiscardError](err); ok {
		t.discardOutputs(t.removeDiscarded(discarded), discarded)
	} else if err == nil && len(t.pending.outputs) > 0 {
		t.outputSink.ReleaseOutputs(t.pending.outputs, nil)
		clear(t.pending.outputs)
		clear(t.pending.partitions)
		t.pending, t.spare = stagedOutputs{}, stagedOutputs{t.pending.outputs[:0], t.pending.partitions[:0]}
	}
	failEntries(entries, err)
	_ = c.recordResults(entries) // each has err
	if len(t.pending.outputs) == 0 {
		t.releaseRecords(finishedCount)
	}
	switch {
	case err != nil:
		t.sink.Count(monitor.Totals{CommitErrors: 1})
	case len(entries) > 0:
		t.sink.Count(monitor.Totals{Commits: 1})
	}
	return err
}

// limitDelivery returns how many of recordCount records may be delivered, so that no transaction
// has the output of more than MaxInFlight. The caller holds mu.
func (t *transactionCommitter) limitDelivery(recordCount int) int {
	freeCount := t.config.MaxInFlight - t.committer.delivery.inFlight.used - t.uncommittedCount
	if t.uncommittedCount == 0 || recordCount <= freeCount {
		return recordCount
	}
	if t.uncommittedCount >= t.config.MaxInFlight/4 {
		t.committer.commitRequested.notify()
	}
	return max(freeCount, 0)
}

// releaseRecords lets recordCount more records be delivered. It takes mu.
func (t *transactionCommitter) releaseRecords(recordCount int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.uncommittedCount -= recordCount
	for _, p := range t.committer.assignment.partitions {
		if p.queuedCount > 0 {
			t.committer.delivery.scheduleDelivery(p)
		}
	}
}

// takeStaged moves staged to pending. The caller holds the container's mutex.
func (t *transactionCommitter) takeStaged() {
	taken := t.staged
	if len(t.pending.outputs) == 0 {
		t.pending = taken
	} else {
		t.pending = stagedOutputs{append(t.pending.outputs, taken.outputs...), append(t.pending.partitions, taken.partitions...)}
	}
	t.staged, t.spare = t.spare, stagedOutputs{}
}

// sendTransaction commits entries and the pending outputs.
func (t *transactionCommitter) sendTransaction(ctx context.Context, member *kmsg.OffsetCommitRequest, entries []*commitEntry) error {
	if len(entries) == 0 {
		if len(t.pending.outputs) > 0 { // nothing would fence them
			return &source.DiscardError{Err: errSeek}
		}
		return nil
	}
	req, err := t.buildRequest(member, entries)
	if err == nil {
		err = t.commitWithTopicCheck(ctx, req, entries)
	}
	_, isDiscarded := errors.AsType[*source.DiscardError](err)
	switch {
	case isDiscarded:
	case isUnknownTopic(err), errors.Is(err, kerr.TopicAuthorizationFailed): // a deleted topic must not block the others
		t.committer.metadata.invalidateMetadata()
		t.discardUncommittable(entries)
	case errors.Is(err, errCheckpointTooLarge): // its outputs would stop the handlers that could shorten it
		t.discardUncommittable(entries)
	case errors.Is(err, kerr.OffsetMetadataTooLarge): // without it, finished records would be handled again
		t.sink.Fail(t.config.wrapError(fmt.Errorf("%w: %w (Transactional needs an offset.metadata.max.bytes of at least 4096)", listener.ErrConfig, err)))
		return fmt.Errorf("%w: %w", listener.ErrUnsupported, err) // which a revocation does not retry
	}
	return err
}

// commitWithTopicCheck runs checkTopics beside the first requests of the transaction, since
// offsets by name would apply to a recreated topic.
func (t *transactionCommitter) commitWithTopicCheck(ctx context.Context, req *kmsg.TxnOffsetCommitRequest, entries []*commitEntry) error {
	checkTopics := sync.OnceValue(func() error { return t.checkTopics(ctx, req, entries) })
	var checker sync.WaitGroup
	checker.Go(func() { _ = checkTopics() }) // the transaction takes its result
	defer checker.Wait()
	return t.transactor.CommitTransaction(ctx, req, t.pending.outputs, checkTopics)
}

// checkTopics fails the entries whose topics are deleted, recreated or not accessible. It
// returns nil only if it has found the topics of all, which req lists.
func (t *transactionCommitter) checkTopics(ctx context.Context, req *kmsg.TxnOffsetCommitRequest, entries []*commitEntry) (err error) {
	names := make([]string, len(req.Topics))
	for i := range req.Topics {
		names[i] = req.Topics[i].Topic
	}
	metadata, err := kafka.FetchMetadata(ctx, t.committer.client.router, names...)
	if err != nil {
		return fmt.Errorf("fetching topic metadata: %w", err)
	}
	for _, entry := range entries {
		topic, topicErr := metadata.FindTopic(entry.partition.Topic)
		isRecreated, _ := kafka.CompareTopicIDs(entry.topicID, topic.TopicID)
		switch {
		case isRecreated || isUnknownTopic(topicErr) || topicErr != nil && !kerr.IsRetriable(topicErr):
			entry.err = kerr.UnknownTopicID
			err = fmt.Errorf("%s: %w", entry.partition.TopicPartition, entry.err)
		case topicErr != nil && err == nil:
			err = fmt.Errorf("%s: %w", entry.partition.TopicPartition, topicErr)
		}
	}
	return err
}

// buildRequest returns an error unless the request says all that entries do.
func (t *transactionCommitter) buildRequest(member *kmsg.OffsetCommitRequest, entries []*commitEntry) (*kmsg.TxnOffsetCommitRequest, error) {
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.MemberID, req.Generation, req.InstanceID = member.MemberID, member.Generation, member.InstanceID
	topicIndexes := map[string]int{}
	for _, entry := range entries {
		tp := entry.partition.TopicPartition
		if entry.err != nil {
			return nil, fmt.Errorf("%s: %w", tp, entry.err)
		}
		metadata, encoded := entry.marker.EncodeWith(entry.checkpoint, t.config.subscriptionTag)
		if !encoded.Equal(entry.checkpoint) { // crash scores give way
			entry.marker = commitmeta.Marker{StartCount: entry.marker.StartCount}
			metadata, encoded = entry.marker.EncodeWith(entry.checkpoint, t.config.subscriptionTag)
		}
		if !encoded.Equal(entry.checkpoint) {
			entry.err = errCheckpointTooLarge
			return nil, fmt.Errorf("%s: %w", tp, entry.err)
		}
		if _, isListed := topicIndexes[tp.Topic]; !isListed {
			topicIndexes[tp.Topic] = len(req.Topics)
			req.Topics = append(req.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: tp.Topic})
		}
		topic := &req.Topics[topicIndexes[tp.Topic]]
		topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
			Partition: tp.Partition, Offset: entry.Offset(), LeaderEpoch: entry.leaderEpoch, Metadata: &metadata,
		})
	}
	return req, nil
}
