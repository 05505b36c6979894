package inbox

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// shareSessionMillis is how long a killed share member keeps its partitions.
const shareSessionMillis = "6000"

func TestMain(m *testing.M) {
	sqltest.RunIfProcess(runMemberProcess)
	os.Exit(m.Run())
}

type numberRecord = listener.Record[int]

// numberWriter inserts records' values into a table that has no key, so that a duplicate is visible.
type numberWriter struct{ pool sqltest.Pool }

func (w numberWriter) insertNumber(ctx context.Context, tx any, r *numberRecord) error {
	return w.pool.ExecuteIn(ctx, tx, sqldialect.Statement{Text: `INSERT INTO numbers VALUES ($1)`, Args: []any{r.Value}})
}

// newHandler returns a Func or a Batch that inserts each record and then calls afterInsert, unless that is nil.
func (w numberWriter) newHandler(box *Inbox[any], isBatch bool, afterInsert func(context.Context, *numberRecord) error) listener.Handler {
	handle := func(ctx context.Context, tx any, r *numberRecord) error {
		if err := w.insertNumber(ctx, tx, r); err != nil || afterInsert == nil {
			return err
		}
		return afterInsert(ctx, r)
	}
	if !isBatch {
		return Func(box, handle)
	}
	return Batch(box, func(ctx context.Context, tx any, rs []*numberRecord) error {
		for _, r := range rs {
			if err := handle(ctx, tx, r); err != nil {
				return listener.Failed(r, err)
			}
		}
		return nil
	})
}

// databaseFixture is a database with the table numbers.
type databaseFixture struct {
	numberWriter
	t  *testing.T
	db *sqltest.Database
}

func newDatabaseFixture(t *testing.T, db *sqltest.Database) databaseFixture {
	db.Execute(`CREATE TABLE numbers (n BIGINT)`)
	return databaseFixture{numberWriter{db.Pool}, t, db}
}

func (f databaseFixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f databaseFixture) countDistinct() int {
	return f.db.QueryInt(`SELECT count(DISTINCT n) FROM numbers`)
}

func (f databaseFixture) assertRows(expectedRows, expectedDistinct int) {
	f.t.Helper()
	if rows, distinct := f.db.QueryInt(`SELECT count(*) FROM numbers`), f.countDistinct(); rows != expectedRows || distinct != expectedDistinct {
		f.t.Errorf("%d rows with %d distinct numbers, expected %d with %d", rows, distinct, expectedRows, expectedDistinct)
	}
}

// memberConfig describes a member of a group, also to a subprocess.
type memberConfig struct {
	Brokers          []string
	Group, Topic     string
	IsShare, IsBatch bool
	Database         sqltest.Address
}

func (c memberConfig) buildContainer(clientOptions []kgo.Opt, h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
	cluster := factory.Config{Brokers: c.Brokers, Logger: zap.NewNop(), Options: clientOptions}
	defaults := listener.Options(listener.Backoff(time.Millisecond, 20*time.Millisecond), listener.Concurrency(4), listener.BatchLimits(20, 0, time.Millisecond))
	if c.IsShare {
		return factory.NewShare(cluster).Container(share.Config{Group: c.Group, Topics: []string{c.Topic}}, h, defaults, listener.Options(opts...))
	}
	return factory.NewConsumer(cluster).Container(consumer.Config{
		Group: c.Group, Topics: []string{c.Topic}, Order: consumer.Unordered, SessionTimeout: 2 * time.Second,
	}, h, defaults, listener.Options(opts...))
}

// fixture is a databaseFixture with a topic and a group.
type fixture struct {
	databaseFixture
	*kafkatest.Cluster
	member        memberConfig
	clientOptions []kgo.Opt
}

func newFixture(t *testing.T, db *sqltest.Database, partitionCount int) *fixture {
	shortSession := kfake.BrokerConfigs(map[string]string{"group.share.session.timeout.ms": shareSessionMillis}) // kfake ignores a group's
	f := &fixture{databaseFixture: newDatabaseFixture(t, db), Cluster: kafkatest.New(t, shortSession)}
	f.member = memberConfig{Brokers: f.Brokers, Group: f.NewGroup(), Topic: f.NewTopic(partitionCount), Database: db.Address}
	return f
}

// runOnListenerTypes runs test on each driver, group type and handler type.
func runOnListenerTypes(t *testing.T, test func(*fixture), drivers ...string) {
	t.Parallel()
	for name, member := range map[string]memberConfig{
		"consumer": {}, "consumer batch": {IsBatch: true}, "share": {IsShare: true}, "share batch": {IsShare: true, IsBatch: true},
	} {
		t.Run(name, func(t *testing.T) {
			sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
				f := newFixture(t, db, 2)
				f.member.IsShare, f.member.IsBatch = member.IsShare, member.IsBatch
				if member.IsShare {
					f.SetGroupConfig(f.member.Group, "share.auto.offset.reset=earliest")
				}
				test(f)
			}, drivers...)
		})
	}
}

// startListener runs a member until stop is called or the test ends.
func (f *fixture) startListener(h listener.Handler, opts ...listener.Option) (stop func()) {
	f.t.Helper()
	c, err := f.member.buildContainer(f.clientOptions, h, opts...)
	f.requireNoError(err)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- c.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			f.t.Errorf("Run: %v", err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

// waitUntilConsumed waits until the group has settled every record of its topic.
func (f *fixture) waitUntilConsumed() {
	f.t.Helper()
	if f.member.IsShare {
		f.WaitShareLag(f.member.Group, f.member.Topic, 0)
	} else {
		f.WaitCommitted(f.member.Group, f.member.Topic)
	}
}

// consumeTopic runs a member until the group has settled every record.
func (f *fixture) consumeTopic(h listener.Handler, opts ...listener.Option) {
	f.t.Helper()
	defer f.startListener(h, opts...)()
	f.waitUntilConsumed()
}

// rewindGroup makes a consumer group with no members receive its topic again.
func (f *fixture) rewindGroup() {
	f.t.Helper()
	var offsets kadm.Offsets
	for partition := range f.EndOffsets(f.member.Topic) {
		offsets.AddOffset(f.member.Topic, partition, 0, -1)
	}
	kafkatest.WaitUntil(f.t, "the group is rewound", func() bool { return f.Admin.CommitAllOffsets(f.t.Context(), f.member.Group, offsets) == nil })
}
