package consumer

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hark-go/hark/internal/commitmeta"
	"github.com/hark-go/hark/listener"
)

type inFlightRecord struct {
	batch *trackedBatch
	index int
}

// A log with gaps passes through owners that fetch, deliver, copy and finish at random.
func TestCompletionAcrossOwners(t *testing.T) {
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 1))
		isLimited := seed%4 != 0 // otherwise a checkpoint may have to claim less
		log, maxGap := make([]int64, 1+rng.IntN(12_000)), []int64{1, 3, 300, 1 << 40}[rng.IntN(4)]
		end := int64(0)
		for i := range log {
			log[i] = end + rng.Int64N(maxGap)
			end = log[i] + 1
		}
		end += rng.Int64N(3) // trailing markers

		finished := map[int64]bool{}
		c := newCompletionTracker(checkpoint{})
		var inFlight []inFlightRecord
		for committed := int64(0); committed < end; {
			switch rng.IntN(8) {
			case 0, 1:
				from, _ := slices.BinarySearch(log, c.nextOffset)
				to, next := min(from+rng.IntN(3000), len(log)), end
				if to < len(log) {
					next = log[to]
				}
				records := make([]listener.Raw, to-from)
				for i := range records {
					records[i].Offset = log[from+i]
				}
				c.addRecords(records, len(records), next)
			case 2, 3:
				limit := math.MaxInt
				if isLimited {
					limit = c.countEncodable(unlimited)
				}
				if limit <= 0 && c.inFlightCount == 0 && c.queuedCount > 0 {
					t.Fatalf("seed %d: nothing is in flight and nothing may be", seed)
				}
				c.markDelivered(limit, func(b *trackedBatch, from, to int) {
					for i := from; i < to; i++ {
						if isLimited && finished[b.records[i].Offset] {
							t.Fatalf("seed %d: offset %d is repeated", seed, b.records[i].Offset)
						}
						inFlight = append(inFlight, inFlightRecord{b, i})
					}
				})
			case 4, 5:
				probability, rest := rng.Float64()*1.2, inFlight[:0:0]
				for i := 0; i < len(inFlight); {
					h, n := inFlight[i], 1
					for rng.IntN(4) > 0 && i+n < len(inFlight) && inFlight[i+n] == (inFlightRecord{h.batch, h.index + n}) {
						n++
					}
					if rng.Float64() < probability {
						c.markFinished(h.batch, h.index, h.index+n)
						for _, r := range h.batch.records[h.index : h.index+n] {
							finished[r.Offset] = true
						}
					} else if rng.IntN(20) == 0 {
						copied := c.copyRecords(h.batch, []int{h.index})
						rest = append(append(rest, inFlightRecord{copied, 0}), inFlight[i+1:i+n]...)
					} else {
						rest = append(rest, inFlight[i:i+n]...)
					}
					i += n
				}
				inFlight = rest
			default:
				metadata, written := c.buildCheckpoint().Encode()
				read := commitmeta.Parse(written.Offset(), metadata)
				if len(metadata) > 4096 || !read.Equal(written) || read.Offset() < committed || c.inFlightCount != len(inFlight) {
					t.Fatalf("seed %d: after %d, wrote %d and %q", seed, committed, written.Offset(), metadata)
				}
				for _, offset := range log {
					if covered := read.Covers(offset); covered != finished[offset] && (covered || isLimited) {
						t.Fatalf("seed %d: offset %d: covered %t, finished %t", seed, offset, covered, finished[offset])
					}
				}
				if committed = read.Offset(); rng.IntN(3) == 0 {
					c, inFlight = newCompletionTracker(read), nil
				}
			}
		}
		if len(finished) != len(log) || c.decodedBytes != 0 {
			t.Fatalf("seed %d: %d of %d finished, %d bytes held", seed, len(finished), len(log), c.decodedBytes)
		}
	}
}
