package listenertest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/listener"
)

// waitTimeout bounds every wait, after which the test fails.
const waitTimeout = time.Minute

// Sent is the topic, partition and offset of a record.
type Sent struct {
	Topic     string
	Partition int32
	Offset    int64
}

// Result is the outcome of one record.
type Result struct {
	Sent
	Outcome ack.Outcome

	Err      error // the latest failure, also if a later attempt succeeded
	Retries  int   // failed attempts that were followed by another
	Releases int

	Snoozes []time.Duration // the argument of each ack.Snooze that the handler returned
	Delays  int             // how often it went to the delay queue

	DeadLettered bool
	Deferred     bool // it was written to a retry topic

	// Published holds the replies of the latest attempt, and what that attempt
	// passed to a listener.Sender. Those of a batch go to its first record.
	Published []listener.Message
}

func (r Result) String() string {
	return fmt.Sprintf("%s/%d@%d: %v (retries %d, releases %d, dead-lettered %t, error %v)",
		r.Topic, r.Partition, r.Offset, r.Outcome, r.Retries, r.Releases, r.DeadLettered, r.Err)
}

// Watcher tracks the records of the listeners that are given its Option, also
// through retry topics. Two listeners of one topic need a Watcher each. Call the
// Wait methods from the test's goroutine; they fail the test after a minute.
type Watcher struct {
	t testing.TB

	mu       sync.Mutex // guards the fields below
	records  map[Sent]*recordHistory
	stopping bool
	stopErr  error
	changed  chan struct{} // closed and replaced at each change
}

type recordHistory struct {
	Result
	retryLevel        int // how many retry topics it has been written to
	outageCount       int
	awaitedDelayCount int // calls of WaitDelay that have returned
	final             bool
}

func (h *recordHistory) isFinal() bool { return h.final }

// advanceRetryLevel records that the record has reached retry topic number retryLevel.
// Events from that topic may precede the event of the write.
func (h *recordHistory) advanceRetryLevel(retryLevel int) {
	if retryLevel > h.retryLevel {
		h.Retries += retryLevel - h.retryLevel
		h.retryLevel, h.Deferred = retryLevel, true
	}
}

// NewWatcher returns a Watcher for a listener that the test builds itself.
func NewWatcher(t testing.TB) *Watcher {
	return &Watcher{t: t, records: map[Sent]*recordHistory{}, changed: make(chan struct{})}
}

// Option connects a listener to w. Pass it after all other options.
func (w *Watcher) Option() listener.Option {
	type recordKey struct{}
	return listener.Options(
		listener.SettledEvents(), listener.OnEvent(w.observeEvent),
		listener.Use(func(next listener.Next) listener.Next {
			return func(ctx context.Context, rs []*listener.Raw) error {
				w.updateHistory(rs[0], func(h *recordHistory) { h.Published = nil })
				err := next(context.WithValue(ctx, recordKey{}, rs[0]), rs)
				if err != nil {
					w.recordSnoozes(rs, err)
				}
				return err
			}
		}),
		listener.OnPublish(func(ctx context.Context, m *listener.Message) {
			w.updateHistory(ctx.Value(recordKey{}).(*listener.Raw), func(h *recordHistory) { h.Published = append(h.Published, *m) })
		}))
}

func (w *Watcher) observeEvent(e listener.Event) {
	if e.Record == nil {
		w.observeLifecycleEvent(e)
		return
	}
	_, retryLevel := findOrigin(e.Record)
	w.updateHistory(e.Record, func(h *recordHistory) {
		h.advanceRetryLevel(retryLevel)
		if e.Err != nil {
			h.Err = e.Err
		}
		switch e.Kind {
		case listener.Retrying:
			h.Retries++
			if ack.IsOutage(e.Err) {
				h.outageCount++
			}
		case listener.Deferred:
			h.advanceRetryLevel(retryLevel + 1)
		case listener.Delayed:
			h.Delays++
		case listener.DeadLettered:
			h.DeadLettered = true
		case listener.Settled:
			if e.Outcome != ack.Release || !w.stopping { // releases at shutdown are not counted
				h.recordOutcome(e.Outcome, retryLevel)
			}
		}
	})
}

