package outbox

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

// Status is a snapshot of a [Relay].
type Status struct {
	Table    string // with its schema, if the Schema option is set
	IsActive bool   // this relay has the lease

	// Backlog is the number of committed messages that are not published yet, OldestAge how
	// long ago the oldest was stored, and RefusedCount the number of messages that are set
	// aside. Every running relay measures them about once a second, less often for a large backlog.
	Backlog      int64
	OldestAge    time.Duration
	RefusedCount int64

	// PublishedCount is the number of messages that this relay has published and deleted.
	PublishedCount int64

	// Err is what keeps the relay from using the database or from writing to a topic, or nil.
	Err error
}

// databaseSubject is the subject of a problem that does not concern one topic.
const databaseSubject = ""

// statusTracker has a relay's Status, and logs its changes. mu guards the fields below it.
type statusTracker struct {
	log *zap.Logger

	mu       sync.Mutex
	status   Status
	problems map[string]error // by topic, or databaseSubject
}

func newStatusTracker(log *zap.Logger, table string) *statusTracker {
	return &statusTracker{log: log.With(zap.String("outbox", table)), status: Status{Table: table}, problems: map[string]error{}}
}

func (t *statusTracker) takeSnapshot() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	var errs []error
	for _, subject := range slices.Sorted(maps.Keys(t.problems)) {
		errs = append(errs, t.problems[subject])
	}
	status := t.status
	status.Err = errors.Join(errs...)
	return status
}

// setProblem raises the problem of subject, or clears it if err is nil.
func (t *statusTracker) setProblem(subject string, err error) {
	t.mu.Lock()
	_, wasRaised := t.problems[subject]
	if err == nil {
		delete(t.problems, subject)
	} else {
		t.problems[subject] = err
	}
	t.mu.Unlock()
	switch {
	case err != nil && !wasRaised:
		t.log.Warn("outbox relay is retrying", zap.Error(err))
	case err == nil && wasRaised:
		t.log.Info("outbox relay has recovered", zap.String("topic", subject))
	}
}

func (t *statusTracker) clearProblems() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.problems)
}

func (t *statusTracker) setActive() {
	t.mu.Lock()
	t.status.IsActive = true
	t.mu.Unlock()
	t.log.Info("outbox relay is active")
}

// setInactive takes the reason, which is nil at a shutdown.
func (t *statusTracker) setInactive(reason error) {
	t.mu.Lock()
	t.status.IsActive = false
	maps.DeleteFunc(t.problems, func(subject string, _ error) bool { return subject != databaseSubject })
	t.mu.Unlock()
	if reason != nil {
		t.log.Warn("outbox relay is no longer active", zap.Error(reason))
	}
}

func (t *statusTracker) setBacklog(backlog int64, oldestAge time.Duration, refusedCount int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.status.Backlog, t.status.OldestAge, t.status.RefusedCount = backlog, oldestAge, refusedCount
}

func (t *statusTracker) addPublished(messageCount int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.status.PublishedCount += int64(messageCount)
}
