package delay

import (
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
)

const (
	// maxDeliveredBytes bounds the payloads that are delivered and unsettled.
	maxDeliveredBytes = 64 << 20

	// maxUnconfirmedCount is the number of unconfirmed outcomes at which deliveries
	// stop. A crash would repeat those records.
	maxUnconfirmedCount = 20_000

	writeRetryInterval = 500 * time.Millisecond
)

// holdKey identifies a record in a queue partition, in all its generations.
type holdKey struct {
	queue  record.TopicPartition
	origin origin
}

// hold is an entry whose record this member has, from a delivery or a lease until
// its outcome is stored. It does not depend on the ownership of the partition.
type hold struct {
	holdKey
	generation   uint64
	tenant       *tenant // nil unless it counts towards the tenant's limit
	payloadBytes int
	assignmentID uint64      // of its partition at the delivery
	offset       int64       // of the delivered entry in its partition
	links        links[hold] // zero once it has ended

	outcome       ack.Outcome
	isLeased      bool // the log has a lease, or is about to
	isLeaseStored bool
	isDeleted     bool // its topic is, or a transaction has deleted its entry
	isAborted     bool // its transaction has failed

	// One write is in flight at a time, so no extension can follow the outcome.
	isWriting bool
	hasFailed bool      // the latest write has
	writeAt   time.Time // of the next extension or retry

	ended chan struct{} // nil until somebody waits for it
	err   error         // why the outcome was not stored, once it has ended
}

func getHoldLinks(h *hold) *links[hold] { return &h.links }

func (h *hold) id() entryID    { return entryID{h.origin, h.generation} }
func (h *hold) hasEnded() bool { return h.links.next == nil }

// controlWrite is a write without a payload.
type controlWrite struct {
	queue record.TopicPartition
	key   messageKey

	// hold is nil if the result is of no interest: the log shows it.
	hold *hold

	// With no lease, the override of a hold makes its entry due.
	lease time.Duration
}

// buildMessage returns the message of w, which is a tombstone unless it is a hold's override.
func (w controlWrite) buildMessage(now time.Time) record.Message {
	switch {
	case w.hold == nil || w.key.keyType != overrideKey:
		return buildMessage(w.queue, w.key, nil)
	case w.lease > 0:
		return buildMessage(w.queue, w.key, newDueTime(leaseClock, now.Add(w.lease), now).appendTo(nil))
	}
	return buildMessage(w.queue, w.key, newDueTime(relativeClock, now, now).appendTo(nil))
}

// holdTable is the holds that have not ended. It does no I/O.
type holdTable struct {
	all              ring[hold]
	countByKey       map[holdKey]int
	deliveredBytes   int // of those without an outcome
	unconfirmedCount int // those with one
	maxCount         int // of records, at which deliveries stop; zero for no limit
}

func (t *holdTable) addHold(h *hold) {
	t.all.pushBack(h, getHoldLinks)
	t.countByKey[h.holdKey]++
	t.deliveredBytes += h.payloadBytes
}

func (t *holdTable) setOutcome(h *hold, outcome ack.Outcome) {
	h.outcome, h.writeAt = outcome, time.Time{}
	t.deliveredBytes -= h.payloadBytes
	t.unconfirmedCount++
}

// removeHold ends h, which has an outcome, and reports whether it was the last of its record.
func (t *holdTable) removeHold(h *hold, err error) (wasLast bool) {
	t.all.remove(h, getHoldLinks)
	t.unconfirmedCount--
	h.err = err
	if h.ended != nil {
		close(h.ended)
	}
	if t.countByKey[h.holdKey] > 1 {
		t.countByKey[h.holdKey]--
		return false
	}
	delete(t.countByKey, h.holdKey)
	return true
}

// hasCapacity reports whether another entry may be delivered.
func (t *holdTable) hasCapacity() bool {
	return t.deliveredBytes < maxDeliveredBytes && t.unconfirmedCount < maxUnconfirmedCount && (t.maxCount == 0 || len(t.countByKey) < t.maxCount)
}

// listHolds returns those that match.
func (t *holdTable) listHolds(match func(*hold) bool) (holds []*hold) {
	for h := range t.all.iterateItems(getHoldLinks) {
		if match(h) {
			holds = append(holds, h)
		}
	}
	return holds
}
