package dispatch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/staging"
)

const (
	// The range of the limit on uncommitted output, at which no more handlers start.
	minStagedBytes, maxStagedBytes = 64 << 10, 32 << 20
	// stagedMessageOverhead is what a staged message costs beyond its content, in bytes.
	stagedMessageOverhead = 256
	// refusalRetention bounds the memory of refusals whose records have moved to another member.
	refusalRetention = 10 * time.Minute
)

// refusalHistory is what earlier transactions have shown about one record. The record
// runs alone, so that a refusal of a batch's message is traced to its record.
type refusalHistory struct {
	refusals  []staging.Refusal
	updatedAt time.Time
}

// stager passes the messages of attempts, dead letters, retries and delay entries to the
// feeds, together with the outcomes of their records. It is nil unless the listener has
// Kafka transactions. The container's mutex guards it.
type stager struct {
	transactions *source.Transactions
	lock         *runLock

	stagedBytes, byteLimit int
	lastBatchID            uint64
	retained               map[*task][]record.Message // they are staged if their task is accepted or rejected
	histories              map[record.Position]refusalHistory
}

func newStager(transactions *source.Transactions, lock *runLock) *stager {
	if transactions == nil {
		return nil
	}
	return &stager{
		transactions: transactions, lock: lock, byteLimit: maxStagedBytes,
		retained: map[*task][]record.Message{}, histories: map[record.Position]refusalHistory{},
	}
}

// isFull may be called on nil.
func (s *stager) isFull() bool { return s != nil && s.stagedBytes >= s.byteLimit }

func getTransactionalClaim(t *task) source.TransactionalClaim {
	return t.Group.Claim.(source.TransactionalClaim)
}

func (s *stager) findHistory(t *task) (history refusalHistory, exists bool) {
	if len(s.histories) > 0 {
		history, exists = s.histories[record.PositionOf(t.Record())]
	}
	return history, exists
}

// limitBatch returns the first of tasks that one transaction can commit: those of one feed.
func (s *stager) limitBatch(tasks []*task) []*task {
	for i, t := range tasks {
		_, mustRunAlone := s.findHistory(t)
		isOtherFeed := i > 0 && t.Group != tasks[i-1].Group && getTransactionalClaim(t).TransactionalID() != getTransactionalClaim(tasks[0]).TransactionalID()
		if mustRunAlone || isOtherFeed {
			count := max(i, 1)
			clear(tasks[count:])
			return tasks[:count]
		}
	}
	return tasks
}

// attachBuffers gives each call of u a buffer.
func (s *stager) attachBuffers(u *workUnit) {
	buffers := make([]staging.Buffer, len(u.calls))
	u.calls[0].buffers = buffers
	for i := range buffers {
		history, _ := s.findHistory(u.tasks[i])
		u.calls[i].index, buffers[i].Transactions, buffers[i].Refusals = int32(i), s.transactions, history.refusals
	}
}

func (c *callContext) getBuffer() *staging.Buffer { return &c.buffers[c.index] }

// stageCalls is for tasks that are about to be accepted, and that calls have handled, one each.
func (s *stager) stageCalls(tasks []*task, calls []callContext) {
	for i, t := range tasks {
		if messages := calls[i].getBuffer().TakeMessages(); len(messages) > 0 {
			s.stageOutput(t, messages, 0)
		}
	}
}

func (s *stager) stageOutput(t *task, messages []record.Message, batchID uint64) {
	if retained, exists := s.retained[t]; exists {
		messages = append(retained, messages...)
		delete(s.retained, t)
	}
	output := source.Output{Position: record.PositionOf(t.Record()), Messages: messages, BatchID: batchID}
	for i := range messages {
		output.ByteCount += staging.MeasureContent(&messages[i]) + stagedMessageOverhead
	}
	s.stagedBytes += output.ByteCount
	claim := getTransactionalClaim(t)
	claim.StageOutput(int(t.Index), output)
	if s.stagedBytes >= s.byteLimit/4 { // so that handlers run during the transaction
		claim.RequestCommit()
	}
}

func (s *stager) retainMessages(t *task, messages ...record.Message) {
	if len(messages) > 0 {
		s.retained[t] = append(s.retained[t], messages...)
	}
}

// observeOutcome is for t, which is being settled. A record with a history gets an output in
// any case, whose commit ends that history.
func (s *stager) observeOutcome(t *task, outcome ack.Outcome) {
	_, hasHistory := s.findHistory(t)
	switch {
	case outcome == ack.Release:
		delete(s.retained, t)
	case hasHistory || s.retained[t] != nil:
		s.stageOutput(t, nil, 0)
	}
}

