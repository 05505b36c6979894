//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/outbox"
	"github.com/hark-go/hark/outbox/pgxoutbox"
	"github.com/hark-go/hark/scripts/chaosrun/check"
)

const (
	// A transaction locks one row of key_ranges, and sends messages with the keys of that range.
	keyRangeCount, keysPerRange = 64, 16

	maxOpenTransactions = 16     // of one source
	maxBacklogRows      = 50_000 // so that a slow machine recovers from a round in seconds
	rollbackPercent     = 5
	lateCommitPercent   = 2
	maxCommitDelay      = 10 * time.Second
	maxSnoozeDuration   = 2 * time.Second

	writeTimeout  = 5 * time.Second               // for a transaction with no delay
	sourceTimeout = writeTimeout + maxCommitDelay // for an idle transaction, on the server
)

// insertSourceRows takes the IDs after the lock of the range, so a key's IDs rise in commit order.
// It inserts no row while the last ID is $3 or more ahead of the effects.
const insertSourceRows = `
	WITH locked AS MATERIALIZED (SELECT first_key FROM key_ranges ORDER BY random() LIMIT 1 FOR UPDATE SKIP LOCKED)
	INSERT INTO source_rows (key, amount)
	SELECT first_key + floor(random() * $1::int), floor(random() * 1e6) FROM locked, generate_series(1, $2::int)
	WHERE (SELECT last_value FROM source_rows_id_seq) - (SELECT coalesce(max(id), 0) FROM effects) < $3
	RETURNING id, key, amount`

// pipelineSource is the first stage. It journals each message whose transaction it has seen commit
// or has rolled back on purpose. It is safe for concurrent use.
type pipelineSource struct {
	*worker
	pool         *pgxpool.Pool
	sendMessages func(context.Context, pgx.Tx, []pipelineMessage, ...listener.SendOption) error
}

func runSource(ctx context.Context, w *worker, cluster factory.Config, _ listener.Option) error {
	go w.discardHandlerFaults()
	pool, err := openPool(ctx, fmt.Sprintf("%s&idle_in_transaction_session_timeout=%d", w.DatabaseURL, sourceTimeout.Milliseconds()))
	if err != nil {
		return err
	}
	s := &pipelineSource{w, pool, outbox.NewSender(pgxoutbox.New(pool), w.newPipelineOutput()).SendBatch}
	if w.DisabledMechanism == outboxMechanism {
		sender, err := factory.NewSender(cluster, w.newPipelineOutput())
		if err != nil {
			return err
		}
		s.sendMessages = func(ctx context.Context, _ pgx.Tx, messages []pipelineMessage, _ ...listener.SendOption) error {
			return sender.SendBatch(ctx, messages)
		}
	}
	var transactions errgroup.Group
	transactions.SetLimit(maxOpenTransactions)
	for ticks := time.Tick(produceInterval); ctx.Err() == nil; <-ticks {
		transactions.TryGo(func() error {
			if err := s.runTransaction(ctx); err != nil {
				fmt.Fprintln(os.Stderr, check.Now(), "transaction failed:", err)
			}
			return nil
		})
	}
	return transactions.Wait()
}

var errRolledBack = errors.New("injected rollback")

// runTransaction is not retried after an error: source_rows says whether it has committed.
func (s *pipelineSource) runTransaction(ctx context.Context) error {
	var commitDelay time.Duration
	if rand.N(100) < lateCommitPercent {
		commitDelay = rand.N(maxCommitDelay)
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout+commitDelay)
	defer cancel()
	var messages []pipelineMessage
	startedAt := check.Now()
	err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) (err error) {
		if messages, err = s.insertRows(ctx, tx); err != nil {
			return err
		}
		if err := s.sendMessages(ctx, tx, messages); err != nil {
			return err
		}
		sleepContext(ctx, commitDelay)
		if rand.N(100) < rollbackPercent {
			return errRolledBack
		}
		return nil
	})
	if ignoreErrors(err, errRolledBack) != nil {
		return err
	}
	for _, m := range messages {
		s.endCall(&check.HandlerCall{Start: startedAt, Record: m.ID, Succeeded: err == nil})
	}
	return nil
}

// insertRows returns a message for each row, in the order of their IDs.
func (s *pipelineSource) insertRows(ctx context.Context, tx pgx.Tx) ([]pipelineMessage, error) {
	meanCount := max(s.Rate/int(time.Second/produceInterval), 1)
	rows, err := tx.Query(ctx, insertSourceRows, keysPerRange, 1+rand.N(2*meanCount-1), maxBacklogRows)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (m pipelineMessage, err error) {
		switch n := rand.N(max(s.Rate, 200)); { // per second: 1 flaky, 5 snoozing and 20 slow
		case n < 1:
			m.Behavior = flaky
		case n < 6:
			m.Due = check.Now().Add(rand.N(maxSnoozeDuration))
		case n < 26:
			m.Behavior = slow
		}
		err = row.Scan(&m.ID, &m.Key, &m.Amount)
		return m, err
	})
}
