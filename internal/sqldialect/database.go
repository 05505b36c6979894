package sqldialect

import (
	"context"
	"errors"
)

// ErrEndedByHandler is the error of a transaction that its handler has tried to end.
var ErrEndedByHandler = errors.New("the handler must leave Commit and Rollback to Hark")

// Statement is one SQL statement. SQLite numbers parameters as they first appear,
// so Text must have $1, $2 and so on in order.
type Statement struct {
	Text string
	Args []any

	// ReadRow, if not nil, is called for each row of the result.
	ReadRow func(Row) error
}

// Row is the current row of a result.
type Row interface {
	Scan(destinations ...any) error
}

// Rows is a result of either driver interface.
type Rows interface {
	Row
	Next() bool
	Err() error
}

// ReadRows passes each of rows to s.ReadRow. The caller closes rows.
func (s Statement) ReadRows(rows Rows) error {
	for rows.Next() {
		if s.ReadRow == nil {
			continue
		}
		if err := s.ReadRow(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// ScanInto returns a Statement.ReadRow for a result with at most one row.
func ScanInto(destinations ...any) func(Row) error {
	return func(row Row) error { return row.Scan(destinations...) }
}

// Executor runs a statement.
type Executor func(context.Context, Statement) error

// Database is a connection pool whose transactions have the type Tx. It is safe for concurrent use.
type Database[Tx any] interface {
	Syntax() *Syntax

	// Execute runs s outside any transaction.
	Execute(ctx context.Context, s Statement) error

	// ExecuteIn runs s in tx, which may be a user's.
	ExecuteIn(ctx context.Context, tx Tx, s Statement) error

	// Begin begins a transaction and runs first in it, unless first.Text is empty. The
	// transaction is rolled back when ctx ends. Unless err is set, the caller must call Release.
	Begin(ctx context.Context, first Statement) (session Session[Tx], err error)
}

// Session is a transaction and its connection, for one goroutine at a time.
type Session[Tx any] interface {
	Tx() Tx

	// Commit may have committed although it fails, if IsOutage reports true.
	Commit() error

	// IsOutage rolls the transaction back if it is open, and is then as in [Dialect].
	IsOutage(err error) bool

	// Release rolls the transaction back if it is open, and releases the connection.
	Release()
}
