package share

import (
	"cmp"
	"slices"

	"github.com/hark-go/hark/ack"
)

// offsetRange is the offsets from first up to, but not including, end.
type offsetRange struct{ first, end int64 }

// offsetSet is a set of offsets as ascending, disjoint ranges.
type offsetSet []offsetRange

// maxOffsetRanges bounds an offsetSet. Beyond it, the lowest ranges are joined.
const maxOffsetRanges = 4096

func (s *offsetSet) addRange(r offsetRange) {
	ranges := *s
	from, _ := slices.BinarySearchFunc(ranges, r.first, func(x offsetRange, offset int64) int { return cmp.Compare(x.end, offset) })
	to := from
	for ; to < len(ranges) && ranges[to].first <= r.end; to++ {
		r = offsetRange{min(r.first, ranges[to].first), max(r.end, ranges[to].end)}
	}
	ranges = slices.Replace(ranges, from, to, r)
	if len(ranges) > maxOffsetRanges {
		ranges[1].first = ranges[0].first
		ranges = ranges[1:]
	}
	*s = ranges
}

// removeBelow drops the ranges that lie wholly below offset.
func (s *offsetSet) removeBelow(offset int64) {
	*s = slices.DeleteFunc(*s, func(r offsetRange) bool { return r.end <= offset })
}

// nextAbsent returns the first offset from offset on that is not in s.
func (s offsetSet) nextAbsent(offset int64) int64 {
	for _, r := range s {
		if r.first <= offset && offset < r.end {
			return r.end
		}
	}
	return offset
}

// complement returns the offsets of bounds that are not in s.
func (s offsetSet) complement(bounds offsetRange) (absent offsetSet) {
	for _, r := range s {
		if end := min(r.first, bounds.end); bounds.first < end {
			absent = append(absent, offsetRange{bounds.first, end})
		}
		bounds.first = max(bounds.first, r.end)
	}
	if bounds.first < bounds.end {
		absent = append(absent, bounds)
	}
	return absent
}

// addFinished adds the offsets that ranges finish.
func (s *offsetSet) addFinished(ranges []ackRange) {
	for _, r := range ranges {
		if r.ackType != ack.Release && r.ackType != ackTypeRenew {
			s.addRange(offsetRange{r.first, r.last + 1})
		}
	}
}
