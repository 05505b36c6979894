//go:build unix

package batch_test

import (
	"bufio"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/consumer/batch/sqlstore"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// crashWorkerConfig is the configuration of a worker process.
type crashWorkerConfig struct {
	Brokers             []string
	Name, Topic, Schema string
	SQLite              string // a file, instead of Schema
	OutsideTransaction  bool   // the fault that the test must detect
}

func init() { workerMain = runCrashWorker }

// runCrashWorker writes one chunk for each byte on its standard input, so that the
// test controls the rate. 'f' makes it print "suspended" and raise SIGSTOP between the
// chunk's rows and their commit, and 'k' makes it raise SIGKILL there. It exits at EOF.
func runCrashWorker(settings string) {
	var j crashWorkerConfig
	exitOnError := func(err error) {
		if err != nil && !errors.Is(err, batch.ErrFinished) {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	exitOnError(json.Unmarshal([]byte(settings), &j))
	config := batch.Config{Name: j.Name, Topics: []string{j.Topic}, SessionTimeout: 2 * time.Second}
	var db *sql.DB
	insert := "INSERT INTO numbers SELECT unnest($1::bigint[])"
	if j.SQLite != "" {
		var err error
		db, err = sql.Open("sqlite", j.SQLite)
		exitOnError(err)
		config.Store, insert = sqlstore.SQLite(db), "INSERT INTO numbers SELECT value FROM json_each($1)"
	} else {
		postgres, err := parsePostgresConfig(j.Schema)
		exitOnError(err)
		db = stdlib.OpenDB(*postgres)
		db.SetMaxIdleConns(4)
		config.Store = sqlstore.Postgres(db)
	}
	job, err := factory.NewConsumer(factory.Config{Brokers: j.Brokers, Logger: zap.NewNop()}).Job(config)
	exitOnError(err)

	commands := make(chan byte, 1<<16)
	go func() {
		for in := bufio.NewReader(os.Stdin); ; {
			command, err := in.ReadByte()
			exitOnError(err)
			commands <- command
		}
	}()
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	exitOnError(batch.Run(context.Background(), job, sqlstore.Handler(func(ctx context.Context, tx *sql.Tx, rs records) error {
		var command byte
		select {
		case command = <-commands:
		case <-time.After(10 * time.Millisecond):
			return errWaiting
		}
		numbers := make([]int, len(rs))
		for i, r := range rs {
			numbers[i] = r.Value
		}
		var arg any = numbers
		if j.SQLite != "" {
			text, _ := json.Marshal(numbers)
			arg = string(text)
		}
		write := tx.ExecContext
		if j.OutsideTransaction {
			write = db.ExecContext
		}
		_, err := write(ctx, insert, arg)
		switch command {
		case 'f':
			fmt.Println("suspended", rs[0].Partition, rs[0].Offset)
			exitOnError(syscall.Kill(os.Getpid(), syscall.SIGSTOP))
			<-resumed
		case 'k':
			exitOnError(syscall.Kill(os.Getpid(), syscall.SIGKILL))
			select {}
		}
		return err
	}), listener.BatchLimits(crashChunkSize, 0, 0), listener.Concurrency(2), listener.Backoff(50*time.Millisecond, 200*time.Millisecond)))
	os.Exit(0)
}

const crashChunkSize = 500

var errWaiting = ack.Outage(errors.New("waiting for the test"))

// workerProcess is a worker that the test started.
type workerProcess struct {
	*exec.Cmd
	commands io.Writer
	lines    chan string
	exited   chan error
}

func (f *fixture) spawnWorker(j crashWorkerConfig) *workerProcess {
	settings, err := json.Marshal(j)
	f.requireNoError(err)
	p := &workerProcess{Cmd: exec.Command(os.Args[0]), lines: make(chan string, 16), exited: make(chan error, 1)}
	p.Env, p.Stderr = append(os.Environ(), workerEnvVar+"="+string(settings)), os.Stderr
	p.commands, err = p.StdinPipe()
	f.requireNoError(err)
	out, err := p.StdoutPipe()
	f.requireNoError(err)
	f.requireNoError(p.Start())
	go func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			p.lines <- lines.Text()
		}
		p.exited <- p.Wait()
		close(p.exited)
	}()
	f.t.Cleanup(p.killProcess)
	return p
}

func (p *workerProcess) killProcess() {
	_ = p.Process.Kill() // it may have exited
	for range p.exited {
	}
}

func (p *workerProcess) allowChunks(chunkCount int, lastCommand string) {
	_, _ = io.WriteString(p.commands, strings.Repeat(".", chunkCount)+lastCommand) // it may have exited
}

func (f *fixture) queryInt(query string, args ...any) (n int64) {
	_ = f.db.QueryRow(query, args...).Scan(&n) // the first worker creates the tables
	return n
}

const checkpointSumQuery = "SELECT sum(next_offset) FROM hark_batch_checkpoints"

// verifyRows checks that there is one row for each of the numbers below n.
func (f *fixture) verifyRows(n int) error {
	var rows, distinct, minimum, maximum int
	f.requireNoError(f.db.QueryRow("SELECT count(*), count(DISTINCT n), min(n), max(n) FROM numbers").Scan(&rows, &distinct, &minimum, &maximum))
	if rows != n || distinct != n || minimum != 0 || maximum != n-1 {
		return fmt.Errorf("%d rows, %d distinct, from %d to %d: expected one each for %d records", rows, distinct, minimum, maximum, n)
	}
	return nil
}

func (f *fixture) runToCompletion(workers ...*workerProcess) {
	for _, p := range workers {
		p.allowChunks(10_000, "")
	}
	for _, p := range workers {
		f.requireNoError(kafkatest.ReceiveValue(f.t, "a worker to finish", p.exited))
	}
}

func TestMillionRecordsSurviveSIGKILLAndSIGSTOP(t *testing.T) {
	t.Parallel()
	kafkatest.NewReal(t)
	const n = 1_000_000
	f := newFixture(t, "postgres")
	f.fillTopic(12, n)
	j := crashWorkerConfig{Brokers: f.Brokers, Name: f.config.Name, Topic: f.topic, Schema: f.schema}
	workers := []*workerProcess{f.spawnWorker(j), f.spawnWorker(j), f.spawnWorker(j)}
	seed := rand.Uint64()
	random := rand.New(rand.NewPCG(seed, 0))
	t.Log("seed", seed)

	// Each round allows less than a tenth of the job, and kills a worker at a
	// random point of that.
	runRound := func() {
		before, killIndex := f.queryInt(checkpointSumQuery), random.IntN(len(workers))
		for _, p := range workers {
			p.allowChunks(50, "")
		}
		target := before + int64(1+random.IntN(45))*crashChunkSize
		kafkatest.WaitUntil(t, "progress", func() bool { return f.queryInt(checkpointSumQuery) >= target })
		workers[killIndex].killProcess()
		workers[killIndex] = f.spawnWorker(j)
	}
	for range 4 {
		runRound()
	}

	suspended := f.spawnWorker(j)
	workers[0].killProcess()
	workers[0] = suspended
	suspended.allowChunks(0, "f")
	var partition, offset int64
	_, err := fmt.Sscanf(kafkatest.ReceiveValue(t, "a worker to suspend itself", suspended.lines), "suspended %d %d", &partition, &offset)
	f.requireNoError(err)
	// It locks that partition's checkpoint, so another worker must terminate its transaction.
	kafkatest.WaitUntil(t, "the suspended worker's partition to advance", func() bool {
		workers[1].allowChunks(1, "")
		workers[2].allowChunks(1, "")
		time.Sleep(100 * time.Millisecond) // limits the rate, so that work remains
		return f.queryInt("SELECT next_offset FROM hark_batch_checkpoints WHERE partition_id = $1", partition) > offset
	})
	f.requireNoError(suspended.Process.Signal(syscall.SIGCONT))
	for range 3 {
		workers = workers[1:]
		runRound()
		workers = append([]*workerProcess{suspended}, workers...)
		suspended.allowChunks(50, "")
	}
	if remainingCount := n - f.queryInt(checkpointSumQuery); remainingCount == 0 {
		t.Fatal("the job was done before the last kill")
	}
	f.runToCompletion(workers...)
	f.requireNoError(f.verifyRows(n))
}

// verifyRows must fail when the rows are not in the checkpoint's transaction.
func TestVerifyRowsDetectsWritesOutsideTransaction(t *testing.T) {
	t.Parallel()
	kafkatest.NewReal(t)
	const n = 10 * crashChunkSize
	f := newFixture(t, "postgres")
	f.fillTopic(1, n)
	j := crashWorkerConfig{Brokers: f.Brokers, Name: f.config.Name, Topic: f.topic, Schema: f.schema, OutsideTransaction: true}
	killedWorker := f.spawnWorker(j)
	killedWorker.allowChunks(3, "k")
	if kafkatest.ReceiveValue(t, "the worker to exit", killedWorker.exited) == nil {
		t.Fatal("the worker exited with status 0, expected SIGKILL")
	}
	f.runToCompletion(f.spawnWorker(j))
	if err := f.verifyRows(n); err == nil {
		t.Fatal("verifyRows returned nil")
	} else {
		t.Log(err)
	}
}

func TestProcessesShareASQLiteFile(t *testing.T) {
	t.Parallel()
	kafkatest.NewReal(t)
	const n = 100 * crashChunkSize
	f := newFixture(t, "sqlite")
	f.fillTopic(6, n)
	j := crashWorkerConfig{Brokers: f.Brokers, Name: f.config.Name, Topic: f.topic}
	f.requireNoError(f.db.QueryRow("SELECT file FROM pragma_database_list").Scan(&j.SQLite))
	killedWorker, first, second := f.spawnWorker(j), f.spawnWorker(j), f.spawnWorker(j)
	killedWorker.allowChunks(3, "k")
	if kafkatest.ReceiveValue(t, "the worker to exit", killedWorker.exited) == nil {
		t.Fatal("the worker exited with status 0, expected SIGKILL")
	}
	f.runToCompletion(first, second)
	f.requireNoError(f.verifyRows(n))
}
