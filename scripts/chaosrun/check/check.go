package check

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

const (
	// settleTimeout is how long a finished record may wait for its acknowledgment or commit.
	settleTimeout = 3 * time.Second

	// timestampPrecision is the precision of the brokers' timestamps.
	timestampPrecision = time.Millisecond

	never       = Time(math.MaxInt64)
	maxExamples = 5
)

// Rule names a violation of a guarantee.
type Rule string

// The violations that VerifyGroup detects.
const (
	Lost                 Rule = "lost"
	Corrupted            Rule = "altered"
	UnexpectedDeadLetter Rule = "dead-lettered without cause"
	OutOfOrder           Rule = "out of order"
	CommitDecreased      Rule = "commit went back"
	PrematureCommit      Rule = "committed before it was finished"
	Repeated             Rule = "repeated without cause"
	Stalled              Rule = "no progress after healing"
	Early                Rule = "ran before its due time"
	OutputLost           Rule = "reply lost"
	OutputOutOfOrder     Rule = "reply out of order"
	WrittenTwice         Rule = "written twice by transactions"
	NoRecords            Rule = "nothing to check"
)

// Violation counts the violations of one rule, and describes the first few.
type Violation struct {
	Count    int
	Examples []string
}

// Violations has an entry for each rule that was violated.
type Violations map[Rule]*Violation

func (v Violations) addViolation(rule Rule, format string, args ...any) {
	b := v[rule]
	if b == nil {
		b = new(Violation)
		v[rule] = b
	}
	if b.Count++; b.Count <= maxExamples {
		b.Examples = append(b.Examples, fmt.Sprintf(format, args...))
	}
}

// Result is the outcome of verifying one group.
type Result struct {
	Confirmed, Handled, Poison, Repeats int
	Replies, Commits                    int
	RepeatsByFault                      RepeatCounts
	LongestStall                        time.Duration
	Violations
}

// verifier is the state of one call of VerifyGroup.
type verifier struct {
	*History
	group      Group
	finishedAt []Time     // by record: its first success or dead letter
	streams    [][]uint32 // the confirmed records that the group must finish
	Result
}

// VerifyGroup checks a group that has had time to finish every record.
func VerifyGroup(h *History, g Group) Result {
	j := &verifier{History: h, group: g, finishedAt: slices.Repeat([]Time{never}, len(h.Records)), streams: make([][]uint32, len(h.Streams))}
	j.Violations, j.RepeatsByFault = Violations{}, RepeatCounts{}
	j.Replies, j.Commits = len(g.Outputs), len(g.Commits)
	for id, r := range h.Records {
		if r.Confirmed != 0 && slices.Contains(g.Topics, h.Streams[r.Stream].Topic) {
			j.streams[r.Stream] = append(j.streams[r.Stream], uint32(id))
			j.Confirmed++
		}
	}
	if j.Confirmed == 0 {
		j.addViolation(NoRecords, "the brokers confirmed no record")
	}
	j.readCalls()
	j.readDeadLetters()
	j.checkLoss()
	j.checkOrder()
	j.checkRepeats(j.checkCommits())
	j.checkProgress()
	j.checkDueTimes()
	j.checkOutputs()
	return j.Result
}

// readCalls keeps the calls with intact values, sorted by end time.
func (j *verifier) readCalls() {
	validCalls := make([]HandlerCall, 0, len(j.group.Calls))
	for _, h := range j.group.Calls {
		if !h.Intact || int(h.Record) >= len(j.Records) {
			j.addViolation(Corrupted, "%v got a value that was never sent, at offset %d of partition %d", h, h.Offset, h.Partition)
			continue
		}
		r := j.Records[h.Record]
		if r.Confirmed != 0 && (r.Offset != int64(h.Offset) || j.Streams[r.Stream].Partition != int32(h.Partition)) {
			j.addViolation(Corrupted, "%s came as offset %d of partition %d", j.describeRecord(h.Record), h.Offset, h.Partition)
		}
		validCalls = append(validCalls, h)
	}
	slices.SortFunc(validCalls, func(a, b HandlerCall) int { return cmp.Compare(a.End, b.End) })
	for _, h := range validCalls {
		if h.Succeeded && j.finishedAt[h.Record] == never {
			j.finishedAt[h.Record] = h.End
			j.Handled++
		}
	}
	j.group.Calls = validCalls
}

