package producer

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/hark-go/hark/internal/record"
)

// maxRunLength is the most records that a transaction writes to a partition with no marker
// between them. It is below the default share.partition.max.record.locks of 2,000.
const maxRunLength = 1900

// runLimiter keeps an aborted transaction from stalling the share groups that read its output.
//
// A broker moves the start offset of a share partition only at an acknowledgment, so aborted
// records that fill the lock window stall it indefinitely. A member does acknowledge a transaction
// marker, as a gap, and no application sees one. So before a partition's run of records would exceed
// maxRunLength, a second transactional ID commits an empty transaction on that partition.
type runLimiter struct {
	client transactionClient

	// requestLock is read-locked during a Produce request, and locked while markers are written, so
	// that they follow all counted records. It guards producer, and is taken before mu.
	requestLock sync.RWMutex
	producer    producerEpoch // unassigned before the first markers, and after a failure

	mu         sync.Mutex // guards runLengths
	runLengths map[record.TopicPartition]int
}

// resetRuns is called between transactions, since each ends with a marker of its own.
func (l *runLimiter) resetRuns() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.runLengths)
}

// beginRequest returns once attempts may be sent. Unless it fails, the caller must call endRequest
// after the response. listPending returns the partitions with unconfirmed records of the transaction.
func (l *runLimiter) beginRequest(ctx context.Context, attempts []batchAttempt, listPending func() []record.TopicPartition) error {
	for {
		l.requestLock.RLock()
		l.mu.Lock()
		isAdmitted := !l.exceedsLimit(attempts)
		if isAdmitted {
			for _, attempt := range attempts { // a retry counts again, since it may be the copy that is stored
				l.runLengths[attempt.queue.getPartition()] += len(attempt.batch.entries)
			}
		}
		l.mu.Unlock()
		if isAdmitted {
			return nil
		}
		l.requestLock.RUnlock()
		if err := l.endRuns(ctx, attempts, listPending); err != nil {
			return fmt.Errorf("writing markers within a transaction: %w", err)
		}
	}
}

func (l *runLimiter) endRequest() { l.requestLock.RUnlock() }

// exceedsLimit requires mu.
func (l *runLimiter) exceedsLimit(attempts []batchAttempt) bool {
	return slices.ContainsFunc(attempts, func(attempt batchAttempt) bool {
		return l.runLengths[attempt.queue.getPartition()]+len(attempt.batch.entries) > maxRunLength
	})
}

// endRuns writes a marker to each pending partition that has a run, unless another
// sender's call has made room for attempts.
func (l *runLimiter) endRuns(ctx context.Context, attempts []batchAttempt, listPending func() []record.TopicPartition) error {
	l.requestLock.Lock()
	defer l.requestLock.Unlock()
	partitions := listPending()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.exceedsLimit(attempts) {
		return nil
	}
	partitions = slices.DeleteFunc(partitions, func(p record.TopicPartition) bool { return l.runLengths[p] == 0 })
	if err := l.writeMarkers(ctx, partitions); err != nil {
		l.producer = producerEpoch{} // the next epoch ends what is open, and fences a late request
		return err
	}
	for _, p := range partitions {
		delete(l.runLengths, p)
	}
	return nil
}

// writeMarkers returns once each of partitions has a new marker.
func (l *runLimiter) writeMarkers(ctx context.Context, partitions []record.TopicPartition) (err error) {
	if !l.producer.isAssigned {
		if l.producer, err = l.client.initProducer(ctx); err != nil {
			return err
		}
	}
	if err := l.client.addPartitions(ctx, l.producer, partitions); err != nil {
		return err
	}
	if err := l.client.sendEndTxn(ctx, l.producer); err != nil {
		return err
	}
	return l.client.sendEndTxn(ctx, l.producer) // the repetition waits for the markers
}
