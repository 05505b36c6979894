package dispatch

import (
	"sync/atomic"

	"github.com/hark-go/hark/internal/source"
)

// queueGauge publishes [source.Sink.HasShortQueue] and [source.Sink.HasWaitingRecords].
// The container's mutex guards its updates.
type queueGauge struct{ isLong, hasWaiting atomic.Bool }

// updateGauge reports whether the feeds must be woken.
func (g *queueGauge) updateGauge(scheduler *taskScheduler, config *Config) bool {
	isLong, hasWaiting := scheduler.QueuedCount() >= max(source.ShortQueueLength, config.countRecordsPerCall()), scheduler.WaitingCount() > 0
	hasBecomeShort := isLong != g.isLong.Load() && g.isLong.Swap(isLong)
	hasBegunWaiting := hasWaiting != g.hasWaiting.Load() && !g.hasWaiting.Swap(hasWaiting)
	return hasBecomeShort || hasBegunWaiting && isLong
}

func (s *sink) HasShortQueue() bool     { return !s.flow.queue.isLong.Load() }
func (s *sink) HasWaitingRecords() bool { return s.flow.queue.hasWaiting.Load() }
