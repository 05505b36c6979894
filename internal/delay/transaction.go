package delay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

const transactionInterval = 100 * time.Millisecond

var errReassigned = &source.DiscardError{Err: errors.New("a partition of the delay queue has moved")}

// loadBarrier is an offset up to which a new owner reads before it delivers. No transaction of an
// earlier owner can commit a tombstone at or after it.
type loadBarrier struct {
	assignmentID uint64
	offset       int64
}

// transactionCommitter deletes finished entries in transactions with their outputs. Each also
// commits an offset of their partitions in the queue's group, only for its effects: the
// member's generation fences the transaction, and a new owner can wait for its end.
type transactionCommitter struct {
	*environment
	id              string
	commitRequested signal

	// memberCtx keeps the member in its group during a drain, whose outputs it must commit.
	memberCtx       context.Context
	cancelMemberCtx context.CancelFunc

	// environment.mu guards these.
	groupConn engine.Conn
	barriers  map[record.TopicPartition]loadBarrier
	scores    crashScores

	// The container's mutex guards it.
	staged finishedEntries

	commitLock *semaphore.Weighted // guards the fields below
	transactor *producer.Transactor
	pending    finishedEntries // taken from staged, and not committed
	// discardedCount is the entries of owned partitions that were discarded after Stop.
	discardedCount int
}

// newTransactionCommitter returns nil unless the queue is transactional.
func newTransactionCommitter(env *environment) *transactionCommitter {
	if !env.config.IsTransactional {
		return nil
	}
	env.index.holds.maxCount = env.config.MaxInFlight
	t := &transactionCommitter{
		environment: env, id: producer.NewTransactionalID(GroupID(env.config.Group), ""),
		barriers: map[record.TopicPartition]loadBarrier{}, commitLock: semaphore.NewWeighted(1), commitRequested: newSignal(),
		scores: crashScores{openedAt: time.Now(), byPartition: map[record.TopicPartition]*partitionScores{}},
	}
	t.memberCtx, t.cancelMemberCtx = context.WithCancel(env.openCtx)
	return t
}

// BuildEntryMessage implements [source.TransactionalDelayFeed].
func (f *feed) BuildEntryMessage(entry *source.DelayEntry, done func(record.Message, error)) {
	message := new(record.Message)
	f.submitPut(&put{entry: entry, builtMessage: message, done: func(_ source.Claim, err error) { done(*message, err) }})
}

// newClaim returns the claim of a chunk whose entries have states. It takes mu.
func (e *environment) newClaim(holds []*hold, states []source.DelayState) source.Claim {
	plain := &claim{e, holds}
	if e.transactions == nil {
		return plain
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.transactions.scores.hasSuspect(holds, states) {
		return suspectClaim{transactionalClaim{plain}}
	}
	return transactionalClaim{plain}
}

// transactionalClaim is a [source.TransactionalClaim].
type transactionalClaim struct{ *claim }

func (c transactionalClaim) TransactionalID() string { return c.transactions.id }

func (c transactionalClaim) StageOutput(i int, output source.Output) {
	c.transactions.staged.addOutput(output, c.holds[i])
}

func (c transactionalClaim) RequestCommit() { c.transactions.commitRequested.notify() }

func (c transactionalClaim) Settle(from, to int, outcome ack.Outcome) {
	if outcome == ack.Release {
		c.claim.Settle(from, to, outcome)
	} else {
		c.transactions.staged.holds = append(c.transactions.staged.holds, c.holds[from:to]...)
	}
}

func (c transactionalClaim) Confirm(ctx context.Context, i int) error {
	err := c.claim.Confirm(ctx, i)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && c.holds[i].isAborted {
		return ack.ErrLost
	}
	return err
}

// hasPassedBarrier reports whether p may count as loaded. It may be called on nil. The caller holds mu.
func (t *transactionCommitter) hasPassedBarrier(p *partition) bool {
	return t == nil || t.barriers[p.name].assignmentID == p.assignmentID && p.nextOffset >= t.barriers[p.name].offset
}

func (t *transactionCommitter) runCommitLoop() {
	var failingSince time.Time
	for failureCount, wait := 0, transactionInterval; t.commitRequested.waitForSignal(t.openCtx, time.After(wait)); {
		err := t.commitFinished(t.openCtx)
		switch {
		case err == nil && failureCount > 0:
			failureCount, wait = 0, transactionInterval
			t.reportFailure("transactions", nil)
		case err != nil:
			if failureCount == 0 {
				failingSince = time.Now()
			}
			failureCount++
			wait = max(transactionInterval, retry.Backoff(failureCount))
			if time.Since(failingSince) >= failureReportDelay {
				t.reportFailure("transactions", kafka.ClassifyError(err))
			}
		}
	}
	_ = t.commitLock.Acquire(context.Background(), 1) // it is never released, and other callers' contexts have ended
	if t.transactor != nil {
		t.transactor.Close(t.openCtx)
	}
}

// flushFinished retries commitFinished briefly, before partitions move.
func (t *transactionCommitter) flushFinished(ctx context.Context) {
	_ = retry.Do(ctx, retry.Policy{MaxAttempts: 3, Timeout: closeTimeout}, t.commitFinished) // the next owner repeats what fails
}

// setGroupConn takes mu. It may be called on nil.
func (t *transactionCommitter) setGroupConn(conn engine.Conn) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.groupConn = conn
	}
}

