package share

import (
	"errors"
	"fmt"
	"time"
)

// A broker acquires records within a window of each partition, counted from the
// oldest unfinished offset and rounded up to a whole batch. If the leader then moves
// while the stored outcomes reach a window past an offset that has none, the new
// leader delivers that offset and nothing after it, until it moves again.
// findDeferred avoids that state where a member can, and stallDetector reports it.

const (
	defaultWindow = 2000
	stallTimeout  = 2 * time.Minute
)

// findDeferred returns the acquisitions whose outcomes are not to be sent yet,
// because they reach window offsets past a record that is still open.
func (t *ackTracker) findDeferred(window int64, now time.Time) (deferred map[*acquisition]bool) {
	if t.unsentCount == 0 || t.openCount == 0 {
		return nil
	}
	oldestOpen := map[partitionID]int64{}
	for _, a := range t.acquisitions {
		if a.openCount == 0 {
			continue
		}
		for a.states[a.firstOpen] != stateOpen {
			a.firstOpen++
		}
		offset := a.chunk.Records[a.firstOpen].Offset
		if other, ok := oldestOpen[a.partition]; !ok || offset < other {
			oldestOpen[a.partition] = offset
		}
	}
	for _, a := range t.acquisitions {
		records := a.chunk.Records
		if oldest, ok := oldestOpen[a.partition]; ok && len(a.unsentRanges) > 0 && len(records) > 0 &&
			records[len(records)-1].Offset-oldest >= window && now.Before(a.ackDeadline) {
			if deferred == nil {
				deferred = map[*acquisition]bool{}
			}
			deferred[a] = true
		}
	}
	return deferred
}

var errNoDeliveries = errors.New("the broker delivers none of them: look for a member that holds the oldest, or else move the partition's leader")

// stallDetector finds a partition whose lag grows while its start offset is constant
// and fetches are empty. Lag that does not grow may be only aborted records.
type stallDetector struct {
	start, lag int64
	since      time.Time
}

// checkProgress returns an error once the partition has stalled for stallTimeout.
// emptySince is zero if fetches return records, or if none are sent.
func (d *stallDetector) checkProgress(start, lag int64, emptySince, now time.Time) error {
	if d.since.IsZero() || start != d.start || emptySince.IsZero() || emptySince.After(d.since) {
		*d = stallDetector{start, lag, now}
	}
	if now.Sub(d.since) < stallTimeout || lag <= d.lag {
		return nil
	}
	return fmt.Errorf("%d records wait from offset %d on, and %w", lag, start, errNoDeliveries)
}