// readDeadLetters allows those of poison records only.
func (j *verifier) readDeadLetters() {
	previous := map[uint32]Time{}
	for _, l := range slices.SortedFunc(slices.Values(j.group.DeadLetters), func(a, b DeadLetter) int { return cmp.Compare(a.At, b.At) }) {
		if !l.Intact || int(l.Record) >= len(j.Records) {
			j.addViolation(Corrupted, "the dead letter of %v (%s) has a value that was never sent", l.At, l.Reason)
			continue
		}
		j.finishedAt[l.Record] = min(j.finishedAt[l.Record], l.At)
		before, isRepeat := previous[l.Record]
		previous[l.Record] = l.At
		r := j.Records[l.Record]
		switch {
		case isRepeat && j.group.IsTransactional:
			j.addViolation(WrittenTwice, "%s has dead letters of %v and %v", j.describeRecord(l.Record), before, l.At)
		case isRepeat:
			j.countRepeat(AllSlots, before, l.At)
			if !j.wereWritesFailing(Interval{before, before}) && !j.isRepeatAllowed(AllSlots, Interval{r.Sent, before.Add(settleTimeout)}) && !j.isRepeatAllowed(AllSlots, Interval{l.At, l.At}) {
				j.addViolation(Repeated, "%s has dead letters of %v and %v", j.describeRecord(l.Record), before, l.At)
			}
		case r.Poison:
			j.Poison++
		default:
			j.addViolation(UnexpectedDeadLetter, "%s at %v as %s", j.describeRecord(l.Record), l.At, l.Reason)
		}
	}
}

func (j *verifier) wereWritesFailing(during Interval) bool {
	return slices.ContainsFunc(j.Faults, func(f Fault) bool { return f.DeadLetterRepeats && f.measureOverlap(during) >= 0 })
}

// wasHeldUntilRevoked reports whether an ordered record that succeeded in first may have been
// behind a dead letter that could not be written, until its partition was taken away.
func (j *verifier) wasHeldUntilRevoked(first, second HandlerCall) bool {
	revocable := Interval{first.End.Add(-settleTimeout), second.Start} // a restarted worker joins after its fault has ended
	return j.group.Order != Unordered && j.wereWritesFailing(Interval{first.End, first.End}) &&
		slices.ContainsFunc(j.Faults, func(f Fault) bool { return f.Revocations && f.measureOverlap(revocable) >= 0 })
}

// isRepeatAllowed reports whether a fault that may cause duplicates affected slot during the
// interval.
func (j *verifier) isRepeatAllowed(slot int, during Interval) bool {
	return slices.ContainsFunc(j.Faults, func(f Fault) bool { return j.permitsRepeats(f) && f.affectsSlot(slot) && f.measureOverlap(during) >= 0 })
}

func (j *verifier) checkLoss() {
	for _, ids := range j.streams {
		for len(ids) > 0 {
			n := 0
			for n < len(ids) && j.finishedAt[ids[n]] == never {
				n++
			}
			if n > 0 {
				j.addViolation(Lost, "%d from %s on", n, j.describeRecord(ids[0]))
			}
			ids = ids[max(n, 1):]
		}
	}
}

// checkOrder verifies that no handler starts on a record before some worker has finished its
// predecessor in the key or partition. A delayed record has left the order, and a successor does
// not wait for the dead letter of a poison record.
func (j *verifier) checkOrder() {
	if j.group.Order == Unordered {
		return
	}
	predecessors := make([]uint32, len(j.Records)) // by record ID: the predecessor's ID plus 1, or 0
	for _, ids := range j.streams {
		var last [256]uint32
		for _, id := range ids {
			orderKey := j.Records[id].Key
			if j.group.Order == ByPartition {
				orderKey = 0
			}
			if r := j.Records[id]; r.Due == 0 {
				predecessors[id] = last[orderKey]
				if !r.Poison {
					last[orderKey] = id + 1
				}
			}
		}
	}
	for _, h := range j.group.Calls {
		if a := predecessors[h.Record]; a > 0 && j.finishedAt[a-1] > h.Start {
			j.addViolation(OutOfOrder, "%s ran on %v, before %s was finished", j.describeRecord(h.Record), h, j.describeRecord(a-1))
		}
	}
}

