package share_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

func TestMain(m *testing.M) {
	if runChildProcess() {
		return
	}
	goleak.VerifyTestMain(m)
}

type record = listener.Record[string]

var shortBackoff = listener.Backoff(time.Millisecond, 5*time.Millisecond)

// fixture is a topic and a share group on a test cluster.
type fixture struct {
	*kafkatest.Cluster
	t       *testing.T
	topic   string
	cfg     share.Config
	options []kgo.Opt

	// hasNoDelayQueue leaves every record with the broker, for tests that count its deliveries.
	hasNoDelayQueue bool
}

func newFixture(t *testing.T, partitions int) *fixture {
	t.Parallel()
	return newFixtureOn(t, kafkatest.New(t), partitions)
}

func newFixtureOn(t *testing.T, c *kafkatest.Cluster, partitions int) *fixture {
	topic := c.NewTopic(partitions)
	return &fixture{Cluster: c, t: t, topic: topic, cfg: share.Config{Group: c.NewGroup(), Topics: []string{topic}}}
}

func (r *fixture) newFactory(log *zap.Logger) *factory.Share {
	return factory.NewShare(factory.Config{Brokers: r.Brokers, Logger: log, Options: r.options})
}

func (r *fixture) buildContainer(log *zap.Logger, h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
	if !r.hasNoDelayQueue {
		return r.newFactory(log).Container(r.cfg, h, opts...)
	}
	options := append([]kgo.Opt{kgo.SeedBrokers(r.Brokers...)}, r.options...)
	src, err := share.NewSource(r.cfg, options...)
	if err != nil {
		return nil, err
	}
	return listener.New(source.Wiring{Source: src, Publisher: producer.NewPublisher(log, options...), Logger: log}, h, opts...)
}

func (r *fixture) produceValues(values ...string) {
	r.Produce(kafkatest.NewRecords(r.topic, values...)...)
}

// waitForZeroLag waits until the broker reports a lag of 0 for the group.
func (r *fixture) waitForZeroLag() {
	r.t.Helper()
	r.WaitShareLag(r.cfg.Group, r.topic, 0)
}

func (r *fixture) requireRenewal() {
	if !r.CanRenew() {
		r.t.Skip("this broker cannot renew locks")
	}
}

// member is a running container. mu guards events.
type member struct {
	*listener.Container
	t           *testing.T
	logs        *observer.ObservedLogs
	waitForExit func() error

	mu     sync.Mutex
	events []listener.Event
}

func (r *fixture) runMember(h listener.Handler, opts ...listener.Option) *member {
	r.t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	m := &member{t: r.t, logs: logs}
	var err error
	m.Container, err = r.buildContainer(zap.New(core), h, append(opts, listener.OnEvent(func(e listener.Event) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.events = append(m.events, e)
	}))...)
	if err != nil {
		r.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- m.Run(ctx) }()
	m.waitForExit = sync.OnceValue(func() error { return <-result })
	r.t.Cleanup(func() {
		cancel()
		err := m.waitForExit()
		if r.t.Failed() {
			r.t.Logf("Run returned %v; %+v", err, m.Status())
			for _, entry := range logs.All() {
				r.t.Log(entry.Time.Format("05.000"), entry.Message, entry.ContextMap())
			}
		}
	})
	return m
}

func (m *member) stopAndWait() {
	m.t.Helper()
	m.Stop()
	if err := m.waitForExit(); err != nil {
		m.t.Fatal(err)
	}
}

func (m *member) findEvents(kind listener.EventKind) []listener.Event {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.events), func(e listener.Event) bool { return e.Kind != kind })
}

func (m *member) waitForEvent(kind listener.EventKind) listener.Event {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, "the event "+string(kind), func() bool { return len(m.findEvents(kind)) > 0 })
	return m.findEvents(kind)[0]
}

func (m *member) waitForProblem(cause listener.Cause, present bool) {
	m.t.Helper()
	kafkatest.WaitUntil(m.t, "the problem "+string(cause)+" to be "+strconv.FormatBool(present), func() bool {
		return present == slices.ContainsFunc(m.Status().Problems, func(p listener.Problem) bool { return p.Cause == cause })
	})
}

// valueCounter counts the attempts at each value. mu guards counts.
type valueCounter struct {
	mu     sync.Mutex
	counts map[string]int
}

func (c *valueCounter) addValue(value string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[string]int{}
	}
	c.counts[value]++
	return c.counts[value]
}

func (c *valueCounter) newHandler() listener.Func[string] {
	return func(_ context.Context, r *record) error {
		c.addValue(r.Value)
		return nil
	}
}

func (c *valueCounter) countOf(value string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[value]
}

func (c *valueCounter) distinctCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.counts)
}

func (c *valueCounter) waitForCount(t *testing.T, n int) {
	t.Helper()
	kafkatest.WaitUntil(t, strconv.Itoa(n)+" values", func() bool { return c.distinctCount() >= n })
}

// assertEachOnce fails unless exactly n values were each seen once.
func (c *valueCounter) assertEachOnce(t *testing.T, n int) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.counts) != n {
		t.Errorf("%d distinct values, expected %d", len(c.counts), n)
	}
	for value, count := range c.counts {
		if count != 1 {
			t.Fatalf("value %.20q occurred %d times", value, count)
		}
	}
}

// pendingRecord is a record that an Explicit handler has left unsettled.
type pendingRecord struct {
	*record
	ack.Acknowledgment
	ctx context.Context
}

func newPendingHandler() (listener.Explicit[string], chan pendingRecord) {
	ch := make(chan pendingRecord, 1000)
	return func(ctx context.Context, r *record, a ack.Acknowledgment) error {
		ch <- pendingRecord{r, a, ctx}
		return nil
	}, ch
}

func assertNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func findHeader(r *kgo.Record, key string) string {
	for _, h := range slices.Backward(r.Headers) {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}
