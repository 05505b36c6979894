package share

import (
	"cmp"
	"slices"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// Acknowledgment types of the protocol, in addition to the outcomes of package ack.
const (
	ackTypeGap   ack.Outcome = 0
	ackTypeRenew ack.Outcome = 4
)

// recordState is the progress of one record's acknowledgment.
type recordState uint8

const (
	stateOpen    recordState = iota // no outcome yet
	stateSettled                    // its outcome is unsent or in flight
	stateStored
	stateFailed
)

// ackRange is the offsets first to last, inclusive, with one acknowledgment type.
// from and to are the indexes of its records in the acquisition; a gap has none.
type ackRange struct {
	first, last int64
	ackType     ack.Outcome
	from, to    int
}

// acquisition is records that one response acquired from one partition. Their
// locks start, are renewed and end together. flowControl.mu guards it.
type acquisition struct {
	partition            partitionID
	chunk                *source.Chunk
	lastUnreadableOffset int64           // of the offsets that the one record of an unreadable chunk represents
	batch                *brokerBatch    // nil unless its outcomes are worth sending with those of its whole range
	buffer               *responseBuffer // has a reference from it while a record is open; nil if they are copies
	states               []recordState
	openCount            int
	firstOpen            int // no record at a lower index is open
	bytes                int // of all its records, which stay in memory while any is open
	unsentRanges         []ackRange
	isInFlight           bool

	renewAt     time.Time // zero if it cannot be renewed
	expiresAt   time.Time
	ackDeadline time.Time     // its outcomes are not deferred beyond this
	isIsolated  bool          // the broker rejected a request that it was part of; see collectAcks
	err         error         // why records have failed
	changed     chan struct{} // closed when a record is stored or fails; nil unless a Confirm waits
}

// pendingAcks is the ranges of one acquisition in one request.
type pendingAcks struct {
	acquisition *acquisition
	ranges      []ackRange
}

func (p pendingAcks) isRenewal() bool { return p.ranges[0].ackType == ackTypeRenew }

// releasesRedelivery reports whether p releases a record with a DeliveryCount above 1.
func (p pendingAcks) releasesRedelivery() bool {
	return slices.ContainsFunc(p.ranges, func(r ackRange) bool {
		return r.ackType == ack.Release &&
			slices.ContainsFunc(p.acquisition.chunk.Records[r.from:r.to], func(record listener.Raw) bool { return record.DeliveryCount > 1 })
	})
}

func (a *acquisition) isRenewable() bool { return a.openCount > 0 && !a.renewAt.IsZero() }

// appendOpenRanges appends the ranges of open records among Records[from:to] to dst.
func (a *acquisition) appendOpenRanges(dst []ackRange, from, to int, ackType ack.Outcome) []ackRange {
	for i := from; i < to; i++ {
		if a.states[i] != stateOpen {
			continue
		}
		offset := a.chunk.Records[i].Offset
		if n := len(dst) - 1; n >= 0 && dst[n].ackType == ackType && dst[n].from < i && dst[n].to == i && dst[n].last+1 == offset {
			dst[n].last, dst[n].to = offset, i+1
		} else {
			dst = append(dst, ackRange{offset, max(offset, a.lastUnreadableOffset), ackType, i, i + 1})
		}
	}
	return dst
}

// setStates gives the records of ranges a final state, and wakes Confirm.
func (a *acquisition) setStates(ranges []ackRange, state recordState) {
	for _, r := range ranges {
		for i := r.from; i < r.to; i++ {
			a.states[i] = state
		}
	}
	if a.changed != nil {
		close(a.changed)
		a.changed = nil
	}
}

// overlapsUnacknowledged reports whether a has yet to acknowledge any of the
// acquired offsets, which means that its own locks on them have ended.
func (a *acquisition) overlapsUnacknowledged(acquired []acquiredRange) bool {
	isOverlapping := func(r ackRange) bool {
		i, _ := slices.BinarySearchFunc(acquired, r.first, func(x acquiredRange, offset int64) int { return cmp.Compare(x.LastOffset, offset) })
		return i < len(acquired) && acquired[i].FirstOffset <= r.last
	}
	if slices.ContainsFunc(a.unsentRanges, isOverlapping) {
		return true
	}
	records := a.chunk.Records
	return a.openCount > 0 && isOverlapping(ackRange{first: records[0].Offset, last: max(records[len(records)-1].Offset, a.lastUnreadableOffset)}) &&
		slices.ContainsFunc(a.appendOpenRanges(nil, 0, len(records), ackTypeRenew), isOverlapping)
}

// splitFinalReleases takes the released records that have reached deliveryLimit
// out of ranges and out of a, and returns them in offset order.
func (a *acquisition) splitFinalReleases(ranges []ackRange, deliveryLimit int) (remaining []ackRange, records []listener.Raw) {
	slices.SortFunc(ranges, func(x, y ackRange) int { return x.from - y.from })
	for _, r := range ranges {
		if r.ackType != ack.Release || r.from == r.to {
			remaining = append(remaining, r)
			continue
		}
		for i := r.from; i < r.to; i++ {
			record := a.chunk.Records[i]
			single := ackRange{record.Offset, record.Offset, ack.Release, i, i + 1}
			if int(record.DeliveryCount) < deliveryLimit {
				remaining = append(remaining, single)
			} else {
				records = append(records, record)
				a.setStates([]ackRange{single}, stateStored)
			}
		}
	}
	return remaining, records
}

// mergeRanges returns each partition's ranges as the protocol requires them:
// ascending, and with adjacent ranges of one type joined.
func mergeRanges(acks []pendingAcks) map[partitionID][]ackRange {
	byPartition := map[partitionID][]ackRange{}
	for _, p := range acks {
		byPartition[p.acquisition.partition] = append(byPartition[p.acquisition.partition], p.ranges...)
	}
	for id, ranges := range byPartition {
		slices.SortFunc(ranges, func(a, b ackRange) int { return cmp.Compare(a.first, b.first) })
		merged := ranges[:1]
		for _, r := range ranges[1:] {
			if previous := &merged[len(merged)-1]; previous.ackType == r.ackType && previous.last+1 == r.first {
				previous.last = r.last
			} else {
				merged = append(merged, r)
			}
		}
		byPartition[id] = merged
	}
	return byPartition
}
