package check

import (
	"maps"
	"slices"
	"testing"
	"time"
)

func atSecond(seconds float64) Time { return Time(1e18).Add(time.Duration(seconds * 1e9)) }

func newSuccessfulCall(record uint32, slot uint8, start float64) HandlerCall {
	return HandlerCall{Record: record, Offset: record, Slot: slot, Start: atSecond(start), End: atSecond(start + 0.1), Succeeded: true, Intact: true}
}

// newValidHistory has records 0 and 2 of one key, record 1 of another and the poison record 3.
func newValidHistory() (*History, Group) {
	h := &History{Streams: []Stream{{Topic: "t"}}, FaultFreePeriods: []Interval{{atSecond(0), atSecond(100)}}, RecoveryTimeout: 15 * time.Second}
	for i := range 4 {
		h.Records = append(h.Records, Record{Key: uint8(i % 2), Offset: int64(i), Poison: i == 3, Sent: atSecond(0), Confirmed: atSecond(0.5)})
	}
	return h, Group{
		Order:       ByKey,
		Topics:      []string{"t"},
		Calls:       []HandlerCall{newSuccessfulCall(0, 0, 2), newSuccessfulCall(1, 0, 1), newSuccessfulCall(2, 0, 3)},
		DeadLetters: []DeadLetter{{Record: 3, At: atSecond(4), Reason: "hark.HandlerError", Intact: true}},
		Commits:     []Commit{{Offset: 2, At: atSecond(2.5)}, {Offset: 4, At: atSecond(9)}},
	}
}

func TestEachRuleCanFail(t *testing.T) {
	crash := func(slot int, second float64) Fault {
		return Fault{Slot: slot, Interval: Interval{atSecond(second), atSecond(second + 0.5)}, Effects: Effects{ShareRepeats: true, ConsumerRepeats: true, Revocations: true}}
	}
	denial := Fault{Slot: AllSlots, Interval: Interval{atSecond(0), atSecond(9)}, Effects: Effects{DeadLetterRepeats: true}}
	repeat := func(second float64, faults ...Fault) func(*History, *Group) {
		return func(h *History, g *Group) {
			h.Faults, g.Calls = faults, append(g.Calls, newSuccessfulCall(2, 1, second))
		}
	}
	restart := Fault{Interval: Interval{atSecond(5), atSecond(6)}, Effects: Effects{Revocations: true}}
	snooze := func(due float64, faults ...Fault) func(*History, *Group) {
		return func(h *History, g *Group) {
			h.Records[2].Due, h.Faults = atSecond(due), faults
			g.Calls = append(g.Calls, HandlerCall{Record: 2, Offset: 2, Start: atSecond(0.6), End: atSecond(0.7), Snoozed: true, Intact: true})
		}
	}
	reply := func(ids ...uint32) func(*History, *Group) {
		return func(_ *History, g *Group) { g.OutputsOf, g.Outputs = "t", ids }
	}
	for _, c := range []struct {
		name     string
		change   func(*History, *Group)
		expected []Rule
	}{
		{"a valid run", func(*History, *Group) {}, nil},
		{"no records", func(h *History, g *Group) { h.Records, *g = nil, Group{} }, []Rule{NoRecords}},
		{"a record never handled", func(_ *History, g *Group) { g.Calls, g.Commits = g.Calls[:2], nil }, []Rule{Lost, Stalled}},
		{"only a failed attempt", func(_ *History, g *Group) { g.Calls[2].Succeeded = false }, []Rule{PrematureCommit, Lost, Stalled}},
		{"poison with no dead letter", func(_ *History, g *Group) { g.DeadLetters, g.Commits = nil, nil }, []Rule{Lost, Stalled}},
		{"an unconfirmed record", func(h *History, _ *Group) { h.Records = append(h.Records, Record{Sent: atSecond(1)}) }, nil},
		{"a wrong offset", func(_ *History, g *Group) { g.Calls[0].Offset = 7 }, []Rule{Corrupted}},
		{"a corrupt value", func(_ *History, g *Group) { g.Calls = append(g.Calls, HandlerCall{}) }, []Rule{Corrupted}},
		{"a corrupt dead letter", func(_ *History, g *Group) { g.DeadLetters = append(g.DeadLetters, DeadLetter{}) }, []Rule{Corrupted}},

		{"a dead letter of a good record", func(h *History, g *Group) {
			h.Records[3].Poison, h.Faults, g.IsShare = false, []Fault{crash(0, 1), crash(1, 2), crash(0, 3)}, true
		}, []Rule{UnexpectedDeadLetter}},

		{"a snooze", snooze(3), nil},
		{"a snooze that ends early", snooze(3.5), []Rule{Early}},
		{"a snooze that a crash undid", snooze(3.5, crash(0, 0.7)), nil},
		{"a scheduled record that runs early", func(h *History, _ *Group) {
			h.Records[2].Due, h.Records[2].IsScheduled, h.Faults = atSecond(3.5), true, []Fault{crash(0, 0.7)}
		}, []Rule{Early}},

		{"replies with a repeat", reply(1, 0, 2, 0, 2), nil},
		{"a missing reply", reply(0, 2), []Rule{OutputLost}},
		{"no reply from before an upgrade", func(h *History, g *Group) {
			reply(2)(h, g)
			h.Records[2].Sent, g.OutputsFrom = atSecond(0.2), atSecond(0.1)
		}, nil},
		{"a repeated reply of a transaction", func(h *History, g *Group) {
			reply(1, 0, 2, 0)(h, g)
			h.Faults, g.IsTransactional = []Fault{crash(0, 2)}, true
		}, []Rule{WrittenTwice}},
		{"a repeated dead letter of a transaction", func(h *History, g *Group) {
			h.Faults, g.IsTransactional, g.DeadLetters = []Fault{denial}, true, append(g.DeadLetters, g.DeadLetters[0])
		}, []Rule{WrittenTwice}},
		{"replies out of order", reply(2, 0, 1, 2), []Rule{OutputOutOfOrder}},

		{"a key out of order", func(_ *History, g *Group) { g.Calls[2] = newSuccessfulCall(2, 1, 2.05) }, []Rule{OutOfOrder}},
		{"a partition out of order", func(_ *History, g *Group) { g.Order = ByPartition }, []Rule{OutOfOrder}},

		{"a commit that decreases", func(_ *History, g *Group) { g.Commits = append(g.Commits, Commit{Offset: 3, At: atSecond(10)}) }, []Rule{CommitDecreased}},
		{"a commit before the dead letter", func(_ *History, g *Group) { g.Commits[1].At = atSecond(3.5) }, []Rule{PrematureCommit}},

		{"a repeat with no fault", repeat(8), []Rule{Repeated}},
		{"a repeat of what was in flight", repeat(8, crash(0, 4)), nil},
		{"a repeat after a fault in another slot", repeat(8, crash(1, 4)), []Rule{Repeated}},
		{"a repeat after a fault with no effects", repeat(8, Fault{Interval: Interval{atSecond(0), atSecond(9)}}), []Rule{Repeated}},
		{"a repeat of what finished long before", repeat(8, crash(0, 7)), []Rule{Repeated}},
		{"a repeat of what was committed", repeat(10, crash(0, 4)), []Rule{Repeated}},
		{"a repeat by a disconnected worker", repeat(10, crash(1, 9.9)), nil},
		{"two dead letters with no fault", func(_ *History, g *Group) { g.DeadLetters = append(g.DeadLetters, g.DeadLetters[0]) }, []Rule{Repeated}},
		{"two dead letters while their topic fails", func(h *History, g *Group) {
			h.Faults, g.DeadLetters = []Fault{denial}, append(g.DeadLetters, g.DeadLetters[0])
		}, nil},
		{"a repeat while the dead-letter topic fails", repeat(8, denial), []Rule{Repeated}},
		{"a repeat after a restart", repeat(8, restart), []Rule{Repeated}},
		{"a repeat after a restart while the dead-letter topic fails", repeat(8, denial, restart), nil},

		{"a stall after the faults", func(_ *History, g *Group) { g.DeadLetters[0].At, g.Commits = atSecond(19), nil }, []Rule{Stalled}},
		{"a stall behind a repeat", func(h *History, g *Group) {
			repeat(10, crash(0, 4))(h, g)
			g.DeadLetters[0].At, g.Commits = atSecond(19), nil
		}, []Rule{Stalled}},
		{"a stall within a longer timeout", func(h *History, g *Group) {
			g.DeadLetters[0].At, g.Commits, h.RecoveryTimeout = atSecond(19), nil, time.Minute
		}, nil},
		{"a stall during a fault", func(h *History, g *Group) {
			g.DeadLetters[0].At, g.Commits, h.FaultFreePeriods[0].From = atSecond(19), nil, atSecond(5)
		}, nil},
	} {
		h, g := newValidHistory()
		c.change(h, &g)
		if actual := slices.Sorted(maps.Keys(VerifyGroup(h, g).Violations)); !slices.Equal(actual, c.expected) {
			t.Errorf("%s: violations are %q, expected %q", c.name, actual, c.expected)
		}
	}
}

