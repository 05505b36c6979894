// Package sqlstore keeps a batch job's checkpoints in the database that its
// handler writes to, so that each record is written exactly once.
//
//	job, err := factory.NewConsumer(cluster).Job(batch.Config{Name: "load", Topics: []string{"orders"}, Store: sqlstore.Postgres(db)})
//	if err != nil {
//		return err
//	}
//	return batch.Run(ctx, job, sqlstore.Handler(func(ctx context.Context, tx *sql.Tx, orders []*listener.Record[Order]) error {
//		return insert(ctx, tx, orders)
//	}))
//
// The store creates the tables hark_batch_jobs and hark_batch_checkpoints if
// they are missing. It imports no driver.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/listener"
)

// Handler passes handle the transaction that contains its chunk's checkpoint.
// handle must neither commit it nor roll it back.
func Handler[T any](handle func(ctx context.Context, tx *sql.Tx, rs []*listener.Record[T]) error) listener.Batch[T] {
	return func(ctx context.Context, rs []*listener.Record[T]) error {
		tx := Tx(ctx)
		if tx == nil {
			return fmt.Errorf("%w: the handler needs a job whose Store is from package sqlstore", listener.ErrConfig)
		}
		return handle(ctx, tx, rs)
	}
}

type txKey struct{}

// Tx returns the checkpoint's transaction from the context of a handler or of a
// reader's flush function. It is nil where no transaction has begun.
func Tx(ctx context.Context) *sql.Tx {
	tx, _ := ctx.Value(txKey{}).(*sql.Tx)
	return tx
}

// Postgres returns a store in a PostgreSQL database. All workers of a job should
// authenticate as one role: a partition's new owner terminates the session of a
// previous owner that is still in a transaction.
func Postgres(db *sql.DB) batch.Store { return store{sqldialect.NewPostgres(db)} }

// SQLite returns a store in a SQLite database, version 3.35 or later. It needs
// no settings: its transactions run one at a time, and wait for those of other processes.
func SQLite(db *sql.DB) batch.Store { return store{sqldialect.NewSQLite(db)} }

// store is a batch.Store. All its state is in the database.
type store struct{ dialect sqldialect.Dialect }

var schema = []string{
	`CREATE TABLE IF NOT EXISTS hark_batch_jobs (
		job TEXT NOT NULL PRIMARY KEY, plan_id TEXT NOT NULL, plan_range TEXT NOT NULL)`,
	`CREATE TABLE IF NOT EXISTS hark_batch_checkpoints (
		job TEXT NOT NULL, plan_id TEXT NOT NULL, topic TEXT NOT NULL, partition_id INTEGER NOT NULL,
		next_offset BIGINT NOT NULL, skipped BIGINT NOT NULL, epoch BIGINT NOT NULL,
		PRIMARY KEY (job, plan_id, topic, partition_id))`,
}

// SQLite numbers parameters as they first appear, so every statement has them in order.
const (
	checkpointTable    = `hark_batch_checkpoints`
	partitionCondition = `job = $1 AND plan_id = $2 AND topic = $3 AND partition_id = $4`

	claimStatement = `INSERT INTO hark_batch_checkpoints (job, plan_id, topic, partition_id, next_offset, skipped, epoch)
		SELECT job, plan_id, CAST($1 AS TEXT), CAST($2 AS INTEGER), 0, 0, 1 FROM hark_batch_jobs WHERE job = $3 AND plan_id = $4
		ON CONFLICT (job, plan_id, topic, partition_id) DO UPDATE SET epoch = hark_batch_checkpoints.epoch + 1
		RETURNING next_offset, skipped, epoch`

	advanceStatement = `UPDATE hark_batch_checkpoints SET next_offset = $1, skipped = $2
		WHERE job = $3 AND plan_id = $4 AND topic = $5 AND partition_id = $6 AND epoch = $7 AND next_offset = $8`
)

// withConnection runs f on a connection, and prefixes its error with operation.
func (s store) withConnection(ctx context.Context, operation string, f func(*sql.Conn) error) error {
	conn, release, err := s.dialect.Connect(ctx)
	if err == nil {
		defer release()
		err = f(conn)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", operation, err)
	}
	return nil
}

// withTables is withConnection, but if f fails it creates the tables and calls f
// again. So a role with no CREATE privilege can use existing tables.
func (s store) withTables(ctx context.Context, operation string, f func(*sql.Conn) error) error {
	return s.withConnection(ctx, operation, func(conn *sql.Conn) error {
		err := f(conn)
		if err == nil || s.dialect.IsOutage(ctx, conn, err) {
			return err
		}
		for _, statement := range schema {
			if _, createErr := conn.ExecContext(ctx, statement); createErr != nil {
				return fmt.Errorf("%w; creating the tables: %w", err, createErr)
			}
		}
		return f(conn)
	})
}

func (s store) Create(ctx context.Context, plan batch.Plan) error {
	return s.withTables(ctx, "storing the range", func(conn *sql.Conn) error {
		_, err := conn.ExecContext(ctx, `INSERT INTO hark_batch_jobs (job, plan_id, plan_range) VALUES ($1, $2, $3) ON CONFLICT (job) DO NOTHING`,
			plan.Job, plan.ID, plan.Range)
		return err
	})
}

