package delay

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/retry"
)

const (
	// maxTailWait is also how long a new partition waits for the fetch in flight.
	maxTailWait = 500 * time.Millisecond

	// minTailInterval makes a steady stream of writes take few fetches.
	minTailInterval = 5 * time.Millisecond

	maxTailPartitionBytes = 1 << 20
)

// tailFetcher reads the owned partitions of one broker into the index.
type tailFetcher struct {
	fetcher
	messages []message // the storage of applyResponse
}

// fetchEntries sends one fetch, and applies its response.
func (f *tailFetcher) fetchEntries(ctx context.Context) (isIdle bool, err error) {
	var targets []*fetchTarget
	f.mu.Lock()
	for name, p := range f.index.partitions {
		if p.assignmentID != 0 && f.isLeaderOf(name) {
			targets = append(targets, f.newTarget(p, p.nextOffset, maxTailPartitionBytes))
		}
	}
	sentAt := f.config.readClock()
	f.mu.Unlock()
	if len(targets) == 0 {
		return true, nil
	}

	fetchErr := f.sendFetch(ctx, targets, maxTailWait)
	isBehind := false
	for _, t := range targets {
		isAtEnd, targetErr := false, fetchErr
		if fetchErr == nil && t.response != nil {
			isAtEnd, targetErr = f.applyResponse(ctx, t)
		}
		f.updateIndex(func(time.Time) {
			switch {
			case !t.isCurrent():
			case targetErr != nil:
				t.partition.markFailed()
			case t.response != nil && f.transactions.hasPassedBarrier(t.partition):
				t.partition.observeEndOffset(t.response.HighWatermark, sentAt, f.index.leaseGracePeriod())
			}
		})
		isBehind, err = isBehind || !isAtEnd && targetErr == nil, cmp.Or(err, targetErr)
	}
	clear(f.messages) // they point into the response
	if !isBehind {
		retry.Sleep(ctx, minTailInterval-f.config.readClock().Sub(sentAt))
	}
	return false, err
}

// applyResponse applies the batches of t's response, and reports whether they reach the last stable offset.
func (f *tailFetcher) applyResponse(ctx context.Context, t *fetchTarget) (isAtEnd bool, err error) {
	if err := f.checkResponse(ctx, t); err != nil {
		return false, err
	}
	transactions, nextOffset := recordbatch.NewTransactionFilter(t.response), t.offset
	for raw := range recordbatch.Batches(t.response.RecordBatches) {
		batch, err := recordbatch.ParseBatch(raw)
		clear(f.messages)
		f.messages = f.messages[:0]
		if err == nil && transactions.IsCommitted(&batch) {
			err = f.parseMessages(&batch, nextOffset)
		}
		if err != nil {
			return false, fmt.Errorf("%s@%d: %w", t.partition.name, nextOffset, err)
		}
		nextOffset = max(nextOffset, batch.LastOffset+1)
		f.mu.Lock()
		if t.isCurrent() {
			t.partition.applyBatch(f.messages, nextOffset, len(raw), f.config.readClock())
		}
		f.mu.Unlock()
	}
	endOffset := t.response.LastStableOffset
	if endOffset < 0 {
		endOffset = t.response.HighWatermark
	}
	return nextOffset >= endOffset, nil
}

func (f *tailFetcher) parseMessages(batch *recordbatch.Batch, firstOffset int64) error {
	records, err := f.readBatch(batch, firstOffset, math.MaxInt64)
	for i := range records {
		f.messages = append(f.messages, parseMessage(&records[i]))
	}
	return err
}
