package consumer

import (
	"time"

	"github.com/hark-go/hark/internal/retry"
)

// lagMonitor reports the lag of each owned partition to the sink. It owns
// partition.reportedLag.
type lagMonitor struct {
	*environment
	assignment *assignment
	delivery   *deliveryQueue
	resolver   *offsetResolver
	throttle   *throttleObserver
}

func (m *lagMonitor) runReportLoop() {
	for retry.Sleep(m.openCtx, retry.UntilNextTick(time.Second)) {
		// A revocation waits for this, so it cannot restore the lag of a released partition.
		m.delivery.runBetweenDeliveries(m.reportLag)
	}
}

// reportLag reports each lag that has changed. It also schedules deliveries, to
// use any in-flight budget that other partitions have released.
func (m *lagMonitor) reportLag() {
	changed := map[topicPartition]int64{}
	m.mu.Lock()
	for tp, p := range m.assignment.partitions {
		if p.isHalted || p.logEndOffset < 0 {
			continue
		}
		if lag := p.computeLag(); lag != p.reportedLag {
			p.reportedLag, changed[tp] = lag, lag
		}
		if p.queuedCount > 0 {
			m.delivery.scheduleDelivery(p)
		}
	}
	m.mu.Unlock()
	for tp, lag := range changed {
		m.sink.SetLag(tp, lag)
	}
}

// refreshLogEnds looks up the log end of partitions that are not being fetched,
// because their buffer is full or fetches are throttled.
func (m *lagMonitor) refreshLogEnds() {
	var unfetched []*partition
	isThrottled := m.throttle.isRecent()
	m.mu.Lock()
	for _, p := range m.assignment.partitions {
		if (p.decodedBytes > 0 || p.isDeferred || isThrottled && p.isInitialized) && time.Since(p.fetchedAt) > time.Second {
			unfetched = append(unfetched, p)
		}
	}
	m.mu.Unlock()
	ends := m.resolver.resolveForAll(m.fetchCtx, Latest(), collectNames(unfetched), partitionErrors{})
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range unfetched {
		if end, ok := ends[p.TopicPartition]; ok {
			p.logEndOffset = max(p.logEndOffset, end)
		}
	}
}