func (w *Watcher) observeLifecycleEvent(e listener.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch e.Kind {
	case listener.Stopping:
		w.stopping = true
	case listener.Stopped:
		w.stopping, w.stopErr = false, e.Err
		w.notifyLocked()
	}
}

// recordOutcome updates h for a settlement at retryLevel. The accept that follows a
// write to a retry topic is not final.
func (h *recordHistory) recordOutcome(outcome ack.Outcome, retryLevel int) {
	if outcome == ack.Release {
		h.Releases++
	}
	if !h.final {
		h.Outcome, h.final = outcome, outcome != ack.Release && retryLevel == h.retryLevel
	}
}

// findOrigin returns the original position of r, and the number of retry topics that
// it has been written to.
func findOrigin(r *listener.Raw) (sent Sent, retryLevel int) {
	if o, _, ok := deadletter.ReadHeaders(r.Headers); ok && strings.HasPrefix(r.Topic, o.Topic+"-retry") {
		return Sent{o.Topic, o.Partition, o.Offset}, deadletter.ReadRetry(r.Headers).Attempt - 1
	}
	return Sent{r.Topic, r.Partition, r.Offset}, 0
}

func (w *Watcher) updateHistory(r *listener.Raw, f func(*recordHistory)) {
	sent, _ := findOrigin(r)
	w.mu.Lock()
	defer w.mu.Unlock()
	f(w.historyLocked(sent))
	w.notifyLocked()
}

func (w *Watcher) historyLocked(sent Sent) *recordHistory {
	if w.records[sent] == nil {
		w.records[sent] = &recordHistory{Result: Result{Sent: sent}}
	}
	return w.records[sent]
}

func (w *Watcher) notifyLocked() {
	close(w.changed)
	w.changed = make(chan struct{})
}

// waitUntil returns a record's result once done returns true, or the error that
// stopped its listener.
func (w *Watcher) waitUntil(sent Sent, done func(*recordHistory) bool) (Result, error) {
	w.t.Helper()
	deadline := time.After(waitTimeout)
	for {
		w.mu.Lock()
		h := w.historyLocked(sent)
		r, finished, stopped, changed := h.Result, done(h), w.stopErr, w.changed
		r.Published, r.Snoozes = slices.Clone(r.Published), slices.Clone(r.Snoozes)
		w.mu.Unlock()
		if finished {
			return r, nil
		}
		if stopped != nil {
			return r, stopped
		}
		select {
		case <-changed:
		case <-deadline:
			w.t.Fatalf("no outcome after %v for %v", waitTimeout, r)
		}
	}
}

// Wait waits for the final accept or reject of a record.
func (w *Watcher) Wait(sent Sent) Result {
	w.t.Helper()
	r, err := w.waitUntil(sent, (*recordHistory).isFinal)
	if err != nil {
		w.t.Fatalf("the listener stopped while waiting for %v: %v", r, err)
	}
	return r
}

// WaitAccept is Wait, and fails the test unless the record was accepted.
func (w *Watcher) WaitAccept(sent Sent) Result {
	w.t.Helper()
	return w.waitAndAssert(sent, "an accept", func(r Result) bool { return r.Outcome == ack.Accept })
}

// WaitReject is Wait, and fails the test unless the record was rejected, with a
// dead letter or without.
func (w *Watcher) WaitReject(sent Sent) Result {
	w.t.Helper()
	return w.waitAndAssert(sent, "a reject", func(r Result) bool { return r.Outcome == ack.Reject })
}

// WaitDeadLetter is Wait, and fails the test unless the broker has the record's
// dead letter.
func (w *Watcher) WaitDeadLetter(sent Sent) Result {
	w.t.Helper()
	return w.waitAndAssert(sent, "a dead letter", func(r Result) bool { return r.DeadLettered })
}

func (w *Watcher) waitAndAssert(sent Sent, expected string, ok func(Result) bool) Result {
	w.t.Helper()
	r := w.Wait(sent)
	if !ok(r) {
		w.t.Fatalf("expected %s, actual %v", expected, r)
	}
	return r
}