func (s store) Load(ctx context.Context, job string) (plan batch.Plan, checkpoints batch.Checkpoints, err error) {
	err = s.withTables(ctx, "loading checkpoints", func(conn *sql.Conn) error {
		err := conn.QueryRowContext(ctx, `SELECT job, plan_id, plan_range FROM hark_batch_jobs WHERE job = $1`, job).Scan(&plan.Job, &plan.ID, &plan.Range)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		rows, err := conn.QueryContext(ctx,
			`SELECT topic, partition_id, next_offset, skipped, epoch FROM hark_batch_checkpoints WHERE job = $1 AND plan_id = $2`, job, plan.ID)
		if err != nil {
			return err
		}
		defer rows.Close()
		checkpoints = batch.Checkpoints{}
		for rows.Next() {
			var tp listener.TopicPartition
			var c batch.Checkpoint
			if err := rows.Scan(&tp.Topic, &tp.Partition, &c.Offset, &c.Skipped, &c.Epoch); err != nil {
				return err
			}
			checkpoints[tp] = c
		}
		return rows.Err()
	})
	return plan, checkpoints, err
}

// Claim first terminates any open transaction of the previous owner, which would
// lock the checkpoint and the rows that the new owner is about to write.
func (s store) Claim(ctx context.Context, plan batch.Plan, partitions []listener.TopicPartition) (batch.Checkpoints, error) {
	claimed := batch.Checkpoints{}
	for _, tp := range partitions {
		err := s.withConnection(ctx, "claiming "+tp.String(), func(conn *sql.Conn) error {
			if err := s.dialect.TerminateLockHolders(ctx, conn, checkpointTable, partitionCondition, plan.Job, plan.ID, tp.Topic, tp.Partition); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, s.dialect.LockTimeout())
			defer cancel()
			var c batch.Checkpoint
			err := conn.QueryRowContext(ctx, claimStatement, tp.Topic, tp.Partition, plan.Job, plan.ID).Scan(&c.Offset, &c.Skipped, &c.Epoch)
			if errors.Is(err, sql.ErrNoRows) {
				return fmt.Errorf("%w: it was reset", batch.ErrState)
			}
			claimed[tp] = c
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return claimed, nil
}

func (s store) Save(ctx context.Context, plan batch.Plan, moves []batch.Move, work func(context.Context) error) error {
	blocked, err := s.runTransaction(ctx, plan, moves, work)
	if m := blocked; m != nil && ctx.Err() == nil {
		// Only an earlier attempt of this owner can hold the lock for so long: one
		// whose connection broke without the server noticing.
		err = errors.Join(err, s.withConnection(ctx, "terminating an earlier transaction", func(conn *sql.Conn) error {
			return s.dialect.TerminateLockHolders(ctx, conn, checkpointTable, partitionCondition+` AND epoch = $5`, plan.Job, plan.ID, m.Topic, m.Partition, m.From.Epoch)
		}))
	}
	return err
}

// runTransaction moves the checkpoints before it calls work. So a fenced worker does
// no work, and the holder of work's row locks can be found by its checkpoint.
// blocked is the move whose row lock timed out, if any.
func (s store) runTransaction(ctx context.Context, plan batch.Plan, moves []batch.Move, work func(context.Context) error) (blocked *batch.Move, err error) {
	conn, release, err := s.dialect.Connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("connecting to the database: %w", err)
	}
	defer release()
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("beginning a transaction: %w", err)
	}
	defer tx.Rollback() //nolint:errcheck // the database rolls back if the connection is broken
	for _, m := range moves {
		if err := s.advanceCheckpoint(ctx, tx, plan, m); errors.Is(err, context.DeadlineExceeded) {
			return &m, err
		} else if err != nil {
			return nil, err
		}
	}

	if err := work(context.WithValue(ctx, txKey{}, tx)); err != nil {
		_ = tx.Rollback() // IsOutage detects whether the connection is broken
		if s.dialect.IsOutage(ctx, conn, err) {
			return nil, ack.Outage(err)
		}
		return nil, err
	}
	switch err := tx.Commit(); {
	case err == nil:
		return nil, nil
	case errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil:
		return nil, fmt.Errorf("%w: the handler ended its transaction: leave Commit and Rollback to the store", listener.ErrConfig)
	case ctx.Err() != nil || s.dialect.IsOutage(ctx, conn, err):
		return nil, fmt.Errorf("committing: %w", err) // if it did commit, the next advanceCheckpoint fails
	default:
		return nil, ack.Permanent(fmt.Errorf("committing: %w", err))
	}
}

func (s store) advanceCheckpoint(ctx context.Context, tx *sql.Tx, plan batch.Plan, m batch.Move) error {
	ctx, cancel := context.WithTimeout(ctx, s.dialect.LockTimeout())
	defer cancel()
	var rowCount int64
	result, err := tx.ExecContext(ctx, advanceStatement, m.To.Offset, m.To.Skipped, plan.Job, plan.ID, m.Topic, m.Partition, m.From.Epoch, m.From.Offset)
	if err == nil {
		rowCount, err = result.RowsAffected()
	}
	if err == nil && rowCount == 0 {
		err = batch.ErrFenced
	}
	if err != nil {
		return fmt.Errorf("moving the checkpoint of %s to %d: %w", m.TopicPartition, m.To.Offset, errors.Join(err, ctx.Err()))
	}
	return nil
}

// Reset needs no transaction: checkpoints count only with their plan.
func (s store) Reset(ctx context.Context, job string) error {
	return s.withTables(ctx, "resetting", func(conn *sql.Conn) error {
		if _, err := conn.ExecContext(ctx, `DELETE FROM hark_batch_jobs WHERE job = $1`, job); err != nil {
			return err
		}
		const orphanCondition = `job = $1 AND plan_id NOT IN (SELECT plan_id FROM hark_batch_jobs WHERE job = $1)`
		if err := s.dialect.TerminateLockHolders(ctx, conn, checkpointTable, orphanCondition, job); err != nil {
			return err
		}
		_, err := conn.ExecContext(ctx, `DELETE FROM hark_batch_checkpoints WHERE `+orphanCondition, job)
		return err
	})
}
