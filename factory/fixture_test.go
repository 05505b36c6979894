package factory_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
	"github.com/hark-go/hark/share"
)

// fixture is a topic of one partition, and a group of groupType that reads it.
type fixture struct {
	*kafkatest.Cluster
	t            *testing.T
	groupType    string
	cluster      factory.Config
	topic, group string
	order        listener.Order
}

func newFixture(t *testing.T, groupType string) *fixture {
	c := kafkatest.New(t)
	return &fixture{
		Cluster: c, t: t, groupType: groupType, topic: c.NewTopic(1), group: c.NewGroup(),
		cluster: factory.Config{Brokers: c.Brokers, Logger: zap.NewNop()},
	}
}

func runOnEachGroupType(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, groupType := range []string{"share", "consumer"} {
		t.Run(groupType, func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t, groupType))
		})
	}
}

func (s *fixture) buildContainer(h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
	if s.groupType == "share" {
		return factory.NewShare(s.cluster).Container(share.Config{Group: s.group, Topics: []string{s.topic}}, h, opts...)
	}
	return factory.NewConsumer(s.cluster).Container(consumer.Config{
		Group: s.group, Topics: []string{s.topic}, Order: s.order, CommitInterval: 20 * time.Millisecond,
	}, h, opts...)
}

// startWatchedListener runs a listener until the test ends.
func (s *fixture) startWatchedListener(h listener.Handler, opts ...listener.Option) listenertest.Listener {
	s.t.Helper()
	w := listenertest.NewWatcher(s.t)
	c, err := s.buildContainer(h, listener.Backoff(time.Millisecond, 20*time.Millisecond), listener.Options(opts...), w.Option())
	if err != nil {
		s.t.Fatal(err)
	}
	s.runInBackground(c.Run)
	return listenertest.Listener{Watcher: w, Container: c}
}

func (s *fixture) runInBackground(run func(context.Context) error) {
	result := make(chan error, 1)
	go func() { result <- run(s.t.Context()) }()
	s.t.Cleanup(func() {
		if err := <-result; err != nil {
			s.t.Error(err)
		}
	})
}

// sendValues writes values in one batch.
func (s *fixture) sendValues(values ...string) []listenertest.Sent {
	return s.sendRecords(kafkatest.NewRecords(s.topic, values...)...)
}

func (s *fixture) sendRecords(records ...*kgo.Record) (sent []listenertest.Sent) {
	s.t.Helper()
	for _, r := range records {
		r.Topic = s.topic
	}
	s.Produce(records...)
	for _, r := range records {
		sent = append(sent, listenertest.Sent{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset})
	}
	return sent
}

// waitUntilSettled waits until the broker holds the outcome of every record, and checks
// the values of the dead letters, which it returns.
func (s *fixture) waitUntilSettled(deadLettered ...string) []*kgo.Record {
	s.t.Helper()
	if s.groupType == "share" {
		s.WaitShareLag(s.group, s.topic, 0)
	} else {
		s.WaitCommitted(s.group, s.topic)
	}
	deadLetters := s.Read(s.topic+"-dlt", len(deadLettered))
	if actual := kafkatest.Values(deadLetters); !slices.Equal(slices.Sorted(slices.Values(actual)), slices.Sorted(slices.Values(deadLettered))) {
		s.t.Fatalf("dead letters %.40q, expected %.40q", actual, deadLettered)
	}
	return deadLetters
}

// newRecord returns a record with headers, given as alternating keys and values.
func newRecord(value string, headers ...string) *kgo.Record {
	r := &kgo.Record{Value: []byte(value)}
	for pair := range slices.Chunk(headers, 2) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: pair[0], Value: []byte(pair[1])})
	}
	return r
}

func convertHeaders(r *kgo.Record) (hs []listener.Header) {
	for _, h := range r.Headers {
		hs = append(hs, h)
	}
	return hs
}

func findHeader(r *kgo.Record, key string) string {
	value, _ := (&listener.Raw{Headers: convertHeaders(r)}).Header(key)
	return string(value)
}

// recorder collects values from concurrent handlers. mu guards values.
type recorder[T comparable] struct {
	mu     sync.Mutex
	values []T
}

// add appends v, and returns its number of occurrences.
func (n *recorder[T]) add(v T) (count int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.values = append(n.values, v)
	for _, other := range n.values {
		if other == v {
			count++
		}
	}
	return count
}

func (n *recorder[T]) snapshot() []T {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.values)
}

func assertSameItems(t *testing.T, actual []string, expected ...string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(actual)), slices.Sorted(slices.Values(expected))) {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
}

type textRecord = listener.Record[string]

func newTextHandler(f func(r *textRecord) error) listener.Func[string] {
	return func(_ context.Context, r *textRecord) error { return f(r) }
}

var acceptText = newTextHandler(func(*textRecord) error { return nil })
