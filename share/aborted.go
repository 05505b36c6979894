package share

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// Under read_committed a broker archives aborted records as it acquires them, but
// moves a partition's start offset only after an acknowledgment. Once aborted
// records fill the window there is nothing to acknowledge, and the partition
// stalls. Only AlterShareGroupOffsets advances it, and that needs an empty group.

const (
	inspectionInterval   = time.Minute // for a partition that was found not to be stalled
	inspectionTimeout    = 2 * time.Minute
	inspectionFetchBytes = 1 << 20
)

var errOtherMembers = errors.New("the group has other members")

// abortMonitor reports partitions that an aborted transaction has stalled, and skips
// the aborted records when this is the group's only member. runInspectionLoop owns partitions.
type abortMonitor struct {
	group  *groupClient
	config *groupConfig
	member *member
	flow   *flowControl
	sink   source.Sink

	statuses   chan map[listener.TopicPartition]partitionStatus
	partitions map[listener.TopicPartition]*abortState
}

type abortState struct {
	inspectAt time.Time
	skipAt    time.Time
	stall     abortStall
}

// abortStall is a stalled partition. Its zero value is none.
type abortStall struct {
	offsetRange      // from the start offset on; holds no committed record
	isPartial   bool // committed records follow within the window, and a member may hold them
}

func newAbortMonitor(group *groupClient, config *groupConfig, member *member, flow *flowControl, sink source.Sink) *abortMonitor {
	return &abortMonitor{
		group: group, config: config, member: member, flow: flow, sink: sink,
		statuses: make(chan map[listener.TopicPartition]partitionStatus), partitions: map[listener.TopicPartition]*abortState{},
	}
}

// submitStatuses drops statuses while an inspection is running.
func (m *abortMonitor) submitStatuses(statuses map[listener.TopicPartition]partitionStatus) {
	select {
	case m.statuses <- statuses:
	default:
	}
}

func (m *abortMonitor) runInspectionLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case statuses := <-m.statuses:
			for name := range m.partitions {
				if !m.mayBeStalled(statuses[name]) {
					delete(m.partitions, name)
					m.reportStall(name, nil)
				}
			}
			for name, current := range statuses {
				if m.mayBeStalled(current) {
					m.checkPartition(ctx, name, current)
				}
			}
		}
	}
}

func (m *abortMonitor) mayBeStalled(current partitionStatus) bool {
	return current.isIdle && !current.hasAcquisition &&
		current.lag != 0 && current.logEnd-max(current.start, current.logStart) > m.config.window.Load() &&
		!m.config.readsUncommitted.Load()
}

func (m *abortMonitor) reportStall(name listener.TopicPartition, err error) {
	m.sink.Report(monitor.Problem{Cause: monitor.PartitionStalled, Subject: "aborted transaction in " + name.String(), Err: err})
}

func (m *abortMonitor) checkPartition(ctx context.Context, name listener.TopicPartition, current partitionStatus) {
	state := m.partitions[name]
	if state == nil {
		state = new(abortState)
		m.partitions[name] = state
	}
	if time.Now().After(state.inspectAt) {
		stall, err := m.inspectPartition(ctx, name, current, state.stall)
		if err != nil {
			m.sink.Logger().Debug("inspecting a partition whose fetches are empty", zap.Stringer("partition", name), zap.Error(err))
			return
		}
		state.stall, state.inspectAt = stall, time.Now().Add(inspectionInterval)
	}
	stall := state.stall
	if stall == (abortStall{}) {
		m.reportStall(name, nil)
		return
	}
	if time.Now().Before(state.skipAt) {
		return
	}
	members, err := m.group.describeMembers(ctx)
	if err == nil && len(members) > 1 {
		err = errOtherMembers
	}
	if err != nil && stall.isPartial {
		return
	}
	m.reportStall(name, stall.toError(m.group.id, name, err))
	if err != nil {
		return
	}
	if err := m.skipAborted(ctx, name, current, stall); err != nil {
		state.skipAt = time.Now().Add(inspectionInterval)
		state.inspectAt = state.skipAt
		m.reportStall(name, stall.toError(m.group.id, name, err))
		return
	}
	delete(m.partitions, name)
	m.reportStall(name, nil)
}

// toError describes the stall. skipErr is why the member cannot skip the records, or nil.
func (s abortStall) toError(group string, name listener.TopicPartition, skipErr error) error {
	cause := fmt.Errorf("an aborted transaction fills the lock window (%s) of %s, so the broker delivers nothing: offsets %d to %d hold no committed record",
		windowSetting, name, s.first, s.end-1)
	if skipErr == nil {
		return fmt.Errorf("%w; this member is moving the group's start offset past them", cause)
	}
	return fmt.Errorf("%w, and cannot be skipped (%w): run a single member until it has skipped them, or stop all members and run "+
		"`hark groups reset %s --topic %s:%d --to %d --yes`", cause, skipErr, group, name.Topic, name.Partition, s.end)
}

