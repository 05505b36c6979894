package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/consumer/batch/sqlstore"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleHandler() {
	ctx := context.Background()
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "words"))
	defer broker.Close()
	producer, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.DefaultProduceTopic("words"))
	exitOnError(err)
	defer producer.Close()
	exitOnError(producer.ProduceSync(ctx, kgo.StringRecord("one"), kgo.StringRecord("two")).FirstErr())

	db, err := sql.Open("sqlite", ":memory:")
	exitOnError(err)
	defer db.Close()
	_, err = db.Exec(`CREATE TABLE words (word TEXT)`)
	exitOnError(err)

	job, err := factory.NewConsumer(factory.Config{Brokers: broker.ListenAddrs()}).Job(
		batch.Config{Name: "load", Topics: []string{"words"}, Store: sqlstore.SQLite(db)})
	exitOnError(err)
	exitOnError(batch.Run(ctx, job, sqlstore.Handler(func(ctx context.Context, tx *sql.Tx, words []*listener.Record[string]) error {
		for _, word := range words {
			if _, err := tx.ExecContext(ctx, `INSERT INTO words VALUES (?)`, word.Value); err != nil {
				return err
			}
		}
		return nil
	})))

	var rowCount int
	exitOnError(db.QueryRow(`SELECT count(*) FROM words`).Scan(&rowCount))
	fmt.Println(rowCount, "rows")
	// Output: 2 rows
}
