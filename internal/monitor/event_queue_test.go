package monitor

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestEventQueueDeliversInOrderUpToStopped(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		go f.RunEventLoop(&f.mu)
		var expected []Event
		for count := range 1000 {
			expected = append(expected, Event{Kind: Settled, Count: count})
		}
		expected = append(expected, Event{Kind: Stopped})
		for i, e := range expected {
			if i%100 == 0 {
				synctest.Wait() // the loop is idle, so Emit has to wake it
			}
			f.emitWithLock(e)
		}
		f.emitWithLock(Event{Kind: Idle})
		startedAt := time.Now()
		f.WaitForEventLoop()
		assertEqual(t, "wait time", time.Since(startedAt), 0)
		assertEqual(t, "events", f.delivered, expected)
		assertEqual(t, "log entry count", f.logs.Len(), len(expected))
	})
}

func TestObserversRunOutsideTheLock(t *testing.T) {
	t.Parallel()
	var f *fixture
	f = newFixture(func(e Event) {
		if !f.mu.TryLock() {
			t.Errorf("the lock is held during event %q", e.Kind)
			return
		}
		f.mu.Unlock()
	})
	f.Emit(Event{Kind: Started})
	assertEqual(t, "events", f.drainEvents(), []Event{{Kind: Started}})
}

func TestObserverPanicIsLoggedAndLosesNoEvent(t *testing.T) {
	t.Parallel()
	f := newFixture(func(e Event) {
		if e.Kind == Paused {
			panic("observer failure")
		}
	})
	f.Emit(Event{Kind: Paused})
	f.Emit(Event{Kind: Resumed})
	assertEqual(t, "events", f.drainEvents(), []Event{{Kind: Paused}, {Kind: Resumed}})
	assertEqual(t, "logged panic count", f.logs.FilterMessage(observerPanicMessage).Len(), 1)
}

func TestWaitForEventLoopTimesOutOnBlockedObserver(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		unblock := make(chan struct{})
		defer close(unblock)
		f := newFixture(func(Event) { <-unblock })
		f.Emit(Event{Kind: Stopped})
		go f.RunEventLoop(&f.mu)
		startedAt := time.Now()
		f.WaitForEventLoop()
		assertEqual(t, "wait time", time.Since(startedAt), flushTimeout)
	})
}

func TestFullQueueIsReportedAndKeepsEvents(t *testing.T) {
	t.Parallel()
	const stallAfter = time.Minute
	f, startedAt := newFixture(), time.Now()
	isStuckAfter := func(elapsed time.Duration) bool {
		problem := f.CheckObservers(startedAt.Add(elapsed), stallAfter)
		assertEqual(t, "cause", problem.Cause, ObserversStuck)
		return problem.Err != nil
	}
	for range maxQueuedEvents - 1 {
		f.Emit(Event{Kind: Settled})
	}
	assertEqual(t, "IsFull below the limit", f.IsFull(), false)
	assertEqual(t, "stuck below the limit", isStuckAfter(0), false)

	f.Emit(Event{Kind: Settled})
	assertEqual(t, "IsFull at the limit", f.IsFull(), true)
	assertEqual(t, "stuck before stallAfter", isStuckAfter(stallAfter-1), false)
	assertEqual(t, "stuck at stallAfter", isStuckAfter(stallAfter), true)

	f.Emit(Event{Kind: Settled})
	assertEqual(t, "event count", len(f.drainEvents()), maxQueuedEvents+1)
	assertEqual(t, "stuck after delivery", isStuckAfter(2*stallAfter), false)
}
