// Sqlite loads a topic into SQLite, each record exactly once, although the job
// is stopped halfway and one record is invalid.
//
//	go run ./examples/sqlite [-brokers localhost:9092]
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/consumer/batch/sqlstore"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

// Order is the value of a record, as JSON.
type Order struct {
	ID    int `json:"id"`
	Cents int `json:"cents"`
}

// insertOrders writes a chunk. The checkpoint is in the same transaction.
func insertOrders(ctx context.Context, tx *sql.Tx, orders []*listener.Record[Order]) error {
	statement, err := tx.PrepareContext(ctx, `INSERT INTO orders (id, cents) VALUES (?, ?)`)
	if err != nil {
		return err
	}
	defer statement.Close()
	for _, order := range orders {
		if _, err := statement.ExecContext(ctx, order.Value.ID, order.Value.Cents); err != nil {
			return err
		}
	}
	return nil
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "orders", 3)
	if err != nil {
		return err
	}
	orders := make([]Order, 5000)
	for i := range orders {
		orders[i] = Order{ID: i, Cents: 250}
	}
	orders[4321].Cents = -1 // violates the CHECK constraint
	if err := demo.ProduceJSON(ctx, cluster, topic, orders...); err != nil {
		return err
	}

	dir, err := os.MkdirTemp("", "orders")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "orders.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, `CREATE TABLE orders (id INTEGER, cents INTEGER CHECK (cents > 0))`); err != nil {
		return err
	}

	job, err := factory.NewConsumer(factory.Config{Brokers: cluster.Brokers}).Job(batch.Config{
		Name: cluster.UniqueName("load-orders"), Topics: []string{topic}, Store: sqlstore.SQLite(db), SkipLimit: 10,
	})
	if err != nil {
		return err
	}

	// The first run is stopped during its first chunk, as if by Ctrl-C.
	interrupted, interrupt := context.WithCancel(ctx)
	defer interrupt()
	err = batch.Run(interrupted, job, sqlstore.Handler(func(ctx context.Context, tx *sql.Tx, orders []*listener.Record[Order]) error {
		interrupt()
		return insertOrders(ctx, tx, orders)
	}))
	if !errors.Is(err, context.Canceled) {
		return fmt.Errorf("the first run was not interrupted: %w", err)
	}
	fmt.Fprintln(out, "stopped; starting again")

	if err := batch.Run(ctx, job, sqlstore.Handler(insertOrders), listener.Attempts(1)); err != nil {
		return err
	}
	var rows, distinct int
	if err := db.QueryRowContext(ctx, `SELECT count(*), count(DISTINCT id) FROM orders`).Scan(&rows, &distinct); err != nil {
		return err
	}
	deadLetters, err := cluster.ReadRecords(ctx, topic+"-dlt", 1)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d rows for %d orders; skipped %s\n", rows, distinct, deadLetters[0].Value)
	fmt.Fprintln(out, "once more:", batch.Run(ctx, job, sqlstore.Handler(insertOrders)))
	return nil
}
