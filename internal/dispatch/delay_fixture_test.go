package dispatch_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/staging"
	"github.com/hark-go/hark/listener"
)

type textRecord = listener.Record[string]

// writeLatency is how long the fixture takes to confirm an entry.
const writeLatency = 2 * time.Millisecond

// delayFixture is an in-memory source, delay queue and publisher for one container,
// in a synctest bubble. mu guards the fields after it.
type delayFixture struct {
	*listener.Container
	t         *testing.T
	info      source.Info
	sink      source.Sink
	delaySink source.DelaySink
	stop      func() error

	mu          sync.Mutex
	nextOffset  int64
	settled     []string               // "value:outcome", in the order of the source's settlements
	outcomes    map[string]ack.Outcome // in the source, by value
	entries     map[entryID]*source.DelayEntry
	writtenLog  []source.DelayEntry
	writeErr    error
	writeDelay  time.Duration // beyond writeLatency
	deadLetters []record.Message
}

type entryID struct {
	offset     int64
	generation uint64
}

func startFixture(t *testing.T, kind string, order listener.Order, h listener.Handler, opts ...listener.Option) *delayFixture {
	t.Helper()
	f := &delayFixture{
		t: t, info: source.Info{Kind: kind, Group: "g", Topics: []string{"t"}, Order: order},
		outcomes: map[string]ack.Outcome{}, entries: map[entryID]*source.DelayEntry{},
	}
	var err error
	f.Container, err = listener.New(source.Wiring{
		Source: fixtureSource{f}, DelayQueue: fixtureQueue{delayFixture: f}, Publisher: fixturePublisher{f}, Logger: zap.NewNop(),
	}, h, opts...)
	if err != nil {
		t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- f.Run(t.Context()) }()
	f.stop = sync.OnceValue(func() error {
		f.Stop()
		return <-result
	})
	t.Cleanup(func() {
		_ = f.stop()
		time.Sleep(time.Hour) // for abandoned handlers
	})
	synctest.Wait()
	return f
}

func advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// newChunk returns records of values, which are unique. A value's first letter is its key.
func (f *delayFixture) newChunk(values ...string) *source.Chunk {
	f.mu.Lock()
	defer f.mu.Unlock()
	chunk := &source.Chunk{TopicID: [16]byte{7}, Window: 2000}
	for _, value := range values {
		chunk.Records = append(chunk.Records, record.Raw{Topic: "t", Offset: f.nextOffset, Key: []byte(value[:1]), Value: []byte(value), DeliveryCount: 1})
		f.nextOffset++
	}
	chunk.Claim = sourceClaim{f, chunk.Records}
	if f.info.Kind == "share" {
		chunk.DeliveryLimit = 5
	}
	return chunk
}

func (f *delayFixture) deliverValues(values ...string) {
	f.sink.Deliver(f.newChunk(values...))
	synctest.Wait()
}

func generateValues(prefix string, count int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprint(prefix, i))
	}
	return values
}

// readLocked returns the result of read, which may use the fields that f.mu guards.
func readLocked[T any](f *delayFixture, read func() T) T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return read()
}

func (f *delayFixture) getOutcome(value string) ack.Outcome {
	return readLocked(f, func() ack.Outcome { return f.outcomes[value] })
}

func (f *delayFixture) countEntries() int { return readLocked(f, func() int { return len(f.entries) }) }

func (f *delayFixture) listWritten() []source.DelayEntry {
	return readLocked(f, func() []source.DelayEntry { return slices.Clone(f.writtenLog) })
}

func (f *delayFixture) listSettled() string {
	return readLocked(f, func() string { return fmt.Sprint(f.settled) })
}

func (f *delayFixture) listDeadLetters() string {
	return readLocked(f, func() string {
		var values []string
		for _, m := range f.deadLetters {
			values = append(values, string(m.Value))
		}
		return fmt.Sprint(values)
	})
}

func (f *delayFixture) setWriteError(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writeErr = err
}

func (f *delayFixture) setWriteDelay(delay time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writeDelay = delay
}

func assertEqual[T comparable](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: %v, expected %v", description, actual, expected)
	}
}

// callLog collects what concurrent handlers report. mu guards calls.
type callLog struct {
	mu    sync.Mutex
	calls []string
}

func (l *callLog) addCall(parts ...any) (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, fmt.Sprint(parts...))
	return len(l.calls)
}

