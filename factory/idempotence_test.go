package factory_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

var producerEngines = map[string]consumer.Engine{"franz-go": engine.Franz{}, "kafka-go": kafkago.Engine{}}

// runOnEachProducer gives test a publisher of each engine, behind a network that it can break.
func runOnEachProducer(t *testing.T, test func(*testing.T, *kafkatest.Cluster, *kafkatest.Network, source.Publisher)) {
	t.Parallel()
	for name, e := range producerEngines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, network := kafkatest.New(t), kafkatest.NewNetwork(t)
			p := e.InternalDriver().Publisher(engine.Cluster{Options: []kgo.Opt{kgo.SeedBrokers(c.Brokers...), kgo.Dialer(network.Dial)}})
			t.Cleanup(p.Close)
			test(t, c, network, p)
		})
	}
}

func publishValues(t *testing.T, p source.Publisher, topic string, values ...string) {
	t.Helper()
	for _, value := range values {
		if err := p.Publish(t.Context(), listener.Message{Topic: topic, Key: []byte("key"), Value: []byte(value)}); err != nil {
			t.Fatal(err)
		}
	}
}

func assertTopicValues(t *testing.T, c *kafkatest.Cluster, topic string, expected ...string) {
	t.Helper()
	if actual := kafkatest.Values(c.Read(topic, len(expected))); !slices.Equal(actual, expected) {
		t.Errorf("the topic holds %.12q, expected %.12q", actual, expected)
	}
}

func formatSequence(count int) (values []string) {
	for i := range count {
		values = append(values, strconv.Itoa(i))
	}
	return values
}

func TestLateProduceRequestIsNotWrittenAgain(t *testing.T) {
	runOnEachProducer(t, func(t *testing.T, c *kafkatest.Cluster, network *kafkatest.Network, p source.Publisher) {
		topic, values := c.NewTopic(1), formatSequence(20)
		for half := range slices.Chunk(values, 10) { // the first request of a producer, then a later one
			delivered := network.DeliverProduceLate(500 * time.Millisecond)
			publishValues(t, p, topic, half...)
			kafkatest.ReceiveValue(t, "the late request", delivered)
		}
		assertTopicValues(t, c, topic, values...)
	})
}

func TestSenderAndReplyKeepOrderAfterALateProduceRequest(t *testing.T) {
	t.Parallel()
	for name, e := range producerEngines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, network, values := newFixture(t, "consumer"), kafkatest.NewNetwork(t), formatSequence(20)
			replies := s.NewTopic(1)
			s.cluster.Options = []kgo.Opt{kgo.Dialer(network.Dial)}

			sender, delivered := newSender(s, listener.Output[string]{}), network.DeliverProduceLate(500*time.Millisecond)
			for _, value := range values {
				s.requireNoError(sender.Send(t.Context(), value, listener.WithKey([]byte("key"))))
			}
			kafkatest.ReceiveValue(t, "the sender's late request", delivered)
			assertTopicValues(t, s.Cluster, s.topic, values...)

			delivered = network.DeliverProduceLate(500 * time.Millisecond)
			container, err := factory.NewConsumer(s.cluster).Container(consumer.Config{Group: s.group, Topics: []string{s.topic}, Engine: e},
				listener.Reply[string, string]{Handle: replyInUpperCase, To: listener.Output[string]{Topic: replies}})
			s.requireNoError(err)
			s.runInBackground(container.Run)
			kafkatest.ReceiveValue(t, "the reply's late request", delivered)
			s.WaitCommitted(s.group, s.topic)
			assertTopicValues(t, s.Cluster, replies, values...)
		})
	}
}

func TestMessageWithUnknownOutcomePrecedesLaterMessages(t *testing.T) {
	runOnEachProducer(t, func(t *testing.T, c *kafkatest.Cluster, network *kafkatest.Network, p source.Publisher) {
		topic := c.NewTopic(1, "max.message.bytes=3000000")
		large := string(bytes.Repeat([]byte("L"), 2<<20)) // too large for a batch, so it has another producer ID
		publishValues(t, p, topic, "first", large)

		network.BlackHole()
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		buffer := []byte("abandoned")
		err := p.Publish(ctx, listener.Message{Topic: topic, Key: []byte("key"), Value: buffer})
		if !errors.Is(err, listener.ErrOutcomeUnknown) || !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a write whose context ended returned %v", err)
		}
		copy(buffer, "overwrite")
		network.CloseConnections()
		network.Restore()

		publishValues(t, p, topic, large, "last")
		assertTopicValues(t, c, topic, "first", large, "abandoned", large, "last")
	})
}

