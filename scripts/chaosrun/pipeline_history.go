//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// verifyPipeline reads the tables, the topics and the sources' journals, and checks them.
func (p *pipelineRun) verifyPipeline(ctx context.Context) error {
	var history check.PipelineHistory
	var errs [4]error
	history.SourceRows, errs[0] = p.readRows(ctx, "source_rows")
	history.Effects, errs[1] = p.readRows(ctx, "effects")
	history.Inputs, errs[2] = p.readMessages(ctx, p.inputTopic)
	history.Outputs, errs[3] = p.readMessages(ctx, p.outputTopic)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	for _, topic := range []string{p.inputTopic, p.outputTopic} {
		deadLetters, err := p.readMessages(ctx, topic+deadLetterSuffix)
		if err != nil {
			return err
		}
		history.DeadLetters = append(history.DeadLetters, deadLetters...)
	}
	for _, process := range p.groups[sourceStage].listProcesses() {
		history.SourceCalls = append(history.SourceCalls, process.journal.readCalls()...)
	}
	result := check.VerifyPipeline(history)

	faultCounts := map[string]int{}
	for _, f := range p.injected {
		faultCounts[f.Name]++
	}
	p.logf("seed %d: %d faults, longest recovery %v", p.seed, len(p.injected), p.longestRecovery.Round(100*time.Millisecond))
	for _, name := range slices.Sorted(maps.Keys(faultCounts)) {
		p.logf("  %3d %s", faultCounts[name], name)
	}
	p.logf("%d rows committed, %d of them late, and %d rolled back", len(history.SourceRows), result.LateCount, result.RolledBackCount)
	p.logf("%d inputs, %d of them repeats; %d outputs; %d effects", len(history.Inputs), result.RepublishedCount, len(history.Outputs), len(history.Effects))
	return p.reportViolations("pipeline", result.Violations)
}

func (p *pipelineRun) readRows(ctx context.Context, table string) ([]check.Row, error) {
	rows, err := p.pool.Query(ctx, "SELECT id, key, amount FROM "+table)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[check.Row])
}

// readMessages returns the committed records of topic. One with an invalid value has a zero Row.
func (p *pipelineRun) readMessages(ctx context.Context, topic string) (messages []check.Message, err error) {
	records, err := p.readTopic(ctx, topic)
	for _, r := range records {
		var value pipelineMessage
		if json.Unmarshal(r.Value, &value) != nil {
			value = pipelineMessage{}
		}
		m := check.Message{Row: value.Row, Position: check.Position{Partition: r.Partition, Offset: r.Offset}, MayBeSnoozed: value.Due != 0}
		if _, err := fmt.Sscanf(findHeader(r, inputHeader), inputHeaderFormat, &m.Input.Partition, &m.Input.Offset); err != nil {
			m.Input = check.Position{Partition: -1}
		}
		messages = append(messages, m)
	}
	return messages, err
}
