package outbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/listener"
)

const (
	// stallTimeout is how long the topics of one read wait for the slowest of them. After a
	// full read it is longer, since the next read may have to skip a large backlog.
	stallTimeout, backlogStallTimeout = 100 * time.Millisecond, time.Second

	// A read that skips a stalled topic's backlog takes at most 1/skipCostFactor of the time.
	skipCostFactor = 4

	// unreachableTimeout is how long a relay that reaches no broker keeps the lease.
	unreachableTimeout = 30 * time.Second

	drainTimeout = 3 * time.Second
)

// topicBatch is the messages of one topic from one read. A topic has one batch at a time,
// and is not read meanwhile. So no message overtakes another, and a topic that is missing
// or unavailable delays no other.
type topicBatch struct {
	lease     *lease
	completed chan<- struct{}

	writes       []*messageWrite
	pendingCount atomic.Int32
	retryErr     atomic.Pointer[error] // the latest reason why a write continues
}

// messageWrite is the source.WriteObserver of one message. err belongs to the
// publisher until the batch's pendingCount is zero.
type messageWrite struct {
	batch *topicBatch
	storedMessage
	err        error
	isSetAside bool
}

func (w *messageWrite) IsCancelled() bool                { return w.batch.lease.hasEnded() }
func (w *messageWrite) ObserveRetry(_ string, err error) { w.batch.retryErr.Store(&err) }

func (w *messageWrite) Complete(err error) {
	w.err = err
	if w.batch.pendingCount.Add(-1) == 0 {
		select {
		case w.batch.completed <- struct{}{}:
		default:
		}
	}
}

func (b *topicBatch) isComplete() bool { return b.pendingCount.Load() == 0 }

// forwarder moves messages to Kafka during one lease. The goroutine that calls run owns it.
type forwarder struct {
	*Relay
	lease *lease

	batches     map[string]*topicBatch // those that are not settled, by topic
	completed   chan struct{}          // signalled when a batch is complete
	reachableAt time.Time              // when Kafka was last not known to be unreachable
}

func newForwarder(r *Relay, l *lease) *forwarder {
	return &forwarder{Relay: r, lease: l, batches: map[string]*topicBatch{}, completed: make(chan struct{}, 1), reachableAt: time.Now()}
}

// run returns why the lease has ended, or nil if runCtx has. It closes the publisher.
func (f *forwarder) run(runCtx context.Context) error {
	ctx, cancel := context.WithCancel(f.lease.ctx)
	defer cancel()
	defer context.AfterFunc(runCtx, cancel)()
	for failureCount := 0; ctx.Err() == nil; {
		delay, err := f.forwardOnce(ctx)
		if ctx.Err() != nil {
			break
		}
		f.status.setProblem(databaseSubject, err)
		f.reportStalledTopics()
		if err == nil {
			failureCount = 0
		} else {
			failureCount++
			delay = retry.Backoff(failureCount)
			f.store.schema.tables.SetVerified(false)
		}
		if err == nil && len(f.batches) > 0 {
			f.waitForBatches(ctx, f.batches, delay)
		} else {
			retry.Sleep(ctx, delay)
		}
	}
	f.drainBatches()
	if runCtx.Err() != nil {
		return nil
	}
	return context.Cause(f.lease.ctx)
}

// forwardOnce reads, publishes and deletes messages, and returns the delay until the next call.
func (f *forwarder) forwardOnce(ctx context.Context) (time.Duration, error) {
	startedAt := time.Now()
	if err := f.store.ensureTables(ctx); err != nil {
		return 0, err
	}
	if err := f.settleBatches(ctx); err != nil {
		return 0, err
	}
	hasStalledTopics, readStartedAt := len(f.batches) > 0, time.Now()
	batches, isFull, err := f.readBatches(ctx)
	if err != nil {
		return 0, err
	}
	interval := f.settings.pollInterval
	if hasStalledTopics {
		interval = max(interval, skipCostFactor*time.Since(readStartedAt))
	}
	for topic, batch := range batches {
		f.batches[topic] = batch
		f.enqueueBatch(batch)
	}
	if isFull {
		f.waitForBatches(ctx, batches, backlogStallTimeout)
	} else {
		f.waitForBatches(ctx, batches, stallTimeout)
	}
	if err := f.settleBatches(ctx); err != nil || isFull {
		return 0, err
	}
	return interval - time.Since(startedAt), nil
}

// readBatches reads the oldest messages of the topics that have no batch. isFull says that there may be more.
func (f *forwarder) readBatches(ctx context.Context) (batches map[string]*topicBatch, isFull bool, err error) {
	batches = map[string]*topicBatch{}
	messageCount, byteCount := 0, 0
	err = f.store.execute(ctx, func(row sqldialect.Row) error {
		stored, err := scanMessage(row)
		batch := batches[stored.message.Topic]
		if batch == nil {
			batch = &topicBatch{lease: f.lease, completed: f.completed}
			batches[stored.message.Topic] = batch
		}
		batch.writes = append(batch.writes, &messageWrite{batch: batch, storedMessage: stored})
		messageCount, byteCount = messageCount+1, byteCount+stored.size
		return err
	}, f.store.schema.readMessages, f.lease.owner, sqldialect.FormatList(slices.Collect(maps.Keys(f.batches))))
	if err != nil {
		return nil, false, fmt.Errorf("reading messages: %w", err)
	}
	return batches, messageCount == maxReadMessages || byteCount >= maxReadBytes, nil
}