func TestCancelledContextWritesNothing(t *testing.T) {
	runOnEachProducer(t, func(t *testing.T, c *kafkatest.Cluster, _ *kafkatest.Network, p source.Publisher) {
		topic := c.NewTopic(1)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := p.Publish(ctx, listener.Message{Topic: topic}); !errors.Is(err, context.Canceled) || errors.Is(err, listener.ErrOutcomeUnknown) {
			t.Errorf("Publish returned %v", err)
		}
		publishValues(t, p, topic, "only")
		assertTopicValues(t, c, topic, "only")
	})
}

func TestBothProducersCompress(t *testing.T) {
	runOnEachProducer(t, func(t *testing.T, c *kafkatest.Cluster, _ *kafkatest.Network, p source.Publisher) {
		topic := c.NewTopic(1)
		publishValues(t, p, topic, string(make([]byte, 100_000)), string(make([]byte, 5<<20)))
		for _, r := range c.Read(topic, 2) {
			if r.Attrs.CompressionType() == 0 {
				t.Errorf("the record of %d bytes is not compressed", len(r.Value))
			}
		}
	})
}

func TestBothProducersFollowARecreatedTopic(t *testing.T) {
	runOnEachProducer(t, func(t *testing.T, c *kafkatest.Cluster, _ *kafkatest.Network, p source.Publisher) {
		topic := c.NewTopic(1)
		for _, value := range formatSequence(3) {
			publishValues(t, p, topic, value)
			assertTopicValues(t, c, topic, value)
			c.DeleteTopic(topic)
			c.CreateTopic(topic, 1)
		}
	})
}

func TestSendAfterCloseFailsWithoutConnecting(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	sender := newSender(s, listener.Output[string]{})
	s.requireNoError(sender.Send(t.Context(), "before"))
	sender.Close()
	if err := sender.Send(t.Context(), "after"); !errors.Is(err, listener.ErrClosed) {
		t.Errorf("Send after Close returned %v", err)
	}
	assertTopicValues(t, s.Cluster, s.topic, "before")
}

func TestSenderRecoversOnceWriteIsGranted(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	user, password := c.NewUser()
	topic := c.NewTopic(1)
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, topic, kmsg.ACLOperationDescribe) // not enough for a producer ID
	sender, err := factory.NewSender(factory.Config{Brokers: c.SecureBrokers, TLS: c.TLS, SASL: factory.SASLScram512(user, password), Logger: zap.NewNop()},
		listener.Output[string]{Topic: topic})
	if err != nil {
		t.Fatal(err)
	}
	defer sender.Close()
	if err := sender.Send(t.Context(), "denied"); !errors.Is(err, listener.ErrAuthorization) {
		t.Fatalf("Send without the Write permission returned %v", err)
	}
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, topic, kmsg.ACLOperationWrite)
	if err := sender.Send(t.Context(), "allowed"); err != nil {
		t.Fatal(err)
	}
	assertTopicValues(t, c.Cluster, topic, "allowed")
}

func TestThrottleTimeDoesNotCountAsDeliveryTime(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewReal(t)
	topic, clientID := c.NewTopic(1), c.Name()
	c.SetClientQuota(clientID, "producer_byte_rate", 10_000)
	p := engine.Franz{}.Publisher(engine.Cluster{Options: []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...), kgo.ClientID(clientID), kgo.RecordDeliveryTimeout(time.Second)}})
	defer p.Close()
	value := make([]byte, 180_000) // about 8 s past the quota's window
	rand.Read(value)
	publishValues(t, p, topic, string(value), "delayed")
	assertTopicValues(t, c, topic, string(value), "delayed")
}

func TestCloseEndsConcurrentWrites(t *testing.T) {
	runOnEachProducer(t, func(t *testing.T, c *kafkatest.Cluster, _ *kafkatest.Network, p source.Publisher) {
		topic := c.NewTopic(4)
		for range 10 {
			written, results := make(chan struct{}, 1), make(chan error)
			const writerCount = 8
			for range writerCount {
				go func() {
					for {
						if err := p.Publish(t.Context(), listener.Message{Topic: topic}); err != nil {
							results <- err
							return
						}
						select {
						case written <- struct{}{}:
						default:
						}
					}
				}()
			}
			kafkatest.ReceiveValue(t, "a write", written)
			p.Close()
			for range writerCount {
				if err := kafkatest.ReceiveValue(t, "a writer's error", results); !errors.Is(err, listener.ErrClosed) {
					t.Errorf("Publish returned %v", err)
				}
			}
			p.Reopen()
		}
	})
}
