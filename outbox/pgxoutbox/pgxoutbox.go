// Package pgxoutbox is package outbox on pgx's own pool.
//
//	orders := outbox.NewSender(pgxoutbox.New(pool), listener.Output[Order]{Topic: "orders"})
//	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return orders.Send(ctx, tx, order) })
package pgxoutbox

import (
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hark-go/hark/internal/sqldialect/pgxdb"
	"github.com/hark-go/hark/outbox"
)

// New is [outbox.Postgres] for pool, with the same tables.
func New(pool *pgxpool.Pool, opts ...outbox.Option) *outbox.Outbox[pgx.Tx] {
	return outbox.New(pgxdb.New(pool), opts...)
}
