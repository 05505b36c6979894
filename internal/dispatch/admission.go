package dispatch

import (
	"fmt"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

// feedInfo describes the records of one feed.
type feedInfo struct {
	order            source.Order
	retryTopics      map[string]deadletter.RetryTopic // nil for the listener's own source
	watcher          source.TopicWatcher              // nil except for the listener's own source
	isMovable        bool                             // see scheduler.Partition
	isEarlierRetries bool                             // the listener does not configure retryTopics
}

// admission adds delivered records to the scheduler, and diverts those that no
// handler is to receive now. It has no state, and its callers hold the container's mutex.
type admission struct {
	config     *Config
	lock       *runLock
	controls   *controls
	lifecycle  *lifecycle
	scheduler  *taskScheduler
	prefetch   *scheduler.PrefetchSizer
	settler    *settler
	outage     *failure.Outage
	crashes    *crashGuard
	deliveries *deliveryGuard
	writes     *writeQueue
	outcomes   *outcomeHandler
	workers    *workerPool
	mover      *delayMover
	sweeper    *delaySweeper
	keys       *keyBacklog
	fairness   *fairness
	monitor    *monitor.Monitor
}

// admitGroups takes the records of one Sink.Deliver.
func (a *admission) admitGroups(feed *feedInfo, groups []*taskGroup) {
	if len(groups) > 0 && groups[0].Queue == nil {
		a.prefetch.ObserveRoundTrip(max(groups[0].RoundTrip, 0))
	}
	hasDiverted := false
	for _, group := range groups {
		if a.lifecycle.isDrained {
			a.releaseGroup(group)
			continue
		}
		p := a.ensurePartition(feed, getPartition(group.Chunk))
		p.IsQueue = group.Queue != nil
		var scheduled []scheduledTask
		if !p.IsQueue && p.SourceTopic == "" && !a.config.isJob() {
			scheduled = findScheduled(group, a.lock.now)
		}
		scheduled = append(scheduled, findSnoozed(group, a.lock.now)...)
		a.scheduler.Add(p, group, a.lock.now)
		a.outage.RecordDelivery(len(group.Tasks))
		a.monitor.MarkActive(a.lock.now)
		a.monitor.Totals.Received += int64(len(group.Tasks))
		a.rejectInvalid(scheduled)
		if group.DeliveryLimit > 0 || group.Err != nil || p.SourceTopic != "" || p.IsClosing || p.IsQueue {
			for i := range group.Tasks {
				t := &group.Tasks[i]
				a.divertTask(feed, t)
				hasDiverted = hasDiverted || t.Stage() != scheduler.Queued
			}
		}
		a.crashes.admitGroup(group)
		for _, s := range scheduled {
			a.admitScheduled(s)
			hasDiverted = true
		}
	}
	if hasDiverted {
		a.workers.truncateAll()
		a.scheduler.RebuildReadyList()
	}
	a.fairness.moveOverflow()
	a.sweeper.armTimer()
	a.keys.observeDelivery()
}

func getPartition(chunk *source.Chunk) record.TopicPartition {
	if chunk.Queue != nil {
		return chunk.Queue.Partition
	}
	return record.TopicPartition{Topic: chunk.Records[0].Topic, Partition: chunk.Records[0].Partition}
}

// releaseGroup is for records that arrive after the drain.
func (a *admission) releaseGroup(group *taskGroup) {
	group.Claim.Settle(0, len(group.Records), ack.Release)
	for i := range group.Tasks {
		if t := &group.Tasks[i]; t.IsFinalDelivery() {
			a.monitor.Emit(newInterruptedEvent(t, errStopped))
		}
	}
}

func (a *admission) ensurePartition(feed *feedInfo, tp record.TopicPartition) *partition {
	p := a.scheduler.FindPartition(tp)
	if p == nil {
		p = a.scheduler.AddPartition(tp, feed.order)
		p.SourceTopic, p.IsMovable = feed.retryTopics[tp.Topic].Source, feed.isMovable
		if a.controls.pausedPartitions[tp] {
			a.scheduler.SetPaused(p, true)
		}
	}
	return p
}

// divertTask takes the new task t out of the queue if no handler is to receive it now.
func (a *admission) divertTask(feed *feedInfo, t *task) {
	r, group := t.Record(), t.Group
	if r.DeliveryCount > 1 && group.Queue == nil {
		a.monitor.Totals.Redelivered++
	}
	switch {
	case t.Stage() != scheduler.Queued:
	case group.Err != nil:
		a.outcomes.rejectTask(t, group.Err)
	case group.DeliveryLimit > 0 && a.deliveries.divertTask(t):
	case group.Partition.IsClosing:
		a.settler.releaseUnfinished(t, errRevoked)
	case group.Queue != nil:
		a.admitEntry(t)
	case group.Partition.SourceTopic != "":
		a.admitRetry(t, feed.retryTopics[r.Topic])
	}
}

// admitRetry delays a record of topic until it is due, or skips it if it is another group's.
func (a *admission) admitRetry(t *task, topic deadletter.RetryTopic) {
	r := t.Record()
	retry := deadletter.ReadRetry(r.Headers)
	r.Attempt = retry.Attempt
	if retry.Group != "" && retry.Group != a.config.Topics.Group {
		a.settler.skipTask(t)
		return
	}
	original, err := deadletter.RestoreKey(deadletter.DeadLetter{Key: r.Key, Value: r.Value, Headers: r.Headers})
	if err != nil {
		a.outcomes.rejectTask(t, fmt.Errorf("%w: %w", record.ErrDecode, err))
		return
	}
	r.Key, r.Value, r.Headers, r.Tombstone = original.Key, original.Value, original.Headers, original.Value == nil
	ensureState(t).history.FirstFailedAt = r.Timestamp.Add(time.Millisecond).UnixNano() // when the retry was written, rounded up
	if delay := retry.Due.Sub(a.lock.now); delay > 0 {
		a.settler.delayTask(t, delay)
		a.writes.scheduleRenewal(t, topic, retry)
	}
}
