package check

import (
	"maps"
	"slices"
	"testing"
)

var (
	firstRow      = Row{ID: 1, Key: 7, Amount: 10}
	lateRow       = Row{ID: 2, Key: 8, Amount: 20}
	secondRow     = Row{ID: 3, Key: 7, Amount: 30} // of the key of firstRow
	rolledBackRow = Row{ID: 4, Key: 7, Amount: 40}
)

// publishRows replaces the inputs with rows, and gives each input one output.
func publishRows(h *PipelineHistory, rows ...Row) {
	h.Inputs, h.Outputs = nil, nil
	for i, row := range rows {
		position := Position{Offset: int64(i)}
		h.Inputs = append(h.Inputs, Message{Row: row, Position: position})
		h.Outputs = append(h.Outputs, Message{Row: row.Transform(), Position: position, Input: position})
	}
}

// newValidPipelineHistory has a rollback, a late commit, and a message that is repeated after a later one.
func newValidPipelineHistory() PipelineHistory {
	h := PipelineHistory{
		SourceCalls: []HandlerCall{newSuccessfulCall(1, 0, 1), newSuccessfulCall(3, 0, 2), {Record: 4}, newSuccessfulCall(2, 1, 9)},
		SourceRows:  []Row{firstRow, lateRow, secondRow},
		Effects:     []Row{secondRow.Transform(), lateRow.Transform(), firstRow.Transform()},
	}
	publishRows(&h, firstRow, secondRow, firstRow, lateRow)
	return h
}

func TestValidPipelineHistoryIsCounted(t *testing.T) {
	result := VerifyPipeline(newValidPipelineHistory())
	if len(result.Violations) > 0 || result.RolledBackCount != 1 || result.LateCount != 1 || result.RepublishedCount != 1 {
		t.Errorf("the result is %+v, expected no violation and counts of 1", result)
	}
}

func TestEachPipelineRuleCanFail(t *testing.T) {
	publish := func(rows ...Row) func(*PipelineHistory) {
		return func(h *PipelineHistory) { publishRows(h, rows...) }
	}
	swapOutputs := func(h *PipelineHistory) { h.Outputs[0], h.Outputs[1] = h.Outputs[1], h.Outputs[0] }
	for _, c := range []struct {
		name     string
		change   func(*PipelineHistory)
		expected []Rule
	}{
		{"no rows", func(h *PipelineHistory) { *h = PipelineHistory{} }, []Rule{NoRecords}},
		{"no rollback", func(h *PipelineHistory) { h.SourceCalls = slices.Delete(h.SourceCalls, 2, 3) }, []Rule{NoRecords}},
		{"no late commit", func(h *PipelineHistory) { h.SourceCalls[3].End = atSecond(3) }, []Rule{NoRecords}},
		{"a confirmed commit with no row", func(h *PipelineHistory) { h.SourceCalls = append(h.SourceCalls, newSuccessfulCall(5, 0, 10)) }, []Rule{CommitLost}},
		{"a commit that no source saw", func(h *PipelineHistory) { h.SourceCalls = h.SourceCalls[1:] }, nil},

		{"the late commit is skipped", publish(firstRow, secondRow), []Rule{NotPublished}},
		{"a rollback is published", publish(firstRow, secondRow, rolledBackRow, lateRow), []Rule{PublishedUncommitted}},
		{"first copies out of order", publish(secondRow, firstRow, secondRow, lateRow), []Rule{PublishedOutOfOrder}},
		{"an altered input", publish(firstRow, secondRow, Row{ID: 1, Key: 7}, lateRow), []Rule{Corrupted}},
		{"a key in two input partitions", func(h *PipelineHistory) { h.Inputs[1].Position.Partition, h.Outputs[1].Input.Partition = 1, 1 }, []Rule{PublishedOutOfOrder}},

		{"a repeated input has no output", func(h *PipelineHistory) { h.Outputs = slices.Delete(h.Outputs, 2, 3) }, []Rule{OutputMissing}},
		{"a repeated output that the inbox hides", func(h *PipelineHistory) { h.Outputs = append(h.Outputs, h.Outputs[0]) }, []Rule{OutputRepeated}},
		{"an output of no input", func(h *PipelineHistory) { h.Outputs = append(h.Outputs, Message{Input: Position{Offset: 9}}) }, []Rule{OutputWithoutInput}},
		{"an output that is not transformed", func(h *PipelineHistory) { h.Outputs[0].Row = firstRow }, []Rule{Corrupted}},
		{"outputs out of order", swapOutputs, []Rule{OutputReordered}},
		{"a key in two output partitions", func(h *PipelineHistory) { h.Outputs[2].Position.Partition = 1 }, []Rule{OutputReordered}},
		{"a snoozed input leaves the order", func(h *PipelineHistory) {
			h.Outputs[0].MayBeSnoozed = true
			swapOutputs(h)
		}, nil},

		{"no effect", func(h *PipelineHistory) { h.Effects = h.Effects[1:] }, []Rule{EffectMissing}},
		{"two effects", func(h *PipelineHistory) { h.Effects = append(h.Effects, h.Effects[0]) }, []Rule{EffectRepeated}},
		{"one effect in place of another", func(h *PipelineHistory) { h.Effects[1] = h.Effects[0] }, []Rule{EffectMissing, EffectRepeated}},
		{"an effect of a rollback", func(h *PipelineHistory) { h.Effects = append(h.Effects, rolledBackRow.Transform()) }, []Rule{EffectUncommitted}},
		{"an altered effect", func(h *PipelineHistory) { h.Effects[0].Amount++ }, []Rule{Corrupted}},
		{"a dead letter", func(h *PipelineHistory) { h.DeadLetters = h.Inputs[:1] }, []Rule{UnexpectedDeadLetter}},
	} {
		h := newValidPipelineHistory()
		c.change(&h)
		if actual := slices.Sorted(maps.Keys(VerifyPipeline(h).Violations)); !slices.Equal(actual, c.expected) {
			t.Errorf("%s: the violations are %q, expected %q", c.name, actual, c.expected)
		}
	}
}
