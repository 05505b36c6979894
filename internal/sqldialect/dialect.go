// Package sqldialect has what differs between the SQL databases that Hark
// supports. It imports no driver. A [Dialect] serves code that uses database/sql, and
// a [Database] with its [Syntax] and [Tables] serves code that also runs on pgx's pool.
//
//	dialect := sqldialect.NewPostgres(db)
//	conn, release, err := dialect.Connect(ctx)
//	if err != nil {
//		return err
//	}
//	defer release()
package sqldialect

import (
	"context"
	"database/sql"
	"time"
)

// Dialect is a database of one type. It is safe for concurrent use.
type Dialect interface {
	// Connect returns a connection. Unless err is set, the caller must call release.
	Connect(ctx context.Context) (conn *sql.Conn, release func(), err error)

	// TerminateLockHolders ends the transactions that have updated the rows of
	// table that match condition, if the database can. table and condition are
	// SQL text, and args are the parameters of condition.
	TerminateLockHolders(ctx context.Context, conn *sql.Conn, table, condition string, args ...any) error

	// IsOutage reports whether err, from a transaction on conn that has ended, is
	// a failure of the database and not of the data that was written.
	IsOutage(ctx context.Context, conn *sql.Conn, err error) bool

	// LockTimeout is how long to wait for a row lock before terminating its holder.
	LockTimeout() time.Duration
}
