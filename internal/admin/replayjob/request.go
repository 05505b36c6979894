// Package replayjob runs a replay over several dead-letter topics, as a preview or in
// the background, and reports its progress.
//
//	preview, err := runner.Preview(ctx, request, showPartialResult)
//	job, err := runner.Start(request, onFinish)
package replayjob

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/browse"
	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/admin/replay"
	"github.com/hark-go/hark/internal/record"
)

const maxSkipNotes = 10

// Request describes a replay: of Selection, or else of what matches Filter below End.
type Request struct {
	Selection []record.Position
	Filter    dlt.FilterText
	End       []record.Position // the end offset of each partition to replay

	Again, ToTopic bool // see [replay.Config]
}

// Result is the outcome so far of a replay or of its preview. It is immutable.
type Result struct {
	Reports []replay.Report // one for each finished topic
	browse.Progress

	ReplayedCount, EarlierCount, DuplicateCount, DefectiveCount, RejectedCount, RefusedCount int

	SkipNotes  []string // the first few dead letters that were left out, with the reason
	WaitReason string   // what the replay is waiting for, if anything
}

// buildConfigs returns the replay of each topic, sorted by topic.
func (r Request) buildConfigs(journal string) ([]replay.Config, error) {
	filter, err := r.Filter.Parse(time.Now())
	if err != nil {
		return nil, err
	}
	byTopic := map[string]replay.Config{}
	for _, position := range slices.Concat(r.Selection, r.End) {
		config, ok := byTopic[position.Topic]
		if !ok {
			config = replay.Config{Topic: position.Topic, Journal: journal, Again: r.Again, ToTopic: r.ToTopic}
			if len(r.Selection) > 0 {
				config.Selection = dlt.Selection{}
			} else {
				config.Filter, config.Name, config.End = filter, r.Filter.String(), map[int32]int64{}
			}
		}
		if len(r.Selection) > 0 {
			config.Selection[position.Partition] = append(config.Selection[position.Partition], position.Offset)
		} else {
			config.End[position.Partition] = position.Offset
		}
		byTopic[position.Topic] = config
	}
	var configs []replay.Config
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		configs = append(configs, byTopic[topic])
	}
	return configs, nil
}

// runReplays runs configs in turn until one fails. The result is valid even with an error.
func runReplays(ctx context.Context, configs []replay.Config, opts []kgo.Opt, publish func(Result)) (Result, error) {
	var result Result
	for _, config := range configs {
		base := result
		config.OnWait = func(host string) {
			result.WaitReason = fmt.Sprintf("another replay of %s, on host %q", config.Topic, host)
			publish(result)
		}
		config.OnWaitForReader = func(group string) {
			result.WaitReason = fmt.Sprintf("a member of group %q to read its delay queue", group)
			publish(result)
		}
		config.OnProgress = func(p replay.Progress) {
			result.ReadCount, result.TotalCount = base.ReadCount+p.ReadCount, base.TotalCount+p.TotalCount
			result.ReplayedCount, result.WaitReason = base.ReplayedCount+p.ReplayedCount, ""
			publish(result)
		}
		config.OnSkip = func(r *dlt.Record, reason string) {
			if len(result.SkipNotes) < maxSkipNotes {
				result.SkipNotes = append(result.SkipNotes, fmt.Sprintf("%v: %.300s", r, reason))
			}
		}
		report, err := replay.Run(ctx, config, opts...)
		result.ReplayedCount, result.WaitReason = base.ReplayedCount, ""
		result.addReport(report)
		if err != nil {
			return result, err
		}
	}
	return result, nil
}

func (r *Result) addReport(report replay.Report) {
	r.Reports = append(r.Reports, report) // a published result does not see the new element
	r.ReplayedCount += report.Replayed
	r.EarlierCount += report.ReplayedEarlier
	r.DuplicateCount += report.Duplicates
	r.DefectiveCount += report.Defective
	r.RejectedCount += report.Rejected
	for _, refusal := range report.Refusals {
		r.RefusedCount += refusal.Count
	}
}
