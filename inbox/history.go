package inbox

import (
	"encoding/hex"
	"slices"

	"github.com/hark-go/hark/internal/source"
)

const (
	// maxSnapshots bounds the history of a topic with a long or unlimited retention.
	maxSnapshots = 512

	// compactedScanPeriod is the number of rounds after which a compacted topic is read.
	compactedScanPeriod = 7 * 24
)

// snapshot is the end of a topic at one time. The record of each mark that was last written
// before TakenAt is below EndOffsets. Times are the database's, in milliseconds since
// the Unix epoch. Its JSON is a stored format.
type snapshot struct {
	TakenAt    int64   `json:"takenAt"`
	TopicID    string  `json:"topicId,omitempty"` // hexadecimal; empty if the cluster reports none
	EndOffsets []int64 `json:"endOffsets"`

	// ExpiredAt is when the topic was found to hold none of those records, or else zero.
	ExpiredAt int64 `json:"expiredAt,omitempty"`
}

// history is the snapshots of one topic, oldest first. Its methods do no I/O.
type history []snapshot

// cutoffs are the times before which the marks of each scope may be deleted. Zero deletes none.
type cutoffs struct{ byPosition, byMessageID int64 }

// computeCutoffs is called before addSnapshot. So a mark outlives its record by a
// round, which allows for a member that still has the record in memory, and for a
// copy that moves between topics while they are read.
//
// A record with the same message ID may have been written just before the first one expired,
// and may not have been consumed yet. So such a mark needs a second snapshot to expire.
func (h history) computeCutoffs() (c cutoffs) {
	for _, s := range h {
		if s.ExpiredAt != 0 {
			c.byPosition = max(c.byPosition, s.TakenAt)
		}
	}
	for _, s := range h {
		if s.ExpiredAt != 0 && s.ExpiredAt <= c.byPosition {
			c.byMessageID = max(c.byMessageID, s.TakenAt)
		}
	}
	return c
}

// needsTopicScan reports whether only reading the topic can expire its snapshots, since
// compaction deletes records without moving the start offsets.
func (h history) needsTopicScan(bounds source.LogBounds) bool {
	oldest := slices.IndexFunc(h, func(s snapshot) bool { return s.ExpiredAt == 0 })
	return bounds.IsCompacted && oldest >= 0 && len(h)-oldest >= compactedScanPeriod
}

// addSnapshot returns the history after a round that began at now and then found bounds.
// isScanned says that the round has refreshed the mark of every record in the topic.
func (h history) addSnapshot(now int64, bounds source.LogBounds, isScanned bool) history {
	latest := snapshot{TakenAt: now, EndOffsets: bounds.EndOffsets}
	if bounds.TopicID != [16]byte{} {
		latest.TopicID = hex.EncodeToString(bounds.TopicID[:])
	}
	obsoleteBefore := h.computeCutoffs().byMessageID
	var next history
	for _, s := range h {
		isRecreated := s.TopicID != "" && latest.TopicID != "" && s.TopicID != latest.TopicID
		if s.ExpiredAt == 0 && (isScanned || isRecreated || hasPassed(bounds.StartOffsets, s.EndOffsets)) {
			s.ExpiredAt, s.EndOffsets = now, nil
		}
		if s.TakenAt >= obsoleteBefore {
			next = append(next, s)
		}
	}
	if len(next) >= maxSnapshots {
		next = next.dropDensestSnapshot()
	}
	return append(next, latest)
}

// dropDensestSnapshot drops the snapshot whose neighbours are closest in time, which only delays pruning.
func (h history) dropDensestSnapshot() history {
	measureGap := func(index int) int64 { return h[index+1].TakenAt - h[index-1].TakenAt }
	densest := 1
	for index := 2; index < len(h)-1; index++ {
		if measureGap(index) < measureGap(densest) {
			densest = index
		}
	}
	return slices.Delete(h, densest, densest+1)
}

// hasPassed reports whether each partition starts at or after its entry in endOffsets.
func hasPassed(startOffsets, endOffsets []int64) bool {
	for partition, endOffset := range endOffsets {
		if partition >= len(startOffsets) || startOffsets[partition] < endOffset {
			return false
		}
	}
	return true
}
