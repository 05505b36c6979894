package share

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

// deliverer passes acquired and lost records to the container.
type deliverer struct {
	group string
	sink  source.Sink
	flow  *flowControl

	// mu guards unstoredErr, and is held from acquiring records until the container
	// has them, so that their loss is not reported first. It is taken before the
	// container's mutex and flow.mu.
	mu          sync.Mutex
	unstoredErr error // why an outcome was not stored, since Stop
}

// deliverChunks calls update under flow.mu. It then reports the losses of all
// sessions to the container, and delivers the chunks that update returned.
func (d *deliverer) deliverChunks(update func() []*source.Chunk) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.flow.mu.Lock()
	chunks := update()
	var losses []lostRange
	for _, p := range d.flow.planners {
		losses = append(losses, p.acks.takeLosses()...)
	}
	if len(losses) > 0 {
		d.flow.wakeSessionsLocked()
	}
	isStopping := d.flow.isStopping
	d.flow.mu.Unlock()

	for _, loss := range losses {
		if loss.outcome == 0 {
			d.sink.Lose(loss.chunk, loss.from, loss.to, loss.cause)
			continue
		}
		first, count := &loss.chunk.Records[loss.from], loss.to-loss.from
		if isStopping {
			d.unstoredErr = fmt.Errorf("share group %q: the outcome of %v was not stored: %w", d.group, first, loss.cause)
		}
		d.sink.Count(monitor.Totals{FailedAcks: int64(count)})
		d.sink.Emit(monitor.Event{Kind: monitor.AckFailed, Record: first, Count: count, Outcome: loss.outcome, Err: loss.cause})
	}
	if len(chunks) > 0 {
		d.sink.Deliver(chunks...)
	}
}

// applyUpdate is deliverChunks for an update that acquires no records.
func (d *deliverer) applyUpdate(update func()) {
	d.deliverChunks(func() []*source.Chunk {
		update()
		return nil
	})
}

// runLockExpiryLoop withdraws records whose locks have expired. It is independent
// of the sessions, which may be blocked in a request at that time.
func (d *deliverer) runLockExpiryLoop(ctx context.Context) {
	const maxInterval, expiryMargin = 500 * time.Millisecond, 10 * time.Millisecond
	for delay := time.Duration(0); retry.Sleep(ctx, delay); {
		delay = retry.UntilNextTick(maxInterval)
		d.applyUpdate(func() {
			now := time.Now()
			for _, p := range d.flow.planners {
				p.acks.loseAcquisitions(errLockExpired, func(a *acquisition) bool {
					remaining := a.expiresAt.Sub(now)
					if remaining > 0 {
						delay = min(delay, remaining+expiryMargin)
					}
					return remaining <= 0
				})
			}
		})
	}
}