// inspectPartition finds the leader's start offset and reads the log from there, unless
// known starts at the same offset.
func (m *abortMonitor) inspectPartition(ctx context.Context, name listener.TopicPartition, current partitionStatus, known abortStall) (abortStall, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	inspector, err := m.group.newInspector(current.planner.broker, name)
	if err != nil {
		return abortStall{}, err
	}
	defer inspector.close()
	window := m.config.window.Load()
	bounds := offsetRange{max(current.start, current.logStart), current.logEnd - window}
	start, err := inspector.findStartOffset(ctx, current.id.topic, bounds)
	switch {
	case err != nil || start == bounds.end:
		return abortStall{}, err
	case known.end > 0 && known.first == start:
		return known, nil
	}
	scan := abortScan{window: offsetRange{start, start + window}, next: start, firstCommitted: -1}
	// The first batch decides the common case, in which another member holds it.
	for maxBytes := int32(1); !scan.isDone && err == nil; {
		var result logRead
		result, err = inspector.readLog(ctx, scan.next, maxBytes)
		switch {
		case err != nil:
		case result.throttleTime == 0:
			maxBytes, err = inspectionFetchBytes, scan.scanBatches(result)
		case scan.next == start:
			return abortStall{}, nil
		default:
			maxBytes = 1 // kgo delays the request by the throttle time
		}
	}
	if stall := scan.toStall(); stall.end > 0 { // also after an error: a shorter range is as safe to skip
		return stall, nil
	}
	return abortStall{}, err
}

// abortScan reads a log from a window's start until it knows whether aborted
// records stall the window, and where they end. It does no I/O.
type abortScan struct {
	window          offsetRange
	next            int64
	firstCommitted  int64 // -1 if there is none before next
	isWindowAborted bool  // the window ends in an aborted batch
	isDone          bool
}

func (s *abortScan) scanBatches(result logRead) error {
	s.isDone = !recordbatch.HasBatch(result.batches)
	for raw := range recordbatch.Batches(result.batches) {
		batch, err := recordbatch.ParseBatch(raw)
		if err != nil {
			return err
		}
		if batch.LastOffset < s.next {
			continue
		}
		isAborted := false
		// An entry lasts until the producer's next marker.
		result.aborted = slices.DeleteFunc(result.aborted, func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			matches := batch.Transactional && t.ProducerID == batch.ProducerID && t.FirstOffset <= batch.LastOffset
			isAborted = isAborted || matches && !batch.Control
			return matches && batch.Control
		})
		if !isAborted && (s.next == s.window.first && !batch.Control || s.next >= s.window.end) {
			s.isDone = true
			return nil
		}
		if !isAborted && !batch.Control && s.firstCommitted < 0 {
			s.firstCommitted = s.next
		}
		if s.next < s.window.end && batch.LastOffset+1 >= s.window.end {
			s.isWindowAborted = isAborted
			s.isDone = !isAborted || s.firstCommitted >= 0
		}
		s.next = batch.LastOffset + 1
		if s.isDone {
			return nil
		}
	}
	return nil
}

func (s *abortScan) toStall() abortStall {
	switch {
	case !s.isWindowAborted:
		return abortStall{}
	case s.firstCommitted >= 0:
		return abortStall{offsetRange{s.window.first, s.firstCommitted}, true}
	}
	return abortStall{offsetRange: offsetRange{s.window.first, s.next}}
}

// skipAborted moves the partition's start offset to the end of stall. The leader applies
// that only after it has dropped its state, so the session with it is closed first.
func (m *abortMonitor) skipAborted(ctx context.Context, name listener.TopicPartition, current partitionStatus, stall abortStall) error {
	defer m.flow.setSuspended(current.planner, false)
	if err := m.flow.suspendSession(ctx, current.planner); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	inspector, err := m.group.newInspector(current.planner.broker, name)
	if err != nil {
		return err
	}
	start, err := inspector.findStartOffset(ctx, current.id.topic, offsetRange{stall.first, stall.first + 1})
	if err == nil && start == stall.first {
		err = m.member.runOutsideGroup(ctx, func() error { return m.group.alterStartOffset(ctx, name, stall.end) })
		if err == nil {
			m.sink.Logger().Info("skipped an aborted transaction that stalled a partition",
				zap.Stringer("partition", name), zap.Int64("from", stall.first), zap.Int64("to", stall.end-1))
		}
	}
	inspector.close()
	retry.Sleep(ctx, lateResponseMargin) // the broker must see that connection close before the next session opens
	return err
}