// commitFinished commits one transaction if an entry is finished, and sets the missing barriers.
func (t *transactionCommitter) commitFinished(ctx context.Context) (err error) {
	if err := t.commitLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.commitLock.Release(1)
	t.mu.Lock()
	conn := t.groupConn
	t.mu.Unlock()
	if conn == nil {
		return nil
	}
	if t.transactor == nil {
		if t.transactor, err = producer.NewTransactor(t.config.Cluster.Logger, t.config.Cluster.Options, t.id, GroupID(t.config.Group)); err != nil {
			return err
		}
	}
	return errors.Join(t.commitTransaction(ctx, conn), t.setBarriers(ctx))
}

func (t *transactionCommitter) commitTransaction(ctx context.Context, conn engine.Conn) error {
	var waiters []scoreWaiter
	t.getOutputSink().RunBetweenSettlements(func() {
		t.takeStaged()
		t.mu.Lock()
		defer t.mu.Unlock()
		waiters, t.scores.waiters = t.scores.waiters, nil
	})
	defer func() {
		for _, waiter := range waiters {
			waiter.done()
		}
	}()
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.MemberID, req.Generation = conn.Member() // before ownership is checked
	tombstones, unowned := t.addPartitions(req, waiters)
	for len(unowned) > 0 {
		t.discardHolds(unowned, errReassigned, false)
		tombstones, unowned = t.addPartitions(req, waiters)
	}
	if len(req.Topics) == 0 {
		return nil
	}
	err := t.transactor.CommitTransaction(ctx, req, append(slices.Clip(t.pending.outputs), source.Output{Messages: tombstones}), nil)
	discarded, isDiscarded := errors.AsType[*source.DiscardError](err)
	switch {
	case err == nil:
		t.getOutputSink().ReleaseOutputs(t.pending.outputs, nil)
		t.updateIndex(func(now time.Time) { t.index.confirmHolds(t.pending.holds, now) })
		t.pending = finishedEntries{}
		return nil
	case isDiscarded:
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		discarded = &source.DiscardError{Err: err}
	default:
		return err
	}
	count := t.discardHolds(t.pending.listAffected(discarded), discarded, isDiscarded && len(discarded.Refusals) == 0)
	if t.fetchCtx.Err() != nil {
		t.discardedCount += count
	}
	return err
}

func (t *transactionCommitter) getOutputSink() source.TransactionalSink {
	return t.sink.(source.TransactionalSink)
}

// takeStaged moves staged to pending. The caller holds commitLock and the container's mutex.
func (t *transactionCommitter) takeStaged() {
	p, s := t.pending, t.staged
	t.pending = finishedEntries{append(p.holds, s.holds...), append(p.outputs, s.outputs...), append(p.outputHolds, s.outputHolds...)}
	t.staged = finishedEntries{}
}

// discardHolds aborts holds, which are pending, and the rest of their batches. It returns their number.
func (t *transactionCommitter) discardHolds(holds []*hold, cause *source.DiscardError, mayHaveCommitted bool) int {
	removed := t.pending.removeHolds(holds)
	t.getOutputSink().ReleaseOutputs(removed.outputs, cause)
	t.updateIndex(func(now time.Time) { t.index.abortHolds(removed.holds, mayHaveCommitted, now) })
	return len(removed.holds)
}

