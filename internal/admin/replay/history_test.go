package replay

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafka/scan"
)

// Replays with any filters, interrupted or rejected at any point, write each dead letter exactly once.
func TestHistoryWritesEachDeadLetterOnce(t *testing.T) {
	groups := []string{"", "a", "b", "c"}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var deadLetters [2][]*dlt.Record
		writeCounts := map[*dlt.Record]int{}
		stored := []byte(`{"format":1}`)
		runReplay := func(group string, injectFaults bool) {
			var h history
			if err := json.Unmarshal(stored, &h); err != nil || !h.isValid() {
				t.Fatalf("seed %d: %s: %v", seed, stored, err)
			}
			defer func() { stored, _ = json.Marshal(h) }()
			p, _ := h.beginPass(Config{Name: group, Filter: dlt.Filter{Group: group}},
				map[int32]scan.OffsetRange{0: {End: int64(len(deadLetters[0]))}, 1: {End: int64(len(deadLetters[1]))}})
			for partition := range int32(2) {
				for _, deadLetter := range deadLetters[partition][:p.End[partition]] {
					if injectFaults && random.IntN(20) == 0 {
						return
					}
					if p.Filter.Match(deadLetter) && !h.skipIfReplayed(p, deadLetter) {
						isRejected := injectFaults && random.IntN(5) == 0
						p.recordResult(deadLetter, isRejected)
						if !isRejected {
							writeCounts[deadLetter]++
						}
					}
				}
			}
			h.finishPass(p)
		}
		for range 12 {
			for range random.IntN(5) {
				partition := random.Int32N(2)
				deadLetter := &dlt.Record{Partition: partition, Offset: int64(len(deadLetters[partition])), Origin: deadletter.Origin{Group: groups[1+random.IntN(3)]}}
				deadLetters[partition], writeCounts[deadLetter] = append(deadLetters[partition], deadLetter), 0
			}
			runReplay(groups[random.IntN(4)], true)
		}
		runReplay("", false) // may only finish an earlier one
		runReplay("", false)
		for deadLetter, writeCount := range writeCounts {
			if writeCount != 1 {
				t.Fatalf("seed %d: %d@%d was written %d times: %s", seed, deadLetter.Partition, deadLetter.Offset, writeCount, stored)
			}
		}
	}
}
