package dispatch

import (
	"context"
	"sync"
	"time"
)

// runLock is the container's mutex as one run uses it. Every change is made between
// Lock and Unlock, and Unlock acts on the result, so that no change can miss a wakeup.
type runLock struct {
	mu           *sync.Mutex
	applyChanges func() // passes the changes since Lock to the workers, the feeds and the waiters

	now     time.Time     // when the mutex was taken
	changed chan struct{} // closed by notifyWaiters; nil if there is no waiter
}

// Lock takes the mutex and sets now.
func (l *runLock) Lock() {
	l.mu.Lock()
	l.updateTime()
}

// Unlock calls applyChanges and releases the mutex.
func (l *runLock) Unlock() {
	l.applyChanges()
	l.mu.Unlock()
}

// unlockUnchanged is Unlock for a caller that has changed nothing.
func (l *runLock) unlockUnchanged() { l.mu.Unlock() }

func (l *runLock) updateTime() { l.now = time.Now() }

func (l *runLock) notifyWaiters() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// waitUntil releases the mutex until condition is true or ctx ends, and returns
// the last result of condition. A caller that has made changes calls applyChanges first.
func (l *runLock) waitUntil(ctx context.Context, condition func() bool) bool {
	for !condition() {
		if ctx.Err() != nil {
			return false
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		l.unlockUnchanged()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		l.Lock()
	}
	return true
}

// waitWithTimeout is waitUntil for at most timeout.
func (l *runLock) waitWithTimeout(timeout time.Duration, condition func() bool) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	l.waitUntil(ctx, condition)
}
