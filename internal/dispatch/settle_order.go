package dispatch

import (
	"slices"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/scheduler"
)

// The successors of an ordered task run while its writes are pending, but are settled
// after it. Otherwise a crash could repeat the task and skip them. partition.Held has
// that order. A released task stays at its end, and has each later one released too.

// holdTask moves t, which is not blocked, to stage and lets its successors run.
func (s *settler) holdTask(t *task, stage scheduler.Stage) {
	if p := t.Group.Partition; t.IsOrdered() && !hasReleasedHeld(p) {
		p.Held, t.IsHeld = append(p.Held, t), true
		t.LeaveOrder()
	}
	s.scheduler.SetStage(t, stage)
}

func hasReleasedHeld(p *partition) bool {
	return len(p.Held) > 0 && p.Held[len(p.Held)-1].Outcome == ack.Release
}

// settleInOrder is settleTask for a partition that has held tasks.
func (s *settler) settleInOrder(t *task, outcome ack.Outcome) {
	p := t.Group.Partition
	switch {
	case !t.IsHeld && (outcome == ack.Release || !t.IsOrdered()):
		s.settleNow(t, outcome)
	case outcome == ack.Release:
		index := slices.Index(p.Held, t)
		for _, held := range p.Held[index:] {
			s.releaseHeld(held)
		}
		p.Held = p.Held[:index+1]
	case !t.IsHeld && hasReleasedHeld(p):
		s.releaseHeld(t)
	default:
		t.Outcome = outcome
		s.holdTask(t, scheduler.Settling)
		for len(p.Held) > 0 && p.Held[0].Stage() == scheduler.Settling {
			first := p.Held[0]
			p.Held[0], p.Held = nil, p.Held[1:]
			s.settleNow(first, first.Outcome)
		}
	}
}

func (s *settler) releaseHeld(t *task) {
	if t.Stage() == scheduler.Done {
		return
	}
	if t.State != nil {
		t.State.releaseResources(errRevoked)
	}
	s.settleNow(t, ack.Release)
}
