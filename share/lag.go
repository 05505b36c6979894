package share

import (
	"context"
	"time"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// lagMonitor polls the group's progress on the assigned partitions. It reports lag
// and stalls, and runs the checks of coverage, retention and aborts. Its state is local
// to runLagLoop.
type lagMonitor struct {
	group     *groupClient
	config    *groupConfig
	flow      *flowControl
	sink      source.Sink
	retention *retentionMonitor
	aborts    *abortMonitor
	coverage  *coverageMonitor
}

// partitionStatus is a snapshot of an assigned partition.
type partitionStatus struct {
	groupOffsets
	id             partitionID
	planner        *planner  // of the session with its leader
	emptySince     time.Time // zero unless the partition is being fetched
	isIdle         bool      // fetches have been empty for longer than other partitions or a quota explain
	acquired       offsetSet
	hasAcquisition bool
}

// runLagLoop also refreshes the delivery limit, which an operator may change. A
// failure keeps the last values; the router reports the outage.
func (m *lagMonitor) runLagLoop(ctx context.Context) {
	detectors := map[listener.TopicPartition]*stallDetector{}
	for delay := time.Second; retry.Sleep(ctx, shortenRandomly(delay)); delay = min(2*delay, refreshInterval) {
		refreshCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		_ = m.config.refreshLimits(refreshCtx)
		cancel()
		if subscribed, err := m.group.listPartitions(ctx); err == nil {
			m.coverage.checkCoverage(ctx, subscribed)
		}
		statuses, err := m.fetchStatuses(ctx)
		if err != nil {
			continue
		}
		for name := range detectors {
			if _, ok := statuses[name]; !ok {
				m.reportLag(name, -1, nil)
				delete(detectors, name)
			}
		}
		for name, status := range statuses {
			if detectors[name] == nil {
				detectors[name] = new(stallDetector)
			}
			m.reportLag(name, status.lag, detectors[name].checkProgress(status.start, status.lag, status.emptySince, time.Now()))
		}
		m.retention.checkAssigned(ctx, statuses)
		m.aborts.submitStatuses(statuses)
	}
}

func (m *lagMonitor) reportLag(name listener.TopicPartition, lag int64, stallErr error) {
	m.sink.SetLag(name, lag)
	m.sink.Report(monitor.Problem{Cause: monitor.PartitionStalled, Subject: "acquiring " + name.String(), Err: stallErr})
}

func (m *lagMonitor) fetchStatuses(ctx context.Context) (map[listener.TopicPartition]partitionStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var names []listener.TopicPartition
	m.visitAssigned(func(_ *planner, _ partitionID, part *partition) { names = append(names, part.name) })
	offsets, err := m.group.describeOffsets(ctx, names)
	if err != nil {
		return nil, err
	}
	m.group.addLogBounds(ctx, offsets)

	statuses := map[listener.TopicPartition]partitionStatus{}
	m.visitAssigned(func(p *planner, id partitionID, part *partition) {
		current, ok := offsets[part.name]
		if !ok {
			return
		}
		status := partitionStatus{groupOffsets: current, id: id, planner: p, acquired: p.listAcquiredOffsets(id), hasAcquisition: p.acks.hasPartition(id)}
		if time.Since(part.lastFetchAt) < refreshInterval {
			status.emptySince = part.emptySince
			status.isIdle = part.lastFetchAt.Sub(part.emptySince) >= p.throttle.idleThreshold()
		}
		statuses[part.name] = status
		part.pruneFinished(current)
	})
	return statuses, nil
}

// visitAssigned calls visit for each assigned partition, under flow.mu.
func (m *lagMonitor) visitAssigned(visit func(*planner, partitionID, *partition)) {
	m.flow.mu.Lock()
	defer m.flow.mu.Unlock()
	for _, p := range m.flow.planners {
		for id, part := range p.partitions {
			if part.isAssigned {
				visit(p, id, part)
			}
		}
	}
}
