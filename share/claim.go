package share

import (
	"context"
	"fmt"

	"github.com/hark-go/hark/ack"
)

// claim is the container's handle on an acquisition.
type claim struct {
	flow        *flowControl
	planner     *planner
	acquisition *acquisition
}

func (c claim) Settle(from, to int, outcome ack.Outcome) {
	c.flow.mu.Lock()
	defer c.flow.mu.Unlock()
	records, bytes := c.flow.computeCapacityLocked()
	c.flow.settled.count += float64(to - from)
	needsPlan := c.planner.settleRecords(c.acquisition, from, to, outcome)
	switch {
	case records <= 0 || bytes <= 0:
		c.flow.wakeSessionsLocked()
	case needsPlan:
		sendSignal(c.planner.wake)
	}
}

func (c claim) RetainBuffer() (release func()) {
	c.flow.mu.Lock()
	defer c.flow.mu.Unlock()
	buffer := c.acquisition.buffer
	buffer.addReference()
	return buffer.removeReference
}

func (c claim) Confirm(ctx context.Context, index int) error {
	a := c.acquisition
	c.flow.mu.Lock()
	defer c.flow.mu.Unlock()
	for a.states[index] != stateStored {
		if a.states[index] == stateFailed {
			return fmt.Errorf("%w: %w", ack.ErrLost, a.err)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if a.changed == nil {
			a.changed = make(chan struct{})
		}
		changed := a.changed
		c.planner.isUrgent = true
		sendSignal(c.planner.wake)
		c.flow.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.flow.mu.Lock()
	}
	return nil
}
