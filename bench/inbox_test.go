package main

import (
	"context"
	"database/sql"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/inbox"
	"github.com/hark-go/hark/inbox/pgxinbox"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
)

const (
	sqlConcurrency = 16
	inboxWarmUp    = 200 * time.Millisecond
	inboxWindow    = 500 * time.Millisecond
)

func requireNoError(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func parsePoolConfig(b *testing.B, db *sqltest.Database) *pgxpool.Config {
	config, err := pgxpool.ParseConfig(os.Getenv("HARK_TEST_POSTGRES"))
	requireNoError(b, err)
	config.MaxConns, config.ConnConfig.RuntimeParams["search_path"] = sqlConcurrency, db.Name
	return config
}

// openSQL opens db through database/sql, as an application would.
func openSQL(b *testing.B, db *sqltest.Database) *sql.DB {
	var pool *sql.DB
	if db.Driver == sqltest.SQLite {
		var err error
		pool, err = sql.Open("sqlite", db.Name)
		requireNoError(b, err)
		pool.SetMaxOpenConns(1)
	} else {
		pool = stdlib.OpenDB(*parsePoolConfig(b, db).ConnConfig)
		pool.SetMaxIdleConns(sqlConcurrency)
	}
	b.Cleanup(func() { pool.Close() })
	return pool
}

// inboxWorkload is the statements of one transaction, which execute runs.
type inboxWorkload struct {
	name      string
	batchSize int // zero for single records
	write     func(execute func(text string, args ...any) error, syntax *sqldialect.Syntax, numbers []int64) error
}

func insertEach(execute func(string, ...any) error, _ *sqldialect.Syntax, numbers []int64) error {
	for _, n := range numbers {
		if err := execute(`INSERT INTO entries (account, cents) VALUES ($1, 100)`, n); err != nil {
			return err
		}
	}
	return nil
}

var inboxWorkloads = []inboxWorkload{
	{"insert", 0, insertEach},
	{"transfer", 0, func(execute func(string, ...any) error, syntax *sqldialect.Syntax, numbers []int64) error {
		for _, account := range []int64{numbers[0] % 5000, 5000 + numbers[0]%4999} {
			if err := execute(`UPDATE accounts SET cents = cents + 100 WHERE id = $1`, account); err != nil {
				return err
			}
		}
		return insertEach(execute, syntax, numbers)
	}},
	{"batch", 100, insertEach},
	{"bulk", 100, func(execute func(string, ...any) error, syntax *sqldialect.Syntax, numbers []int64) error {
		return execute(`INSERT INTO entries (account, cents) SELECT CAST(value AS BIGINT), 100 FROM `+syntax.ExpandList("$1"), sqldialect.FormatList(numbers))
	}},
}

// inboxDriver is one driver's way to run a transaction, with and without an inbox.
type inboxDriver[Tx any] struct {
	box            *inbox.Inbox[Tx]
	runTransaction func(context.Context, func(Tx) error) error
	execute        func(ctx context.Context, tx Tx, text string, args ...any) error
}

// BenchmarkInbox compares a listener with an inbox to one that runs the same transactions
// with none, in alternating windows. It needs HARK_TEST_BROKERS, and HARK_TEST_POSTGRES for PostgreSQL.
func BenchmarkInbox(b *testing.B) {
	cluster := kafkatest.NewReal(b)
	topic := cluster.NewTopic(4)
	cluster.FillTopic(topic, 600_000)
	for _, driver := range []string{sqltest.Pgx, sqltest.Postgres, sqltest.SQLite} {
		for _, workload := range inboxWorkloads {
			b.Run(driver+"/"+workload.name, func(b *testing.B) {
				db := sqltest.New(b, driver)
				db.Execute(`CREATE TABLE entries (id ` + db.Pool.Syntax().SerialKeyType + `, account BIGINT, cents BIGINT);
					CREATE TABLE accounts (id BIGINT PRIMARY KEY, cents BIGINT);
					WITH RECURSIVE ids (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id < 9999) INSERT INTO accounts SELECT id, 0 FROM ids`)
				run := inboxRun{b, cluster, topic, workload, db.Pool.Syntax()}
				if driver == sqltest.Pgx {
					compareInbox(run, newPgxDriver(b, db))
				} else {
					compareInbox(run, newSQLDriver(b, db))
				}
			})
		}
	}
}

func newPgxDriver(b *testing.B, db *sqltest.Database) inboxDriver[pgx.Tx] {
	pool, err := pgxpool.NewWithConfig(b.Context(), parsePoolConfig(b, db))
	requireNoError(b, err)
	b.Cleanup(pool.Close)
	return inboxDriver[pgx.Tx]{
		box:            pgxinbox.New(pool),
		runTransaction: func(ctx context.Context, work func(pgx.Tx) error) error { return pgx.BeginFunc(ctx, pool, work) },
		execute: func(ctx context.Context, tx pgx.Tx, text string, args ...any) error {
			_, err := tx.Exec(ctx, text, args...)
			return err
		},
	}
}

func newSQLDriver(b *testing.B, db *sqltest.Database) inboxDriver[*sql.Tx] {
	pool, newInbox := openSQL(b, db), inbox.Postgres
	if db.Driver == sqltest.SQLite {
		newInbox = inbox.SQLite
	}
	return inboxDriver[*sql.Tx]{
		box:            newInbox(pool),
		runTransaction: func(ctx context.Context, work func(*sql.Tx) error) error { return runSQLTransaction(ctx, pool, work) },
		execute: func(ctx context.Context, tx *sql.Tx, text string, args ...any) error {
			_, err := tx.ExecContext(ctx, text, args...)
			return err
		},
	}
}

func runSQLTransaction(ctx context.Context, pool *sql.DB, work func(*sql.Tx) error) error {
	tx, err := pool.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// inboxRun is one workload on one database.
type inboxRun struct {
	b        *testing.B
	cluster  *kafkatest.Cluster
	topic    string
	workload inboxWorkload
	syntax   *sqldialect.Syntax
}

func compareInbox[Tx any](run inboxRun, driver inboxDriver[Tx]) {
	type numberRecord = listener.Record[int64]
	var writtenCount atomic.Int64
	writeBatch := func(ctx context.Context, tx Tx, rs []*numberRecord) error {
		numbers := make([]int64, len(rs))
		for i, r := range rs {
			numbers[i] = r.Value
		}
		err := run.workload.write(func(text string, args ...any) error { return driver.execute(ctx, tx, text, args...) }, run.syntax, numbers)
		if err != nil {
			run.b.Error(err)
		}
		writtenCount.Add(int64(len(rs)))
		return err
	}
	runPlain := func(ctx context.Context, rs []*numberRecord) error {
		return driver.runTransaction(ctx, func(tx Tx) error { return writeBatch(ctx, tx, rs) })
	}
	plain, withInbox := listener.Handler(listener.Batch[int64](runPlain)), inbox.Batch(driver.box, writeBatch)
	if run.workload.batchSize == 0 {
		plain = listener.Func[int64](func(ctx context.Context, r *numberRecord) error { return runPlain(ctx, []*numberRecord{r}) })
		withInbox = inbox.Func(driver.box, func(ctx context.Context, tx Tx, r *numberRecord) error {
			return writeBatch(ctx, tx, []*numberRecord{r})
		})
	}
	var plainRate, inboxRate float64
	for run.b.Loop() {
		plainRate += run.measureRate(plain, &writtenCount)
		inboxRate += run.measureRate(withInbox, &writtenCount) + run.measureRate(withInbox, &writtenCount)
		plainRate += run.measureRate(plain, &writtenCount)
	}
	run.b.ReportMetric(0, "ns/op")
	run.b.ReportMetric(plainRate/float64(2*run.b.N), "plain-records/s")
	run.b.ReportMetric(inboxRate/float64(2*run.b.N), "inbox-records/s")
	run.b.ReportMetric(inboxRate/plainRate, "ratio")
}

// measureRate runs h in a new group, and returns how many records it writes in a second.
func (run inboxRun) measureRate(h listener.Handler, writtenCount *atomic.Int64) float64 {
	c, err := factory.NewConsumer(factory.Config{Brokers: run.cluster.Brokers}).Container(
		consumer.Config{Group: run.cluster.NewGroup(), Topics: []string{run.topic}, Order: consumer.Unordered},
		h, listener.Concurrency(sqlConcurrency), listener.BatchLimits(run.workload.batchSize, 0, 0))
	requireNoError(run.b, err)
	writtenCount.Store(0)
	result := make(chan error, 1)
	go func() { result <- c.Run(run.b.Context()) }()
	kafkatest.WaitUntil(run.b, "a record is written", func() bool { return writtenCount.Load() > 0 })
	time.Sleep(inboxWarmUp)
	startedAt, startCount := time.Now(), writtenCount.Load()
	time.Sleep(inboxWindow)
	rate := float64(writtenCount.Load()-startCount) / time.Since(startedAt).Seconds()
	c.Stop()
	requireNoError(run.b, <-result)
	return rate
}
