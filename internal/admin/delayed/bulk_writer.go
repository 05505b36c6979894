package delayed

import (
	"cmp"
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// bulkWriter writes messages without waiting for each, until one fails. It is their
// [source.TimeoutObserver]. The publisher's buffer bounds its memory.
type bulkWriter struct {
	publisher source.Publisher
	pending   sync.WaitGroup

	mu             sync.Mutex // guards the fields below
	confirmedCount int
	firstErr       error
}

// newBulkWriter returns a writer whose publisher the caller must close.
func newBulkWriter(opts []kgo.Opt) *bulkWriter {
	return &bulkWriter{publisher: producer.NewPublisher(nil, opts...)}
}

// enqueueMessage reports whether to continue.
func (w *bulkWriter) enqueueMessage(ctx context.Context, message record.Message) bool {
	w.pending.Add(1)
	if err := w.publisher.Enqueue(ctx, message, w); err != nil {
		w.Complete(err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.firstErr == nil
}

// waitForResults returns within the delivery timeout.
func (w *bulkWriter) waitForResults() (confirmedCount int, firstErr error) {
	w.pending.Wait()
	return w.confirmedCount, w.firstErr
}

func (w *bulkWriter) HasDeliveryTimeout() bool   { return true }
func (w *bulkWriter) IsCancelled() bool          { return false }
func (w *bulkWriter) ObserveRetry(string, error) {}

func (w *bulkWriter) Complete(err error) {
	defer w.pending.Done()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.firstErr = cmp.Or(w.firstErr, err)
	if err == nil {
		w.confirmedCount++
	}
}
