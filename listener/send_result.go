package listener

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/cpu"

	"github.com/hark-go/hark/internal/source"
)

const (
	// senderCloseTimeout is the default delivery timeout of a message with no response.
	senderCloseTimeout = 35 * time.Second

	failureLogInterval = 10 * time.Second
)

// SendResult is the future result of [Sender.SendAsync]. It need not be examined.
type SendResult struct {
	tracker   *sendTracker
	attempt   source.WriteObserver // of the handler that sent it, or nil
	sequence  uint64               // set by tracker.addResult
	isAwaited bool                 // its sender returns its error

	// tracker.mu guards the fields below.
	isComplete bool
	err        error
	completed  chan struct{} // nil unless Wait has blocked
}

// Wait returns nil once all in-sync replicas have the message, or the error with which it
// failed. If ctx ends first, the error wraps [ErrOutcomeUnknown], and the write continues.
// It may be called several times, from any goroutine.
func (r *SendResult) Wait(ctx context.Context) error {
	r.tracker.mu.Lock()
	if r.isComplete {
		r.tracker.mu.Unlock()
		return r.err
	}
	if r.completed == nil {
		r.completed = make(chan struct{})
	}
	r.tracker.mu.Unlock()
	select {
	case <-r.completed:
		return r.err
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, ctx.Err())
	}
}

// sendObserver is a SendResult as a [source.TimeoutObserver].
type sendObserver SendResult

func (o *sendObserver) HasDeliveryTimeout() bool { return o.attempt == nil }
func (o *sendObserver) IsCancellable() bool      { return o.attempt != nil }
func (o *sendObserver) IsCancelled() bool        { return o.attempt != nil && o.attempt.IsCancelled() }

func (o *sendObserver) ObserveRetry(topic string, err error) {
	if o.attempt != nil {
		o.attempt.ObserveRetry(topic, err)
	}
}

func (o *sendObserver) Complete(err error) {
	if o.attempt != nil {
		o.attempt.Complete(err)
	}
	o.tracker.completeResult((*SendResult)(o), err)
}

// sendTracker counts the asynchronous messages of one Sender, and reports the
// failures for which no handler and no caller is responsible.
type sendTracker struct {
	log *zap.Logger

	// A caller takes no lock, which it would have to wait for while a batch is being completed.
	nextSequence atomic.Uint64
	isClosing    atomic.Bool
	_            cpu.CacheLinePad

	mu             sync.Mutex // guards the fields below
	completedCount uint64
	flushes        []*pendingFlush

	unflushed, unlogged sendFailures
	loggedAt            time.Time
}

// sendFailures is a number of failed messages, and the error of the first.
type sendFailures struct {
	count    int
	firstErr error
}

func (f *sendFailures) addFailure(err error) {
	f.count, f.firstErr = f.count+1, cmp.Or(f.firstErr, err)
}

// pendingFlush waits for the results below endSequence.
type pendingFlush struct {
	endSequence    uint64
	remainingCount uint64
	completed      chan struct{}
}

// addResult counts r, which the caller must complete also after an error.
func (t *sendTracker) addResult(r *SendResult) error {
	r.sequence = t.nextSequence.Add(1) - 1
	if t.isClosing.Load() {
		return fmt.Errorf("the sender is %w", ErrClosed)
	}
	return nil
}

func (t *sendTracker) completeResult(r *SendResult, err error) {
	t.mu.Lock()
	r.isComplete, r.err = true, err
	if r.completed != nil {
		close(r.completed)
	}
	t.completedCount++
	isLogDue := false
	if err != nil && r.attempt == nil && !r.isAwaited {
		t.unflushed.addFailure(err)
		t.unlogged.addFailure(err)
		isLogDue = time.Since(t.loggedAt) >= failureLogInterval
	}
	for _, flush := range t.flushes {
		if r.sequence < flush.endSequence {
			flush.remainingCount--
			if flush.remainingCount == 0 {
				close(flush.completed)
			}
		}
	}
	t.mu.Unlock()
	if isLogDue {
		t.logFailures()
	}
}

// logFailures logs the failures since its previous call.
func (t *sendTracker) logFailures() {
	t.mu.Lock()
	failures := t.unlogged
	t.unlogged = sendFailures{}
	if failures.count > 0 {
		t.loggedAt = time.Now()
	}
	t.mu.Unlock()
	if failures.count > 0 {
		t.log.Error("asynchronous messages have failed", zap.Int("count", failures.count), zap.Error(failures.firstErr))
	}
}

// waitForResults waits for the results that are pending now.
func (t *sendTracker) waitForResults(ctx context.Context) error {
	t.mu.Lock()
	endSequence := t.nextSequence.Load()
	if t.completedCount == endSequence {
		t.mu.Unlock()
		return nil
	}
	flush := &pendingFlush{endSequence, endSequence - t.completedCount, make(chan struct{})}
	t.flushes = append(t.flushes, flush)
	t.mu.Unlock()
	select {
	case <-flush.completed:
	case <-ctx.Done():
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.flushes = slices.DeleteFunc(t.flushes, func(other *pendingFlush) bool { return other == flush })
	if flush.remainingCount > 0 {
		return fmt.Errorf("%d messages are pending: %w: %w", flush.remainingCount, ErrOutcomeUnknown, ctx.Err())
	}
	return nil
}

func (t *sendTracker) flushResults(ctx context.Context) error {
	if err := t.waitForResults(ctx); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	failures := t.unflushed
	t.unflushed = sendFailures{}
	if failures.count == 0 {
		return nil
	}
	return fmt.Errorf("%d messages have failed, the first with: %w", failures.count, failures.firstErr)
}

// drainResults refuses further messages, and waits for those that are pending.
func (t *sendTracker) drainResults() {
	t.isClosing.Store(true)
	ctx, cancel := context.WithTimeout(context.Background(), senderCloseTimeout)
	defer cancel()
	_ = t.waitForResults(ctx) // the publisher's Close fails the rest
}
