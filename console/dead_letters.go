package console

import (
	"time"

	"github.com/hark-go/hark/internal/admin/browse"
	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/admin/dltsummary"
	"github.com/hark-go/hark/internal/admin/replayjob"
	"github.com/hark-go/hark/internal/deadletter"
)

const (
	deadLettersPerPage = 25
	shownClassCount    = 8 // unless the parameter "errors" is "all"
	shownJobCount      = 3
)

// deadLetterPages list and show dead letters.
type deadLetterPages struct{ *server }

// readDeadLetterQuery refuses the filters that would reveal record data to a user who may not view it.
// A signature is an unkeyed hash of an error message, so it confirms a guess of that message.
func readDeadLetterQuery(r *request) (dltsummary.Query, error) {
	query := dltsummary.Query{Topic: r.Param("topic"), Status: r.Param("status"), FilterText: dlt.FilterText{
		Since: r.Param("since"), Until: r.Param("until"), Group: r.Param("group"),
		Error: r.Param("error"), Text: r.Param("text"), Signature: r.Param("signature"),
	}}
	if !r.CanViewPayloads && query.Error+query.Text+query.Signature != "" {
		return query, errNoPayloadPermission
	}
	return query, toBadRequest(query.Validate())
}

type summaryData struct {
	*dltsummary.Summary
	IsFiltered   bool
	OlderURL     string // on the last page, if the summary does not list all
	ShownClasses []dltsummary.ErrorClass
	ShownEntries []dltsummary.Entry
	Pagination   pagination
	Jobs         []replayjob.Job
}

func (s deadLetterPages) showSummary(r *request) *page {
	p := newPage("dead_letters", "dead-letters", "Dead letters")
	query, err := readDeadLetterQuery(r)
	if err != nil {
		return p.withError(err)
	}
	result := s.board.DeadLetters.ReadSummary(r.ctx, query)
	p.Status, p.IsLive = result.Status, true
	if !result.HasValue {
		return p
	}
	jobs := s.board.DeadLetters.ListJobs()
	data := summaryData{Summary: result.Value, IsFiltered: query != dltsummary.Query{}, ShownClasses: result.Value.Classes, Jobs: jobs[:min(len(jobs), shownJobCount)]}
	if r.Param("errors") != "all" {
		data.ShownClasses = data.Classes[:min(len(data.Classes), shownClassCount)]
	}
	data.ShownEntries, data.Pagination = paginate(r, data.Entries, deadLettersPerPage)
	if data.Pagination.NextURL == "" && data.Count > int64(len(data.Entries)) {
		// The bound is exclusive, so it repeats the last millisecond unless that is all that was shown.
		until := data.Entries[len(data.Entries)-1].Timestamp
		if until.Before(data.Entries[0].Timestamp) {
			until = until.Add(time.Millisecond)
		}
		data.OlderURL = r.LinkWithParams(r.Path, "until", until.UTC().Format(time.RFC3339Nano))
	}
	p.Heading, p.Data = data, data
	return p
}

type deadLetterData struct {
	*dltsummary.DeadLetter
	Signature      string
	Message, Stack browse.Payload
	Payloads       recordContent
}

func (s deadLetterPages) showDeadLetter(r *request) *page {
	p := newPage("dead_letter", "dead-letters", r.Param("record"))
	position, err := r.parsePosition("record")
	if err != nil {
		return p.withError(err)
	}
	result := s.board.DeadLetters.ReadDeadLetter(r.ctx, position)
	p.Status = result.Status
	if !result.HasValue {
		return p
	}
	data := deadLetterData{DeadLetter: result.Value}
	if r.CanViewPayloads {
		data.Signature = dlt.ComputeSignature(data.Failure).ID
		data.Message = browse.FormatPayload([]byte(data.Failure.Message), maxValueBytes)
		if data.Failure.Stack != data.Failure.Message {
			data.Stack = browse.FormatPayload([]byte(data.Failure.Stack), maxValueBytes)
		}
		data.Payloads = s.formatContent(r, data.Origin.Topic, data.Content.Key, data.Content.Value, deadletter.StripHeaders(data.Content.Headers))
	}
	p.Heading, p.Data = data, data
	return p
}

func (s deadLetterPages) downloadDeadLetter(r *request) *page {
	position, err := parsePayloadPosition(r)
	if err != nil {
		return newErrorPage(err)
	}
	ctx := r.raw.Context() // a download has no partial result
	deadLetter, err := s.board.DeadLetters.ReadDeadLetter(ctx, position).Unwrap(ctx)
	if err != nil {
		return newErrorPage(err)
	}
	return newDownloadPage(r, position, deadLetter.Content.Key, deadLetter.Content.Value, deadLetter.ToJSON())
}
