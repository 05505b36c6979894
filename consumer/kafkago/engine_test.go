package kafkago_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// The conformance suite for this engine is in package consumer.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// receiveFirstMessage runs a listener until it has a message, or cannot start.
func receiveFirstMessage(t *testing.T, cluster factory.Config, config consumer.Config) (actual kafka.Message, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
	defer cancel()
	var once sync.Once
	c, err := factory.NewConsumer(cluster).Container(config, kafkago.Func(func(_ context.Context, m kafka.Message) error {
		once.Do(func() { actual = m })
		cancel()
		return nil
	}))
	if err == nil {
		err = c.Run(ctx)
	}
	return actual, err
}

// evenPartitionBalancer is a user's balancer, which omits the odd partitions.
type evenPartitionBalancer struct{}

func (evenPartitionBalancer) ProtocolName() string      { return "even" }
func (evenPartitionBalancer) UserData() ([]byte, error) { return []byte("mine"), nil }

func (evenPartitionBalancer) AssignGroups(members []kafka.GroupMember, partitions []kafka.Partition) kafka.GroupMemberAssignments {
	byTopic := map[string][]int{}
	for _, p := range partitions {
		if p.ID%2 == 0 && p.Leader.Port > 0 && string(members[0].UserData) == "mine" {
			byTopic[p.Topic] = append(byTopic[p.Topic], p.ID)
		}
	}
	return kafka.GroupMemberAssignments{members[0].ID: byTopic}
}

func TestEngineUsesDialerOrTransportAndBalancers(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(3)
	c.Produce(&kgo.Record{Topic: topic, Partition: 1})
	sent := &kgo.Record{Topic: topic, Partition: 2, Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("x")}}}
	c.Produce(sent)
	var dialCount atomic.Int32
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		dialCount.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	for _, e := range []kafkago.Engine{{Dialer: &kafka.Dialer{DialFunc: dial}}, {Transport: &kafka.Transport{Dial: dial}}} {
		e.Balancers = []kafka.GroupBalancer{evenPartitionBalancer{}}
		var assigned int
		m, err := receiveFirstMessage(t, factory.Config{Brokers: c.Brokers}, consumer.Config{Group: c.NewGroup(), Topics: []string{topic}, Engine: e,
			OnAssigned: func(_ context.Context, tps []listener.TopicPartition) { assigned = len(tps) }})
		if err != nil || dialCount.Swap(0) == 0 || assigned != 2 {
			t.Fatalf("error %v, %d partitions", err, assigned)
		}
		if m.Topic != topic || m.Partition != 2 || string(m.Key)+string(m.Value)+m.Headers[0].Key+string(m.Headers[0].Value) != "kvhx" ||
			m.Time.UnixMilli() != sent.Timestamp.UnixMilli() {
			t.Errorf("actual %+v", m)
		}
	}
}

func TestEngineUsesSASLOfFactoryOrEngine(t *testing.T) {
	t.Parallel()
	fake, err := kfake.NewCluster(kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "ann", "secret"), kfake.SeedTopics(1, "t"))
	if err != nil {
		t.Fatal(err)
	}
	defer fake.Close()
	engineConfig, err := scram.Mechanism(scram.SHA512, "ann", "secret")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		mechanism factory.SASL
		engine    kafkago.Engine
		expected  error
	}{
		"factory":        {mechanism: factory.SASLScram512("ann", "secret")},
		"factory+dialer": {mechanism: factory.SASLScram512("ann", "secret"), engine: kafkago.Engine{Dialer: &kafka.Dialer{}}},
		"engine":         {engine: kafkago.Engine{SASL: engineConfig}},
		"dialer":         {engine: kafkago.Engine{Dialer: &kafka.Dialer{SASLMechanism: engineConfig}}},
		"transport":      {engine: kafkago.Engine{Transport: &kafka.Transport{SASL: engineConfig}}},
		"wrong password": {mechanism: factory.SASLScram512("ann", "wrong"), expected: listener.ErrAuthentication},
	} {
		puller, err := factory.NewConsumer(factory.Config{Brokers: fake.ListenAddrs(), SASL: c.mechanism}).
			Consumer(t.Context(), consumer.Config{Group: name, Topics: []string{"t"}, Engine: c.engine})
		if err == nil {
			err = puller.Close(t.Context())
		}
		if !errors.Is(err, c.expected) {
			t.Errorf("%s: actual %v, expected %v", name, err, c.expected)
		}
	}
}

