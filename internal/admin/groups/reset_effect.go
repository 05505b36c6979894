package groups

import (
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/commitmeta"
	"github.com/hark-go/hark/internal/kafka/scan"
)

// parseCheckpoint returns the finished offsets in a consumer group's commit metadata. Like a
// listener, it ignores metadata that extends past the log end offset. p.Offset must not be nil.
func (p Partition) parseCheckpoint() commitmeta.Checkpoint {
	checkpoint := commitmeta.Parse(*p.Offset, p.commitMetadata)
	if p.End != nil && checkpoint.UpperBound > *p.End {
		return commitmeta.Parse(*p.Offset, "")
	}
	return checkpoint
}

// planMove returns the effect of moving p, a partition of a group of groupType, to targetOffset.
func (p Partition) planMove(groupType string, targetOffset int64) Move {
	move := Move{Topic: p.Topic, Partition: p.Partition, From: p.Offset, To: targetOffset}
	if p.Offset == nil {
		return move
	}
	distance := targetOffset - *p.Offset
	move.Skipped, move.Repeated = max(distance, 0), max(-distance, 0)
	switch {
	case p.End == nil:
	case groupType != Share:
		checkpoint := p.parseCheckpoint()
		move.Skipped -= checkpoint.CountFinished(*p.Offset, targetOffset)
		move.Repeated += checkpoint.CountFinished(max(targetOffset, *p.Offset), *p.End)
	case p.Lag != nil:
		// The lag gives how many offsets above the start offset are finished, but not which.
		finishedCount := max(*p.End-*p.Offset-*p.Lag, 0)
		move.Skipped = min(move.Skipped, *p.Lag)
		move.Repeated += min(finishedCount, max(*p.End-targetOffset, 0))
		move.UpperBounds = finishedCount > 0 && *p.Lag > 0 && distance > 0 && targetOffset < *p.End
	}
	return move
}

// validateTime rejects a position in the future, which would skip every record.
func validateTime(position scan.Position, now time.Time) error {
	if t := position.Time(); t.After(now) {
		return fmt.Errorf("%s is in the future (it is %s; a time without a zone is UTC): give an earlier time, or latest to skip every record",
			t.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	return nil
}

// validateOffset rejects a position past the end of the partition, unless
// moving to the end skips nothing.
func (m Move) validateOffset(position scan.Position) error {
	maySkip := m.Skipped > 0 || m.From == nil && m.To > 0
	if position.Offset() > m.To && maySkip {
		return fmt.Errorf("offset %d is past the end of %s/%d (%d) and would skip its backlog: give an offset in the log, select other partitions, or use latest",
			position.Offset(), m.Topic, m.Partition, m.To)
	}
	return nil
}
