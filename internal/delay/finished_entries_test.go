package delay

import (
	"slices"
	"testing"

	"github.com/hark-go/hark/internal/source"
)

func TestRemoveHoldsTakesWholeBatchesAndNothingElse(t *testing.T) {
	t.Parallel()
	var entries finishedEntries
	for _, batchID := range []uint64{0, 0, 1, 1, 2} {
		h := new(hold)
		entries.holds = append(entries.holds, h)
		entries.addOutput(source.Output{BatchID: batchID}, h)
	}
	holds := slices.Clone(entries.holds)
	removed := entries.removeHolds([]*hold{holds[0], holds[3]})
	for _, c := range []struct {
		actual   finishedEntries
		expected []*hold
	}{{removed, []*hold{holds[0], holds[2], holds[3]}}, {entries, []*hold{holds[1], holds[4]}}} {
		if !slices.Equal(c.actual.holds, c.expected) || !slices.Equal(c.actual.outputHolds, c.expected) || len(c.actual.outputs) != len(c.expected) {
			t.Errorf("the entries are %v, expected the holds %v", c.actual, c.expected)
		}
	}
}
