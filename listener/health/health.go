// Package health serves liveness and readiness probes for containers.
//
//	http.Handle("/livez", health.Liveness(thumbs, ledger))
//	http.Handle("/readyz", health.Readiness(thumbs, ledger))
//
// A probe returns 200 or 503, with JSON that names each cause. It contacts no
// broker, and shows nothing of a record or of a handler's error.
package health

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/hark-go/hark/listener"
)

// Causes that a probe adds to those of package listener.
const (
	causeFailed       listener.Cause = "stopped unexpectedly"
	causeUnresponsive listener.Cause = "wedged"
	causeNotRunning   listener.Cause = "not running"
)

// Liveness fails only where a restart may help: a container's Run has returned
// an error, or the container is unresponsive. A broker outage does not fail it.
func Liveness(containers ...*listener.Container) http.Handler {
	return LivenessOf(newFixedSet(containers))
}

// Readiness fails while a container is starting, has failed or has a
// [listener.Problem], and while all of them are stopped or stopping. One that is
// paused, or stopped deliberately while others run, does not fail it. It shows
// [listener.Throttled], [listener.RetentionTooShort], [listener.RecordStuck],
// [listener.KeyBacklogFull] and the problems of the delay queue without failing, since
// the listener still works. With no container it fails.
func Readiness(containers ...*listener.Container) http.Handler {
	return ReadinessOf(newFixedSet(containers))
}

// LivenessOf is [Liveness] for a set that changes, such as a registry's
// Containers method. It calls containers at each probe.
func LivenessOf(containers func() []*listener.Container) http.Handler {
	return &probe{containers: containers}
}

// ReadinessOf is [Readiness] for a set that changes. An empty set is not ready.
func ReadinessOf(containers func() []*listener.Container) http.Handler {
	return &probe{containers: containers, readiness: true}
}

func newFixedSet(containers []*listener.Container) func() []*listener.Container {
	containers = slices.Clone(containers)
	return func() []*listener.Container { return containers }
}

type probe struct {
	containers func() []*listener.Container
	readiness  bool
	collector  statusCollector
}

type probeResponse struct {
	OK        bool             `json:"ok"`
	Detail    string           `json:"detail,omitempty"`
	Listeners []listenerReport `json:"listeners"`
}

type listenerReport struct {
	Name     string         `json:"name"`
	State    listener.State `json:"state,omitempty"`
	Problems []problem      `json:"problems,omitempty"`
}

type problem struct {
	Cause   listener.Cause `json:"cause"`
	Subject string         `json:"subject,omitempty"`
	Since   time.Time      `json:"since,omitzero"`
	Detail  string         `json:"detail,omitempty"`
}

// advisoryCauses are the problems with which a listener still handles records.
var advisoryCauses = []listener.Cause{listener.Throttled, listener.RetentionTooShort, listener.DelayQueueFailing, listener.EntryUnreadable, listener.RecordStuck, listener.KeyBacklogFull}

func (p problem) failsProbe() bool {
	return !slices.Contains(advisoryCauses, p.Cause)
}

func (p *probe) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	statuses := p.collector.collectStatuses(r.Context(), p.containers())
	anyRunning := slices.ContainsFunc(statuses, func(s listener.Status) bool {
		return s.State != listener.StateStopped && s.State != listener.StateStopping
	})
	result := probeResponse{OK: true, Listeners: []listenerReport{}}
	if p.readiness && len(statuses) == 0 {
		result.OK, result.Detail = false, "no listener is registered"
	}
	for _, s := range statuses {
		problems := p.selectProblems(s, anyRunning)
		result.OK = result.OK && !slices.ContainsFunc(problems, problem.failsProbe)
		result.Listeners = append(result.Listeners, listenerReport{s.Name, s.State, problems})
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	if !result.OK {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(result) // fails only if the client has disconnected
}

// selectProblems returns the problems that this probe shows.
func (p *probe) selectProblems(s listener.Status, anyRunning bool) (problems []problem) {
	switch {
	case s.Err != nil:
		return []problem{{Cause: causeFailed, Detail: summarizeError(s.Err)}}
	case !p.readiness:
	case !anyRunning:
		return []problem{{Cause: causeNotRunning}}
	case s.State == listener.StateStarting:
		problems = append(problems, problem{Cause: listener.NotJoined, Detail: "the listener is starting"})
	}
	for _, found := range s.Problems {
		if !p.readiness && found.Cause != causeUnresponsive && found.Cause != listener.ObserversStuck {
			continue
		}
		shown := problem{Cause: found.Cause, Subject: found.Subject, Since: found.Since.UTC()}
		if found.Cause != listener.BreakerOpen && found.Cause != listener.Outage { // its error is a handler's
			shown.Detail = found.Err.Error()
		}
		problems = append(problems, shown)
	}
	return problems
}

// summarizeError returns the text of the sentinel error that err wraps. It omits the
// text of err, which may come from a handler and quote record data.
func summarizeError(err error) string {
	for _, known := range []error{
		listener.ErrTLS, listener.ErrAuthentication, listener.ErrAuthorization, listener.ErrUnreachable,
		listener.ErrUnsupported, listener.ErrGroupKind, listener.ErrConfig,
	} {
		if errors.Is(err, known) {
			return known.Error()
		}
	}
	return "Run returned an error"
}