// checkCommits verifies the commits, and returns for each record the time of the first commit that
// covers it.
func (j *verifier) checkCommits() []Time {
	committed := slices.Repeat([]Time{never}, len(j.Records))
	last, uncommitted := make([]Commit, len(j.Streams)), slices.Clone(j.streams)
	for _, c := range j.group.Commits {
		if l := last[c.Stream]; c.Offset < l.Offset {
			s := j.Streams[c.Stream]
			j.addViolation(CommitDecreased, "%s/%d from %d at %v to %d at %v", s.Topic, s.Partition, l.Offset, l.At, c.Offset, c.At)
		}
		last[c.Stream] = c
		ids := uncommitted[c.Stream]
		for ; len(ids) > 0 && j.Records[ids[0]].Offset < c.Offset; ids = ids[1:] {
			// An entry in the delay queue allows the commit, and so does a later dead letter in the same transaction.
			if r := j.Records[ids[0]]; r.Due != 0 || r.Poison && j.group.IsTransactional {
				continue
			}
			if committed[ids[0]] = c.At; j.finishedAt[ids[0]] > c.At.Add(timestampPrecision) {
				j.addViolation(PrematureCommit, "%s by the commit of %d at %v", j.describeRecord(ids[0]), c.Offset, c.At)
			}
		}
		uncommitted[c.Stream] = ids
	}
	return committed
}

// checkRepeats allows a second success if a fault affected the first worker before the record could
// be settled, or if the second worker was disconnected without detecting it. Only the latter
// applies to a record that was already committed.
func (j *verifier) checkRepeats(committed []Time) {
	previous := make([]int32, len(j.Records)) // by record ID: the index of its last successful call plus 1, or 0
	for i, h := range j.group.Calls {
		if !h.Succeeded {
			continue
		}
		p := previous[h.Record]
		if previous[h.Record] = int32(i + 1); p == 0 {
			continue
		}
		first := j.group.Calls[p-1]
		j.countRepeat(int(first.Slot), first.End, h.End)
		switch {
		case j.isRepeatAllowed(int(h.Slot), Interval{h.Start, h.End}):
		case committed[h.Record] < h.Start.Add(-timestampPrecision):
			j.addViolation(Repeated, "%s ran on %v after its commit of %v", j.describeRecord(h.Record), h, committed[h.Record])
		case j.wasHeldUntilRevoked(first, h):
		case (j.group.IsShare || j.Records[h.Record].Due != 0) && j.isRepeatAllowed(AllSlots, Interval{j.Records[h.Record].Sent, first.End.Add(settleTimeout)}):
			// It may have been left both in its partition and in the delay queue.
		case !j.isRepeatAllowed(int(first.Slot), Interval{first.Start, first.End.Add(settleTimeout)}):
			j.addViolation(Repeated, "%s ran on %v and on %v", j.describeRecord(h.Record), first, h)
		}
	}
}

// checkProgress measures the fault-free intervals in which a partition had a confirmed record
// pending and finished no record for the first time.
func (j *verifier) checkProgress() {
	for _, ids := range j.streams {
		ids = slices.Clone(ids)
		slices.SortFunc(ids, func(a, b uint32) int { return cmp.Compare(j.finishedAt[a], j.finishedAt[b]) })
		oldest := never
		for i, id := range slices.Backward(ids) {
			oldest = min(oldest, max(j.Records[id].Confirmed, j.Records[id].Due))
			stall := Interval{oldest, j.finishedAt[id]}
			if i > 0 {
				stall.From = max(oldest, j.finishedAt[ids[i-1]])
			}
			if time.Duration(stall.To-stall.From) <= min(j.LongestStall, j.RecoveryTimeout) {
				continue
			}
			for _, period := range j.FaultFreePeriods {
				d := period.measureOverlap(stall)
				if j.LongestStall = max(j.LongestStall, d); d > j.RecoveryTimeout {
					j.addViolation(Stalled, "%s waited %v after the healing of %v", j.describeRecord(id), d.Round(time.Millisecond), period.From)
				}
			}
		}
	}
}
