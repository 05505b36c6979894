package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// minLateDelay is how long after a row with a higher ID a row must commit to count as late.
const minLateDelay = 2 * time.Second

// The violations that VerifyPipeline detects, besides NoRecords, Corrupted and UnexpectedDeadLetter.
const (
	CommitLost           Rule = "the database lost a commit"
	NotPublished         Rule = "committed but not published"
	PublishedUncommitted Rule = "published without a commit"
	PublishedOutOfOrder  Rule = "published out of order"
	OutputMissing        Rule = "input with no output"
	OutputRepeated       Rule = "input with several outputs"
	OutputWithoutInput   Rule = "output with no input"
	OutputReordered      Rule = "output out of order"
	EffectMissing        Rule = "effect missing"
	EffectRepeated       Rule = "effect repeated"
	EffectUncommitted    Rule = "effect without a commit"
)

// Row is a source row or an effect. The IDs of one key rise in the order that the outbox promises.
type Row struct {
	ID     uint32
	Key    int32
	Amount int32
}

// Transform returns what the transactional stage must make of r.
func (r Row) Transform() Row { return Row{r.ID, r.Key, 2*r.Amount + 1} }

// Position identifies a record in its topic.
type Position struct {
	Partition int32
	Offset    int64
}

func (p Position) String() string { return fmt.Sprintf("%d@%d", p.Partition, p.Offset) }

// Message is a committed record of a pipeline's topic.
type Message struct {
	Row
	Position     Position
	Input        Position // of an output: the record from which it was made
	MayBeSnoozed bool     // its output is then exempt from the order
}

// PipelineHistory is the state of a pipeline whose stages have finished their input.
type PipelineHistory struct {
	// SourceCalls has an entry for each row whose transaction a source has seen commit (Succeeded)
	// or has rolled back on purpose. A transaction with an error or a killed source has none.
	SourceCalls []HandlerCall
	SourceRows  []Row

	Inputs, Outputs []Message // those of one partition are in the order of their offsets
	DeadLetters     []Message
	Effects         []Row
}

// PipelineResult is the outcome of VerifyPipeline. Its counts are of rows, or of repeated inputs.
type PipelineResult struct {
	RolledBackCount, LateCount, RepublishedCount int
	Violations
}

// pipelineVerifier is the state of one call of VerifyPipeline.
type pipelineVerifier struct {
	PipelineHistory
	committed map[uint32]Row // by ID
	PipelineResult
}

// VerifyPipeline checks each mechanism against its own input, and the effects against the source rows.
func VerifyPipeline(h PipelineHistory) PipelineResult {
	v := &pipelineVerifier{h, make(map[uint32]Row, len(h.SourceRows)), PipelineResult{Violations: Violations{}}}
	for _, row := range h.SourceRows {
		v.committed[row.ID] = row
	}
	v.checkSource()
	v.checkInputs()
	v.checkOutputs()
	v.checkEffects()
	for _, m := range h.DeadLetters {
		v.addViolation(UnexpectedDeadLetter, "row %d", m.ID)
	}
	return v.PipelineResult
}

// checkSource verifies the premises of the other checks: commits are durable, and the load has
// both rollbacks and late commits.
func (v *pipelineVerifier) checkSource() {
	calls := slices.SortedFunc(slices.Values(v.SourceCalls), func(a, b HandlerCall) int { return cmp.Compare(b.Record, a.Record) })
	earliestCommit := never // of the rows with higher IDs
	for _, call := range calls {
		if !call.Succeeded {
			v.RolledBackCount++
			continue
		}
		if _, ok := v.committed[call.Record]; !ok {
			v.addViolation(CommitLost, "row %d, committed at %v", call.Record, call.End)
		}
		if call.End.Add(-minLateDelay) >= earliestCommit {
			v.LateCount++
		}
		earliestCommit = min(earliestCommit, call.End)
	}
	if v.RolledBackCount == 0 || v.LateCount == 0 {
		v.addViolation(NoRecords, "the load needs rollbacks and late commits, and has %d and %d", v.RolledBackCount, v.LateCount)
	}
}

