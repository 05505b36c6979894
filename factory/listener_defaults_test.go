package factory

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

func loadClusterConfig(t *testing.T, c *kafkatest.Cluster, lines ...string) Config {
	t.Helper()
	return loadConfig(t, append(lines, "bootstrap.servers="+strings.Join(c.Brokers, ","))...)
}

// readFirstValue writes "new" to topic until a listener has handled a record, and returns that record's value.
func readFirstValue(t *testing.T, c *kafkatest.Cluster, build buildListener, config Config, topic string) string {
	t.Helper()
	_, values := startForwardingListener(t, build, config, c.NewGroup(), topic, listener.Concurrency(1))
	kafkatest.WaitUntil(t, "a handled record", func() bool {
		c.Produce(kafkatest.NewRecords(topic, "new")...)
		return len(values) > 0
	})
	return <-values
}

func TestAutoOffsetResetPositionsNewGroup(t *testing.T) {
	t.Parallel()
	for line, expected := range map[string]string{
		"auto.offset.reset=latest":                        "new",
		"spring.kafka.consumer.auto-offset-reset=LARGEST": "new",
		"auto.offset.reset=earliest":                      "old",
		"auto.offset.reset=by_duration:P1DT30M":           "recent",
	} {
		t.Run(expected, func(t *testing.T) {
			runOnEveryClient(t, func(t *testing.T, build buildListener) {
				newCluster := func() *kafkatest.Cluster { return kafkatest.New(t) }
				if strings.Contains(line, "by_duration") && strings.HasSuffix(t.Name(), "/share") {
					newCluster = func() *kafkatest.Cluster { return kafkatest.NewReal(t) } // kfake lacks this strategy
				}
				c := newCluster()
				topic := c.NewTopic(1)
				c.Produce(&kgo.Record{Topic: topic, Value: []byte("old"), Timestamp: time.Now().Add(-25 * time.Hour)})
				c.Produce(&kgo.Record{Topic: topic, Value: []byte("recent"), Timestamp: time.Now().Add(-24 * time.Hour)})
				if actual := readFirstValue(t, c, build, loadClusterConfig(t, c, line), topic); actual != expected {
					t.Errorf("%s: the first record is %q, expected %q", line, actual, expected)
				}
			})
		})
	}
}

func TestListenerConfigOverridesAutoOffsetReset(t *testing.T) {
	t.Parallel()
	for name, build := range map[string]buildListener{
		"share": func(c Config, group, topic string, h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
			settings := map[string]string{"share.auto.offset.reset": "earliest"}
			return NewShare(c).Container(share.Config{Group: group, Topics: []string{topic}, GroupSettings: settings}, h, opts...)
		},
		"consumer": func(c Config, group, topic string, h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
			return NewConsumer(c).Container(consumer.Config{Group: group, Topics: []string{topic}, Start: consumer.Earliest()}, h, opts...)
		},
	} {
		for _, reset := range []string{"latest", "none"} {
			t.Run(name+"/"+reset, func(t *testing.T) {
				t.Parallel()
				c := kafkatest.New(t)
				topic := c.NewTopic(1)
				c.Produce(kafkatest.NewRecords(topic, "old")...)
				if actual := readFirstValue(t, c, build, loadClusterConfig(t, c, "auto.offset.reset="+reset), topic); actual != "old" {
					t.Errorf("the first record is %q, expected old", actual)
				}
			})
		}
	}
}

func TestAutoOffsetResetNoneNeedsStartPosition(t *testing.T) {
	runOnEveryClient(t, func(t *testing.T, build buildListener) {
		_, err := build(loadConfig(t, "bootstrap.servers=a:1", "auto.offset.reset=none"), "group", "topic",
			listener.Func[string](func(context.Context, *listener.Record[string]) error { return nil }))
		assertConfigErrors(t, err, "auto.offset.reset=none")
	})
}

func TestClientRackWorksWithKafkaGoDialer(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	assertConsumesAndDeadLetters(t, c, newConsumerBuilder(kafkago.Engine{Dialer: &kafka.Dialer{}}), loadClusterConfig(t, c, "client.rack=east"))
}

func TestIsolationLevelSelectsAbortedRecords(t *testing.T) {
	t.Parallel()
	for level, expected := range map[string]string{"read_uncommitted": "aborted", "READ_COMMITTED": "new"} {
		t.Run(level, func(t *testing.T) {
			runOnEveryClient(t, func(t *testing.T, build buildListener) {
				c := kafkatest.New(t)
				topic := c.NewTopic(1)
				c.BeginTransaction(kafkatest.NewRecords(topic, "aborted")...).Abort()
				if actual := readFirstValue(t, c, build, loadClusterConfig(t, c, "isolation.level="+level), topic); actual != expected {
					t.Errorf("the first record is %q, expected %q", actual, expected)
				}
			})
		})
	}
}

func TestAutoOffsetResetDoesNotSkipPendingRetries(t *testing.T) {
	runOnEveryClient(t, func(t *testing.T, build buildListener) {
		c := kafkatest.New(t)
		topic := c.NewTopic(1)
		if _, err := c.Admin.CreateTopic(t.Context(), 1, 1, nil, topic+"-retry"); err != nil {
			t.Fatal(err)
		}
		c.Produce(kafkatest.NewRecords(topic+"-retry", "pending")...)
		config := loadClusterConfig(t, c, "auto.offset.reset=latest")
		_, values := startForwardingListener(t, build, config, c.NewGroup(), topic, listener.RetryTopics(time.Millisecond))
		if actual := kafkatest.ReceiveValue(t, "the pending retry", values); actual != "pending" {
			t.Errorf("handled %q, expected pending", actual)
		}
	})
}
