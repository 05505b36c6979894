// Package pgxdb implements [sqldialect.Database] on pgx's own pool. It is a package
// of its own so that users of database/sql do not link pgx.
//
//	err := pgxdb.New(pool).Execute(ctx, sqldialect.Statement{Text: "SELECT 1"})
package pgxdb

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hark-go/hark/internal/sqldialect"
)

const rollbackTimeout = 5 * time.Second

// New returns pool as a Database, or nil if pool is nil.
func New(pool *pgxpool.Pool) sqldialect.Database[pgx.Tx] {
	if pool == nil {
		return nil
	}
	return database{pool}
}

type database struct{ pool *pgxpool.Pool }

func (database) Syntax() *sqldialect.Syntax { return sqldialect.PostgresSyntax }

func (d database) Execute(ctx context.Context, s sqldialect.Statement) error {
	rows, err := d.pool.Query(ctx, s.Text, s.Args...)
	return readRows(s, rows, err)
}

func (database) ExecuteIn(ctx context.Context, tx pgx.Tx, s sqldialect.Statement) error {
	rows, err := tx.Query(ctx, s.Text, s.Args...)
	return readRows(s, rows, err)
}

func readRows(s sqldialect.Statement, rows pgx.Rows, queryErr error) error {
	if queryErr != nil {
		return queryErr
	}
	defer rows.Close()
	return s.ReadRows(rows)
}

// Begin sends BEGIN and first in one round trip.
func (d database) Begin(ctx context.Context, first sqldialect.Statement) (sqldialect.Session[pgx.Tx], error) {
	conn, err := d.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	delegates, err := loadDelegates(ctx, conn.Conn())
	if err != nil {
		conn.Release()
		return nil, err
	}
	// Closing the socket is the only way to roll back while a handler may be using the connection.
	socket := conn.Conn().PgConn().Conn()
	s := &session{
		ctx: ctx, pool: d.pool, conn: conn, tx: &handlerTx{delegates.open}, closedTx: delegates.closed,
		stopWatching: context.AfterFunc(ctx, func() { _ = socket.Close() }),
	}
	var batch pgx.Batch
	batch.Queue("BEGIN")
	if first.Text != "" {
		queued := batch.Queue(first.Text, first.Args...)
		if first.ReadRow != nil {
			queued.Query(func(rows pgx.Rows) error { return first.ReadRows(rows) })
		}
	}
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		s.Release()
		return nil, err
	}
	return s, nil
}

// txDelegates are two pgx.Tx values of one connection. pgx makes such a value only
// with a round trip for BEGIN alone, so they are made once. open runs statements in
// whichever transaction the connection is in, and closed fails with pgx.ErrTxClosed.
type txDelegates struct{ open, closed pgx.Tx }

const delegatesKey = "github.com/hark-go/hark/internal/sqldialect/pgxdb"

func loadDelegates(ctx context.Context, conn *pgx.Conn) (delegates txDelegates, err error) {
	data := conn.PgConn().CustomData()
	if cached, ok := data[delegatesKey].(txDelegates); ok {
		return cached, nil
	}
	noOperation := pgx.TxOptions{BeginQuery: "SELECT", CommitQuery: "SELECT"}
	if delegates.open, err = conn.BeginTx(ctx, noOperation); err != nil {
		return delegates, err
	}
	if delegates.closed, err = conn.BeginTx(ctx, noOperation); err != nil {
		return delegates, err
	}
	if err = delegates.closed.Commit(ctx); err == nil {
		data[delegatesKey] = delegates
	}
	return delegates, err
}

// handlerTx is the transaction of a session, which only the session can end.
type handlerTx struct{ pgx.Tx }

func (*handlerTx) Commit(context.Context) error   { return sqldialect.ErrEndedByHandler }
func (*handlerTx) Rollback(context.Context) error { return sqldialect.ErrEndedByHandler }

// session is a [sqldialect.Session]. The goroutine that uses it owns it.
type session struct {
	ctx          context.Context
	pool         *pgxpool.Pool
	conn         *pgxpool.Conn // nil after Release
	tx           *handlerTx
	closedTx     pgx.Tx
	stopWatching func() bool
}

func (s *session) Tx() pgx.Tx { return s.tx }

func (s *session) Commit() error {
	s.tx.Tx = s.closedTx
	if s.conn.Conn().PgConn().IsBusy() {
		return errors.New("the handler has not closed its rows or batch results")
	}
	tag, err := s.conn.Exec(s.ctx, "COMMIT")
	if err == nil && tag.String() == "ROLLBACK" {
		return pgx.ErrTxCommitRollback
	}
	return err
}

// rollBack ends the transaction if it is open. If that fails, the pool closes the connection.
func (s *session) rollBack() {
	s.tx.Tx = s.closedTx
	if pgConn := s.conn.Conn().PgConn(); pgConn.TxStatus() != 'I' && !pgConn.IsClosed() && !pgConn.IsBusy() {
		ctx, cancel := context.WithTimeout(s.ctx, rollbackTimeout)
		defer cancel()
		_, _ = s.conn.Exec(ctx, "ROLLBACK")
	}
}

func (s *session) IsOutage(err error) bool {
	s.rollBack()
	pingPool := func(ctx context.Context) error {
		s.Release() // the pool may have no other connection
		return s.pool.Ping(ctx)
	}
	if s.conn.Conn().PgConn().IsBusy() { // the handler has not closed its rows
		return sqldialect.IsPostgresOutage(s.ctx, err, pingPool, pingPool)
	}
	return sqldialect.IsPostgresOutage(s.ctx, err, s.conn.Ping, pingPool)
}

func (s *session) Release() {
	if s.conn == nil {
		return
	}
	s.rollBack()
	if !s.stopWatching() { // the socket is being closed
		_ = s.conn.Conn().Close(s.ctx)
	}
	s.conn.Release()
	s.conn = nil
}
