package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/admin/cache"
	"github.com/hark-go/hark/internal/admin/dashboard"
	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/admin/overview"
	"github.com/hark-go/hark/internal/admin/stuck"
)

const (
	groupsPerPage     = 100
	partitionsPerPage = 100
	maxShownMembers   = 200
	maxShownUnsettled = 5
)

// groupPages are the overview, and the pages of one group.
type groupPages struct{ *server }

// healthLabel is a group's health in words. Tone is a class of the style sheet.
type healthLabel struct{ Name, Tone, Reason string }

func describeHealth(a overview.Assessment) healthLabel {
	switch a.Health {
	case overview.IsStalled:
		if r := a.StuckRecord; r != nil {
			return healthLabel{"Stuck", "critical", formatText(r.String()) + " after " + formatCount(r.Attempts, "attempt")}
		}
		return healthLabel{"Stuck", "critical", fmt.Sprintf("%s at one offset for %s", formatCount(a.StalledCount, "partition"), formatDuration(a.StallDuration))}
	case overview.IsFallingBehind:
		return healthLabel{"Falling behind", "warning", "Records arrive faster than they finish"}
	case overview.HasNoMembers:
		return healthLabel{"No members", "warning", formatCount(a.Lag, "record") + " waiting"}
	case overview.HasOverdueEntries:
		return healthLabel{"Overdue", "warning", "A delayed entry was due " + formatRelativeTime(a.EarliestDue, time.Now())}
	case overview.HasRecentDeadLetters:
		return healthLabel{"Dead letters", "warning", "The latest was written " + formatRelativeTime(a.LastDeadLetter, time.Now())}
	case overview.Unreadable:
		return healthLabel{"Unreadable", "warning", formatText(a.Error)}
	case overview.IsUnmeasured:
		return healthLabel{"Measuring", "neutral", ""}
	case overview.Healthy:
		return healthLabel{"Healthy", "good", ""}
	}
	return healthLabel{"Inactive", "neutral", ""}
}

func (s groupPages) showOverview(r *request) *page {
	p := newPage("overview", "", "Overview")
	result := s.board.Groups.ReadOverview(r.ctx)
	search, show := strings.ToLower(r.Param("search")), r.Param("show")
	containsSearch := func(name string) bool { return strings.Contains(strings.ToLower(name), search) }
	matching := slices.DeleteFunc(result.Value.Groups, func(a overview.Assessment) bool {
		isShown := show == "" || show == a.Type || show == "attention" && a.Health.NeedsAttention()
		return !isShown || !containsSearch(a.Name) && !slices.ContainsFunc(a.Topics, containsSearch)
	})
	data := struct {
		dashboard.Overview
		Pagination pagination
	}{Overview: result.Value}
	data.Groups, data.Pagination = paginate(r, matching, groupsPerPage)
	p.Data, p.Status, p.IsLive = data, result.Status, true
	return p
}

type groupData struct {
	overview.Assessment
	Overview      dashboard.Overview
	Charts        []chart
	PartitionRows []partitionRow
	Pagination    pagination
	MemberRows    []memberRow
	Unsettled     cache.Result[[]stuck.Record]
	ShareSettings cache.Result[[]groups.Setting]
}

type partitionRow struct {
	groups.Partition
	Stall      time.Duration
	LagPercent int64 // of the highest lag in the group
}

type memberRow struct{ ID, ClientID, Host, Assignment string }

func (s groupPages) showGroup(r *request) *page {
	name := r.Param("name")
	p := newPage("group", "", name)
	snapshot := s.board.Groups.ReadSnapshot(r.ctx)
	var data groupData
	var reads sync.WaitGroup
	if group := snapshot.Value.FindGroup(name); group != nil {
		reads.Go(func() { data.Unsettled = s.board.Groups.ListUnsettled(r.ctx, &group.Group) })
		if group.Type == groups.Share {
			reads.Go(func() { data.ShareSettings = s.board.Groups.ReadSettings(r.ctx, name) })
		}
	}
	result := s.board.Groups.ReadOverview(r.ctx)
	reads.Wait()
	p.Status, p.IsLive, data.Overview = result.Status, true, result.Value
	if !result.HasValue {
		return p
	}
	var err error
	data.Assessment, err = result.Value.FindGroup(name)
	if err != nil {
		p.Status = cache.Status{Err: cmp.Or(result.Err, err)}
		return p
	}
	data.Unsettled.Value = data.Unsettled.Value[:min(len(data.Unsettled.Value), maxShownUnsettled)]
	data.Charts = []chart{
		buildChart("Lag", data.History, maxChartPoints, 0, lagMetric),
		buildChart("Rate", data.History, maxChartPoints, 0, rateMetric, incomingRateMetric),
	}
	data.PartitionRows, data.Pagination = paginate(r, buildPartitionRows(data.Group), partitionsPerPage)
	data.MemberRows = buildMemberRows(data.Members[:min(len(data.Members), maxShownMembers)])
	p.Heading, p.Data = data, data
	return p
}

