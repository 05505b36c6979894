package dispatch

import "time"

// restartGracePeriod is how long a Stop after the end of one run waits for the
// next run to begin.
const restartGracePeriod = 250 * time.Millisecond

// pendingStop passes a Stop to a Run that has been called on another goroutine
// and has not taken the mutex yet. The container's mutex guards it.
//
// Before the first run, such a Stop is kept until Run takes it. After a run it
// may instead be a redundant Stop for that run, and must not end a Run that is
// called once it has returned. It is therefore kept only while Stop waits.
type pendingStop struct {
	hasRun bool
	taken  chan struct{} // closed by the Run that takes the Stop; nil if none is pending
}

// takeStop reports whether a Stop is pending for the run that begins.
func (p *pendingStop) takeStop() bool {
	p.hasRun = true
	if p.taken == nil {
		return false
	}
	close(p.taken)
	p.taken = nil
	return true
}

// Stop begins the shutdown of the current run, or of one that is about to begin.
func (c *Container) Stop() {
	var taken chan struct{}
	c.applyChange(func(d *dispatcher) {
		if d != nil {
			d.lifecycle.requestStop()
			d.workers.truncateAll()
			return
		}
		if c.pendingStop.taken == nil {
			c.pendingStop.taken = make(chan struct{})
		}
		if c.pendingStop.hasRun {
			taken = c.pendingStop.taken
		}
	})
	if taken == nil {
		return
	}
	select {
	case <-taken:
	case <-time.After(restartGracePeriod):
		c.applyChange(func(*dispatcher) {
			if c.pendingStop.taken == taken {
				c.pendingStop.taken = nil
			}
		})
	}
}
