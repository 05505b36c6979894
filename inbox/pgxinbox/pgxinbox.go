// Package pgxinbox is package inbox on pgx's own pool.
//
//	handler := inbox.Func(pgxinbox.New(pool), func(ctx context.Context, tx pgx.Tx, r *listener.Record[Order]) error {
//		_, err := tx.Exec(ctx, `INSERT INTO orders (id, cents) VALUES ($1, $2)`, r.Value.ID, r.Value.Cents)
//		return err
//	})
package pgxinbox

import (
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hark-go/hark/inbox"
	"github.com/hark-go/hark/internal/sqldialect/pgxdb"
)

// New is [inbox.Postgres] for pool, with the same tables.
func New(pool *pgxpool.Pool, opts ...inbox.Option) *inbox.Inbox[pgx.Tx] {
	return inbox.New(pgxdb.New(pool), opts...)
}
