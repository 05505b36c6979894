package dispatch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

// interruptTimeout is how long a drain waits for cancelled handlers to return.
const interruptTimeout = 500 * time.Millisecond

// drainer removes records that the container may not keep: at a revocation, a lost
// lock, a long pause or a shutdown. It has no state, and its callers hold the
// container's mutex.
type drainer struct {
	isPuller  bool
	lock      *runLock
	lifecycle *lifecycle
	scheduler *taskScheduler
	settler   *settler
	workers   *workerPool
	outputs   *outputTracker
	mover     *delayMover
	crashes   *crashGuard
	monitor   *monitor.Monitor
}

// drainAll is drainPartitions for every partition, those that appear meanwhile included.
func (d *drainer) drainAll(ctx context.Context) {
	for {
		partitions := slices.Collect(d.scheduler.Partitions())
		if len(partitions) == 0 {
			return
		}
		d.drainPartitions(ctx, partitions, errStopped)
	}
}

// revokePartitions is drainPartitions for those of revoked that have had records.
func (d *drainer) revokePartitions(ctx context.Context, revoked []record.TopicPartition, cause error) {
	var partitions []*partition
	for _, tp := range revoked {
		if p := d.scheduler.FindPartition(tp); p != nil {
			partitions = append(partitions, p)
		}
	}
	d.drainPartitions(ctx, partitions, cause)
}

// drainPartitions settles every record of partitions and removes them. Work in
// progress may finish until ctx ends, and is then interrupted with cause. The
// mutex is released while it waits.
func (d *drainer) drainPartitions(ctx context.Context, partitions []*partition, cause error) {
	d.workers.truncateAll()
	for _, p := range partitions {
		d.closePartition(p, cause, ctx.Err() == nil)
	}
	d.crashes.observeDrain()
	d.scheduler.RebuildReadyList()
	d.lock.applyChanges()

	isDrained := func() bool {
		return !slices.ContainsFunc(partitions, func(p *partition) bool { return p.InFlight() > 0 })
	}
	if !d.lock.waitUntil(ctx, isDrained) {
		for _, p := range partitions {
			for t := range p.Unfinished() {
				d.monitor.Emit(newInterruptedEvent(t, cause))
				d.mover.stopWaiting(t)
				d.settler.releaseUnfinished(t, cause)
			}
		}
		d.workers.interruptHandlers(cause, func(t *task) bool {
			return t.Group.Partition.IsClosing && slices.Contains(partitions, t.Group.Partition)
		})
		d.outputs.cancelReleased()
		d.lock.applyChanges()
		d.lock.waitWithTimeout(interruptTimeout, isDrained)
	}
	for _, p := range partitions {
		if d.scheduler.RemovePartition(p) {
			d.monitor.Report(monitor.Problem{Cause: monitor.PartitionStalled, Subject: p.String()})
		}
	}
}

// closePartition releases the tasks of p that are not in progress. With canWait, a snooze
// that waits in place first gets another write to the delay queue.
func (d *drainer) closePartition(p *partition, cause error, canWait bool) {
	// No caller will settle the deliveries of a closed Puller.
	isPullerClosed := d.isPuller && d.lifecycle.state == StateStopping
	p.IsClosing = true
	for t := range p.Unfinished() {
		switch stage := t.Stage(); {
		case stage == scheduler.Delayed && t.State.isReleasing:
			d.settler.settleTask(t, ack.Release)
		case stage == scheduler.Delayed && canWait && d.mover.isSnoozed(t):
			d.mover.moveTask(t, source.Snoozed, t.State.move.snoozedUntil)
		case stage == scheduler.Queued, stage == scheduler.Delayed, stage == scheduler.Active && isPullerClosed:
			d.settler.releaseUnfinished(t, cause)
		}
	}
}

func newInterruptedEvent(t *task, cause error) monitor.Event {
	if t.IsFinalDelivery() {
		cause = fmt.Errorf("%w; this was its last delivery, and it has no dead letter (%w)", cause, record.ErrDeliveryLimit)
	}
	return monitor.Event{Kind: monitor.Interrupted, Record: t.Record(), Count: 1, Err: cause}
}

// dropRecords finishes chunk.Records[from:to], whose locks are lost, without
// settling them, and cancels their handlers with cause.
func (d *drainer) dropRecords(chunk *source.Chunk, from, to int, cause error) {
	p := d.scheduler.FindPartition(getPartition(chunk))
	if p == nil || p.FindGroup(chunk) == nil {
		return
	}
	group := p.FindGroup(chunk)
	d.workers.truncateAll()
	for i := from; i < to; i++ {
		// A write in progress continues: the broker may not redeliver the record.
		if t := &group.Tasks[i]; t.Group == group && t.Stage() != scheduler.Done && t.Stage() != scheduler.Writing {
			d.settler.finishTask(t, cause)
		}
	}
	d.scheduler.RebuildReadyList()
	d.workers.interruptHandlers(cause, func(t *task) bool { return t.Group == group && from <= int(t.Index) && int(t.Index) < to })
}

// releasePrefetch releases the queued records that the broker would redeliver,
// except those whose redelivery would be the final one.
func (d *drainer) releasePrefetch() {
	for p := range d.scheduler.Partitions() {
		for t := range p.Unfinished() {
			if t.Group.DeliveryLimit <= 0 {
				break // the source of this partition does not redeliver
			}
			if t.Stage() == scheduler.Queued && int(t.Record().DeliveryCount)+1 < t.Group.DeliveryLimit {
				d.settler.releaseUnfinished(t, nil)
			}
		}
	}
	d.scheduler.RebuildReadyList()
}
