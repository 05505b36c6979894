package listenertest

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// Broker is an embedded Kafka broker that lives as long as a test. Its methods
// fail the test instead of returning errors, so call them from its goroutine.
type Broker struct {
	// Cluster connects to the broker, and sends warnings to the test's log.
	Cluster factory.Config

	t      testing.TB
	client *kgo.Client
}

// NewBroker starts a broker on loopback.
func NewBroker(t testing.TB) *Broker {
	t.Helper()
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.BrokerConfigs(map[string]string{
		"group.consumer.heartbeat.interval.ms": "100",
		"group.share.heartbeat.interval.ms":    "100",
	}))
	b := &Broker{t: t}
	b.requireNoError(err)
	t.Cleanup(fake.Close)
	registerBroker(t, fake.ListenAddrs()[0])
	b.Cluster = factory.Config{Brokers: fake.ListenAddrs(), Logger: newTestLogger(t)}
	b.client, err = kgo.NewClient(kgo.SeedBrokers(b.Cluster.Brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	b.requireNoError(err)
	t.Cleanup(b.client.Close)
	return b
}

// Topic creates a topic, unless it exists. The other methods create the topics
// that they are given, with one partition.
func (b *Broker) Topic(name string, partitions int32) {
	b.t.Helper()
	if _, err := kadm.NewClient(b.client).CreateTopic(b.t.Context(), partitions, 1, nil, name); !errors.Is(err, kerr.TopicAlreadyExists) {
		b.requireNoError(err)
	}
}

// Send writes m to a topic: to partition 0, unless m names another.
func (b *Broker) Send(topic string, m listener.Message) Sent {
	b.t.Helper()
	b.Topic(topic, 1)
	r := &kgo.Record{Topic: topic, Key: m.Key, Value: m.Value}
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, h)
	}
	if m.Partition != nil {
		r.Partition = *m.Partition
	}
	ctx, cancel := context.WithTimeout(b.t.Context(), waitTimeout)
	defer cancel()
	b.requireNoError(b.client.ProduceSync(ctx, r).FirstErr())
	return Sent{topic, r.Partition, r.Offset}
}

// Read waits for the first n records of a topic, such as a dead-letter topic.
func (b *Broker) Read(topic string, n int) []listener.Message {
	b.t.Helper()
	b.Topic(topic, 1)
	reader, err := kgo.NewClient(kgo.SeedBrokers(b.Cluster.Brokers...), kgo.ConsumeTopics(topic))
	b.requireNoError(err)
	defer reader.Close()
	ctx, cancel := context.WithTimeout(b.t.Context(), waitTimeout)
	defer cancel()
	var ms []listener.Message
	for len(ms) < n {
		fetches := reader.PollRecords(ctx, n-len(ms))
		if err := fetches.Err(); err != nil {
			b.t.Fatalf("topic %q has %d of %d records: %v", topic, len(ms), n, err)
		}
		for r := range fetches.RecordsAll() {
			m := listener.Message{Topic: topic, Partition: &r.Partition, Key: r.Key, Value: r.Value}
			for _, h := range r.Headers {
				m.Headers = append(m.Headers, h)
			}
			ms = append(ms, m)
		}
	}
	return ms
}

// Listener is a running container and the [Watcher] of its records.
type Listener struct {
	*Watcher
	Container *listener.Container
}

// Share runs a share-group listener until the test ends.
func (b *Broker) Share(cfg share.Config, h listener.Handler, opts ...listener.Option) *Listener {
	b.t.Helper()
	w := NewWatcher(b.t)
	c, err := factory.NewShare(b.Cluster).Container(cfg, h, withWatcher(w, opts))
	return b.startListener(w, c, err)
}

// Consumer runs a consumer-group listener until the test ends.
func (b *Broker) Consumer(cfg consumer.Config, h listener.Handler, opts ...listener.Option) *Listener {
	b.t.Helper()
	w := NewWatcher(b.t)
	c, err := factory.NewConsumer(b.Cluster).Container(cfg, h, withWatcher(w, opts))
	return b.startListener(w, c, err)
}

// Register runs the listeners of a tagged struct until the test ends.
func (b *Broker) Register(listeners any, settings ...factory.Setting) (*factory.Registry, *Watcher) {
	b.t.Helper()
	w := NewWatcher(b.t)
	settings = append([]factory.Setting{factory.Options(minimalBackoff)}, settings...)
	r, err := factory.Register(b.Cluster, listeners, append(settings, factory.Options(w.Option()))...)
	b.requireNoError(err)
	b.runUntilCleanup(r.Run, r.Containers()...)
	return r, w
}

func (b *Broker) startListener(w *Watcher, c *listener.Container, err error) *Listener {
	b.t.Helper()
	b.requireNoError(err)
	b.runUntilCleanup(c.Run, c)
	return &Listener{w, c}
}

func (b *Broker) runUntilCleanup(run func(context.Context) error, containers ...*listener.Container) {
	b.t.Helper()
	for _, c := range containers {
		for _, topic := range c.Source().Info().Topics {
			b.Topic(topic, 1)
		}
	}
	result := make(chan error, 1)
	go func() { result <- run(newCapturingContext(b.t)) }()
	b.t.Cleanup(func() {
		if err := <-result; err != nil {
			b.t.Error(err)
		}
	})
}

func (b *Broker) requireNoError(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}
