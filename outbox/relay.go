package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/listener"
)

const (
	statementTimeout = 30 * time.Second

	// The backlog is measured every minMeasureInterval, but for at most 1/measureCostFactor of the time.
	minMeasureInterval = time.Second
	measureCostFactor  = 50
)

// store is an Outbox without its transaction type.
type store struct {
	schema           *schema
	executeStatement sqldialect.Executor
	ensureTables     func(context.Context) error
}

// execute runs a statement outside any transaction, with a timeout.
func (s *store) execute(ctx context.Context, readRow func(sqldialect.Row) error, text string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	return s.executeStatement(ctx, sqldialect.Statement{Text: text, Args: args, ReadRow: readRow})
}

// Relay publishes the messages of an outbox, and deletes each once all in-sync
// replicas have it. Of the relays of one outbox, one is active, and another takes over
// within 10 seconds of its failure. Its methods may be called from any goroutine.
type Relay struct {
	store     *store
	publisher source.Publisher
	settings  relaySettings
	configErr error // wraps listener.ErrConfig

	status    *statusTracker
	isRunning atomic.Bool
}

// RelayOption configures a [Relay].
type RelayOption func(*relaySettings)

type relaySettings struct {
	pollInterval time.Duration
	onRefused    func(Refusal) // may be nil
}

// PollInterval sets how often the active relay looks for new messages while it has no
// backlog. The default is 20 ms.
func PollInterval(d time.Duration) RelayOption {
	return func(s *relaySettings) { s.pollInterval = d }
}

// Refusal describes a message that was set aside.
type Refusal struct {
	MessageID string // its IDHeader, and its message_id in the table of refused messages
	Topic     string
	Err       error // wraps listener.ErrTooLarge or listener.ErrRefused
}

// OnRefused has f called for each message that is set aside, because the broker refuses it for
// its size or its content. The relay waits for f. See [Outbox.RequeueRefused].
func OnRefused(f func(Refusal)) RelayOption { return func(s *relaySettings) { s.onRefused = f } }

// NewRelay returns a relay from box to cluster. It does no I/O. Run reports an invalid setting.
func NewRelay[Tx comparable](cluster factory.Config, box *Outbox[Tx], opts ...RelayOption) *Relay {
	r := &Relay{settings: relaySettings{pollInterval: 20 * time.Millisecond}, status: newStatusTracker(zap.NewNop(), "")}
	for _, option := range opts {
		if option != nil {
			option(&r.settings)
		}
	}
	wiring, err := factory.NewRelayWiring(cluster)
	if r.settings.pollInterval < time.Millisecond {
		err = errors.Join(err, fmt.Errorf("%w: PollInterval must be at least 1ms, not %v", listener.ErrConfig, r.settings.pollInterval))
	}
	r.configErr = errors.Join(err, box.validate())
	if r.configErr == nil {
		r.store = &store{box.schema, box.db.Execute, box.EnsureTables}
		r.publisher, r.status = wiring.Publisher, newStatusTracker(wiring.Logger, box.settings.describeTable())
	}
	return r
}

// Status returns a snapshot of the relay. It does no I/O.
func (r *Relay) Status() Status { return r.status.takeSnapshot() }

// Run relays messages, or stands by, until ctx ends. It then waits a few seconds for the
// messages in flight, hands over to another relay and returns nil.
//
// An outage of the database or of Kafka is retried indefinitely, and is in [Status]. The error for
// an invalid setting, or for tables in another format, wraps [listener.ErrConfig]. A relay that
// has stopped can be run again.
func (r *Relay) Run(ctx context.Context) error {
	if r.configErr != nil {
		return r.configErr
	}
	if r.isRunning.Swap(true) {
		return fmt.Errorf("outbox relay: %w", listener.ErrRunning)
	}
	defer r.isRunning.Store(false)
	defer r.status.clearProblems()
	var measureLoop sync.WaitGroup
	defer measureLoop.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	measureLoop.Go(func() { r.runMeasureLoop(ctx) })

	for {
		l, err := r.tryAcquireLease(ctx)
		if errors.Is(err, listener.ErrConfig) {
			return fmt.Errorf("outbox: %w", err)
		}
		if ctx.Err() == nil {
			r.status.setProblem(databaseSubject, err)
		}
		delay := acquireInterval
		if l != nil {
			r.forwardMessages(ctx, l)
			delay *= 3 // so that another relay, which may be healthier, is first
		}
		if !retry.Sleep(ctx, delay) {
			return nil
		}
	}
}

func (r *Relay) tryAcquireLease(ctx context.Context) (*lease, error) {
	ensureCtx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if err := r.store.ensureTables(ensureCtx); err != nil {
		return nil, err
	}
	l, err := acquireLease(ctx, r.store)
	if err != nil {
		r.store.schema.tables.SetVerified(false)
		return nil, fmt.Errorf("acquiring the lease: %w", err)
	}
	return l, nil
}

// forwardMessages is the active relay until ctx or l ends, and releases l.
func (r *Relay) forwardMessages(ctx context.Context, l *lease) {
	defer l.release()
	r.status.setActive()
	r.publisher.Reopen()
	err := newForwarder(r, l).run(ctx)
	r.status.setInactive(err)
}

func (r *Relay) runMeasureLoop(ctx context.Context) {
	for delay := r.settings.pollInterval; retry.Sleep(ctx, min(delay, statementTimeout)); {
		if !r.store.schema.tables.IsVerified() {
			continue
		}
		startedAt := time.Now()
		var backlog, ageMillis, refusedCount int64
		// The relay's other statements report a failure of the database.
		if r.store.execute(ctx, sqldialect.ScanInto(&backlog, &ageMillis, &refusedCount), r.store.schema.measureBacklog) == nil {
			r.status.setBacklog(backlog, time.Duration(max(ageMillis, 0))*time.Millisecond, refusedCount)
		}
		delay = max(minMeasureInterval, measureCostFactor*time.Since(startedAt))
	}
}
