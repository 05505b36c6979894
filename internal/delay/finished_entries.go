package delay

import "github.com/hark-go/hark/internal/source"

// finishedEntries is entries that are accepted or rejected, and their outputs. It does no I/O.
type finishedEntries struct {
	holds       []*hold // they have no outcome until their commit
	outputs     []source.Output
	outputHolds []*hold // of each of outputs
}

func (f *finishedEntries) addOutput(output source.Output, h *hold) {
	f.outputs, f.outputHolds = append(f.outputs, output), append(f.outputHolds, h)
}

// removeHolds removes and returns holds, those that share a batch with one, and their outputs.
func (f *finishedEntries) removeHolds(holds []*hold) (removed finishedEntries) {
	isRemoved, isBatchRemoved := map[*hold]bool{}, map[uint64]bool{}
	for _, h := range holds {
		isRemoved[h] = true
	}
	for i, output := range f.outputs {
		if output.BatchID != 0 && isRemoved[f.outputHolds[i]] {
			isBatchRemoved[output.BatchID] = true
		}
	}
	for i, output := range f.outputs {
		if isBatchRemoved[output.BatchID] {
			isRemoved[f.outputHolds[i]] = true
		}
	}
	var kept finishedEntries
	parts := map[bool]*finishedEntries{true: &removed, false: &kept}
	for _, h := range f.holds {
		parts[isRemoved[h]].holds = append(parts[isRemoved[h]].holds, h)
	}
	for i, h := range f.outputHolds {
		parts[isRemoved[h]].addOutput(f.outputs[i], h)
	}
	*f = kept
	return removed
}

// listAffected returns the holds whose outputs cause refuses, or else all.
func (f *finishedEntries) listAffected(cause *source.DiscardError) (holds []*hold) {
	for _, refusal := range cause.Refusals {
		if refusal.OutputIndex >= len(f.outputs) { // a tombstone
			return f.holds
		}
		holds = append(holds, f.outputHolds[refusal.OutputIndex])
	}
	if holds == nil {
		return f.holds
	}
	return holds
}