// checkInputs verifies the outbox. It may repeat a message, and only the first copy has an order.
func (v *pipelineVerifier) checkInputs() {
	isPublished, latest := make(map[uint32]bool, len(v.SourceRows)), map[int32]Message{}
	for _, m := range v.Inputs {
		switch row, isCommitted := v.committed[m.ID]; {
		case !isCommitted:
			v.addViolation(PublishedUncommitted, "row %d at input %v", m.ID, m.Position)
		case m.Row != row:
			v.addViolation(Corrupted, "input %v is %+v, expected %+v", m.Position, m.Row, row)
		case isPublished[m.ID]:
			v.RepublishedCount++
		default:
			isPublished[m.ID] = true
			if previous, ok := latest[m.Key]; ok && (previous.ID > m.ID || previous.Position.Partition != m.Position.Partition) {
				v.addViolation(PublishedOutOfOrder, "key %d has row %d at %v and row %d at %v", m.Key, previous.ID, previous.Position, m.ID, m.Position)
			}
			latest[m.Key] = m
		}
	}
	for _, row := range v.SourceRows {
		if !isPublished[row.ID] {
			v.addViolation(NotPublished, "row %d", row.ID)
		}
	}
}

// checkOutputs verifies the transactional stage by the positions of its inputs, since the inbox
// would hide a repeated output from checkEffects.
func (v *pipelineVerifier) checkOutputs() {
	inputs := make(map[Position]Row, len(v.Inputs))
	for _, m := range v.Inputs {
		inputs[m.Position] = m.Row
	}
	firstOutputs, latest := make(map[Position]Position, len(v.Inputs)), map[int32]Message{}
	for _, m := range v.Outputs {
		input, hasInput := inputs[m.Input]
		switch first, isRepeat := firstOutputs[m.Input]; {
		case !hasInput:
			v.addViolation(OutputWithoutInput, "output %v names input %v", m.Position, m.Input)
			continue
		case isRepeat:
			v.addViolation(OutputRepeated, "input %v (row %d) has outputs %v and %v", m.Input, m.ID, first, m.Position)
			continue
		case m.Row != input.Transform():
			v.addViolation(Corrupted, "output %v is %+v, expected %+v", m.Position, m.Row, input.Transform())
		case !m.MayBeSnoozed:
			if previous, ok := latest[m.Key]; ok && (previous.Input.Offset > m.Input.Offset || previous.Position.Partition != m.Position.Partition) {
				v.addViolation(OutputReordered, "key %d has input %v at %v and input %v at %v", m.Key, previous.Input, previous.Position, m.Input, m.Position)
			}
			latest[m.Key] = m
		}
		firstOutputs[m.Input] = m.Position
	}
	for _, m := range v.Inputs {
		if _, ok := firstOutputs[m.Position]; !ok {
			v.addViolation(OutputMissing, "input %v (row %d)", m.Position, m.ID)
		}
	}
}

func (v *pipelineVerifier) checkEffects() {
	effectCounts := make(map[uint32]int, len(v.SourceRows))
	for _, effect := range v.Effects {
		effectCounts[effect.ID]++
		if row, isCommitted := v.committed[effect.ID]; !isCommitted {
			v.addViolation(EffectUncommitted, "row %d", effect.ID)
		} else if effect != row.Transform() {
			v.addViolation(Corrupted, "an effect is %+v, expected %+v", effect, row.Transform())
		}
	}
	for _, row := range v.SourceRows {
		if count := effectCounts[row.ID]; count == 0 {
			v.addViolation(EffectMissing, "row %d", row.ID)
		} else if count > 1 {
			v.addViolation(EffectRepeated, "row %d has %d effects", row.ID, count)
		}
	}
}
