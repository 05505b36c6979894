package delay

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// fixture is a source topic and a group on a cluster.
type fixture struct {
	*kafkatest.Cluster
	t                              testing.TB
	config                         Config
	group, sourceTopic, queueTopic string
}

func newFixture(t testing.TB, cluster *kafkatest.Cluster, clientEngine engine.Engine) *fixture {
	f := &fixture{Cluster: cluster, t: t, group: cluster.NewGroup(), sourceTopic: cluster.NewTopic(1)}
	f.queueTopic = TopicName(f.group, f.sourceTopic)
	f.config = Config{
		Group: f.group, Engine: clientEngine, SessionTimeout: 6 * time.Second,
		Cluster: engine.Cluster{Options: []kgo.Opt{kgo.SeedBrokers(cluster.Brokers...)}, Logger: zap.NewNop()},
	}
	t.Cleanup(func() { _, _ = cluster.Admin.DeleteTopics(context.Background(), f.queueTopic) }) // it may not exist
	return f
}

// runOnEngines runs test in parallel on each engine.
func runOnEngines(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	for name, clientEngine := range map[string]engine.Engine{"franz-go": engine.Franz{}, "kafka-go": kafkago.Engine{}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t, kafkatest.New(t), clientEngine))
		})
	}
}

func (f *fixture) newEntry(offset int64, delay time.Duration) *source.DelayEntry {
	return &source.DelayEntry{
		Record:     record.Raw{Topic: f.sourceTopic, Offset: offset, Value: strconv.AppendInt(nil, offset, 10), Timestamp: time.UnixMilli(1), DeliveryCount: 1},
		DelayState: source.DelayState{SourceTopic: f.sourceTopic, Due: time.Now().Add(delay), Reason: source.Snoozed},
	}
}

func (f *fixture) listEntries() (entries []*StoredEntry) {
	f.t.Helper()
	for entry, err := range ReadEntries(f.t.Context(), f.Client, f.queueTopic) {
		if err != nil {
			f.t.Fatal(err)
		}
		entries = append(entries, entry)
	}
	return entries
}

func (f *fixture) produceMessage(m record.Message) {
	f.Produce(&kgo.Record{Topic: m.Topic, Partition: *m.Partition, Key: m.Key, Value: m.Value})
}

// receivedEntry is an entry as a sink has received it.
type receivedEntry struct {
	source.DelayEntry
	receivedAt time.Time
	claim      source.Claim
	index      int
}

func (e receivedEntry) settleEntry(outcome ack.Outcome) { e.claim.Settle(e.index, e.index+1, outcome) }

// testMember is a feed, and what its sink has received.
type testMember struct {
	*feed
	t           testing.TB
	publisher   source.Publisher
	demand      atomic.Int64
	tenantLimit atomic.Int64
	entries     chan receivedEntry
	onEntry     func(receivedEntry) // replaces entries; set before the first write

	problemsMu sync.Mutex
	problems   map[monitor.Problem]error // keyed with a nil Err
}

// openMember opens a feed with f.config, which ends with the test.
func (f *fixture) openMember() *testMember {
	m := &testMember{t: f.t, entries: make(chan receivedEntry, 1<<16), problems: map[monitor.Problem]error{}}
	m.demand.Store(1000)
	config := f.config
	m.publisher = config.Engine.InternalDriver().Publisher(config.Cluster)
	config.Publisher = m.publisher
	m.feed = NewQueue(config).Open(testSink{member: m}).(*feed)
	f.t.Cleanup(func() { _ = m.closeMember() }) // a test checks the result if it matters
	return m
}

// joinMember opens a feed that has been told of the queue topic.
func (f *fixture) joinMember() *testMember {
	m := f.openMember()
	m.ObserveWatchedTopics(m.ListWatchedTopics([]string{f.sourceTopic}))
	return m
}

func (m *testMember) closeMember() error {
	ctx, cancel := context.WithTimeout(context.Background(), kafkatest.WaitTimeout)
	defer cancel()
	defer m.publisher.Close()
	return m.Close(ctx)
}

func (m *testMember) tryPut(entry *source.DelayEntry) error {
	result := make(chan error, 1)
	m.Put(entry, func(err error) { result <- err })
	return kafkatest.ReceiveValue(m.t, "the result of Put", result)
}

// putEntries writes entries concurrently, and waits for them.
func (m *testMember) putEntries(entries ...*source.DelayEntry) {
	m.t.Helper()
	results := make(chan error, len(entries))
	for _, entry := range entries {
		m.Put(entry, func(err error) { results <- err })
	}
	for range entries {
		if err := kafkatest.ReceiveValue(m.t, "the result of Put", results); err != nil {
			m.t.Fatal(err)
		}
	}
}

func (m *testMember) leaseEntry(entry *source.DelayEntry) (lease source.Claim) {
	m.t.Helper()
	result := make(chan error, 1)
	m.Lease(entry, func(claim source.Claim, err error) {
		lease = claim
		result <- err
	})
	if err := kafkatest.ReceiveValue(m.t, "the result of Lease", result); err != nil {
		m.t.Fatal(err)
	}
	return lease
}

func (m *testMember) receiveEntry() receivedEntry {
	m.t.Helper()
	return kafkatest.ReceiveValue(m.t, "an entry", m.entries)
}

// acceptEntry deletes entry, and waits for the tombstone.
func (m *testMember) acceptEntry(entry receivedEntry) {
	m.t.Helper()
	entry.settleEntry(ack.Accept)
	if err := entry.claim.Confirm(m.t.Context(), entry.index); err != nil {
		m.t.Fatal(err)
	}
}

func (m *testMember) countLoaded() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.index.listLoaded())
}

func (m *testMember) waitForLoaded(partitionCount int) {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, "the partitions to be loaded", func() bool { return m.countLoaded() == partitionCount })
}

// joinProblems returns the errors of the raised problems with cause.
func (m *testMember) joinProblems(cause monitor.Cause) error {
	m.problemsMu.Lock()
	defer m.problemsMu.Unlock()
	matching := maps.Clone(m.problems)
	maps.DeleteFunc(matching, func(p monitor.Problem, _ error) bool { return p.Cause != cause })
	return errors.Join(slices.Collect(maps.Values(matching))...)
}

// testSink has the methods that a feed calls.
type testSink struct {
	source.Sink
	member *testMember
}

func (s testSink) Demand() int         { return int(s.member.demand.Load()) }
func (s testSink) TenantLimit() int    { return int(s.member.tenantLimit.Load()) }
func (s testSink) Logger() *zap.Logger { return zap.NewNop() }

func (s testSink) Deliver(chunks ...*source.Chunk) {
	for _, chunk := range chunks {
		for i, r := range chunk.Records {
			entry := receivedEntry{source.DelayEntry{Record: r, DelayState: chunk.Queue.States[i]}, time.Now(), chunk.Claim, i}
			if s.member.onEntry != nil {
				s.member.onEntry(entry)
			} else {
				s.member.entries <- entry
			}
		}
	}
}

func (s testSink) Report(p monitor.Problem) {
	s.member.problemsMu.Lock()
	defer s.member.problemsMu.Unlock()
	if key := (monitor.Problem{Cause: p.Cause, Subject: p.Subject}); p.Err == nil {
		delete(s.member.problems, key)
	} else {
		s.member.problems[key] = p.Err
	}
}
