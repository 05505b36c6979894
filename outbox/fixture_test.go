package outbox

import (
	"context"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
)

func TestMain(m *testing.M) {
	sqltest.RunIfProcess(runRelayProcess)
	os.Exit(m.Run())
}

const keyCount = 7

// fixture has a sender of numbers, whose key is their remainder by keyCount.
type fixture struct {
	*kafkatest.Cluster
	t      *testing.T
	db     *sqltest.Database
	box    *Outbox[any]
	topic  string
	sender *Sender[any, int]
}

func runOnAll(t *testing.T, test func(*fixture), drivers ...string) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := &fixture{Cluster: kafkatest.New(t), t: t, db: db, box: New(db.Pool)}
		f.topic = f.NewTopic(3, "max.message.bytes=100000")
		f.sender = NewSender(f.box, listener.Output[int]{Topic: f.topic, Key: listener.KeyOf(func(n int) int { return n % keyCount }, nil)})
		test(f)
	}, drivers...)
}

func (f *fixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) beginTransaction() sqldialect.Session[any] {
	f.t.Helper()
	session, err := f.db.Pool.Begin(f.t.Context(), sqldialect.Statement{})
	f.requireNoError(err)
	f.t.Cleanup(session.Release)
	return session
}

func (f *fixture) commitTransaction(send func(ctx context.Context, tx any) error) {
	f.t.Helper()
	session := f.beginTransaction()
	defer session.Release()
	f.requireNoError(send(f.t.Context(), session.Tx()))
	f.requireNoError(session.Commit())
}

// commitNumbers sends the numbers from start to before end in one transaction.
func (f *fixture) commitNumbers(start, end int) {
	f.t.Helper()
	var numbers []int
	for n := start; n < end; n++ {
		numbers = append(numbers, n)
	}
	f.commitTransaction(func(ctx context.Context, tx any) error { return f.sender.SendBatch(ctx, tx, numbers) })
}

func (f *fixture) newRelay(box *Outbox[any], opts ...RelayOption) *Relay {
	return NewRelay(factory.Config{Brokers: f.Brokers, Logger: zap.NewNop()}, box, opts...)
}

// startRelay runs relay until stop is called or the test ends.
func (f *fixture) startRelay(relay *Relay) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- relay.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			f.t.Errorf("Run: %v", err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

func (f *fixture) countRows() int { return f.db.QueryInt(`SELECT count(*) FROM hark_outbox`) }

func (f *fixture) waitUntilEmpty() {
	f.t.Helper()
	kafkatest.WaitUntil(f.t, "the outbox is empty", func() bool { return f.countRows() == 0 })
}

func findHeader(r *kgo.Record, key string) string {
	for _, header := range r.Headers {
		if header.Key == key {
			return string(header.Value)
		}
	}
	return ""
}

// assertNumbers checks that, with repeats of an ID removed, the topic has each number below
// expectedCount once and in the order of its key. It returns the number of repeats.
func (f *fixture) assertNumbers(expectedCount int) (repeatCount int) {
	f.t.Helper()
	f.waitUntilEmpty()
	isSeen, nextIndex := map[string]bool{}, [keyCount]int{}
	records := f.Read(f.topic, expectedCount)
	for _, r := range records {
		if id := findHeader(r, IDHeader); !isSeen[id] {
			isSeen[id] = true
			n, err := strconv.Atoi(string(r.Value))
			if err != nil || n/keyCount != nextIndex[n%keyCount] {
				f.t.Fatalf("partition %d has %q at offset %d, expected %d", r.Partition, r.Value, r.Offset, nextIndex[n%keyCount]*keyCount+n%keyCount)
			}
			nextIndex[n%keyCount]++
		}
	}
	if len(isSeen) != expectedCount {
		f.t.Errorf("%d distinct messages, expected %d", len(isSeen), expectedCount)
	}
	return len(records) - len(isSeen)
}
