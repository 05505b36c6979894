// Package inbox makes a handler's SQL writes happen exactly once, in a share group or
// a consumer group. They commit together with a mark of the record, and a record
// that has a mark is accepted without reaching the handler.
//
//	handler := inbox.Func(inbox.Postgres(db), func(ctx context.Context, tx *sql.Tx, r *listener.Record[Order]) error {
//		_, err := tx.ExecContext(ctx, `INSERT INTO orders (id, cents) VALUES ($1, $2)`, r.Value.ID, r.Value.Cents)
//		return err
//	})
//	c, err := factory.NewShare(cluster).Container(share.Config{Group: "ledger", Topics: []string{"orders"}}, handler)
//
// The package imports no driver. For pgx's own pool, see package pgxinbox.
package inbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/listener"
)

// Inbox is the tables of marks in one database, whose transactions have the type Tx.
// Any number of groups, listeners and processes may share them. It is safe for concurrent use.
type Inbox[Tx any] struct {
	db        sqldialect.Database[Tx]
	settings  settings
	schema    *schema
	configErr error // wraps listener.ErrConfig
}

// Postgres returns an inbox in a PostgreSQL database. It does no I/O. An invalid
// option is reported when a container is built.
func Postgres(db *sql.DB, opts ...Option) *Inbox[*sql.Tx] {
	return New(sqldialect.NewPostgresDatabase(db), opts...)
}

// SQLite is [Postgres] for SQLite 3.35 or later. Its transactions run one at a time.
func SQLite(db *sql.DB, opts ...Option) *Inbox[*sql.Tx] {
	return New(sqldialect.NewSQLiteDatabase(db), opts...)
}

// New is for Hark's other packages. Applications use [Postgres], [SQLite] or package pgxinbox.
func New[Tx any](db sqldialect.Database[Tx], opts ...Option) *Inbox[Tx] {
	box := &Inbox[Tx]{db: db, settings: settings{table: "hark_inbox", pruneInterval: time.Hour}}
	for _, option := range opts {
		if option != nil {
			option(&box.settings)
		}
	}
	err := box.settings.validate()
	if db == nil {
		err = errors.Join(err, fmt.Errorf("%w: the database is nil", listener.ErrConfig))
	} else {
		var schemaErr error
		box.schema, schemaErr = newSchema(db.Syntax(), box.settings.schema, box.settings.table)
		err = errors.Join(err, schemaErr)
	}
	if err != nil {
		box.configErr = fmt.Errorf("inbox: %w", err)
	}
	return box
}

// DDL returns a script that creates the tables if they are missing, for a migration
// tool. Its error, for an invalid option, wraps [listener.ErrConfig].
func (box *Inbox[Tx]) DDL() (string, error) {
	if box.configErr != nil {
		return "", box.configErr
	}
	return box.schema.tables.DDL(), nil
}

// EnsureTables creates the tables if they are missing, and checks their format version. A
// listener does so before its first transaction; call it to detect a problem at startup.
func (box *Inbox[Tx]) EnsureTables(ctx context.Context) error {
	if box.configErr != nil {
		return box.configErr
	}
	return sqldialect.EnsureTables(ctx, box.db, box.schema.tables)
}

// Option configures an [Inbox].
type Option func(*settings)

type settings struct {
	schema, table string
	findMessageID func(*listener.Raw) string // may be nil
	pruneInterval time.Duration
	maxAge        time.Duration // zero for no limit
}

func (s *settings) validate() error {
	switch {
	case s.pruneInterval < time.Millisecond:
		return fmt.Errorf("%w: PruneInterval must be at least 1ms, not %v", listener.ErrConfig, s.pruneInterval)
	case s.maxAge != 0 && s.maxAge < time.Millisecond:
		return fmt.Errorf("%w: MaxAge must be zero or at least 1ms, not %v", listener.ErrConfig, s.maxAge)
	}
	return nil
}

// Table names the table of marks, and is the prefix of the other tables' names. It is
// quoted as one identifier, of at most 55 bytes. The default is "hark_inbox".
func Table(name string) Option { return func(s *settings) { s.table = name } }

// Schema names an existing PostgreSQL schema for the tables. By default the search path applies.
func Schema(name string) Option { return func(s *settings) { s.schema = name } }

// MessageID identifies records by the result of findID instead of their position, so
// that a message that its producer has sent twice is handled once. IDs are compared
// within one group and topic. A record whose ID is empty is identified in the default way.
//
// findID gets the record before any middleware, and also its retries and dead
// letters. It must depend only on the key, the value and the producer's headers.
func MessageID(findID func(*listener.Raw) string) Option {
	return func(s *settings) { s.findMessageID = findID }
}

// PruneInterval sets how often one member of the group deletes the marks of records
// that Kafka no longer holds. The default is one hour.
func PruneInterval(d time.Duration) Option { return func(s *settings) { s.pruneInterval = d } }

// MaxAge also deletes the marks that are older than d, although Kafka may still
// hold their records, which could then be handled again. By default there is no such limit.
func MaxAge(d time.Duration) Option { return func(s *settings) { s.maxAge = d } }
