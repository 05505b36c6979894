// Exactlyonce moves orders from one SQLite database through Kafka to another. An outbox
// publishes only the orders that commit, and an inbox books each once, although a
// handler fails after its write and a message is published twice.
//
//	go run ./examples/exactlyonce [-brokers localhost:9092]
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/inbox"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/outbox"
)

// Order is the value of a message, as JSON.
type Order struct {
	ID    int `json:"id"`
	Cents int `json:"cents"`
}

// placeOrder stores an order and its message in one transaction.
func placeOrder(ctx context.Context, shop *sql.DB, sender *outbox.Sender[*sql.Tx, Order], order Order) error {
	tx, err := shop.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	if err := sender.Send(ctx, tx, order); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO orders (id, cents) VALUES (?, ?)`, order.ID, order.Cents); err != nil {
		return err
	}
	return tx.Commit()
}

// bookOrder is not idempotent, and need not be.
func bookOrder(ctx context.Context, tx *sql.Tx, r *listener.Record[Order]) error {
	if _, err := tx.ExecContext(ctx, `INSERT INTO entries (order_id, cents) VALUES (?, ?)`, r.Value.ID, r.Value.Cents); err != nil {
		return err
	}
	if r.Value.ID == 2 && r.Attempt == 1 {
		return errors.New("a transient failure after the write")
	}
	return nil
}

func openDatabase(ctx context.Context, path, schema string) (*sql.DB, error) {
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(wal)&_txlock=immediate")
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func main() { demo.Main(run) }

func run(ctx context.Context, demoCluster *demo.Cluster, out io.Writer) error {
	cluster := factory.Config{Brokers: demoCluster.Brokers}
	topic, err := demoCluster.CreateTopic(ctx, "orders", 3)
	if err != nil {
		return err
	}
	directory, err := os.MkdirTemp("", "exactlyonce")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	shop, err := openDatabase(ctx, filepath.Join(directory, "shop.db"), `CREATE TABLE orders (id INTEGER, cents INTEGER CHECK (cents > 0))`)
	if err != nil {
		return err
	}
	defer shop.Close()
	ledger, err := openDatabase(ctx, filepath.Join(directory, "ledger.db"), `CREATE TABLE entries (order_id INTEGER, cents INTEGER)`)
	if err != nil {
		return err
	}
	defer ledger.Close()

	// SQL to Kafka. A service would run the relay until it stops.
	box := outbox.SQLite(shop)
	sender := outbox.NewSender(box, listener.Output[Order]{Topic: topic, Key: listener.KeyOf(func(o Order) int { return o.ID }, nil)})
	for _, order := range []Order{{1, 100}, {2, 250}, {3, -1}, {4, 650}} {
		if err := placeOrder(ctx, shop, sender, order); err != nil {
			fmt.Fprintf(out, "order %d was rolled back: %v\n", order.ID, err)
		}
	}
	relayCtx, stopRelay := context.WithCancel(ctx)
	var relay errgroup.Group
	relay.Go(func() error { return outbox.NewRelay(cluster, box).Run(relayCtx) })
	published, err := demoCluster.ReadRecords(ctx, topic, 3)
	stopRelay()
	if err := errors.Join(err, relay.Wait()); err != nil {
		return err
	}

	// After a relay's crash, the next one publishes a message again with the same ID header.
	first := published[0]
	if err := demoCluster.Produce(ctx, &kgo.Record{Topic: topic, Key: first.Key, Value: first.Value, Headers: first.Headers}); err != nil {
		return err
	}

	// Kafka to SQL.
	c, err := factory.NewConsumer(cluster).Container(consumer.Config{Group: demoCluster.UniqueName("ledger"), Topics: []string{topic}},
		inbox.Func(inbox.SQLite(ledger), bookOrder), demo.StopAfter(4))
	if err != nil {
		return err
	}
	if err := c.Run(ctx); err != nil {
		return err
	}
	var entryCount, cents int
	if err := ledger.QueryRowContext(ctx, `SELECT count(*), sum(cents) FROM entries`).Scan(&entryCount, &cents); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d records made %d entries of %d cents in all\n", c.Status().Totals.Accepted, entryCount, cents)
	return nil
}
