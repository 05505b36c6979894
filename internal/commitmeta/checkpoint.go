// Package commitmeta is the format of a consumer group's commit metadata, which
// says which offsets above the committed offset are finished.
//
//	checkpoint := commitmeta.Parse(committedOffset, metadata)
//	lag := logEnd - committedOffset - checkpoint.CountFinished(committedOffset, logEnd)
//
// docs/consumer-groups.md specifies the format.
package commitmeta

import "slices"

// Checkpoint is what a commit says of a partition: every offset below
// UpperBound is finished, except those in Unfinished.
type Checkpoint struct {
	UpperBound int64
	Unfinished []int64 // ascending, all below UpperBound
}

// Offset is the offset to commit: the first that is not finished.
func (c Checkpoint) Offset() int64 {
	if len(c.Unfinished) > 0 {
		return c.Unfinished[0]
	}
	return c.UpperBound
}

// Covers reports whether offset is finished.
func (c Checkpoint) Covers(offset int64) bool {
	_, unfinished := slices.BinarySearch(c.Unfinished, offset)
	return offset < c.UpperBound && !unfinished
}

// CountFinished returns the number of finished offsets in [start, end).
func (c Checkpoint) CountFinished(start, end int64) int64 {
	end = min(end, c.UpperBound)
	if end <= start {
		return 0
	}
	startIndex, _ := slices.BinarySearch(c.Unfinished, start)
	endIndex, _ := slices.BinarySearch(c.Unfinished, end)
	return end - start - int64(endIndex-startIndex)
}

// Equal reports whether c and other cover the same offsets.
func (c Checkpoint) Equal(other Checkpoint) bool {
	return c.UpperBound == other.UpperBound && slices.Equal(c.Unfinished, other.Unfinished)
}
