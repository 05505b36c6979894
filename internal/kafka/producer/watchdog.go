package producer

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

const (
	watchdogInterval = 100 * time.Millisecond

	// backlogInterval applies instead to a queue that makes progress, since its scan delays Enqueue.
	backlogInterval = 500 * time.Millisecond

	// A failure is reported once it has lasted reportDelay, which a leader change
	// does not, and then at reportInterval. So is a queue with no result for stallThreshold.
	reportDelay    = 300 * time.Millisecond
	reportInterval = time.Second
	stallThreshold = 5 * time.Second

	// missingTopicGracePeriod allows for the metadata of a new topic to propagate.
	missingTopicGracePeriod = time.Second

	// responseGracePeriod extends the delivery timeout while no error is known.
	responseGracePeriod = 5 * time.Second
)

var errCancelled = fmt.Errorf("the message is no longer needed: %w", context.Canceled)

// notification is a call of ObserveRetry, or of Complete if topic is empty.
type notification struct {
	observer source.WriteObserver
	topic    string
	err      error
}

// runWatchdog examines the messages that have no result yet, until there are none.
// It stands in for a timer and a context for each message.
func (s *session) runWatchdog() {
	for isNeeded := true; isNeeded && retry.Sleep(s.ctx, watchdogInterval); {
		s.observerMu.Lock()
		s.mu.Lock()
		scan := s.newScan()
		isNeeded = scan.examineTopics()
		s.hasWatchdog = isNeeded
		s.mu.Unlock()
		scan.notifyObservers()
		s.observerMu.Unlock()
	}
}

// watchdogScan is one pass of the watchdog, or of a sender over the queues that it takes, under session.mu.
type watchdogScan struct {
	session             *session
	now, throttledUntil time.Time
	notifications       []notification
}

func (s *session) newScan() watchdogScan {
	return watchdogScan{session: s, now: time.Now(), throttledUntil: s.throttle.ThrottledUntil()}
}

// notifyObservers needs session.observerMu, and not session.mu.
func (w *watchdogScan) notifyObservers() {
	for _, n := range w.notifications {
		if n.topic == "" {
			n.observer.Complete(n.err)
		} else {
			n.observer.ObserveRetry(n.topic, n.err)
		}
	}
}

// examineTopics reports whether any message was pending.
func (w *watchdogScan) examineTopics() (isPending bool) {
	for _, t := range w.session.topics {
		if t.pendingBytes == 0 {
			continue
		}
		isPending = true
		for q := range t.allQueues {
			if w.isExaminationDue(q) {
				q.examinedAt = w.now
				w.expireMessages(q)
				w.reportFailure(q)
			}
		}
	}
	return isPending
}

func (w *watchdogScan) isExaminationDue(q *batchQueue) bool {
	switch {
	case len(q.batches) == 0:
		return false
	case q.failure.err != nil:
		return true
	case w.now.Sub(q.confirmedAt) < backlogInterval && w.now.Sub(q.examinedAt) < backlogInterval:
		return false
	}
	return w.now.Sub(q.batches[0].entries[0].enqueuedAt) >= watchdogInterval
}

// measureWait returns the time since start that was not spent throttled.
func (w *watchdogScan) measureWait(start time.Time) time.Duration {
	return min(w.now.Sub(start), w.now.Sub(w.throttledUntil))
}

// expireMessages fails the messages of q that are cancelled or have timed out. The
// record of such a message stays in a batch that a broker may have, for the others' sake.
func (w *watchdogScan) expireMessages(q *batchQueue) {
	for index := 0; index < len(q.batches); index++ {
		b, isInFlight := q.batches[index], index == 0 && q.isInFlight
		var errs [expiryCount]error
		var remainingCount int
		firstNotification := len(w.notifications)
		for i := range b.entries {
			e := &b.entries[i]
			if e.observer == nil {
				continue
			}
			cause := w.findExpiry(q, e, isInFlight)
			if cause == notExpired {
				remainingCount++
				continue
			}
			if errs[cause] == nil {
				errs[cause] = describeExpiry(q, cause, isInFlight || b.mayBeWritten || b.mayBeDuplicate)
			}
			w.notifications = append(w.notifications, notification{observer: e.observer, err: errs[cause]})
			e.observer = nil
		}
		switch {
		case isInFlight:
		case remainingCount == 0:
			if b.mayBeWritten {
				w.session.fenceQueueLocked(q)
			}
			q.replaceBatch(index)
			index--
		case len(w.notifications) > firstNotification && !b.mayBeWritten:
			q.replaceBatch(index, b.copyRange(0, len(b.entries)))
		}
	}
}

// expiry is why a message is not retried any more.
type expiry uint8

const (
	notExpired expiry = iota
	cancelled
	timedOut
	failedPersistently
	expiryCount
)

func (w *watchdogScan) findExpiry(q *batchQueue, e *entry, isInFlight bool) expiry {
	switch {
	case e.observer.IsCancelled():
		return cancelled
	case !e.hasTimeout:
		return notExpired
	}
	timeout, failure := w.session.conn.DeliveryTimeout, &q.failure
	if failure.err == nil {
		timeout += responseGracePeriod
	}
	// Only an attempt that began after the call shows that the cause still applies.
	if age := failure.lastSentAt.Sub(e.enqueuedAt); failure.isPersistent && !isInFlight && age >= 0 &&
		(age >= missingTopicGracePeriod || !isTopicMissing(failure.err)) {
		return failedPersistently
	}
	if w.measureWait(e.enqueuedAt) >= timeout {
		return timedOut
	}
	return notExpired
}

func describeExpiry(q *batchQueue, cause expiry, mayBeWritten bool) error {
	err := cmp.Or(q.failure.err, errNoResponse)
	if cause == cancelled {
		err = errCancelled
	}
	if mayBeWritten || cause == timedOut {
		err = markUnknownOutcome(err)
	}
	return describeWriteError(q.topic.name, err)
}

// reportFailure calls ObserveRetry for the messages of q, if it has been failing or stalled.
func (w *watchdogScan) reportFailure(q *batchQueue) {
	if len(q.batches) == 0 {
		return
	}
	isFailing := q.failure.err != nil && w.now.Sub(q.failure.firstAt) >= reportDelay
	isStalled := min(w.measureWait(q.batches[0].entries[0].enqueuedAt), w.now.Sub(q.confirmedAt)) >= stallThreshold
	if !isFailing && !isStalled {
		return
	}
	err := describeWriteError(q.topic.name, cmp.Or(q.failure.err, errNoResponse))
	for _, b := range q.batches {
		if w.now.Sub(b.reportedAt) < reportInterval {
			continue
		}
		b.reportedAt = w.now
		for _, e := range b.entries {
			if e.observer != nil {
				w.notifications = append(w.notifications, notification{e.observer, q.topic.name, err})
			}
		}
	}
}
