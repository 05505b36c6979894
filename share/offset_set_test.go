package share

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestOffsetSetAgainstABitmap(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var set offsetSet
		var isPresent [100]bool
		for range random.IntN(20) {
			first := random.Int64N(90)
			added := offsetRange{first, first + 1 + random.Int64N(9)}
			set.addRange(added)
			for offset := added.first; offset < added.end; offset++ {
				isPresent[offset] = true
			}
		}
		absent := set.complement(offsetRange{10, 80})
		for offset := range int64(100) {
			expectedAbsent := !isPresent[offset] && offset >= 10 && offset < 80
			expectedNext := offset + int64(slices.Index(isPresent[offset:], false))
			if set.nextAbsent(offset) != expectedNext || (absent.nextAbsent(offset) > offset) != expectedAbsent {
				t.Fatalf("offset %d of %v: next absent %d, complement %v", offset, set, set.nextAbsent(offset), absent)
			}
		}
	}
}

func TestFindSkippedOnASharedPartition(t *testing.T) {
	t.Parallel()
	current := partitionStatus{groupOffsets: groupOffsets{start: 60, lag: 30, hasLag: true, logStart: 50, logEnd: 100}}
	for name, test := range map[string]struct {
		previousEnd        int64
		acquired, expected offsetSet
	}{
		"backlog deleted":            {100, offsetSet{{50, 70}}, offsetSet{{10, 50}}},
		"read by another member":     {100, offsetSet{{55, 70}}, nil},
		"written, read and deleted":  {10, offsetSet{{50, 70}}, nil},
		"read by this member":        {100, offsetSet{{10, 70}}, nil},
		"partly read by this member": {100, offsetSet{{10, 20}, {50, 70}}, offsetSet{{20, 50}}},
	} {
		current.acquired = test.acquired
		actual := findSkipped(retentionCheck{unread: 10, logEnd: test.previousEnd}, current, func() bool { return true })
		if !slices.Equal(actual, test.expected) {
			t.Errorf("%s: skipped %v, expected %v", name, actual, test.expected)
		}
	}
}

func TestFinishedOffsetsAreNotReportedAsSkippedAfterListOffsetsFails(t *testing.T) {
	t.Parallel()
	p := partition{finished: offsetSet{{0, 50}}}
	p.pruneFinished(groupOffsets{start: 50, hasLag: true, logStart: -1, logEnd: -1})
	current := partitionStatus{groupOffsets: groupOffsets{start: 50, hasLag: true, logStart: 50, logEnd: 50}, acquired: p.finished}
	if skipped := findSkipped(retentionCheck{unread: 0}, current, func() bool { return false }); len(skipped) > 0 {
		t.Errorf("skipped %v, expected none", skipped)
	}
}
