package dispatch

import (
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

// settler finishes, requeues and delays tasks, and passes their outcomes to the
// source in ranges. The container's mutex guards it.
type settler struct {
	lock         *runLock
	scheduler    *taskScheduler
	prefetch     *scheduler.PrefetchSizer
	timers       *timerQueue
	monitor      *monitor.Monitor
	emitsSettled bool
	stager       *stager // nil without Kafka transactions

	pending ackRange
	earlier []source.Range // precede pending, in its partition and with its outcome; only with a KeyedClaim
}

// ackRange is adjacent records with one outcome, which take one Claim.Settle.
type ackRange struct {
	group    *taskGroup // nil for no range
	from, to int32
	outcome  ack.Outcome
}

// settleTask finishes t with outcome, after the held tasks of its partition.
func (s *settler) settleTask(t *task, outcome ack.Outcome) {
	if outcome == ack.Release && s.deferRelease(t) {
		return
	}
	if len(t.Group.Partition.Held) > 0 {
		s.settleInOrder(t, outcome)
	} else {
		s.settleNow(t, outcome)
	}
}

// settleNow finishes t with outcome, which reaches the source by the next flushRange.
func (s *settler) settleNow(t *task, outcome ack.Outcome) {
	t.Outcome = outcome
	if s.stager != nil {
		s.stager.observeOutcome(t, outcome)
	}
	switch r := &s.pending; {
	case r.group == t.Group && r.to == t.Index && r.outcome == outcome:
		r.to++
	case r.outcome == outcome && t.Group.Keyed != nil && r.group.Keyed != nil && r.group.Partition == t.Group.Partition:
		s.earlier = append(s.earlier, source.Range{Claim: r.group.Claim, From: r.from, To: r.to})
		r.group, r.from, r.to = t.Group, t.Index, t.Index+1
	default:
		s.flushRange()
		*r = ackRange{t.Group, t.Index, t.Index + 1, outcome}
	}
	if s.emitsSettled {
		s.emitSettled(t, outcome)
	}
	s.finishTask(t, nil)
}

func (s *settler) emitSettled(t *task, outcome ack.Outcome) {
	s.monitor.Emit(monitor.Event{Kind: monitor.Settled, Record: t.Record(), Count: 1, Outcome: outcome})
}

// finishTask makes t Done without settling it. lost is as for acknowledgment.endAttempt.
func (s *settler) finishTask(t *task, lost error) {
	if t.State != nil {
		s.timers.cancelTask(t)
		t.State.releaseResources(lost)
	}
	s.scheduler.SetStage(t, scheduler.Done)
}

// releaseUnfinished returns t to its source. Its acknowledgment fails with cause.
func (s *settler) releaseUnfinished(t *task, cause error) {
	if t.State != nil {
		t.State.releaseResources(cause)
	}
	s.settleTask(t, ack.Release)
}

// skipTask accepts t, and leaves it out of the counters and the events.
func (s *settler) skipTask(t *task) {
	s.monitor.Totals.Received--
	s.handOverTask(t)
}

// handOverTask accepts t, which is unordered and unhandled, in its source only.
func (s *settler) handOverTask(t *task) {
	t.Outcome, t.Group.Partition.ProgressAt = ack.Accept, s.lock.now
	if s.stager != nil {
		s.stager.observeOutcome(t, ack.Accept)
	}
	t.Group.Claim.Settle(int(t.Index), int(t.Index)+1, ack.Accept)
	s.finishTask(t, nil)
}

// requeueTask lets t run again, or releases it if its partition is closing.
func (s *settler) requeueTask(t *task) {
	if t.Group.Partition.IsClosing {
		s.releaseUnfinished(t, errRevoked)
	} else {
		s.scheduler.SetStage(t, scheduler.Queued)
	}
}

// delayTask is requeueTask after delay. Meanwhile t occupies no worker.
func (s *settler) delayTask(t *task, delay time.Duration) {
	if t.Group.Partition.IsClosing {
		s.releaseUnfinished(t, errRevoked)
		return
	}
	s.scheduler.SetStage(t, scheduler.Delayed)
	s.timers.scheduleTask(s.lock.now, t, s.lock.now.Add(delay))
}

// endDelay is for a Delayed task that is due.
func (s *settler) endDelay(t *task) {
	if t.State.isReleasing {
		s.settleTask(t, ack.Release)
	} else {
		s.requeueTask(t)
	}
}

// flushRange passes the pending ranges to their source.
func (s *settler) flushRange() {
	r := s.pending
	if r.group == nil {
		return
	}
	s.pending = ackRange{}
	recordCount, now := int64(r.to-r.from), s.lock.now
	if len(s.earlier) == 0 {
		r.group.Claim.Settle(int(r.from), int(r.to), r.outcome)
	} else {
		for _, earlier := range s.earlier {
			recordCount += int64(earlier.To - earlier.From)
		}
		ranges := append(s.earlier, source.Range{Claim: r.group.Claim, From: r.from, To: r.to})
		r.group.Keyed.SettleRanges(ranges, r.outcome)
		clear(ranges)
		s.earlier = ranges[:0]
	}
	switch totals := s.monitor.Totals; r.outcome {
	case ack.Accept:
		totals.Accepted += recordCount
	case ack.Release:
		totals.Released += recordCount
	case ack.Reject:
		totals.Rejected += recordCount
	}
	s.prefetch.ObserveSettled(now, int(recordCount))
	s.monitor.MarkActive(now)
	r.group.Partition.ProgressAt = now
}
