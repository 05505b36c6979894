package replay

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/scan"
)

// A history has extendedFormat only while it uses a field that a reader of baseFormat
// would ignore, and so take the wrong dead letters for replayed.
const baseFormat, extendedFormat = 1, 2

// history is every replay of one dead-letter topic whose dead letters may still
// exist. It is stored as JSON, and does no I/O. The replayer owns it.
type history struct {
	Format  int     `json:"format"`
	TopicID string  `json:"topicId"`
	Passes  []*pass `json:"passes"`

	// Selected has the ascending offsets that replays of a selection have written.
	Selected dlt.Selection `json:"selected,omitempty"`
}

// pass is one replay. It has replayed the dead letters below Next that match its
// filter, except those in Rejected and Excluded.
type pass struct {
	Name     string            `json:"name"`
	Filter   dlt.Filter        `json:"filter"`
	Again    bool              `json:"again,omitempty"`
	End      map[int32]int64   `json:"end"`
	Next     map[int32]int64   `json:"next"`
	Rejected map[int32][]int64 `json:"refused,omitempty"`
	Excluded []exclusion       `json:"excluded,omitempty"`
	Finished bool              `json:"finished"`

	isSelection bool // it is not stored, and its results go to history.Selected
}

// exclusion is the dead letters of one group and origin topic that a pass has not written.
type exclusion struct {
	route
	From map[int32]int64 `json:"from,omitempty"` // the pass wrote those below, before it was resumed
}

// route is the group that failed a record, and the record's topic.
type route struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	IsForeign bool   `json:"foreign,omitempty"` // the dead letter is not Hark's
}

func getRoute(deadLetter *dlt.Record) route {
	origin := deadLetter.Origin
	group := strings.ToValidUTF8(origin.Group, "\uFFFD") // JSON keeps only valid UTF-8
	return route{group, origin.Topic, !strings.HasPrefix(deadLetter.Failure.Type, "hark.")}
}

// parseHistory returns the history in entry, or an empty one if entry is nil or belongs
// to an earlier topic of the same name. topicID and ranges describe the current topic.
// ok is false if entry is in an unknown format.
func parseHistory(entry []byte, topicID [16]byte, ranges map[int32]scan.OffsetRange) (_ *history, ok bool) {
	empty := &history{Format: baseFormat, TopicID: uuid.UUID(topicID).String()}
	if entry == nil {
		return empty, true
	}
	var h history
	if err := json.Unmarshal(entry, &h); err != nil || !h.isValid() {
		return nil, false
	}
	storedID, _ := uuid.Parse(h.TopicID) // a malformed ID is treated as zero
	if isRecreated, isKnown := kafka.CompareTopicIDs(storedID, topicID); isRecreated || !isKnown && h.exceedsEnd(ranges) {
		return empty, true
	}
	h.TopicID = cmp.Or(uuid.UUID(topicID), storedID).String()
	return &h, true
}

func (h *history) isValid() bool {
	return !slices.ContainsFunc(h.Passes, func(p *pass) bool { return p == nil || p.Next == nil }) && h.Format == h.computeFormat()
}

// computeFormat returns the lowest format that has every field in use.
func (h *history) computeFormat() int {
	isExtended := func(p *pass) bool { return len(p.Excluded) > 0 || p.Filter.Text != "" || p.Filter.Signature != "" }
	if len(h.Selected) > 0 || slices.ContainsFunc(h.Passes, isExtended) {
		return extendedFormat
	}
	return baseFormat
}

// beginPass returns the unfinished pass that config resumes, or adds one that ends at the ends of ranges.
func (h *history) beginPass(config Config, ranges map[int32]scan.OffsetRange) (p *pass, isResumed bool) {
	h.Passes = slices.DeleteFunc(h.Passes, func(p *pass) bool { return p.isExpired(ranges) })
	h.dropSelected(func(partition int32, offset int64) bool { return offset < ranges[partition].Start })
	if config.Selection != nil {
		return &pass{Filter: config.Filter, Again: config.Again, isSelection: true}, false
	}
	for _, p := range h.Passes {
		if !p.Finished && p.Name == config.Name && p.Again == config.Again {
			return p, true
		}
	}
	p = &pass{Name: config.Name, Filter: config.Filter, Again: config.Again, End: map[int32]int64{}, Next: map[int32]int64{}}
	for partition, offsets := range ranges {
		if config.End != nil {
			offsets.End = min(offsets.End, config.End[partition])
		}
		if offsets.Start < offsets.End {
			p.End[partition] = offsets.End
		}
	}
	h.Passes = append(h.Passes, p)
	return p, false
}

func (h *history) dropSelected(isRedundant func(partition int32, offset int64) bool) {
	for partition, offsets := range h.Selected {
		h.Selected[partition] = slices.DeleteFunc(offsets, func(offset int64) bool { return isRedundant(partition, offset) })
	}
	maps.DeleteFunc(h.Selected, func(_ int32, offsets []int64) bool { return len(offsets) == 0 })
}

