package control

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

const (
	pollInterval    = time.Second
	failureInterval = 10 * time.Second // after an authorization error, or a failure to connect
	refreshInterval = 5 * time.Second  // of a report whose records are the same
	closeTimeout    = 2 * time.Second

	// maxRequestAge is how long before a poll ends the previous one may have begun.
	// After a longer gap the operator may have been told that no member has the record.
	maxRequestAge = 5 * time.Second
)

// NewAgent returns a listener's Wiring.ControlAgent. A nil clientEngine is franz-go.
func NewAgent(clientEngine engine.Engine, cluster engine.Cluster) source.ControlAgent {
	if clientEngine == nil {
		clientEngine = engine.Franz{}
	}
	cluster.Logger = zap.NewNop() // the listener's own connections report an outage
	return func(ctx context.Context, group string, publisher source.Publisher, target source.ControlTarget) {
		var decompressor kgo.Decompressor
		var conn engine.Conn
		err := cluster.InspectOptions(func(cl *kgo.Client) { decompressor = kafka.Decompressor(cl) })
		if err == nil {
			conn, err = clientEngine.InternalDriver().Connect(ctx, cluster, engine.Group{}, nil)
		}
		if err != nil {
			retry.Sleep(ctx, failureInterval) // the container calls the agent again
			return
		}
		a := newAgent(NewTopic(group, conn.Request, decompressor, publisher), target)
		a.runUntilIdle(ctx)

		closeCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		_ = a.writeUpdate(closeCtx, nil) // a report that is not withdrawn expires
		_ = conn.Close(closeCtx)         // it has no group to leave
	}
}

// messageLog is the part of a [Topic] that an agent uses.
type messageLog interface {
	Create(context.Context) error
	ReadNew(context.Context) ([]Message, error)
	Write(context.Context, Message) error
}

// agent is one call of a [source.ControlAgent], whose goroutine owns it.
type agent struct {
	topic    messageLog
	target   source.ControlTarget
	memberID string

	previousPollAt time.Time           // when it began
	results        []source.SkipResult // not yet written
	reported       []ReportedRecord
	reportedAt     time.Time
}

func newAgent(topic messageLog, target source.ControlTarget) *agent {
	return &agent{topic: topic, target: target, memberID: uuid.NewString()}
}

// runUntilIdle creates the topic only for a record that is stuck.
func (a *agent) runUntilIdle(ctx context.Context) {
	for {
		err := a.pollRequests(ctx)
		update := a.target.TakeUpdate()
		a.results = append(a.results, update.Results...)
		switch {
		case update.IsIdle:
			return
		case err == nil:
			err = a.writeUpdate(ctx, update.Records)
		case !errors.Is(err, ErrMissing):
		case slices.ContainsFunc(update.Records, func(r source.UnsettledRecord) bool { return r.IsStuck }):
			err = a.topic.Create(ctx)
		default:
			err = nil
		}
		interval := pollInterval
		if errors.Is(err, record.ErrAuthorization) {
			interval = failureInterval
			a.target.ReportDenied(err)
		}
		if !retry.Sleep(ctx, interval) {
			return
		}
	}
}

// pollRequests passes new skip requests to the target. They were written after the
// previous poll began, so they cannot reach a record that arrived after they were
// written, such as a replay, and no clocks are compared.
func (a *agent) pollRequests(ctx context.Context) error {
	heldBefore := a.previousPollAt
	a.previousPollAt = time.Now()
	messages, err := a.topic.ReadNew(ctx)
	if time.Since(heldBefore.Round(0)) > maxRequestAge { // the monotonic clock may stop while a machine sleeps
		return err
	}
	for _, message := range messages {
		if message.Type == TypeSkip {
			a.target.SkipRecord(message.ID, *message.Record, heldBefore)
		}
	}
	return err
}

// writeUpdate writes the pending results, and a report of records if one is due.
func (a *agent) writeUpdate(ctx context.Context, records []source.UnsettledRecord) error {
	for len(a.results) > 0 {
		if err := a.topic.Write(ctx, Message{Type: TypeResult, ID: a.results[0].RequestID, Outcome: a.results[0].Outcome}); err != nil {
			return err
		}
		a.results = a.results[1:]
	}
	report := Message{Type: TypeReport, ID: a.memberID}
	for _, r := range records {
		report.Records = append(report.Records, ReportedRecord{r.Position, r.Age.Milliseconds(), r.Attempts, r.State, r.IsStuck})
	}
	isSame := slices.EqualFunc(a.reported, report.Records, func(previous, current ReportedRecord) bool {
		return previous.Position == current.Position && previous.IsStuck == current.IsStuck
	})
	if isSame && (len(records) == 0 || time.Since(a.reportedAt) < refreshInterval) {
		return nil
	}
	if err := a.topic.Write(ctx, report); err != nil {
		return err
	}
	a.reported, a.reportedAt = report.Records, time.Now()
	return nil
}