// countUncommitted returns how many finished entries the shutdown has not deleted. It may
// be called on nil, and only after runCommitLoop has returned.
func (t *transactionCommitter) countUncommitted() int {
	if t == nil {
		return 0
	}
	t.getOutputSink().RunBetweenSettlements(t.takeStaged)
	return len(t.pending.holds) + t.discardedCount
}

// addPartitions adds to req the partitions of the holds and those of waiters that are still owned,
// and returns the tombstones of the holds. If some holds are unowned, it returns only those. It takes mu.
func (t *transactionCommitter) addPartitions(req *kmsg.TxnOffsetCommitRequest, waiters []scoreWaiter) (tombstones []record.Message, unowned []*hold) {
	t.mu.Lock()
	defer t.mu.Unlock()
	partitions := map[*partition]bool{}
	addPartition := func(h *hold) (isOwned bool) {
		p := t.index.partitions[h.queue]
		if isOwned = p != nil && p.assignmentID == h.assignmentID; isOwned {
			partitions[p] = true
		}
		return isOwned
	}
	for _, h := range t.pending.holds {
		if !addPartition(h) {
			unowned = append(unowned, h)
		}
	}
	if len(unowned) > 0 {
		return nil, unowned
	}
	for _, h := range t.pending.holds {
		delete(t.scores.findScores(h), h.offset)
		tombstones = append(tombstones, buildMessage(h.queue, messageKey{h.id(), entryKey}, nil))
	}
	for _, waiter := range waiters {
		addPartition(waiter.hold)
	}
	byTopic := map[string][]kmsg.TxnOffsetCommitRequestTopicPartition{}
	for p := range partitions {
		byTopic[p.name.Topic] = append(byTopic[p.name.Topic], kmsg.TxnOffsetCommitRequestTopicPartition{
			Partition: p.name.Partition, Offset: p.nextOffset, LeaderEpoch: -1, Metadata: new(t.scores.encodeMetadata(p)),
		})
	}
	for topic, offsets := range byTopic {
		req.Topics = append(req.Topics, kmsg.TxnOffsetCommitRequestTopic{Topic: topic, Partitions: offsets})
	}
	return tombstones, nil
}

// setBarriers gives a barrier to each owned partition that is in no open transaction of the group.
func (t *transactionCommitter) setBarriers(ctx context.Context) error {
	var names []record.TopicPartition
	assignmentIDs := map[record.TopicPartition]uint64{}
	t.mu.Lock()
	router, leaders := t.router, t.leaders
	for name, p := range t.index.partitions {
		if p.assignmentID != 0 && t.barriers[name].assignmentID != p.assignmentID {
			names, assignmentIDs[name] = append(names, name), p.assignmentID
		}
	}
	t.mu.Unlock()
	if len(names) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stable, err := t.transactor.FetchStableMetadata(ctx, names)
	if err != nil {
		return fmt.Errorf("waiting for the transactions of earlier owners: %w", err)
	}
	timestamps := map[record.TopicPartition]int64{}
	for name := range stable {
		timestamps[name] = kafka.LatestTimestamp
	}
	// The last stable offset would not do: another producer's open transaction may precede a tombstone.
	ends := router.ListOffsets(ctx, leaders, kafka.ReadUncommitted, timestamps)
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, offset := range ends.Values {
		t.barriers[name] = loadBarrier{assignmentIDs[name], offset}
		t.scores.inheritScores(name, assignmentIDs[name], stable[name])
	}
	if len(ends.Errors) > 0 {
		t.wakeManager.notify()
	}
	return ends.Err()
}

// confirmHolds ends holds, whose tombstones are committed.
func (x *index) confirmHolds(holds []*hold, now time.Time) {
	for _, h := range holds {
		if p := x.partitions[h.queue]; p != nil && !h.isDeleted {
			p.deleteEntry(h.id(), now)
		}
		h.isDeleted = true // so it needs no write
		x.settleHold(h, ack.Accept, now)
	}
}

// abortHolds makes the entries of holds due again. If their transaction mayHaveCommitted, their
// partitions first wait for a new barrier.
func (x *index) abortHolds(holds []*hold, mayHaveCommitted bool, now time.Time) {
	for _, h := range holds {
		if p := x.partitions[h.queue]; mayHaveCommitted && p != nil && p.assignmentID == h.assignmentID {
			p.suspendEntries()
			x.lastAssignmentID++
			p.assignmentID = x.lastAssignmentID
		}
		h.isAborted = true
		x.settleHold(h, ack.Release, now)
	}
}