// buildPartitionRows puts the stalled partitions first.
func buildPartitionRows(group *overview.Group) []partitionRow {
	highestLag := int64(1)
	for _, p := range group.Partitions {
		highestLag = max(highestLag, *cmp.Or(p.Lag, new(int64)))
	}
	rows := make([]partitionRow, len(group.Partitions))
	for i, p := range group.Partitions {
		rows[i] = partitionRow{p, group.MeasureStall(p), 100 * max(*cmp.Or(p.Lag, new(int64)), 0) / highestLag}
	}
	slices.SortStableFunc(rows, func(a, b partitionRow) int { return cmp.Compare(b.Stall, a.Stall) })
	return rows
}

func buildMemberRows(members []groups.Member) (rows []memberRow) {
	for _, m := range members {
		var assigned []string
		for _, topic := range slices.Sorted(maps.Keys(m.Assignment)) {
			assigned = append(assigned, topic+" "+fmt.Sprint(m.Assignment[topic]))
		}
		rows = append(rows, memberRow{m.ID, m.ClientID, strings.TrimPrefix(m.Host, "/"), strings.Join(assigned, ", ")})
	}
	slices.SortFunc(rows, func(a, b memberRow) int { return cmp.Compare(a.ID, b.ID) })
	return rows
}

func readResetQuery(r *request) (dashboard.ResetQuery, error) {
	query := dashboard.ResetQuery{Group: r.Param("name"), Position: r.Param("position"), Topic: r.Param("topic"), Partitions: r.Param("partitions")}
	_, err := query.Parse(time.Now())
	return query, toBadRequest(err)
}

type resetData struct {
	*groups.Reset
	SkippedCount, RepeatedCount int64
	IsLatest                    bool
	Form                        confirmForm
}

func (s groupPages) showReset(r *request) *page {
	p := newPage("reset", "", "Reset "+r.Param("name"))
	ctx, cancel := context.WithTimeout(r.ctx, pageTimeout/2)
	defer cancel()
	p.Heading = s.board.Groups.ReadSnapshot(ctx).Value.FindGroup(r.Param("name"))
	if r.Param("position") == "" {
		return p.withData(nil)
	}
	query, err := readResetQuery(r)
	if err != nil {
		return p.withError(err)
	}
	result := s.board.Groups.PreviewReset(r.ctx, query)
	if result.Err != nil {
		return p.withError(result.Err)
	}
	p.Status = result.Status
	if !result.HasValue {
		return p
	}
	data := resetData{Reset: result.Value, IsLatest: strings.EqualFold(strings.TrimSpace(query.Position), "latest")}
	for _, move := range data.Moves {
		data.SkippedCount, data.RepeatedCount = data.SkippedCount+move.Skipped, data.RepeatedCount+move.Repeated
	}
	if !data.Time.IsZero() { // a relative time must not move between the preview and the change
		query.Position = data.Time.Format(time.RFC3339Nano)
	}
	data.Form = s.newConfirmForm(r, "Reset offsets", r.buildURL("group", "name", query.Group),
		"name", query.Group, "position", query.Position, "topic", query.Topic, "partitions", query.Partitions)
	data.Form.IsDestructive = true
	p.Data = data
	return p
}

func (s groupPages) applyReset(r *request, log *changeLog) (string, error) {
	query, err := readResetQuery(r)
	log.describe("reset", zap.String("group", query.Group), zap.String("position", query.Position), zap.String("topic", query.Topic), zap.String("partitions", query.Partitions))
	if err != nil {
		return "", err
	}
	return r.buildURL("group", "name", query.Group, "done", "reset"), s.board.Groups.ApplyReset(r.ctx, query)
}

func (s groupPages) confirmSkip(r *request) *page {
	position, err := r.parsePosition("record")
	if err != nil {
		return newErrorPage(err)
	}
	name := r.Param("name")
	form := s.newConfirmForm(r, "Skip record", r.buildURL("group", "name", name), "name", name, "record", position.String())
	form.IsDestructive = true
	return newConfirmPage("", "Skip this record?", confirmation{
		Explanation: "The member that holds the record writes it to the dead-letter topic and settles it, while the group keeps running. " +
			"You can replay it from there, unless the listener discards failed records. This can take up to half a minute.",
		Facts: []fact{{"Group", name}, {"Record", position.String()}},
		Form:  form,
	})
}

func (s groupPages) skipRecord(r *request, log *changeLog) (string, error) {
	name := r.Param("name")
	log.describe("skip", zap.String("group", name), zap.String("record", r.Param("record")))
	position, err := r.parsePosition("record")
	if err != nil {
		return "", err
	}
	if name == "" {
		return "", newStatusError(http.StatusBadRequest, "the form names no group")
	}
	result, err := s.board.Groups.SkipRecord(r.ctx, name, position)
	if errors.Is(err, stuck.ErrNotHeld) {
		err = statusError{err, http.StatusConflict}
	}
	return r.buildURL("group", "name", name, "done", string(result.Outcome)), err
}