func (l *callLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fmt.Sprint(l.calls)
}

type idleFeed struct{}

func (idleFeed) Wake()                       {}
func (idleFeed) Stop(context.Context)        {}
func (idleFeed) Close(context.Context) error { return nil }

type fixtureSource struct{ f *delayFixture }

func (s fixtureSource) Info() source.Info { return s.f.info }

func (s fixtureSource) Open(_ context.Context, sink source.Sink) (source.Feed, error) {
	s.f.sink = sink
	return idleFeed{}, nil
}

type sourceClaim struct {
	*delayFixture
	records []record.Raw
}

func (sourceClaim) Confirm(context.Context, int) error { return nil }

func (c sourceClaim) Settle(from, to int, outcome ack.Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.records[from:to] {
		if c.outcomes[string(r.Value)] != 0 {
			c.t.Errorf("%s was settled twice in its source", r.Value)
		}
		c.outcomes[string(r.Value)] = outcome
		c.settled = append(c.settled, fmt.Sprintf("%s:%v", r.Value, outcome))
	}
}

// fixtureQueue delivers each entry once it is due, and the sink has demand and is not stopped.
type fixtureQueue struct {
	*delayFixture
	idleFeed
}

func (q fixtureQueue) Open(sink source.DelaySink) source.DelayFeed {
	q.delaySink = sink
	return q
}

func (fixtureQueue) Stop(context.Context)                {}
func (fixtureQueue) Status() source.DelayStatus          { return source.DelayStatus{} }
func (fixtureQueue) ListWatchedTopics([]string) []string { return nil }
func (fixtureQueue) ObserveWatchedTopics([]string)       {}

func (q fixtureQueue) storeEntry(entry *source.DelayEntry) error {
	time.Sleep(writeLatency + readLocked(q.delayFixture, func() time.Duration { return q.writeDelay }))
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.writeErr == nil {
		q.entries[entryID{entry.Record.Offset, entry.Generation}], q.writtenLog = entry, append(q.writtenLog, *entry)
	}
	return q.writeErr
}

func (q fixtureQueue) Put(entry *source.DelayEntry, done func(error)) {
	go func() {
		err := q.storeEntry(entry)
		done(err)
		if err == nil {
			q.deliverWhenDue(entry)
		}
	}()
}

func (q fixtureQueue) Lease(entry *source.DelayEntry, done func(source.Claim, error)) {
	go func() { done(entryClaim{q, entry}, q.storeEntry(entry)) }()
}

func (q fixtureQueue) deliverWhenDue(entry *source.DelayEntry) {
	for wait := time.Until(entry.Due); ; wait = 100 * time.Millisecond {
		select {
		case <-q.t.Context().Done():
			return
		case <-time.After(wait):
		}
		if q.delaySink.Demand() > 0 {
			break
		}
	}
	q.delaySink.Deliver(&source.Chunk{
		Records: []record.Raw{entry.Record}, Claim: entryClaim{q, entry},
		Queue: &source.QueueChunk{Partition: record.TopicPartition{Topic: "queue"}, States: []source.DelayState{entry.DelayState}},
	})
}

type entryClaim struct {
	queue fixtureQueue
	entry *source.DelayEntry
}

func (entryClaim) Confirm(context.Context, int) error { return nil }

func (c entryClaim) Settle(_, _ int, outcome ack.Outcome) {
	if outcome == ack.Release {
		go c.queue.deliverWhenDue(c.entry)
		return
	}
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	delete(c.queue.entries, entryID{c.entry.Record.Offset, c.entry.Generation})
}

type fixturePublisher struct{ f *delayFixture }

func (fixturePublisher) Close()  {}
func (fixturePublisher) Reopen() {}

func (fixturePublisher) Ensure(context.Context, source.TopicSpec) (source.TopicInfo, error) {
	return source.TopicInfo{}, nil
}

func (p fixturePublisher) Publish(_ context.Context, m record.Message) error {
	staging.CloneContent(&m)
	p.f.mu.Lock()
	defer p.f.mu.Unlock()
	p.f.deadLetters = append(p.f.deadLetters, m)
	return nil
}

func (p fixturePublisher) Enqueue(ctx context.Context, m record.Message, observer source.WriteObserver) error {
	go observer.Complete(p.Publish(ctx, m))
	return nil
}
