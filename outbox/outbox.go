// Package outbox publishes a message if and only if a SQL transaction commits. A
// [Sender] stores the message in that transaction, and a [Relay] moves it to Kafka.
//
//	box := outbox.Postgres(db)
//	orders := outbox.NewSender(box, listener.Output[Order]{Topic: "orders"})
//	err := orders.Send(ctx, tx, order)
//
//	err = outbox.NewRelay(cluster, box).Run(ctx) // in any number of processes
//
// A relay that crashes may leave a message to be published again. Each message has an
// [IDHeader], by which package inbox handles it once.
//
// The package imports no driver. For pgx's own pool, see package pgxoutbox.
package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"sync"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/listener"
)

// IDHeader is the header with a message's UUID, as text. It is the same each time
// the message is published.
const IDHeader = record.MessageIDHeader

// Outbox is the table of unpublished messages in one database, whose transactions have
// the type Tx. Any number of senders and processes may share it. It is safe for concurrent use.
type Outbox[Tx comparable] struct {
	db        sqldialect.Database[Tx]
	settings  settings
	schema    *schema
	configErr error // wraps listener.ErrConfig

	mu      sync.Mutex // guards creator
	creator Tx         // the last transaction of a user in which the tables were created
}

// Postgres returns an outbox in a PostgreSQL database. It does no I/O. An invalid
// option is reported when the outbox is used.
func Postgres(db *sql.DB, opts ...Option) *Outbox[*sql.Tx] {
	return New(sqldialect.NewPostgresDatabase(db), opts...)
}

// SQLite is [Postgres] for SQLite 3.35 or later. The relay writes to the database, so the
// application's own connections need a busy timeout.
func SQLite(db *sql.DB, opts ...Option) *Outbox[*sql.Tx] {
	return New(sqldialect.NewSQLiteDatabase(db), opts...)
}

// New is for Hark's other packages. Applications use [Postgres], [SQLite] or package pgxoutbox.
func New[Tx comparable](db sqldialect.Database[Tx], opts ...Option) *Outbox[Tx] {
	box := &Outbox[Tx]{db: db, settings: settings{table: "hark_outbox"}}
	for _, option := range opts {
		if option != nil {
			option(&box.settings)
		}
	}
	err := fmt.Errorf("%w: the database is nil", listener.ErrConfig)
	if db != nil {
		box.schema, err = newSchema(db.Syntax(), box.settings.schema, box.settings.table)
	}
	if err != nil {
		box.configErr = fmt.Errorf("outbox: %w", err)
	}
	return box
}

// DDL returns a script that creates the tables if they are missing, for a migration
// tool. Its error, for an invalid option, wraps [listener.ErrConfig].
func (box *Outbox[Tx]) DDL() (string, error) {
	if box.configErr != nil {
		return "", box.configErr
	}
	return box.schema.tables.DDL(), nil
}

// EnsureTables creates the tables if they are missing, and checks their format version.
// A relay does so when it starts, and a sender in its first transaction.
func (box *Outbox[Tx]) EnsureTables(ctx context.Context) error {
	if box.configErr != nil {
		return box.configErr
	}
	return sqldialect.EnsureTables(ctx, box.db, box.schema.tables)
}

// ensureTablesIn is EnsureTables in a user's transaction. Another connection may not be
// available, and on SQLite it would wait for tx.
func (box *Outbox[Tx]) ensureTablesIn(ctx context.Context, tx Tx) error {
	tables := box.schema.tables
	if tables.IsVerified() {
		return nil
	}
	isCreated, err := tables.EnsureIn(ctx, func(ctx context.Context, s sqldialect.Statement) error { return box.db.ExecuteIn(ctx, tx, s) })
	box.mu.Lock()
	defer box.mu.Unlock()
	if isCreated {
		box.creator = tx
	} else if err == nil && tx != box.creator { // which may still roll back
		tables.SetVerified(true)
	}
	return err
}

// RequeueRefused moves the messages that were set aside back into the outbox, behind
// those that it has, and returns how many there were. Call it once their cause is fixed.
func (box *Outbox[Tx]) RequeueRefused(ctx context.Context) (messageCount int, err error) {
	if err := box.EnsureTables(ctx); err != nil {
		return 0, err
	}
	var copiedIDs []string // only these are deleted, since a relay may set more messages aside meanwhile
	session, err := box.db.Begin(ctx, sqldialect.Statement{Text: box.schema.copyRefused, ReadRow: func(row sqldialect.Row) error {
		var messageID string
		err := row.Scan(&messageID)
		copiedIDs = append(copiedIDs, messageID)
		return err
	}})
	if err == nil {
		defer session.Release()
		err = box.db.ExecuteIn(ctx, session.Tx(), sqldialect.Statement{Text: box.schema.deleteRequeued, Args: []any{sqldialect.FormatList(copiedIDs)}})
	}
	if err == nil {
		err = session.Commit()
	}
	if err != nil {
		return 0, fmt.Errorf("outbox: requeueing refused messages: %w", err)
	}
	return len(copiedIDs), nil
}

// Option configures an [Outbox].
type Option func(*settings)

type settings struct {
	schema, table string
	publishHooks  []func(context.Context, *listener.Message)
}

// Table names the table of messages, and is the prefix of the other tables' names. It is
// quoted as one identifier, of at most 55 bytes. The default is "hark_outbox".
func Table(name string) Option { return func(s *settings) { s.table = name } }

// Schema names an existing PostgreSQL schema for the tables. By default the search path applies.
func Schema(name string) Option { return func(s *settings) { s.schema = name } }

// OnPublish has f called before each message is stored, with the context of its Send. f may
// change m, to add trace headers for example. With a handler's context, the hooks of
// listener.OnPublish are called first.
func OnPublish(f func(ctx context.Context, m *listener.Message)) Option {
	return func(s *settings) {
		if f != nil {
			s.publishHooks = append(s.publishHooks, f)
		}
	}
}

// validate returns why box cannot be used, or nil.
func (box *Outbox[Tx]) validate() error {
	if box == nil {
		return fmt.Errorf("%w: the outbox is nil", listener.ErrConfig)
	}
	return box.configErr
}

// describeTable returns the name of the table of messages, for logs and metrics.
func (s *settings) describeTable() string {
	if s.schema == "" {
		return s.table
	}
	return s.schema + "." + s.table
}
