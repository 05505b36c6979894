package monitor

import (
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	maxQueuedEvents = 4096            // at which the container starts no more handlers
	flushTimeout    = 2 * time.Second // for the observers, at shutdown
)

// EventQueue passes events to the log and the observers, outside the lock that
// is given to RunEventLoop. That lock guards events, isClosed and progressAt.
type EventQueue struct {
	log       *zap.Logger
	observers []func(Event)
	wake      chan struct{}
	done      chan struct{}

	events     []Event
	isClosed   bool
	progressAt time.Time // when the loop last took the events, or the queue was last seen not full
}

// Emit queues e. Events after Stopped are dropped.
func (q *EventQueue) Emit(e Event) {
	if q.isClosed {
		return
	}
	q.events, q.isClosed = append(q.events, e), e.Kind == Stopped
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// IsFull reports whether the caller must apply backpressure. Emit still queues events.
func (q *EventQueue) IsFull() bool { return len(q.events) >= maxQueuedEvents }

// RunEventLoop delivers events in order, up to Stopped. The caller does not hold lock.
func (q *EventQueue) RunEventLoop(lock sync.Locker) {
	defer close(q.done)
	for isClosed := false; !isClosed; {
		<-q.wake
		lock.Lock()
		events := q.events
		q.events, q.progressAt, isClosed = nil, time.Now(), q.isClosed
		lock.Unlock()
		for _, e := range events {
			logEvent(q.log, e)
			for _, observer := range q.observers {
				q.callObserver(observer, e)
			}
		}
	}
}

// WaitForEventLoop waits up to flushTimeout for the observers to receive Stopped.
// The caller does not hold the lock.
func (q *EventQueue) WaitForEventLoop() {
	select {
	case <-q.done:
	case <-time.After(flushTimeout):
	}
}

// CheckObservers returns the ObserversStuck problem. Its Err is nil unless the
// queue has been full for stallAfter.
func (q *EventQueue) CheckObservers(now time.Time, stallAfter time.Duration) Problem {
	problem := Problem{Cause: ObserversStuck}
	if !q.IsFull() {
		q.progressAt = now
	} else if now.Sub(q.progressAt) >= stallAfter {
		problem.Err = fmt.Errorf("%d events wait for an OnEvent function, so no handler starts", len(q.events))
	}
	return problem
}

func (q *EventQueue) callObserver(observer func(Event), e Event) {
	defer func() {
		if value := recover(); value != nil {
			q.log.Error(observerPanicMessage, zap.Any("panic", value), zap.Stack("stack"))
		}
	}()
	observer(e)
}
