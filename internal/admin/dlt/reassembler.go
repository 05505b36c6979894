package dlt

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/deadletter"
)

// reassembler joins the split dead letters of one partition. It does no I/O, and
// one iteration of ReadRanges owns it.
type reassembler struct {
	partSets map[partSetKey]*partSet

	// hasCompleteCopy has an entry for the origin of each part that was read. A
	// write that is interrupted and retried leaves both parts and a complete copy.
	hasCompleteCopy map[deadletter.Origin]bool
}

type partSetKey struct {
	id        uuid.UUID
	partCount int
}

// partSet is the parts of one dead letter. Once they are joined it is the zero
// value, and duplicate parts are ignored.
type partSet struct {
	values   map[int][]byte // by part index
	lastPart *Record
}

func newReassembler() reassembler {
	return reassembler{partSets: map[partSetKey]*partSet{}, hasCompleteCopy: map[deadletter.Origin]bool{}}
}

// addRecord returns the dead letter that fetched is or completes, or nil.
func (a reassembler) addRecord(fetched *kgo.Record) *Record {
	r := decodeRecord(fetched)
	part, isPart, err := deadletter.ReadPart(r.Content.Headers)
	if err != nil {
		r.markIncomplete(err)
		return r
	}
	hasCompleteCopy, hasParts := a.hasCompleteCopy[r.Origin]
	if !isPart {
		if hasParts {
			a.hasCompleteCopy[r.Origin] = true
		}
		return r
	}
	a.hasCompleteCopy[r.Origin] = hasCompleteCopy

	key := partSetKey{part.ID, part.Count}
	if a.partSets[key] == nil {
		a.partSets[key] = &partSet{values: map[int][]byte{}}
	}
	set := a.partSets[key]
	if set.values == nil {
		return nil
	}
	set.values[part.Index], set.lastPart, r.PartCount = fetched.Value, r, part.Count
	if len(set.values) < part.Count {
		return nil
	}
	values := make([][]byte, part.Count)
	for i := range values {
		values[i] = set.values[i]
	}
	*set = partSet{}
	content, err := deadletter.Join(values)
	if err != nil {
		r.markIncomplete(err)
		return r
	}
	a.hasCompleteCopy[r.Origin] = true
	r.setContent(content)
	return r
}

// listPartial returns the dead letters that lack a part, by offset, with no key or value.
func (a reassembler) listPartial() (partial []*Record) {
	for _, set := range a.partSets {
		r := set.lastPart
		if r == nil {
			continue
		}
		r.Content.Key, r.Content.Value = nil, nil
		r.Defect = fmt.Sprintf("only %d of its %d parts are there", len(set.values), r.PartCount)
		r.Incomplete = !a.hasCompleteCopy[r.Origin]
		if !r.Incomplete {
			r.Defect += "; its write was retried, and the topic has a complete copy"
		}
		partial = append(partial, r)
	}
	slices.SortFunc(partial, func(a, b *Record) int { return cmp.Compare(a.Offset, b.Offset) })
	return partial
}
