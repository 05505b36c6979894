package console

import (
	"encoding/json"
	"net/http"
	"os"
	"strconv"

	"go.uber.org/zap"

	"github.com/hark-go/hark/listener"
)

// listenerPages show and control the listeners of this process.
type listenerPages struct{ *server }

type listenerCard struct {
	listener.Status
	Index    int // names need not be unique
	Tone     string
	TotalLag int64
	ErrText  string
	Problems []problemView
}

type problemView struct {
	listener.Problem
	ErrText string
}

func (s listenerPages) showListeners(r *request) *page {
	p := newPage("listeners", "listeners", "Listeners")
	var cards []listenerCard
	for i, container := range s.config.Listeners() {
		cards = append(cards, buildListenerCard(r, i, container.Status()))
	}
	p.Heading, p.IsLive = readHostName(), true
	return p.withData(cards)
}

func readHostName() string {
	name, err := os.Hostname()
	if err != nil {
		return "this host"
	}
	return name
}

func buildListenerCard(r *request, index int, status listener.Status) listenerCard {
	card := listenerCard{Status: status, Index: index, Tone: "neutral", ErrText: formatListenerError(r, status.Err, status)}
	switch {
	case status.Err != nil || status.Outage.IsActive:
		card.Tone = "critical"
	case status.State == listener.StatePaused || len(status.Problems) > 0:
		card.Tone = "warning"
	case status.State == listener.StateRunning:
		card.Tone = "good"
	}
	for _, lag := range status.Lag {
		card.TotalLag += lag
	}
	for _, problem := range status.Problems {
		card.Problems = append(card.Problems, problemView{problem, formatListenerError(r, problem.Err, problem)})
	}
	return card
}

// formatListenerError returns the text of err, which is the Err of owner. A user who may not view
// payloads gets the text in the JSON of owner, which omits what may quote a record.
func formatListenerError(r *request, err error, owner json.Marshaler) string {
	if err == nil {
		return ""
	}
	if r.CanViewPayloads {
		return err.Error()
	}
	var redacted struct{ Err string }
	encoded, err := owner.MarshalJSON()
	if err != nil || json.Unmarshal(encoded, &redacted) != nil {
		return ""
	}
	return redacted.Err
}

// listenerChange is a change that the parameters of a request describe.
type listenerChange struct {
	container             *listener.Container
	question, explanation string
	label                 string
	apply                 func() error
}

func (s listenerPages) readChange(r *request) (listenerChange, error) {
	containers := s.config.Listeners()
	index, err := strconv.Atoi(r.Param("index"))
	if err != nil || index < 0 || index >= len(containers) || containers[index].Name() != r.Param("name") {
		return listenerChange{}, newStatusError(http.StatusNotFound, "listener %q is not in this process, or the list has changed: reload it", r.Param("name"))
	}
	container := containers[index]
	switch r.Param("change") {
	case "pause":
		return listenerChange{container, "Pause this listener?", "Running handlers finish, and no more start until you resume it. It stays in its group.",
			"Pause", func() error { container.Pause(); return nil }}, nil
	case "resume":
		return listenerChange{container, "Resume this listener?", "It starts handlers again.",
			"Resume", func() error { container.Resume(); return nil }}, nil
	case "concurrency":
		concurrency, err := strconv.Atoi(r.Param("concurrency"))
		if err != nil {
			return listenerChange{}, newStatusError(http.StatusBadRequest, "concurrency: %q is not a number", r.Param("concurrency"))
		}
		return listenerChange{container, "Change this listener's concurrency?", "Lowering it interrupts no handler.",
			"Set concurrency to " + formatNumber(concurrency), func() error { return toBadRequest(container.SetConcurrency(concurrency)) }}, nil
	}
	return listenerChange{}, newStatusError(http.StatusBadRequest, "change: %q is none of pause, resume and concurrency", r.Param("change"))
}

func (s listenerPages) confirmChange(r *request) *page {
	change, err := s.readChange(r)
	if err != nil {
		return newErrorPage(err)
	}
	return newConfirmPage("listeners", change.question, confirmation{
		Explanation: change.explanation + " This applies to one process, until it restarts.",
		Facts:       []fact{{"Listener", change.container.Name()}, {"Host", readHostName()}, {"Concurrency now", formatNumber(change.container.Status().Concurrency)}},
		Form: s.newConfirmForm(r, change.label, r.buildURL("listeners"),
			"name", r.Param("name"), "index", r.Param("index"), "change", r.Param("change"), "concurrency", r.Param("concurrency"), "instance", s.instanceID),
	})
}

func (s listenerPages) changeListener(r *request, log *changeLog) (string, error) {
	log.describe("change listener", zap.String("name", r.Param("name")), zap.String("change", r.Param("change")), zap.String("concurrency", r.Param("concurrency")))
	if r.Param("instance") != s.instanceID {
		return "", newStatusError(http.StatusConflict, "another process showed the confirmation: connect to one replica directly, and try again")
	}
	change, err := s.readChange(r)
	if err != nil {
		return "", err
	}
	return r.buildURL("listeners", "done", r.Param("change")), change.apply()
}