func TestEngineRejectsConflictingConfig(t *testing.T) {
	t.Parallel()
	mechanism := plain.Mechanism{Username: "ann", Password: "secret"}
	for expectedText, c := range map[string]struct {
		cluster  factory.Config
		engine   kafkago.Engine
		balance  consumer.Balance
		expected error
	}{
		"cooperative": {balance: consumer.Cooperative, expected: listener.ErrUnsupported},
		"server-side": {balance: consumer.ServerSide, expected: listener.ErrUnsupported},
		"Balancers":   {balance: consumer.Range, engine: kafkago.Engine{Balancers: []kafka.GroupBalancer{evenPartitionBalancer{}}}, expected: listener.ErrConfig},
		"not both":    {engine: kafkago.Engine{Dialer: &kafka.Dialer{}, Transport: &kafka.Transport{}}, expected: listener.ErrConfig},
		"TLS":         {cluster: factory.Config{TLS: &tls.Config{}}, engine: kafkago.Engine{Dialer: &kafka.Dialer{TLS: &tls.Config{}}}, expected: listener.ErrConfig},
		"SASL":        {cluster: factory.Config{SASL: factory.SASLPlain("a", "b")}, engine: kafkago.Engine{SASL: mechanism}, expected: listener.ErrConfig},
		"Options":     {cluster: factory.Config{Options: []kgo.Opt{kgo.DialTLS()}}, engine: kafkago.Engine{Dialer: &kafka.Dialer{}}, expected: listener.ErrConfig},
	} {
		c.cluster.Brokers = []string{"127.0.0.1:1"}
		_, err := factory.NewConsumer(c.cluster).Container(consumer.Config{Group: "g", Topics: []string{"t"}, Engine: c.engine, Balance: c.balance},
			kafkago.Func(func(context.Context, kafka.Message) error { return nil }))
		if !errors.Is(err, c.expected) || !strings.Contains(err.Error(), expectedText) {
			t.Errorf("actual %v, expected %q mentioning %s", err, c.expected, expectedText)
		}
	}
}

func TestFuncRunsInAShareGroup(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(1)
	c.FillTopic(topic, 1)
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
	defer cancel()
	var actual kafka.Message
	pool, err := factory.NewShare(factory.Config{Brokers: c.Brokers}).Container(share.Config{Group: c.NewGroup(), Topics: []string{topic}},
		kafkago.Func(func(_ context.Context, m kafka.Message) error {
			actual = m
			cancel()
			return nil
		}))
	if err == nil {
		err = pool.Run(ctx)
	}
	if err != nil || actual.Topic != topic || string(actual.Value) != "0" {
		t.Errorf("actual %+v, %v", actual, err)
	}
}

func TestPublisher(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	sourceTopic := c.NewTopic(3, "max.message.bytes=2000000")
	topic := sourceTopic + "-dlt"
	p := kafkago.Engine{}.InternalDriver().Publisher(engine.Cluster{Options: []kgo.Opt{kgo.SeedBrokers(c.Brokers...)}})
	defer p.Close()
	if err := p.Publish(t.Context(), listener.Message{Topic: topic}); err == nil || c.TopicExists(topic) {
		t.Fatalf("writing to a missing topic: %v", err)
	}
	if _, err := p.Ensure(t.Context(), source.TopicSpec{Name: topic, Source: sourceTopic}); err != nil {
		t.Fatal(err)
	}
	p.Close()
	p.Reopen()

	var wg sync.WaitGroup
	for size, expected := range map[int]error{0: nil, 10: nil, 1_900_000: nil, 3_000_000: listener.ErrTooLarge} {
		wg.Go(func() {
			m := listener.Message{Topic: topic, Partition: new(int32(2)), Value: make([]byte, size)}
			rand.Read(m.Value)
			if err := p.Publish(t.Context(), m); !errors.Is(err, expected) {
				t.Errorf("%d bytes: actual %v, expected %v", size, err, expected)
			}
		})
	}
	wg.Wait()
	for _, r := range c.Read(topic, 3) {
		if r.Partition != 2 || r.Key != nil || r.Value == nil {
			t.Errorf("partition %d, key %#v, null value %t", r.Partition, r.Key, r.Value == nil)
		}
	}
}