func (f *forwarder) enqueueBatch(batch *topicBatch) {
	batch.pendingCount.Store(int32(len(batch.writes)))
	for _, w := range batch.writes {
		err := w.decodeErr
		if f.lease.hasEnded() {
			err = context.Cause(f.lease.ctx)
		}
		if err == nil {
			err = f.publisher.Enqueue(f.lease.ctx, w.message, w)
		}
		w.message = listener.Message{} // the publisher has a copy
		if errors.Is(err, listener.ErrConfig) {
			err = fmt.Errorf("%w: %w", listener.ErrRefused, err) // its topic name is invalid
		}
		if err != nil {
			if !isRefusal(err) {
				f.lease.end(err) // or the next message would overtake this one
			}
			w.Complete(err)
		}
	}
}

func isRefusal(err error) bool {
	return errors.Is(err, listener.ErrTooLarge) || errors.Is(err, listener.ErrRefused)
}

// waitForBatches returns when batches are complete, ctx ends or timeout has passed.
func (f *forwarder) waitForBatches(ctx context.Context, batches map[string]*topicBatch, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, batch := range batches {
		for !batch.isComplete() {
			select {
			case <-f.completed:
			case <-ctx.Done():
				return
			}
		}
	}
}

// settleBatches deletes the messages of the complete batches. After an error it can be called again.
func (f *forwarder) settleBatches(ctx context.Context) error {
	var settledTopics []string
	var rowIDs []int64
	publishedCount := 0
	for topic, batch := range f.batches {
		if !batch.isComplete() {
			continue
		}
		for _, w := range batch.writes {
			if w.err == nil {
				publishedCount++
			} else if !isRefusal(w.err) {
				f.lease.end(w.err) // the next lease begins with this message
				break
			} else if err := f.setMessageAside(ctx, topic, w); err != nil {
				return err
			}
			rowIDs = append(rowIDs, w.rowID)
		}
		settledTopics = append(settledTopics, topic)
	}
	if len(rowIDs) > 0 {
		if err := f.store.execute(ctx, nil, f.store.schema.deleteMessages, sqldialect.FormatList(rowIDs)); err != nil {
			return fmt.Errorf("deleting published messages: %w", err)
		}
		f.status.addPublished(publishedCount)
		f.reachableAt = time.Now()
	}
	for _, topic := range settledTopics {
		delete(f.batches, topic)
		f.status.setProblem(topic, nil)
	}
	return nil
}

// setMessageAside copies a refused message to its table. It is deleted with the rest of its batch.
func (f *forwarder) setMessageAside(ctx context.Context, topic string, w *messageWrite) error {
	if w.isSetAside {
		return nil
	}
	reason := strings.ToValidUTF8(strings.ReplaceAll(w.err.Error(), "\x00", "?"), "?") // as PostgreSQL requires
	if err := f.store.execute(ctx, nil, f.store.schema.setAside, reason, w.rowID); err != nil {
		return fmt.Errorf("setting a refused message aside: %w", err)
	}
	w.isSetAside = true
	f.status.log.Error("outbox message was set aside", zap.String("topic", topic), zap.String("message_id", w.messageID), zap.Error(w.err))
	if f.settings.onRefused != nil {
		f.settings.onRefused(Refusal{MessageID: w.messageID, Topic: topic, Err: w.err})
	}
	return nil
}

// reportStalledTopics raises the problems of the batches that are being retried. It ends
// the lease of a relay that reaches no broker, since another one may.
func (f *forwarder) reportStalledTopics() {
	var unreachableErr error
	for topic, batch := range f.batches {
		if err := batch.retryErr.Load(); err != nil {
			f.status.setProblem(topic, *err)
			if errors.Is(*err, listener.ErrUnreachable) {
				unreachableErr = *err
			}
		}
	}
	if unreachableErr == nil {
		f.reachableAt = time.Now()
	} else if time.Since(f.reachableAt) > unreachableTimeout {
		f.lease.end(unreachableErr)
	}
}

// drainBatches deletes what can still be confirmed, so that the next relay does not publish it again.
func (f *forwarder) drainBatches() {
	progressing := maps.Clone(f.batches)
	maps.DeleteFunc(progressing, func(_ string, batch *topicBatch) bool { return batch.retryErr.Load() != nil })
	f.waitForBatches(f.lease.ctx, progressing, drainTimeout)
	f.publisher.Close() // completes every batch
	ctx, cancel := context.WithTimeout(context.WithoutCancel(f.lease.ctx), drainTimeout)
	defer cancel()
	if err := f.settleBatches(ctx); err != nil {
		f.status.log.Warn("outbox messages will be published again", zap.Error(err))
	}
}
