package share

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// TestAckTrackerAgainstAModelBroker settles, renews, fails and loses records at
// random. The broker must get well-formed ranges and each outcome at most once,
// and every record must end either stored with its outcome or reported as lost.
func TestAckTrackerAgainstAModelBroker(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		type position struct {
			partition partitionID
			offset    int64
		}
		var (
			tracker        ackTracker
			all            []*acquisition
			next           = map[partitionID]int64{}
			outcomes       = map[position]ack.Outcome{}
			storedOutcomes = map[position]ack.Outcome{}
			always         = func(*acquisition) bool { return true }
			failure        = errors.New("failure")
		)
		acquire := func() {
			a := &acquisition{partition: partitionID{index: rng.Int32N(2)}, chunk: &source.Chunk{}, renewAt: time.Unix(1, 0)}
			for range 1 + rng.IntN(12) {
				offset := next[a.partition]
				if next[a.partition]++; rng.IntN(5) == 0 {
					a.unsentRanges = append(a.unsentRanges, ackRange{first: offset, last: offset})
					outcomes[position{a.partition, offset}] = ackTypeGap
				} else {
					a.chunk.Records = append(a.chunk.Records, listener.Raw{Offset: offset, Value: make([]byte, 3)})
				}
			}
			tracker.addAcquisition(a)
			all = append(all, a)
		}
		settle := func(a *acquisition, from, to int) {
			outcome := []ack.Outcome{ack.Accept, ack.Reject}[rng.IntN(2)]
			for i := from; i < to; i++ {
				if a.states[i] == stateOpen {
					outcomes[position{a.partition, a.chunk.Records[i].Offset}] = outcome
				}
			}
			tracker.settleRecords(a, from, to, outcome)
		}
		transmit := func(pending []pendingAcks, visit func(position, ack.Outcome)) {
			for id, ranges := range mergeRanges(pending) {
				end := int64(-1)
				for _, s := range ranges {
					if s.first <= end || s.last < s.first {
						t.Fatalf("seed %d: ranges %v", seed, ranges)
					}
					for end = s.first; end <= s.last; end++ {
						visit(position{id, end}, s.ackType)
					}
					end--
				}
			}
		}
		store := func(pending []pendingAcks) {
			transmit(pending, func(p position, kind ack.Outcome) {
				if _, twice := storedOutcomes[p]; twice {
					t.Fatalf("seed %d: %v was acknowledged twice", seed, p)
				}
				storedOutcomes[p] = kind
			})
			for _, p := range pending {
				tracker.confirmAcks(p)
			}
		}

		acquire()
		for range 60 {
			a := all[rng.IntN(len(all))]
			switch rng.IntN(8) {
			case 0:
				acquire()
			case 1:
				store(tracker.takeOutcomes(always))
			case 2:
				pending := tracker.takeOutcomes(always)
				tracker.loseAcquisitions(failure, func(other *acquisition) bool { return other == a && rng.IntN(3) == 0 })
				for _, p := range pending {
					p.acquisition.isIsolated = rng.IntN(2) == 0
					tracker.requeueAcks(p)
				}
			case 3:
				pending := tracker.takeRenewals(time.Unix(2, 0), always)
				transmit(pending, func(p position, _ ack.Outcome) {
					if _, settled := outcomes[p]; settled {
						t.Fatalf("seed %d: %v was renewed after its outcome", seed, p)
					}
				})
				for _, p := range pending {
					p.acquisition.isInFlight = false
				}
			default:
				from := rng.IntN(len(a.states) + 1)
				settle(a, from, from+rng.IntN(len(a.states)-from+1))
			}
		}
		for _, a := range all {
			settle(a, 0, len(a.states))
		}
		for tracker.unsentCount > 0 {
			store(tracker.takeOutcomes(always))
		}

		if tracker.pruneFinished(); len(tracker.acquisitions)+tracker.openCount+tracker.openBytes != 0 {
			t.Fatalf("seed %d: remaining state: %+v", seed, tracker)
		}
		lost := map[*listener.Raw]int{}
		for _, loss := range tracker.losses {
			for i := loss.from; i < loss.to; i++ {
				lost[&loss.chunk.Records[i]]++
			}
		}
		for _, a := range all {
			for i := range a.states {
				r := &a.chunk.Records[i]
				p := position{a.partition, r.Offset}
				kind, arrived := storedOutcomes[p]
				if arrived != (a.states[i] == stateStored) || arrived && (kind != outcomes[p] || lost[r] != 0) || !arrived && lost[r] != 1 {
					t.Fatalf("seed %d: %v has outcome %v, the broker stored %v, state %d, reported lost %d times", seed, p, outcomes[p], kind, a.states[i], lost[r])
				}
			}
		}
	}
}

func TestIsolatedAcquisitionIsSentWithoutOthersOfItsPartition(t *testing.T) {
	var tracker ackTracker
	for offset, partition := range []int32{0, 0, 1} {
		a := &acquisition{partition: partitionID{index: partition}, isIsolated: offset == 1, chunk: &source.Chunk{Records: []listener.Raw{{Offset: int64(offset)}}}}
		tracker.addAcquisition(a)
		tracker.settleRecords(a, 0, 1, ack.Accept)
	}
	pending := tracker.takeOutcomes(func(*acquisition) bool { return true })
	if len(pending) != 2 || pending[0].ranges[0].first != 1 || pending[1].ranges[0].first != 2 {
		t.Errorf("pending acknowledgments: %+v", pending)
	}
}

func TestOnlyUnacknowledgedOffsetsOverlapAReacquisition(t *testing.T) {
	var tracker ackTracker
	a := &acquisition{chunk: &source.Chunk{Records: []listener.Raw{{Offset: 10}, {Offset: 11}, {Offset: 12}}}}
	tracker.addAcquisition(a)
	tracker.settleRecords(a, 1, 2, ack.Release)
	again := []acquiredRange{{FirstOffset: 11, LastOffset: 11}}
	if !a.overlapsUnacknowledged(again) {
		t.Error("an unsent release must overlap")
	}
	tracker.confirmAcks(tracker.takeOutcomes(func(*acquisition) bool { return true })[0])
	if a.overlapsUnacknowledged(again) || !a.overlapsUnacknowledged([]acquiredRange{{FirstOffset: 12, LastOffset: 20}}) {
		t.Error("a sent release must not overlap, and an open record must")
	}
}