// endCall takes the messages of the current call of u, which has ended with err. It
// reports whether the call is void, and its tasks are to be requeued.
func (s *stager) endCall(u *workUnit, err error, isBatch bool) (isVoid bool) {
	tasks := u.current
	if len(tasks) == 0 || err == nil && !isBatch && !u.isInterrupted { // stageCalls follows an acceptance
		return false
	}
	buffer := u.calls[u.currentIndex].getBuffer()
	messages := buffer.TakeMessages()
	switch isPartial := len(tasks) > 1 && buffer.HasPartialBatch(); {
	case u.isInterrupted || len(messages) == 0 && !isPartial:
	case err == nil && !isPartial:
		s.lastBatchID++
		for _, t := range tasks {
			s.stageOutput(t, messages, s.lastBatchID)
			messages = nil
		}
	case len(tasks) > 1:
		return isolateFailures(tasks, err)
	case isSnooze(err) && tasks[0].Stage() == scheduler.Active: // a snooze is no failure
		s.retainMessages(tasks[0], messages...)
	}
	return false
}

// isolateFailures is for a batch whose messages are dropped, and whose result is err. If
// that would settle some of tasks, it makes those that have failed run alone, and returns true.
func isolateFailures(tasks []*task, err error) bool {
	var named map[failure.Position]error
	if err != nil {
		named, _ = failure.AttributeErrors(err, tasks, getPosition)
		if len(named) == 0 && !isSnooze(err) {
			return false
		}
	}
	failed := slices.DeleteFunc(slices.Clone(tasks), func(t *task) bool {
		err := named[getPosition(t)]
		return err == nil || errors.Is(err, failure.ErrNotReached)
	})
	if len(failed) == 0 {
		failed = tasks
	}
	for _, t := range failed {
		t.BatchLimit = 1
	}
	return true
}

// stageWrite is Writer.Write for the transaction of w's task. Its caller does not hold the mutex.
func (s *stager) stageWrite(ctx context.Context, writer *deadletter.Writer, w *taskWrite) error {
	s.lock.mu.Lock()
	history, _ := s.findHistory(w.task)
	s.lock.mu.Unlock()
	buffer := &staging.Buffer{Transactions: s.transactions, Refusals: history.refusals}
	err := writer.Write(staging.WithBuffer(ctx, buffer), &w.write)
	s.lock.mu.Lock()
	defer s.lock.mu.Unlock()
	if err == nil && !w.IsCancelled() {
		s.retainMessages(w.task, buffer.TakeMessages()...)
	}
	return err
}

// stageEntry is delayMover.putEntry for the transaction of t, which is Writing.
func (s *stager) stageEntry(m *delayMover, t *task, entry *source.DelayEntry) {
	m.feed.(source.TransactionalDelayFeed).BuildEntryMessage(entry, func(message record.Message, err error) {
		s.lock.Lock()
		defer s.lock.Unlock()
		if history, exists := s.findHistory(t); exists && err == nil {
			err = staging.FindRefusal(history.refusals, &message)
		}
		m.observeResult(t, err)
		switch {
		case t.Stage() != scheduler.Writing: // a drain has released it
		case err == nil:
			s.retainMessages(t, message)
			m.settleMoved(t, entry.Reason, entry.Due)
		default:
			m.waitInPlace(t, entry.Reason, entry.Due)
		}
	})
}

func (s *stager) releaseOutputs(outputs []source.Output, discarded *source.DiscardError) {
	byteCount := 0
	for i := range outputs {
		byteCount += outputs[i].ByteCount
		if discarded == nil && len(s.histories) > 0 {
			delete(s.histories, outputs[i].Position)
		}
	}
	s.stagedBytes -= byteCount
	if discarded == nil {
		s.byteLimit = min(s.byteLimit+byteCount/8, maxStagedBytes)
		return
	}
	if discarded.IsTooSlow {
		s.byteLimit = max(min(s.byteLimit, byteCount)/4, minStagedBytes)
	}
	s.transactions.Topics.ClearCache()
	s.recordRefusals(outputs, discarded.Refusals)
}

func (s *stager) recordRefusals(outputs []source.Output, refusals []source.Refusal) {
	now, refusedBatches := s.lock.now, map[uint64]bool{}
	maps.DeleteFunc(s.histories, func(_ record.Position, history refusalHistory) bool {
		return now.Sub(history.updatedAt) > refusalRetention
	})
	for _, refusal := range refusals {
		history, hasRunAlone := s.histories[refusal.Output.Position]
		if batchID := refusal.Output.BatchID; batchID != 0 && !hasRunAlone {
			refusedBatches[batchID] = true
			continue
		}
		s.histories[refusal.Output.Position] = refusalHistory{append(history.refusals, staging.NewRefusal(&refusal.Message, refusal.Err)), now}
	}
	for _, output := range outputs {
		if refusedBatches[output.BatchID] {
			s.histories[output.Position] = refusalHistory{s.histories[output.Position].refusals, now}
		}
	}
}

// RunBetweenSettlements implements [source.TransactionalSink].
func (s *sink) RunBetweenSettlements(action func()) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.flow.settler.flushRange()
	action()
}

// ReleaseOutputs implements [source.TransactionalSink].
func (s *sink) ReleaseOutputs(outputs []source.Output, discarded *source.DiscardError) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.flow.settler.stager.releaseOutputs(outputs, discarded)
}
