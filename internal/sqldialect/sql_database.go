package sqldialect

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"sync"
	"weak"

	"golang.org/x/sync/semaphore"
)

// NewPostgresDatabase returns db, a PostgreSQL database, as a Database. It returns nil if db is nil.
func NewPostgresDatabase(db *sql.DB) Database[*sql.Tx] {
	if db == nil {
		return nil
	}
	return sqlDatabase{NewPostgres(db), PostgresSyntax}
}

// NewSQLiteDatabase is [NewPostgresDatabase] for SQLite. All results for one db use
// one connection at a time, in the order of their requests: SQLite's own busy
// handler could starve one of them.
func NewSQLiteDatabase(db *sql.DB) Database[*sql.Tx] {
	if db == nil {
		return nil
	}
	key := weak.Make(db)
	lock, isKnown := writerLocks.LoadOrStore(key, semaphore.NewWeighted(1))
	if !isKnown {
		runtime.AddCleanup(db, func(key weak.Pointer[sql.DB]) { writerLocks.Delete(key) }, key)
	}
	return sqlDatabase{sqlite{db, lock.(*semaphore.Weighted)}, SQLiteSyntax}
}

// writerLocks maps a weak.Pointer[sql.DB] to its *semaphore.Weighted.
var writerLocks sync.Map

// sqlDatabase is a [Database] on database/sql.
type sqlDatabase struct {
	dialect Dialect
	syntax  *Syntax
}

func (d sqlDatabase) Syntax() *Syntax { return d.syntax }

func (d sqlDatabase) Execute(ctx context.Context, s Statement) error {
	conn, release, err := d.dialect.Connect(ctx)
	if err != nil {
		return err
	}
	defer release()
	return executeStatement(ctx, conn, s)
}

func (sqlDatabase) ExecuteIn(ctx context.Context, tx *sql.Tx, s Statement) error {
	return executeStatement(ctx, tx, s)
}

// sqlQuerier is a *sql.Conn or a *sql.Tx.
type sqlQuerier interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

func executeStatement(ctx context.Context, querier sqlQuerier, s Statement) error {
	if s.ReadRow == nil {
		_, err := querier.ExecContext(ctx, s.Text, s.Args...)
		return err
	}
	rows, err := querier.QueryContext(ctx, s.Text, s.Args...) //nolint:rowserrcheck // ReadRows checks it
	if err != nil {
		return err
	}
	defer rows.Close()
	return s.ReadRows(rows)
}

func (d sqlDatabase) Begin(ctx context.Context, first Statement) (Session[*sql.Tx], error) {
	conn, release, err := d.dialect.Connect(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		release()
		return nil, err
	}
	session := &sqlSession{ctx: ctx, dialect: d.dialect, conn: conn, tx: tx, release: sync.OnceFunc(release)}
	// A handler that ignores ctx must not keep the connection, which may be the only one.
	session.stopWatching = context.AfterFunc(ctx, session.releaseConnection)
	if first.Text != "" {
		if err := executeStatement(ctx, tx, first); err != nil {
			session.Release()
			return nil, err
		}
	}
	return session, nil
}

// sqlSession is a [Session] on database/sql. Its fields do not change after Begin.
type sqlSession struct {
	ctx          context.Context
	dialect      Dialect
	conn         *sql.Conn
	tx           *sql.Tx
	release      func() // may be called repeatedly and concurrently
	stopWatching func() bool
}

func (s *sqlSession) Tx() *sql.Tx { return s.tx }

func (s *sqlSession) Commit() error {
	err := s.tx.Commit()
	if errors.Is(err, sql.ErrTxDone) && s.ctx.Err() == nil {
		return ErrEndedByHandler
	}
	if err != nil && !errors.Is(err, sql.ErrTxDone) {
		// After a failed COMMIT, SQLite may keep the transaction open on a connection that returns to the pool.
		_, _ = s.conn.ExecContext(s.ctx, "ROLLBACK")
	}
	return err
}

func (s *sqlSession) IsOutage(err error) bool {
	_ = s.tx.Rollback() // the dialect detects a broken connection
	return s.dialect.IsOutage(s.ctx, s.conn, err)
}

func (s *sqlSession) Release() {
	s.stopWatching()
	s.releaseConnection()
}

func (s *sqlSession) releaseConnection() {
	_ = s.tx.Rollback() // the database rolls back if the connection is broken
	s.release()
}
