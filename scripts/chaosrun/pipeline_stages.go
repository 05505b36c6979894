//go:build unix

package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/inbox"
	"github.com/hark-go/hark/inbox/pgxinbox"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/outbox"
	"github.com/hark-go/hark/outbox/pgxoutbox"
	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// The values of -without.
const (
	outboxMechanism       = "outbox"
	transactionsMechanism = "transactions"
	inboxMechanism        = "inbox"
)

var mechanisms = []string{outboxMechanism, transactionsMechanism, inboxMechanism}

// The indexes of the stages in pipelineStages and in chaosRun.groups.
const (
	sourceStage = iota
	relayStage
	transformStage
	sinkStage
)

var pipelineStages = []listenerType{
	sourceStage:    {name: "source", run: runSource},
	relayStage:     {name: "relay", run: runRelay},
	transformStage: {name: "transform", run: runTransform},
	sinkStage:      {name: "sink", run: runSink},
}

const (
	// inputHeader has the partition and the offset of the record from which an output was made.
	inputHeader, inputHeaderFormat = "input", "%d@%d"

	// The relay and the sink of this slot use database/sql, and those of the other use pgx's pool.
	databaseSQLSlot = 1

	// maxTransactionRecords keeps an aborted transaction from filling the sink's lock window.
	maxTransactionRecords = 1900

	maxConnections = 16 // of one process
)

// pipelineMessage is the value of a record in either topic, as JSON.
type pipelineMessage struct {
	check.Row
	Behavior recordBehavior `json:",omitempty"`
	Due      check.Time     `json:",omitempty"` // until which the transform stage snoozes it
}

func (w *worker) newPipelineOutput() listener.Output[pipelineMessage] {
	return listener.Output[pipelineMessage]{Topic: w.OutputTopic, Key: listener.KeyOf(func(m pipelineMessage) int32 { return m.Key }, nil)}
}

// openPool returns a pool that lasts until the process exits.
func openPool(ctx context.Context, url string) (*pgxpool.Pool, error) {
	return pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", url, maxConnections))
}

// openDatabases returns a pool of each type. Neither connects before it is used.
func (w *worker) openDatabases(ctx context.Context) (*pgxpool.Pool, *sql.DB, error) {
	db, err := sql.Open("pgx", w.DatabaseURL)
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxIdleConns(maxConnections)
	pool, err := openPool(ctx, w.DatabaseURL)
	return pool, db, err
}

// discardHandlerFaults keeps the command loop of a stage with no handler from blocking.
func (w *worker) discardHandlerFaults() {
	for range w.handlerFaults {
	}
}

func runRelay(ctx context.Context, w *worker, cluster factory.Config, _ listener.Option) error {
	go w.discardHandlerFaults()
	pool, db, err := w.openDatabases(ctx)
	if err != nil {
		return err
	}
	relay := outbox.NewRelay(cluster, pgxoutbox.New(pool))
	if w.Slot == databaseSQLSlot {
		relay = outbox.NewRelay(cluster, outbox.Postgres(db))
	}
	w.relay.Store(relay)
	return relay.Run(ctx)
}

// runTransform makes an output of every input, also of a message that a relay has repeated. The
// inbox recognizes such outputs because they have the same outbox.IDHeader, key and value.
func runTransform(ctx context.Context, w *worker, cluster factory.Config, options listener.Option) error {
	sender, err := factory.NewSender(cluster, w.newPipelineOutput())
	if err != nil {
		return err
	}
	defer sender.Close()
	config := consumer.Config{Order: consumer.ByKey, MaxInFlight: maxTransactionRecords, Transactional: w.DisabledMechanism != transactionsMechanism}
	return w.runConsumerListener(ctx, cluster, config, listener.Func[pipelineMessage](func(ctx context.Context, r *listener.Record[pipelineMessage]) error {
		output := r.Value
		if now := check.Now(); now < output.Due {
			return ack.Snooze(time.Duration(output.Due - now))
		}
		output.Row = output.Transform()
		headers := []listener.SendOption{listener.WithHeader(inputHeader, fmt.Appendf(nil, inputHeaderFormat, r.Partition, r.Offset))}
		if messageID, ok := r.Header(outbox.IDHeader); ok {
			headers = append(headers, listener.WithHeader(outbox.IDHeader, messageID))
		}
		sender.SendAsync(ctx, output, headers...)
		return w.simulateStageHandler(ctx, r) // a failure follows the send
	}), options)
}

func runSink(ctx context.Context, w *worker, cluster factory.Config, options listener.Option) error {
	pool, db, err := w.openDatabases(ctx)
	if err != nil {
		return err
	}
	type batch = []*listener.Record[pipelineMessage]
	handleBatch := func(ctx context.Context, tx pgx.Tx, rs batch) error {
		_, err := tx.Exec(ctx, insertEffects, buildEffectColumns(rs)...)
		return w.simulateBatchHandler(ctx, rs, err)
	}
	handler := inbox.Batch(pgxinbox.New(pool), handleBatch)
	switch {
	case w.DisabledMechanism == inboxMechanism:
		handler = listener.Batch[pipelineMessage](func(ctx context.Context, rs batch) error {
			err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return handleBatch(ctx, tx, rs) })
			if ignoreErrors(err, errInjected) != nil {
				return ack.Outage(err) // as the inbox does, so that only its marks are missing
			}
			return err
		})
	case w.Slot == databaseSQLSlot:
		handler = inbox.Batch(inbox.Postgres(db), func(ctx context.Context, tx *sql.Tx, rs batch) error {
			_, err := tx.ExecContext(ctx, insertEffects, buildEffectColumns(rs)...)
			return w.simulateBatchHandler(ctx, rs, err)
		})
	}
	return w.runShareListener(ctx, cluster, handler, options)
}

const insertEffects = `INSERT INTO effects (id, key, amount) SELECT * FROM unnest($1::bigint[], $2::int[], $3::int[])`

// buildEffectColumns returns the arguments of insertEffects.
func buildEffectColumns(rs []*listener.Record[pipelineMessage]) []any {
	var ids []int64
	var keys, amounts []int32
	for _, r := range rs {
		ids, keys, amounts = append(ids, int64(r.Value.ID)), append(keys, r.Value.Key), append(amounts, r.Value.Amount)
	}
	return []any{ids, keys, amounts}
}

// simulateStageHandler marks an outage as one. With plain errors, a worker that has only a few
// records may dead-letter some of them.
func (w *worker) simulateStageHandler(ctx context.Context, r *listener.Record[pipelineMessage]) error {
	err := w.simulateHandler(ctx, r.Value.Behavior, r.Attempt)
	if err != nil && w.isDependencyDown.Load() {
		return ack.Outage(err)
	}
	return err
}

// simulateBatchHandler returns writeErr, or else the first injected failure of rs.
func (w *worker) simulateBatchHandler(ctx context.Context, rs []*listener.Record[pipelineMessage], writeErr error) error {
	err := writeErr
	for i := 0; i < len(rs) && err == nil; i++ {
		err = w.simulateStageHandler(ctx, rs[i])
	}
	return err
}
