package consumer

import (
	"maps"
	"time"

	"github.com/hark-go/hark/internal/commitmeta"
)

// snoozeState is the part of a partition that keeps, in its commit metadata, the snoozes that
// the delay queue has not taken. Its maps have due times by offset. environment.mu guards it.
type snoozeState struct {
	inheritedSnoozes map[int64]time.Time // immutable once a record is delivered
	snoozes          map[int64]time.Time
}

func (p *partition) inheritSnoozes(marker commitmeta.Marker) {
	p.inheritedSnoozes = marker.DecodeSnoozes()
	p.snoozes = maps.Clone(p.inheritedSnoozes)
	p.mayFinishUnordered = p.mayFinishUnordered || len(p.snoozes) > 0
}

// addSnoozes returns marker with the snoozes that last beyond now, and whose records are unfinished in current.
func (p *partition) addSnoozes(marker commitmeta.Marker, current checkpoint, now time.Time) commitmeta.Marker {
	maps.DeleteFunc(p.snoozes, func(offset int64, due time.Time) bool { return current.Covers(offset) || !due.After(now) })
	return marker.WithSnoozes(p.snoozes)
}

// StoreSnooze implements [source.SnoozeClaim].
func (c *claim) StoreSnooze(offset int64, due time.Time) {
	if !c.settler.config.commitsOffsets() {
		return
	}
	c.settler.mu.Lock()
	defer c.settler.mu.Unlock()
	if c.partition.snoozes == nil {
		c.partition.snoozes = map[int64]time.Time{}
	}
	c.partition.snoozes[offset] = due
}

// InheritedSnoozes implements [source.SnoozeClaim].
func (c *claim) InheritedSnoozes() map[int64]time.Time { return c.partition.inheritedSnoozes }
