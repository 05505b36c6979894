package dispatch

import (
	"sync/atomic"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/scheduler"
)

// flowControl decides whether handlers may start, and how many records the feeds
// are to fetch. The container's mutex guards it, except that feeds load the demands.
type flowControl struct {
	config     *Config
	lock       *runLock
	controls   *controls
	lifecycle  *lifecycle
	scheduler  *taskScheduler
	prefetch   *scheduler.PrefetchSizer
	settler    *settler
	circuit    *circuit
	writes     *writeQueue
	monitor    *monitor.Monitor
	mover      *delayMover
	fairness   *fairness
	crashes    *crashGuard
	deliveries *deliveryGuard

	queue       queueGauge
	demand      atomic.Int64
	entryDemand atomic.Int64 // of the delay feed
	idleCount   atomic.Int64 // see publishIdleCount
	pollCount   int          // records that waiting Poll calls request
}

// acceptsWork reports whether records may be acquired and started.
func (f *flowControl) acceptsWork() bool {
	return f.lifecycle.state == StateRunning && !f.lifecycle.isStopRequested() && !f.controls.isPaused &&
		!f.writes.blocksHandlers() && !f.monitor.IsFull() && f.crashes.exclusive == nil && !f.settler.stager.isFull()
}

// canStart reports whether a task is ready and may start beside busyCount running handlers.
func (f *flowControl) canStart(busyCount int) bool {
	return f.scheduler.FirstReady() != nil && busyCount < f.controls.concurrency && f.acceptsWork() &&
		!f.deliveries.blocksHandlers() && (!f.circuit.isOpen() || f.circuit.isProbeDue(busyCount))
}

func (f *flowControl) computeDemand(busyCount int) int {
	queuedCount := f.scheduler.QueuedCount()
	switch {
	case !f.acceptsWork():
		return 0
	case f.circuit.isOpen():
		return f.circuit.outage.ComputeDemand(f.lock.now, queuedCount)
	}
	freeCount := f.controls.concurrency - busyCount
	switch {
	case f.config.isPuller():
		freeCount = f.pollCount
	case f.config.IsBatch:
		// One batch fills at a time, so that a slow handler acquires no more.
		freeCount = min(freeCount, 1) * f.config.BatchRecords
	}
	if entryCount := f.scheduler.QueuedEntryCount(); entryCount > 0 {
		// A backlog in the delay queue must not starve the sources.
		freeCount, queuedCount = max(freeCount, 1), queuedCount-entryCount
	}
	demand := f.prefetch.ComputeDemand(max(freeCount, 0), queuedCount)
	if demand > 0 {
		demand += f.mover.computeIntakeDemand()
	}
	return max(demand, f.fairness.computeDemand(queuedCount))
}

// computeEntryDemand returns the demand of the delay feed, where demand is that of the
// sources. It ignores their records, or a backlog there would starve the delay queue.
func (f *flowControl) computeEntryDemand(demand int) int {
	if !f.acceptsWork() || f.circuit.isOpen() {
		return demand
	}
	capacity := max(2*f.controls.concurrency*f.config.countRecordsPerCall(), f.pollCount)
	return f.prefetch.ComputeDemand(capacity, f.scheduler.QueuedEntryCount())
}

// publishChanges passes the settlements and the demand to the feeds, and wakes
// the callers of runLock.waitUntil.
func (f *flowControl) publishChanges(busyCount int) {
	f.settler.flushRange()
	demand := f.computeDemand(busyCount)
	f.publishIdleCount(busyCount, demand)
	hasRisen := publishDemand(&f.demand, demand)
	hasRisen = publishDemand(&f.entryDemand, f.computeEntryDemand(demand)) || hasRisen
	if f.queue.updateGauge(f.scheduler, f.config) || hasRisen {
		for _, feed := range f.lifecycle.feeds {
			feed.Wake()
		}
	}
	f.lock.notifyWaiters()
}

// publishDemand stores demand in published, and reports whether it has risen from zero.
func publishDemand(published *atomic.Int64, demand int) bool {
	previous := published.Load()
	if previous != int64(demand) {
		published.Store(int64(demand))
	}
	return previous == 0 && demand > 0
}
