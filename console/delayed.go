package console

import (
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/admin/browse"
	"github.com/hark-go/hark/internal/admin/dashboard"
	"github.com/hark-go/hark/internal/admin/delayed"
	"github.com/hark-go/hark/internal/admin/overview"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const entriesPerPage = 50

// delayedPages list and change the entries of delay queues.
type delayedPages struct{ *server }

type delayedData struct {
	*delayed.Listing
	Reasons    []reasonCount
	Rows       []delayedRow
	Pagination pagination
	LaterURL   string // on the last page, if the listing does not have all entries
}

type reasonCount struct {
	Name  string
	Count int
}

type delayedRow struct {
	*delayed.Entry
	Key                  string
	IsOverdue, IsRunning bool
}

func (s delayedPages) showEntries(r *request) *page {
	query := dashboard.DelayedQuery{Group: r.Param("group"), FilterText: delayed.FilterText{
		Topic: r.Param("topic"), Reason: r.Param("reason"), DueFrom: r.Param("due-from"), DueBefore: r.Param("due-before"),
	}}
	if query.Group == "" {
		return s.showQueues(r)
	}
	p := newPage("delayed", "delayed", query.Group)
	p.Heading = listReasons(nil)
	if _, err := query.Parse(time.Now()); err != nil {
		return p.withError(toBadRequest(err))
	}
	result := s.board.Delayed.ListEntries(r.ctx, query)
	p.Status, p.IsLive = result.Status, true
	if !result.HasValue {
		return p
	}
	data := delayedData{Listing: result.Value, Reasons: listReasons(result.Value.CountByReason)}
	var entries []*delayed.Entry
	entries, data.Pagination = paginate(r, data.Entries, entriesPerPage)
	for _, entry := range entries {
		data.Rows = append(data.Rows, delayedRow{entry, browse.FormatPreview(entry.Record.Key), result.LoadedAt.Sub(entry.Due) > overview.OverdueThreshold, entry.IsRunning(time.Now())})
	}
	if data.Pagination.NextURL == "" && data.Count > len(data.Entries) && len(entries) > 0 {
		// The bound is inclusive, so it repeats the last millisecond unless that is all that was shown.
		dueFrom := entries[len(entries)-1].Due
		if !dueFrom.After(data.Entries[0].Due) {
			dueFrom = dueFrom.Add(time.Millisecond)
		}
		data.LaterURL = r.LinkWithParams(r.Path, "due-from", dueFrom.UTC().Format(time.RFC3339Nano))
	}
	p.Data = data
	return p
}

func listReasons(counts map[source.DelayReason]int) (reasons []reasonCount) {
	for _, reason := range delayed.ListReasons() {
		reasons = append(reasons, reasonCount{reason.String(), counts[reason]})
	}
	return reasons
}

func (s delayedPages) showQueues(r *request) *page {
	p := newPage("queues", "delayed", "Delayed")
	result := s.board.Groups.ReadOverview(r.ctx)
	var data struct {
		dashboard.Overview
		Pagination pagination
	}
	data.Overview = result.Value
	withEntries := slices.DeleteFunc(data.Groups, func(a overview.Assessment) bool { return a.DelayedCount == 0 })
	slices.SortStableFunc(withEntries, func(a, b overview.Assessment) int { return a.EarliestDue.Compare(b.EarliestDue) })
	data.Groups, data.Pagination = paginate(r, withEntries, groupsPerPage)
	p.Data, p.Status, p.IsLive = data, result.Status, true
	if result.HasValue {
		p.Status = data.Delayed.Status
	}
	return p
}

// entryChange is a value of the parameter "change".
type entryChange struct {
	action                       delayed.Action
	question, explanation, label string
}

var entryChanges = map[string]entryChange{
	"run-now": {delayed.RunNow, "Run this entry now?", "It becomes due at once, and a member of the group handles it.", "Run now"},
	"cancel":  {delayed.Cancel, "Cancel this entry?", "The group will never handle the record, and it does not become a dead letter. This cannot be undone.", "Cancel entry"},
}

func readEntryChange(r *request) (entryChange, record.Position, error) {
	position, err := r.parsePosition("record")
	change, ok := entryChanges[r.Param("change")]
	if err == nil && (!ok || r.Param("group") == "") {
		err = newStatusError(http.StatusBadRequest, "the request needs a group, and the change run-now or cancel")
	}
	return change, position, err
}

func (s delayedPages) confirmChange(r *request) *page {
	change, position, err := readEntryChange(r)
	if err != nil {
		return newErrorPage(err)
	}
	group := r.Param("group")
	form := s.newConfirmForm(r, change.label, r.buildURL("delayed", "group", group), "group", group, "record", position.String(), "change", r.Param("change"))
	form.IsDestructive = change.action == delayed.Cancel
	return newConfirmPage("delayed", change.question, confirmation{change.explanation, []fact{{"Group", group}, {"Record", position.String()}}, form})
}

func (s delayedPages) changeEntry(r *request, log *changeLog) (string, error) {
	group := r.Param("group")
	log.describe("change delayed entry", zap.String("group", group), zap.String("record", r.Param("record")), zap.String("change", r.Param("change")))
	change, position, err := readEntryChange(r)
	if err != nil {
		return "", err
	}
	report, err := s.board.Delayed.ChangeEntry(r.ctx, group, position, change.action)
	if err == nil && report.Changed == 0 {
		err = newStatusError(http.StatusConflict, "the entry of %v is no longer waiting: it is due or running, or has been handled or cancelled", position)
	}
	return r.buildURL("delayed", "group", group, "done", r.Param("change")), err
}