// exceedsEnd reports whether a replay has reached beyond ranges. That identifies a recreated
// topic if its ID is unknown.
func (h *history) exceedsEnd(ranges map[int32]scan.OffsetRange) bool {
	for partition, offsets := range h.Selected {
		if len(offsets) > 0 && ranges[partition].End <= offsets[len(offsets)-1] {
			return true
		}
	}
	for _, p := range h.Passes {
		for partition, end := range p.End {
			if ranges[partition].End < end {
				return true
			}
		}
	}
	return false
}

// isExpired reports whether every dead letter below p.End has been deleted.
func (p *pass) isExpired(ranges map[int32]scan.OffsetRange) bool {
	for partition, end := range p.End {
		if ranges[partition].Start < end {
			return false
		}
	}
	return true
}

// hasReplayed reports whether p has written deadLetter.
func (p *pass) hasReplayed(deadLetter *dlt.Record) bool {
	return deadLetter.Offset < p.Next[deadLetter.Partition] && p.Filter.Match(deadLetter) &&
		!slices.Contains(p.Rejected[deadLetter.Partition], deadLetter.Offset) &&
		!slices.ContainsFunc(p.Excluded, func(e exclusion) bool {
			return e.route == getRoute(deadLetter) && deadLetter.Offset >= e.From[deadLetter.Partition]
		})
}

// hasReplayed reports whether any replay has written deadLetter.
func (h *history) hasReplayed(deadLetter *dlt.Record) bool {
	_, isSelected := slices.BinarySearch(h.Selected[deadLetter.Partition], deadLetter.Offset)
	return isSelected || slices.ContainsFunc(h.Passes, func(p *pass) bool { return p.hasReplayed(deadLetter) })
}

func (p *pass) isExcluded(r route) bool {
	return slices.ContainsFunc(p.Excluded, func(e exclusion) bool { return e.route == r })
}

// excludeRoute records that p writes no more dead letters of r. It must precede the
// first such dead letter of a run.
func (p *pass) excludeRoute(r route, resumedAt map[int32]int64) {
	if !p.isExcluded(r) {
		p.Excluded = append(p.Excluded, exclusion{r, resumedAt})
	}
}

// skipIfReplayed reports whether current must skip deadLetter, because it was replayed before.
func (h *history) skipIfReplayed(current *pass, deadLetter *dlt.Record) bool {
	if current.Again {
		return current.hasReplayed(deadLetter)
	}
	isReplayed := h.hasReplayed(deadLetter)
	if isReplayed && deadLetter.Offset < current.Next[deadLetter.Partition] {
		current.recordResult(deadLetter, false) // it was rejected in this pass, but another pass has written it since
	}
	return isReplayed
}

// recordResult records that current has written deadLetter, or that it was rejected.
func (h *history) recordResult(current *pass, deadLetter *dlt.Record, isRejected bool) {
	if !current.isSelection {
		current.recordResult(deadLetter, isRejected)
		return
	}
	offsets := h.Selected[deadLetter.Partition]
	if index, isSelected := slices.BinarySearch(offsets, deadLetter.Offset); !isSelected && !isRejected {
		if h.Selected == nil {
			h.Selected = dlt.Selection{}
		}
		h.Selected[deadLetter.Partition] = slices.Insert(offsets, index, deadLetter.Offset)
	}
}

func (p *pass) recordResult(deadLetter *dlt.Record, isRejected bool) {
	p.Next[deadLetter.Partition] = max(p.Next[deadLetter.Partition], deadLetter.Offset+1)
	switch i := slices.Index(p.Rejected[deadLetter.Partition], deadLetter.Offset); {
	case isRejected && i < 0:
		if p.Rejected == nil {
			p.Rejected = map[int32][]int64{}
		}
		p.Rejected[deadLetter.Partition] = append(p.Rejected[deadLetter.Partition], deadLetter.Offset)
	case !isRejected && i >= 0:
		p.Rejected[deadLetter.Partition] = slices.Delete(p.Rejected[deadLetter.Partition], i, i+1)
	}
}

// finishPass ends p, and drops the passes that it makes redundant.
func (h *history) finishPass(p *pass) {
	if p.isSelection {
		return
	}
	p.Finished, p.Next = true, p.End
	if p.Filter == (dlt.Filter{}) && len(p.Excluded) == 0 {
		h.dropSelected(func(partition int32, offset int64) bool {
			return offset < p.End[partition] && !slices.Contains(p.Rejected[partition], offset)
		})
	}
	h.Passes = slices.DeleteFunc(h.Passes, func(old *pass) bool { return old != p && old.Finished && p.subsumesPass(old) })
}

// subsumesPass reports whether p has written every dead letter that old has.
func (p *pass) subsumesPass(old *pass) bool {
	for partition, end := range old.End {
		if p.End[partition] < end || p.Again && len(p.Rejected[partition]) > 0 {
			return false
		}
	}
	for _, excluded := range p.Excluded {
		if !slices.ContainsFunc(old.Excluded, func(e exclusion) bool { return e.route == excluded.route && len(e.From) == 0 }) {
			return false
		}
	}
	a, b := p.Filter, old.Filter
	return a == dlt.Filter{} || a.Since.Equal(b.Since) && a.Until.Equal(b.Until) && a.Group == b.Group &&
		a.Error == b.Error && a.Text == b.Text && a.Signature == b.Signature
}
