package dispatch

import (
	"context"
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/scheduler"
)

const (
	stallCheckInterval    = time.Second
	pausedPrefetchTimeout = 5 * time.Second // how long a paused container keeps its prefetch
)

// runTimerLoop handles the expiries of the timerQueue until ctx ends.
func (d *dispatcher) runTimerLoop(ctx context.Context) {
	defer d.timers.timer.Stop()
	var checkAt time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.timers.timer.C:
		}
		d.lock.Lock()
		now := d.lock.now
		if !now.Before(checkAt) {
			checkAt = now.Add(retry.UntilNextTick(min(stallCheckInterval, d.config.StallAfter/2)))
			d.detectStalls(now)
			d.keys.reportBacklogs(now)
			d.skipper.checkRecords(now)
			d.circuit.checkOutage()
			if d.controls.isPaused && now.Sub(d.controls.pausedAt) >= pausedPrefetchTimeout {
				d.drainer.releasePrefetch()
			}
		}
		d.timers.resetTimer(now, checkAt)
		d.handleDeadlines(now)
		d.lock.Unlock()
	}
}

// handleDeadlines acts on the deadlines up to now, and arms the timer for the later ones.
func (d *dispatcher) handleDeadlines(now time.Time) {
	d.prefetch.ObserveSettled(now, 0)
	d.outcomes.reviewHeld()
	d.acks.trackPolls(trackingDelay)
	for t := d.timers.popDueTask(now); t != nil; t = d.timers.popDueTask(now) {
		if t.Stage() == scheduler.Active {
			d.acks.checkPending(t.State.ack)
		} else if !d.mover.retryMove(t) && !d.admission.delayIfPaused(t) {
			d.settler.endDelay(t)
		}
	}
	d.sweeper.sweepIfDue(now)
	d.keys.sweepIfDue(now)
	d.circuit.armProbeTimer()
	d.deliveries.armTimer()
	d.workers.enforceDeadlines()
	if d.config.IdleAfter > 0 {
		if d.lifecycle.state != StateRunning || d.scheduler.InFlight() > 0 {
			d.monitor.MarkActive(now)
		}
		d.timers.wakeBy(now, d.monitor.DetectIdle(now, d.config.IdleAfter))
	}
}

// detectStalls raises or clears the problems of stalled observers and partitions.
func (d *dispatcher) detectStalls(now time.Time) {
	d.monitor.Report(d.monitor.CheckObservers(now, d.config.StallAfter))
	for p := range d.scheduler.Partitions() {
		if p.InFlight() == 0 || p.IsPaused() || d.controls.isPaused || p.SourceTopic != "" || p.IsQueue {
			p.ProgressAt = now
		}
		problem := monitor.Problem{Cause: monitor.PartitionStalled, Subject: p.String()}
		if elapsed := now.Sub(p.ProgressAt); elapsed >= d.config.StallAfter {
			problem.Err = fmt.Errorf("%d records are in flight and none has been settled for %v", p.InFlight(), elapsed.Round(time.Second))
		}
		d.monitor.Report(problem)
	}
}
