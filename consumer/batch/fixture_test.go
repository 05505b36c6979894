package batch_test

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	_ "modernc.org/sqlite"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/consumer/batch/sqlstore"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(workerEnvVar); settings != "" {
		workerMain(settings)
	}
	goleak.VerifyTestMain(m)
}

type (
	record  = listener.Record[int]
	records = []*record
)

var fastOptions = listener.Options(listener.Backoff(time.Millisecond, 20*time.Millisecond), listener.BatchLimits(10, 0, time.Millisecond))

// fixture is a cluster, a store and a destination for numbers. mu guards writeCounts.
type fixture struct {
	*kafkatest.Cluster
	t      *testing.T
	log    *zap.Logger
	config batch.Config
	topic  string

	db      *sql.DB // nil with the default store
	schema  string
	network *kafkatest.Network // to PostgreSQL

	mu          sync.Mutex
	writeCounts map[int]int
}

func runWithEachStore(t *testing.T, test func(*fixture), stores ...string) {
	t.Parallel()
	if stores == nil {
		stores = []string{"kafka", "sqlite", "postgres"}
	}
	for _, store := range stores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, store))
		})
	}
}

func newFixture(t *testing.T, store string) *fixture {
	if store == "postgres" && os.Getenv("HARK_TEST_POSTGRES") == "" {
		t.Skip("needs PostgreSQL: set HARK_TEST_POSTGRES")
	}
	f := &fixture{Cluster: kafkatest.New(t), t: t, log: zap.NewNop(), writeCounts: map[int]int{}}
	f.config = batch.Config{Name: `it's "a"/job; --` + f.Name(), SessionTimeout: 6 * time.Second}
	switch store {
	case "kafka":
		f.config.StateTopic = f.Name()
		t.Cleanup(func() { _, _ = f.Admin.DeleteTopics(context.Background(), f.config.StateTopic) })
		return f
	case "sqlite":
		var err error
		f.db, err = sql.Open("sqlite", filepath.Join(t.TempDir(), "job.db"))
		f.requireNoError(err)
		f.config.Store = sqlstore.SQLite(f.db)
		t.Cleanup(func() { f.db.Close() })
	case "postgres":
		f.schema, f.network = pgx.Identifier{f.Name()}.Sanitize(), kafkatest.NewNetwork(t)
		settings, err := parsePostgresConfig(f.schema)
		f.requireNoError(err)
		f.db = stdlib.OpenDB(*settings)
		settings.DialFunc = f.network.Dial
		workers := stdlib.OpenDB(*settings)
		f.config.Store = sqlstore.Postgres(workers)
		f.execSQL("CREATE SCHEMA " + f.schema)
		t.Cleanup(func() {
			workers.Close()
			f.execSQL("DROP SCHEMA " + f.schema + " CASCADE")
			f.db.Close()
		})
	}
	f.execSQL("CREATE TABLE numbers (n BIGINT)") // no key, so that a duplicate is visible
	return f
}

func parsePostgresConfig(schema string) (*pgx.ConnConfig, error) {
	settings, err := pgx.ParseConfig(os.Getenv("HARK_TEST_POSTGRES"))
	if err == nil {
		settings.RuntimeParams["search_path"] = schema
	}
	return settings, err
}

func (f *fixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) execSQL(statement string) {
	f.t.Helper()
	_, err := f.db.Exec(statement)
	f.requireNoError(err)
}

// fillTopic gives the job a topic with the numbers below n.
func (f *fixture) fillTopic(partitions, n int) {
	f.topic = f.NewTopic(partitions)
	f.config.Topics = []string{f.topic}
	f.FillTopic(f.topic, n)
}

func (f *fixture) topicPartition(p int32) listener.TopicPartition {
	return listener.TopicPartition{Topic: f.topic, Partition: p}
}

func (f *fixture) newJob() *batch.Job {
	f.t.Helper()
	job, err := factory.NewConsumer(factory.Config{Brokers: f.Brokers, Logger: f.log}).Job(f.config)
	f.requireNoError(err)
	return job
}

func (f *fixture) newContext() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), kafkatest.WaitTimeout)
	f.t.Cleanup(cancel)
	return ctx
}

func (f *fixture) runJob(h listener.Batch[int], opts ...listener.Option) error {
	return batch.Run(f.newContext(), f.newJob(), h, fastOptions, listener.Options(opts...))
}

// startWorker runs a worker in the background.
func (f *fixture) startWorker(h listener.Batch[int], opts ...listener.Option) (stop func(), wait func() error) {
	ctx, cancel := context.WithCancel(f.newContext())
	job, done := f.newJob(), make(chan error, 1)
	go func() { done <- batch.Run(ctx, job, h, fastOptions, listener.Options(opts...)) }()
	wait = sync.OnceValue(func() error { return <-done })
	f.t.Cleanup(func() {
		cancel()
		_ = wait()
	})
	return cancel, wait
}

// writeRecords is the handler that succeeds.
func (f *fixture) writeRecords(ctx context.Context, rs records) error {
	for _, record := range rs {
		if tx := sqlstore.Tx(ctx); tx != nil {
			if _, err := tx.ExecContext(ctx, "INSERT INTO numbers VALUES ($1)", record.Value); err != nil {
				return err
			}
			continue
		}
		f.mu.Lock()
		f.writeCounts[record.Value]++
		f.mu.Unlock()
	}
	return nil
}

// assertWritten checks that exactly the expected numbers are written, once each.
func (f *fixture) assertWritten(expected ...int) {
	f.t.Helper()
	f.mu.Lock()
	actual := maps.Clone(f.writeCounts)
	f.mu.Unlock()
	if f.db != nil {
		rows, err := f.db.Query("SELECT n FROM numbers")
		f.requireNoError(err)
		defer rows.Close()
		for n := 0; rows.Next(); actual[n]++ {
			f.requireNoError(rows.Scan(&n))
		}
		f.requireNoError(rows.Err())
	}
	var mismatches []string
	for _, n := range expected {
		if actual[n] != 1 {
			mismatches = append(mismatches, fmt.Sprintf("%d is written %d times", n, actual[n]))
		}
		delete(actual, n)
	}
	for n := range actual {
		mismatches = append(mismatches, strconv.Itoa(n)+" should not be written")
	}
	if mismatches != nil {
		f.t.Fatalf("%d mismatches: %q", len(mismatches), mismatches[:min(len(mismatches), 10)])
	}
}

// listNumbersBelow returns the numbers below n that are not in excluded.
func listNumbersBelow(n int, excluded ...int) (all []int) {
	for i := range n {
		if !slices.Contains(excluded, i) {
			all = append(all, i)
		}
	}
	return all
}

// workerEnvVar makes the test binary a worker process, if workerMain is set.
const workerEnvVar = "HARK_TEST_AS_WORKER"

var workerMain func(settings string)
