package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// noFault is the cause of a repeat that no fault precedes.
const noFault = "no fault"

// RepeatCounts is the number of repeats by the name of their likeliest cause.
type RepeatCounts map[string]int

// String lists the causes, the most frequent first.
func (c RepeatCounts) String() string {
	causes := slices.SortedFunc(maps.Keys(c), func(a, b string) int { return cmp.Or(cmp.Compare(c[b], c[a]), cmp.Compare(a, b)) })
	for i, cause := range causes {
		causes[i] = fmt.Sprintf("%s %d", cause, c[cause])
	}
	return strings.Join(causes, ", ")
}

// countRepeat attributes a repeat at repeatedAt to a fault. That is the one which began closest
// to finishedAt, of those that permit repeats, began before the repeat and affected slot.
func (j *verifier) countRepeat(slot int, finishedAt, repeatedAt Time) {
	cause, shortest := noFault, never
	for _, f := range j.Faults {
		distance := max(f.From-finishedAt, finishedAt-f.From)
		if distance < shortest && f.From <= repeatedAt && f.To >= finishedAt && f.affectsSlot(slot) && (j.permitsRepeats(f) || f.DeadLetterRepeats) {
			cause, shortest = f.Name, distance
		}
	}
	j.Repeats++
	j.RepeatsByFault[cause]++
}

func (f Fault) affectsSlot(slot int) bool {
	return f.Slot == slot || f.Slot == AllSlots || slot == AllSlots
}

// permitsRepeats is for handler calls. Any fault may abort a transaction, and checkOutputs limits its effects.
func (j *verifier) permitsRepeats(f Fault) bool {
	if j.group.IsTransactional {
		return true
	}
	if j.group.IsShare {
		return f.ShareRepeats
	}
	return f.ConsumerRepeats
}
