package console

import (
	"net/http"
	"net/url"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/admin/dashboard"
	"github.com/hark-go/hark/internal/admin/replayjob"
	"github.com/hark-go/hark/internal/record"
)

// replayPages preview, start and follow replays.
type replayPages struct{ *server }

// filterParams are the parameters of a filter, with their labels.
var filterParams = []fact{
	{"topic", "Topic"}, {"group", "Group"}, {"signature", "Error signature"}, {"error", "Error contains"},
	{"text", "Record contains"}, {"since", "Since"}, {"until", "Until"},
}

// readReplayRequest needs the parameter "scope", so that an empty selection cannot select everything.
func readReplayRequest(r *request) (replayjob.Request, error) {
	query, err := readDeadLetterQuery(r)
	request := replayjob.Request{Again: r.Param("again") != "", ToTopic: r.Param("to") == "topic"}
	switch {
	case err != nil:
	case r.Param("scope") == "filter":
		request.Filter = query.FilterText
		request.End, err = parsePositions(r.Params["end"])
	case len(r.Params["record"]) == 0:
		err = newStatusError(http.StatusBadRequest, "no dead letter is selected: go back and select at least one")
	default:
		request.Selection, err = parsePositions(r.Params["record"])
	}
	return request, err
}

func parsePositions(texts []string) (positions []record.Position, err error) {
	for _, text := range texts {
		position, err := admin.ParsePosition(text)
		if err != nil {
			return nil, toBadRequest(err)
		}
		positions = append(positions, position)
	}
	return positions, nil
}

// describeScope lists what the parameters of r select.
func describeScope(r *request, request replayjob.Request) (facts []fact) {
	if count := len(request.Selection); count == 1 {
		return []fact{{"Dead letter", request.Selection[0].String()}}
	} else if count > 1 {
		return []fact{{"Selection", formatCount(count, "dead letter")}}
	}
	for _, param := range filterParams {
		if value := r.Param(param.Name); value != "" {
			facts = append(facts, fact{param.Value, value})
		}
	}
	if facts == nil {
		return []fact{{"Filter", "None: all dead letters"}}
	}
	return facts
}

type previewData struct {
	dashboard.ReplayPreview
	Form confirmForm
}

func (s replayPages) showPreview(r *request) *page {
	p := newPage("replay", "dead-letters", "Replay dead letters")
	request, err := readReplayRequest(r)
	if err != nil {
		return p.withError(err)
	}
	p.Heading = describeScope(r, request)
	result := s.board.DeadLetters.PreviewReplay(r.ctx, r.Param("topic"), request)
	if result.Err != nil {
		return p.withError(result.Err)
	}
	form := s.newConfirmForm(r, "Replay "+formatCount(result.Value.ReplayedCount, "dead letter"), r.buildURL("dead-letters"))
	form.Fields = buildReplayFields(r, result.Value.Request)
	p.Data, p.Status = previewData{result.Value, form}, result.Status
	return p
}

// buildReplayFields returns the parameters of r, limited to the offsets and times of request.
func buildReplayFields(r *request, request replayjob.Request) url.Values {
	fields := url.Values{"record": r.Params["record"]}
	for _, name := range []string{"scope", "again", "to"} {
		fields.Set(name, r.Param(name))
	}
	for _, param := range filterParams {
		fields.Set(param.Name, r.Param(param.Name))
	}
	fields.Set("since", request.Filter.Since)
	fields.Set("until", request.Filter.Until)
	for _, position := range request.End {
		fields.Add("end", position.String())
	}
	return fields
}

func (s replayPages) startReplay(r *request, log *changeLog) (string, error) {
	request, err := readReplayRequest(r)
	// The filters "error" and "text" may hold record data.
	log.describe("replay", zap.Strings("records", r.Params["record"]), zap.Strings("end", r.Params["end"]),
		zap.String("group", request.Filter.Group), zap.String("signature", request.Filter.Signature),
		zap.String("since", request.Filter.Since), zap.String("until", request.Filter.Until),
		zap.Bool("hasTextFilter", request.Filter.Error+request.Filter.Text != ""), zap.Bool("again", request.Again), zap.Bool("toTopic", request.ToTopic))
	if err != nil {
		return "", err
	}
	resultLog := s.buildChangeLogger(r)
	id, err := s.board.DeadLetters.StartReplay(request, func(job replayjob.Job) {
		resultLog.Warn("console replay ended", zap.String("job", job.ID), zap.Int("replayed", job.ReplayedCount), zap.Error(job.Err))
	})
	if err != nil {
		return "", statusError{err, http.StatusConflict}
	}
	log.fields = append(log.fields, zap.String("job", id))
	return r.buildURL("replay/job", "job", id), nil
}

func (s replayPages) showJob(r *request) *page {
	p := newPage("replay_job", "dead-letters", "Replay")
	for _, job := range s.board.DeadLetters.ListJobs() {
		if job.ID == r.Param("job") {
			p.IsLive = job.IsRunning()
			return p.withData(job)
		}
	}
	return p.withError(newStatusError(http.StatusNotFound,
		"this process does not know the replay: it has restarted, or another replica runs it; the list of dead letters shows which were replayed"))
}

func (s replayPages) confirmStop(r *request) *page {
	id := r.Param("job")
	return newConfirmPage("dead-letters", "Stop this replay?", confirmation{
		Explanation: "The replay ends after its current batch. What it has written stays written, and a later replay leaves that out.",
		Form:        s.newConfirmForm(r, "Stop replay", r.buildURL("replay/job", "job", id), "job", id),
	})
}

func (s replayPages) stopReplay(r *request, log *changeLog) (string, error) {
	id := r.Param("job")
	log.describe("stop replay", zap.String("job", id))
	if err := s.board.DeadLetters.Stop(id); err != nil {
		return "", statusError{err, http.StatusConflict}
	}
	return r.buildURL("replay/job", "job", id), nil
}
