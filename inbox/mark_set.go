package inbox

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/hark-go/hark/internal/record"
)

// errAmbiguousBatch bisects a batch. A single record is never ambiguous.
var errAmbiguousBatch = errors.New("the inbox cannot match the records of the batch with their marks by position")

// mark is the state of one identity in one attempt.
type mark struct {
	identity
	isNew bool // the attempt has inserted it

	isUsed bool            // the handler has received a record with it
	usedBy record.Position // that record
}

// markSet has the marks of one attempt's records, and decides which records reach the
// handler. It does no I/O, and the attempt owns it.
type markSet struct {
	sorted     []*mark                   // distinct, in an order that all members share, which avoids deadlocks
	byPosition map[record.Position]*mark // nil for a single record
}

// newMarkSet also returns records without the second copy of any record.
func newMarkSet(records []*record.Raw, identify func(*record.Raw) identity) (_ *markSet, distinct []*record.Raw, _ error) {
	if len(records) == 1 {
		return &markSet{sorted: []*mark{{identity: identify(records[0])}}}, records, nil
	}
	set := &markSet{byPosition: make(map[record.Position]*mark, len(records))}
	byIdentity, distinct := make(map[identity]*mark, len(records)), make([]*record.Raw, 0, len(records))
	for _, r := range records {
		id, position := identify(r), record.PositionOf(r)
		if earlier := set.byPosition[position]; earlier != nil {
			if earlier.identity != id {
				return nil, nil, errAmbiguousBatch
			}
			continue
		}
		if byIdentity[id] == nil {
			byIdentity[id] = &mark{identity: id}
		}
		set.byPosition[position], distinct = byIdentity[id], append(distinct, r)
	}
	set.sorted = slices.SortedFunc(maps.Values(byIdentity), func(a, b *mark) int {
		return cmp.Or(cmp.Compare(a.scope, b.scope), cmp.Compare(a.topicID, b.topicID), strings.Compare(a.key, b.key))
	})
	return set, distinct, nil
}

// selectUnmarked returns those of rs, which have passed the middleware, that the handler is to
// receive. A middleware may have derived several records from one, or changed their positions.
func selectUnmarked[T any](set *markSet, rs []*record.Record[T]) ([]*record.Record[T], error) {
	if set.byPosition == nil {
		set.sorted[0].isUsed = true
		if !set.sorted[0].isNew {
			return nil, nil
		}
		return rs, nil
	}
	unmarked := make([]*record.Record[T], 0, len(rs))
	for _, r := range rs {
		position := record.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
		switch m := set.byPosition[position]; {
		case m == nil:
			if !set.useAllMarks() {
				return nil, errAmbiguousBatch
			}
			return rs, nil
		case m.isNew && (!m.isUsed || m.usedBy == position):
			m.isUsed, m.usedBy = true, position
			unmarked = append(unmarked, r)
		}
	}
	return unmarked, nil
}

// useAllMarks succeeds if no record of the batch is a duplicate, so that it does not
// matter from which one a record derives.
func (set *markSet) useAllMarks() bool {
	if len(set.sorted) < len(set.byPosition) || slices.ContainsFunc(set.sorted, func(m *mark) bool { return !m.isNew }) {
		return false
	}
	for position, m := range set.byPosition {
		m.isUsed, m.usedBy = true, position
	}
	return true
}

// listUnused returns the new marks whose records a middleware has dropped.
func (set *markSet) listUnused() (unused []*mark) {
	for _, m := range set.sorted {
		if m.isNew && !m.isUsed {
			unused = append(unused, m)
		}
	}
	return unused
}

// groupMarks splits sorted into runs with one scope and topic ID.
func groupMarks(sorted []*mark) (groups [][]*mark) {
	start := 0
	for i, m := range sorted {
		if i+1 == len(sorted) || sorted[i+1].scope != m.scope || sorted[i+1].topicID != m.topicID {
			groups, start = append(groups, sorted[start:i+1]), i+1
		}
	}
	return groups
}
