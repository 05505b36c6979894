package consumer_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// engines are what the conformance suite runs on.
var engines = map[string]consumer.Engine{"franz": nil, "kafkago": kafkago.Engine{}}

// fixture is one test's cluster, group and engine.
type fixture struct {
	*kafkatest.Cluster
	t      *testing.T
	engine consumer.Engine
	group  string
}

// runOnEngines runs test on each engine, on Apache Kafka if there is one.
func runOnEngines(t *testing.T, test func(*testing.T, *fixture)) {
	runOnEnginesWith(t, kafkatest.New, test)
}

func runOnEnginesWith(t *testing.T, cluster func(testing.TB, ...kfake.Opt) *kafkatest.Cluster, test func(*testing.T, *fixture)) {
	t.Parallel()
	for name, engine := range engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := cluster(t, kfake.GroupMinSessionTimeout(time.Second))
			test(t, &fixture{c, t, engine, c.NewGroup()})
		})
	}
}

// newConfig returns a Config with short commit, heartbeat and refresh intervals.
func (f *fixture) newConfig(topics ...string) consumer.Config {
	return consumer.Config{
		Group: f.group, Topics: topics, Engine: f.engine,
		CommitInterval: 50 * time.Millisecond, HeartbeatInterval: 100 * time.Millisecond, RefreshInterval: 200 * time.Millisecond,
	}
}

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

func (f *fixture) newFactory(dial dialer) *factory.Consumer {
	cluster := factory.Config{Brokers: f.Brokers, Logger: zaptest.NewLogger(f.t, zaptest.Level(zap.WarnLevel))}
	if dial != nil {
		cluster.Options = []kgo.Opt{kgo.Dialer(dial)}
	}
	return factory.NewConsumer(cluster)
}

// member is a running container with its handled records and its events.
type member struct {
	*listener.Container
	t         *testing.T
	network   *kafkatest.Network
	runResult chan error

	mu      sync.Mutex
	handled []listener.Raw // those for which the handler returned nil
	events  []listener.Event
}

type handler = func(context.Context, *listener.Raw) error

// startMember runs a member until the test ends. A nil handler accepts everything.
func (f *fixture) startMember(config consumer.Config, h handler, opts ...listener.Option) *member {
	f.t.Helper()
	m := f.buildMember(config, h, opts...)
	m.startRun()
	return m
}

func (f *fixture) buildMember(config consumer.Config, h handler, opts ...listener.Option) *member {
	f.t.Helper()
	m := &member{t: f.t, network: kafkatest.NewNetwork(f.t)}
	record := func(ctx context.Context, rec *listener.Raw) error {
		if h != nil {
			if err := h(ctx, rec); err != nil {
				return err
			}
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.handled = append(m.handled, *rec)
		return nil
	}
	observe := listener.OnEvent(func(e listener.Event) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.events = append(m.events, e)
	})
	var err error
	m.Container, err = f.newFactory(m.network.Dial).Container(config, listener.Func[[]byte](record), append(opts, observe)...)
	if err != nil {
		f.t.Fatal(err)
	}
	return m
}

func (m *member) startRun() {
	ctx, cancel := context.WithCancel(context.Background())
	runResult := make(chan error, 1)
	m.runResult = runResult
	go func() {
		runResult <- m.Run(ctx)
		close(runResult)
	}()
	m.t.Cleanup(func() {
		cancel()
		if err := kafkatest.ReceiveValue(m.t, "Run to return", runResult); err != nil {
			m.t.Errorf("Run: %v", err)
		}
	})
}

// waitForResult waits for Run to return.
func (m *member) waitForResult() error {
	m.t.Helper()
	return kafkatest.ReceiveValue(m.t, "Run to return", m.runResult)
}

func (m *member) stopAndWait() {
	m.t.Helper()
	m.waitForEvent(listener.Started)
	m.Stop()
	if err := m.waitForResult(); err != nil {
		m.t.Fatalf("Run: %v", err)
	}
}

func (m *member) handledRecords() []listener.Raw {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.handled)
}

// waitForRecords waits until at least n records are handled.
func (m *member) waitForRecords(n int) []listener.Raw {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, fmt.Sprint(n, " records"), func() bool { return len(m.handledRecords()) >= n })
	return m.handledRecords()
}

func (m *member) findEvents(kind listener.EventKind) (events []listener.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

func (m *member) waitForEvent(kind listener.EventKind) listener.Event {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, string(kind), func() bool { return len(m.findEvents(kind)) > 0 })
	return m.findEvents(kind)[0]
}

func (m *member) waitForAssignment(n int) []listener.TopicPartition {
	m.t.Helper()
	var owned []listener.TopicPartition
	kafkatest.WaitUntil(m.t, fmt.Sprint(n, " partitions"), func() bool {
		owned = consumer.Assignment(m.Container)
		return len(owned) == n
	})
	return owned
}

func (m *member) waitForProblem(cause listener.Cause) (found listener.Problem) {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, string(cause), func() bool {
		for _, found = range m.Status().Problems {
			if found.Cause == cause {
				return true
			}
		}
		return false
	})
	return found
}

func (m *member) waitUntilHealthy() {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, "no problems", func() bool { return len(m.Status().Problems) == 0 })
}

// fillPartition writes the values "0" to "n-1" to one partition, keyed by key if it is not nil.
func (f *fixture) fillPartition(topic string, partition int32, n int, key func(int) string) {
	f.t.Helper()
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Value: []byte(strconv.Itoa(i))}
		if key != nil {
			records[i].Key = []byte(key(i))
		}
	}
	f.Produce(records...)
}

// blockMatching returns a handler that never finishes the records that match.
func blockMatching(match func(*listener.Raw) bool) handler {
	return func(ctx context.Context, rec *listener.Raw) error {
		if match(rec) {
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	}
}

func collectOffsets(records []listener.Raw) []int64 {
	var all []int64
	for _, rec := range records {
		all = append(all, rec.Offset)
	}
	return all
}

func collectValues(records []listener.Raw) []string {
	var all []string
	for _, rec := range records {
		all = append(all, string(rec.Value))
	}
	return all
}

func sortValues[T int64 | string](s []T) []T { return slices.Sorted(slices.Values(s)) }

func assertEqual[T comparable](t *testing.T, description string, actual []T, expected ...T) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Fatalf("%s: actual %v, expected %v", description, actual, expected)
	}
}

// assertHandledOnce checks that members handled n different records, none twice.
func assertHandledOnce(t *testing.T, n int, members ...*member) {
	t.Helper()
	seen := map[string]bool{}
	for _, m := range members {
		for _, rec := range m.handledRecords() {
			if seen[rec.String()] {
				t.Fatalf("%v was handled twice", &rec)
			}
			seen[rec.String()] = true
		}
	}
	if len(seen) != n {
		t.Fatalf("%d records were handled, expected %d", len(seen), n)
	}
}
