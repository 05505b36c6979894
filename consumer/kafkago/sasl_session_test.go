package kafkago_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// countingMechanism counts authentications.
type countingMechanism struct {
	sasl.Mechanism
	count atomic.Int32
}

func (m *countingMechanism) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	m.count.Add(1)
	return m.Mechanism.Start(ctx)
}

func newCountingMechanism(t *testing.T, user, password string) *countingMechanism {
	mechanism, err := scram.Mechanism(scram.SHA256, user, password)
	if err != nil {
		t.Fatal(err)
	}
	return &countingMechanism{Mechanism: mechanism}
}

// assertRequestsSucceedFor sends requests, with no retries, for duration.
func assertRequestsSucceedFor(t *testing.T, e kafkago.Engine, brokers []string, duration time.Duration) {
	conn, err := e.InternalDriver().Connect(t.Context(), engine.Cluster{Options: []kgo.Opt{kgo.SeedBrokers(brokers...)}}, engine.Group{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	endTime := time.Now().Add(duration)
	kafkatest.WaitUntil(t, "the sessions' lifetime to pass", func() bool {
		req := kmsg.NewPtrMetadataRequest()
		req.Topics = []kmsg.MetadataRequestTopic{}
		if _, err := conn.Request(t.Context(), engine.AnyBroker, req); err != nil {
			t.Fatalf("Metadata request: %v", err)
		}
		return time.Now().After(endTime)
	})
}

func TestReauthenticatesOnOpenConnections(t *testing.T) {
	t.Parallel()
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "ann", "secret"),
		kfake.BrokerConfigs(map[string]string{"connections.max.reauth.ms": "1500"}))
	if err != nil {
		t.Fatal(err)
	}
	defer fake.Close()
	mechanism := newCountingMechanism(t, "ann", "secret")
	var dialCount atomic.Int32
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		dialCount.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	assertRequestsSucceedFor(t, kafkago.Engine{Transport: &kafka.Transport{Dial: dial, SASL: mechanism}}, fake.ListenAddrs(), 2*time.Second)
	if mechanism.count.Load() <= dialCount.Load() {
		t.Errorf("%d authentications on %d connections, expected more", mechanism.count.Load(), dialCount.Load())
	}
}

func TestSessionExpiryFailsNoRequest(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	transport := &kafka.Transport{TLS: c.TLS, SASL: newCountingMechanism(t, c.User, c.Password)}
	assertRequestsSucceedFor(t, kafkago.Engine{Transport: transport}, c.SecureBrokers, 5*c.SessionLifetime()/2)
}

func TestSessionExpiryDoesNotInterruptListener(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	lifetime, topic, group := c.SessionLifetime(), c.NewTopic(2), c.NewGroup()
	var handledCount atomic.Int64
	container, err := factory.NewConsumer(factory.Config{Brokers: c.SecureBrokers, TLS: c.TLS, SASL: factory.SASLScram256(c.User, c.Password)}).Container(
		consumer.Config{Group: group, Topics: []string{topic}, Engine: kafkago.Engine{}, CommitInterval: 50 * time.Millisecond},
		listener.Func[[]byte](func(context.Context, *listener.Raw) error {
			handledCount.Add(1)
			return nil
		}))
	if err != nil {
		t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- container.Run(t.Context()) }()
	var producedCount int64
	for endTime := time.Now().Add(5 * lifetime / 2); time.Now().Before(endTime); producedCount += 2 {
		c.FillTopic(topic, 2)
		c.WaitCommitted(group, topic)
	}
	totals := container.Status().Totals
	container.Stop()
	if err := kafkatest.ReceiveValue(t, "Run to return", result); err != nil {
		t.Fatal(err)
	}
	if totals.Rebalances != 1 || totals.CommitErrors != 0 || handledCount.Load() != producedCount {
		t.Errorf("%d joins, %d commit errors and %d records, expected 1, 0 and %d", totals.Rebalances, totals.CommitErrors, handledCount.Load(), producedCount)
	}
}
