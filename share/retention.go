package share

import (
	"context"
	"fmt"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// retentionMonitor emits [listener.Skipped] for records that were deleted before
// the group read them. The broker moves a share partition past them silently, so
// they are inferred from the group's progress and the log's start offset.
// feed.joinGroup owns it, and then the lag loop.
type retentionMonitor struct {
	group    *groupClient
	config   *groupConfig
	sink     source.Sink
	previous map[listener.TopicPartition]retentionCheck
}

func newRetentionMonitor(group *groupClient, config *groupConfig, sink source.Sink) *retentionMonitor {
	return &retentionMonitor{group: group, config: config, sink: sink, previous: map[listener.TopicPartition]retentionCheck{}}
}

// retentionCheck is the result of one check of a partition.
type retentionCheck struct {
	topicID [16]byte
	unread  int64 // the offsets below it are finished or reported; -1 if unknown
	logEnd  int64
	age     int // the checks since, while the partition is not assigned
}

// maxCheckAge lets the check at start last until the first assignment.
const maxCheckAge = 3

// firstUnread returns the offset that the group would be at if the records that
// it has finished were contiguous, or -1 if that is unknown.
func (o groupOffsets) firstUnread() int64 {
	switch {
	case !o.hasLag || o.start < 0:
		return -1
	case o.lag < 0: // an operator has set the start offset
		return o.start
	}
	return max(o.start, o.logEnd-o.lag)
}

// checkSubscribed runs before the first fetch, whose outcomes erase the evidence.
// A failure does not prevent the start.
func (m *retentionMonitor) checkSubscribed(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	names, _ := m.group.listPartitions(ctx)
	offsets, _ := m.group.describeOffsets(ctx, names)
	m.group.addLogBounds(ctx, offsets)
	for name, current := range offsets {
		m.checkPartition(name, partitionStatus{groupOffsets: current}, func() bool { return true })
	}
	return nil
}

func (m *retentionMonitor) checkAssigned(ctx context.Context, statuses map[listener.TopicPartition]partitionStatus) {
	for name, check := range m.previous {
		check.age++
		m.previous[name] = check
		if _, isAssigned := statuses[name]; !isAssigned && check.age > maxCheckAge {
			delete(m.previous, name)
		}
	}
	for name, current := range statuses {
		m.checkPartition(name, current, func() bool { return m.group.isShared(ctx, name) })
	}
}

func (m *retentionMonitor) checkPartition(name listener.TopicPartition, current partitionStatus, isShared func() bool) {
	if current.logStart < 0 {
		return
	}
	previous, ok := m.previous[name]
	if !ok || previous.topicID != current.topicID {
		previous = retentionCheck{unread: -1}
	}
	skipped := findSkipped(previous, current, isShared)

	next := retentionCheck{topicID: current.topicID, unread: current.firstUnread(), logEnd: current.logEnd}
	if next.unread >= 0 || current.hasLag && m.config.startsAtEarliest.Load() {
		next.unread = max(next.unread, current.logStart)
	}
	m.previous[name] = next

	if len(skipped) == 0 {
		return
	}
	var count int64
	for _, r := range skipped {
		count += r.end - r.first
	}
	m.sink.Emit(monitor.Event{
		Kind: monitor.Skipped, Partitions: []listener.TopicPartition{name}, Count: int(count),
		Err: fmt.Errorf("share group %q: %s: offsets %d to %d were deleted before they were read",
			m.group.id, name, skipped[0].first, skipped[len(skipped)-1].end-1),
	})
}

// findSkipped returns the deleted offsets that were neither read nor reported.
// isShared reports whether another member is assigned the partition.
func findSkipped(previous retentionCheck, current partitionStatus, isShared func() bool) offsetSet {
	unread := current.firstUnread()
	if unread >= 0 && unread < current.logStart {
		return current.acquired.complement(offsetRange{max(unread, previous.unread), current.logStart})
	}
	if previous.unread < 0 {
		return nil
	}
	// The group has passed the log's start since the previous check, by reading or
	// by skipping. On a shared partition, it has skipped if the offsets were already
	// waiting then and this member's records resume exactly at the log's start.
	skipped := current.acquired.complement(offsetRange{previous.unread, current.logStart})
	if len(skipped) == 0 || unread < 0 {
		return skipped
	}
	resumedAtLogStart := skipped[len(skipped)-1].end == current.logStart && current.acquired.nextAbsent(current.logStart) > current.logStart
	if resumedAtLogStart && previous.logEnd >= current.logStart || !isShared() {
		return skipped
	}
	return nil
}
