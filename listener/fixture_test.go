package listener_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/staging"
	"github.com/hark-go/hark/listener"
)

type textRecord = listener.Record[string]

// memoryFixture is an in-memory source, publisher and observer for one
// container. mu guards the fields after it.
type memoryFixture struct {
	*listener.Container
	t             testing.TB
	info          source.Info
	deliveryLimit int // the DeliveryLimit of its chunks
	sink          source.Sink
	logs          *observer.ObservedLogs
	waitForRun    func() error

	mu          sync.Mutex
	nextOffsets map[int32]int64
	outcomes    map[string]ack.Outcome // by value
	written     []listener.Message
	publishHook func(listener.Message) error
	events      []listener.Event
}

func newConsumerFixture(t testing.TB, order listener.Order) *memoryFixture {
	return &memoryFixture{
		t: t, info: source.Info{Kind: "consumer", Group: "g", Topics: []string{"t"}, Order: order},
		nextOffsets: map[int32]int64{}, outcomes: map[string]ack.Outcome{},
	}
}

func newShareFixture(t testing.TB) *memoryFixture {
	s := newConsumerFixture(t, listener.Unordered)
	s.info.Kind, s.deliveryLimit = "share", 5
	return s
}

// startContainer starts the container. It must be called in a synctest bubble.
func (s *memoryFixture) startContainer(h listener.Handler, opts ...listener.Option) *memoryFixture {
	s.t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	s.logs = logs
	var err error
	s.Container, err = listener.New(source.Wiring{Source: s, Publisher: memoryPublisher{s}, Logger: zap.New(core)}, h,
		append(opts, listener.OnEvent(func(e listener.Event) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.events = append(s.events, e)
		}))...)
	if err != nil {
		s.t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- s.Run(s.t.Context()) }()
	s.waitForRun = sync.OnceValue(func() error { return <-result })
	s.t.Cleanup(func() {
		_ = s.waitForRun()
		time.Sleep(time.Hour) // for abandoned handlers that are still sleeping
	})
	synctest.Wait()
	return s
}

func (s *memoryFixture) Info() source.Info { return s.info }

func (s *memoryFixture) Open(_ context.Context, sink source.Sink) (source.Feed, error) {
	s.sink = sink
	return memoryFeed{}, nil
}

type memoryFeed struct{}

func (memoryFeed) Wake()                       {}
func (memoryFeed) Stop(context.Context)        {}
func (memoryFeed) Close(context.Context) error { return nil }

type memoryClaim struct {
	*memoryFixture
	records []listener.Raw
}

func (c memoryClaim) Settle(from, to int, outcome ack.Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.records[from:to] {
		if before, twice := c.outcomes[string(r.Value)]; twice {
			c.t.Errorf("%s was settled with %v and then with %v", r.Value, before, outcome)
		}
		c.outcomes[string(r.Value)] = outcome
	}
}

func (memoryClaim) Confirm(context.Context, int) error { return nil }

type memoryPublisher struct{ s *memoryFixture }

func (memoryPublisher) Ensure(context.Context, source.TopicSpec) (source.TopicInfo, error) {
	return source.TopicInfo{}, nil
}
func (memoryPublisher) Close()  {}
func (memoryPublisher) Reopen() {}

func (p memoryPublisher) Enqueue(ctx context.Context, m listener.Message, observer source.WriteObserver) error {
	observer.Complete(p.Publish(ctx, m))
	return nil
}

func (p memoryPublisher) Publish(_ context.Context, m listener.Message) error {
	staging.CloneContent(&m)
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	if p.s.publishHook != nil {
		if err := p.s.publishHook(m); err != nil {
			return err
		}
	}
	p.s.written = append(p.s.written, m)
	return nil
}

func (s *memoryFixture) setPublishHook(f func(listener.Message) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publishHook = f
}

// newChunk makes records of these values, which must be unique. A value's first
// letter is its key.
func (s *memoryFixture) newChunk(partition int32, values ...string) *source.Chunk {
	s.mu.Lock()
	defer s.mu.Unlock()
	records := make([]listener.Raw, len(values))
	for i, v := range values {
		records[i] = listener.Raw{Topic: "t", Partition: partition, Offset: s.nextOffsets[partition], Key: []byte(v[:1]), Value: []byte(v), DeliveryCount: 1}
		s.nextOffsets[partition]++
	}
	return &source.Chunk{Records: records, Claim: memoryClaim{s, records}, DeliveryLimit: s.deliveryLimit}
}

// deliverRecords delivers values to partition 0, and waits until every goroutine is blocked.
func (s *memoryFixture) deliverRecords(values ...string) *source.Chunk {
	c := s.newChunk(0, values...)
	s.sink.Deliver(c)
	synctest.Wait()
	return c
}

func advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *memoryFixture) outcomeOf(value string) ack.Outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.outcomes[value]
}

func (s *memoryFixture) assertOutcome(expected ack.Outcome, values ...string) {
	s.t.Helper()
	for _, v := range values {
		if actual := s.outcomeOf(v); actual != expected {
			s.t.Errorf("%s: %v, expected %v", v, actual, expected)
		}
	}
}

func (s *memoryFixture) deadLetters() []listener.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.written)
}

func (s *memoryFixture) assertDeadLetters(values ...string) {
	s.t.Helper()
	var actual []string
	for _, m := range s.deadLetters() {
		actual = append(actual, string(m.Value))
	}
	slices.Sort(actual)
	if !slices.Equal(actual, values) {
		s.t.Errorf("dead letters %q, expected %q", actual, values)
	}
}

func (s *memoryFixture) eventsOfKind(kind listener.EventKind) []listener.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.events), func(e listener.Event) bool { return e.Kind != kind })
}

func (s *memoryFixture) hasProblem(cause listener.Cause) bool {
	return slices.ContainsFunc(s.Status().Problems, func(p listener.Problem) bool { return p.Cause == cause })
}

var partition0 = listener.TopicPartition{Topic: "t"}

func generateValues(prefix string, n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf("%s%04d", prefix, i)
	}
	return values
}

// recorder collects values from concurrent handlers, in order. mu guards values.
type recorder struct {
	mu     sync.Mutex
	values []string
}

func (l *recorder) add(v string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.values = append(l.values, v)
}

func (l *recorder) snapshot() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.values)
}

func assertEqual[T comparable](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: %v, expected %v", description, actual, expected)
	}
}

func runWithFakeClock(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}