func TestRepeatsAreAttributedToTheNearestFaultOfTheFirstWorker(t *testing.T) {
	h, g := newValidHistory()
	newFault := func(name string, slot int, second float64) Fault {
		return Fault{Name: name, Slot: slot, Interval: Interval{atSecond(second), atSecond(20)}, Effects: Effects{ConsumerRepeats: true}}
	}
	h.Faults = []Fault{newFault("freeze", 0, 1.5), newFault("other slot", 1, 3.1), newFault("kill", 0, 3.5), {Name: "delay", Interval: Interval{atSecond(3.1), atSecond(20)}}}
	for record := range uint32(3) {
		g.Calls = append(g.Calls, newSuccessfulCall(record, 1, 8))
	}
	if actual, expected := VerifyGroup(h, g).RepeatsByFault.String(), "freeze 2, kill 1"; actual != expected {
		t.Errorf("the repeats are %q, expected %q", actual, expected)
	}
}

func TestGrowth(t *testing.T) {
	for _, c := range []struct {
		name     string
		leak     Usage
		expected bool
	}{
		{"flat", Usage{}, false},
		{"heap", Usage{Heap: 64 << 10}, true},
		{"goroutines", Usage{Goroutines: 1}, true},
		{"descriptors", Usage{Descriptors: 1}, true},
	} {
		samples := make([]Usage, 50)
		for i := 5; i < len(samples); i++ {
			samples[i] = Usage{Heap: 4<<20 + i*c.leak.Heap, Goroutines: 40 + i*c.leak.Goroutines, Descriptors: 20 + i*c.leak.Descriptors}
		}
		samples[49].Heap *= 3
		if summary, hasGrown := DetectGrowth(samples); hasGrown != c.expected {
			t.Errorf("%s: grown is %t:%s", c.name, hasGrown, summary)
		}
	}
}
