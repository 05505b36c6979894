// Package check verifies the history of a chaos run. It imports no package of Hark's, and
// uses only data from the brokers and from the handlers' journals.
package check

import (
	"fmt"
	"time"
)

// Time is Unix time in nanoseconds. All processes of a run share one clock. Zero means unset.
type Time int64

// Now returns the current time.
func Now() Time { return Time(time.Now().UnixNano()) }

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

func (t Time) String() string { return time.Unix(0, int64(t)).Format("15:04:05.000") }

// Interval is a period of time.
type Interval struct{ From, To Time }

// measureOverlap returns the length of the intersection of s and o. It is negative if they are
// disjoint.
func (s Interval) measureOverlap(o Interval) time.Duration {
	return time.Duration(min(s.To, o.To) - max(s.From, o.From))
}

// History is what all groups of a run have in common.
type History struct {
	Streams          []Stream
	Records          []Record // by ID, which rises with the offset in each stream
	Faults           []Fault
	FaultFreePeriods []Interval
	RecoveryTimeout  time.Duration // the longest that a partition may stall in one of those
}

// Stream is one partition of a topic, until that topic is deleted.
type Stream struct {
	Topic     string
	TopicID   [16]byte
	Partition int32
}

// Record is what the producer sent.
type Record struct {
	Stream          int32
	Key             uint8
	Poison          bool // no handler succeeds on it
	IsScheduled     bool // it has a NotBefore header; any other record with a Due is snoozed until then
	Offset          int64
	Sent, Confirmed Time
	Due             Time // unset unless it is delayed, and so leaves the order
}

// AllSlots is the slot of a fault that affects all workers.
const AllSlots = -1

// Fault is an injected fault, for as long as it may have effects.
type Fault struct {
	Name string
	Slot int // the affected worker of each group, or AllSlots
	Interval
	Effects
}

// Effects are the permitted consequences of a fault.
type Effects struct {
	ShareRepeats, ConsumerRepeats bool
	DeadLetterRepeats             bool // it fails writes of dead letters, which the broker may still have stored
	Revocations                   bool // it moves partitions between workers
}

// Order is a group's ordering guarantee.
type Order uint8

// The orders.
const (
	Unordered Order = iota
	ByKey
	ByPartition
)

// Group is what one group of workers did.
type Group struct {
	Order           Order
	IsShare         bool
	IsTransactional bool     // each reply and dead letter exists once
	Topics          []string // that it reads
	Calls           []HandlerCall
	DeadLetters     []DeadLetter
	Commits         []Commit // in the order of the coordinator's log

	OutputsOf   string   // the topic whose records each need a reply, if any
	OutputsFrom Time     // records that were sent earlier need none
	Outputs     []uint32 // the record of each reply; those of one key are in the order of their log
}

// HandlerCall is one call of a handler that has returned or panicked. Its layout in memory
// is that of the first release's journals, in which Snoozed is padding.
type HandlerCall struct {
	Start, End Time
	Record     uint32
	Offset     uint32
	Process    uint16
	Slot       uint8
	Partition  uint8
	Delivery   uint8
	Succeeded  bool
	Intact     bool // its value was as sent
	Snoozed    bool
}

func (h HandlerCall) String() string {
	return fmt.Sprintf("worker %d.%d from %v to %v (delivery %d)", h.Slot, h.Process, h.Start, h.End, h.Delivery)
}

// DeadLetter is a record in the dead-letter topic.
type DeadLetter struct {
	Record uint32
	At     Time
	Reason string // the exception class header
	Intact bool
}

// Commit is an offset that the coordinator stored.
type Commit struct {
	Stream int32
	Offset int64
	At     Time
}

func (h *History) describeRecord(id uint32) string {
	r := h.Records[id]
	s := h.Streams[r.Stream]
	return fmt.Sprintf("%s/%d@%d (record %d, sent %v)", s.Topic, s.Partition, r.Offset, id, r.Sent)
}
