package dispatch

// batcher forms the batches of a batch handler. It has no state, and its callers
// hold the container's mutex and have checked that a task is ready.
type batcher struct {
	config    *Config
	lock      *runLock
	scheduler *taskScheduler
	timers    *timerQueue
}

// mayBeDue is a constant-time test that peekBatch could return a batch. If it
// returns false, it arms the timer for BatchWait.
func (b *batcher) mayBeDue() bool {
	return b.scheduler.QueuedCount() >= b.config.BatchRecords || b.scheduler.QueuedBytes() >= b.config.BatchBytes || b.hasWaitElapsed()
}

func (b *batcher) hasWaitElapsed() bool {
	dueAt := b.scheduler.FirstReady().Group.ArrivedAt.Add(b.config.BatchWait)
	if b.lock.now.Before(dueAt) {
		b.timers.wakeBy(b.lock.now, dueAt)
		return false
	}
	return true
}

// peekBatch appends a batch of up to maxRecords to the empty slice buffer, or
// nothing if none is due.
func (b *batcher) peekBatch(buffer []*task, maxRecords int) []*task {
	if !b.mayBeDue() {
		return buffer
	}
	tasks, isFull := b.scheduler.Peek(buffer, maxRecords, b.config.BatchBytes)
	if !isFull && !b.hasWaitElapsed() {
		clear(tasks)
		return buffer
	}
	return tasks
}
