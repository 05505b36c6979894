package kafkatest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// connection is what the parts of a [Cluster] share: the test, its brokers and a client.
type connection struct {
	Brokers []string
	Fake    *kfake.Cluster // nil on Apache Kafka
	Client  *kgo.Client    // produces to each record's Partition
	Admin   *kadm.Client

	t testing.TB
}

// NewClient returns another client like c.Client, with opts added.
func (c *connection) NewClient(opts ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.RequestRetries(200),
		kgo.UnknownTopicRetries(100),
		kgo.DisableClientMetrics(),
	}, opts...)...)
	c.requireNoError(err, "create a client")
	c.t.Cleanup(client.Close)
	return client
}

// Name returns a name that no other test uses, for a topic, a group or a user.
func (c *connection) Name() string {
	prefix := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, strings.ToLower(strings.TrimPrefix(c.t.Name(), "Test")))
	return prefix[:min(len(prefix), 32)] + "-" + uuid.NewString()[:13]
}

// newContext returns a context with [WaitTimeout] for one operation. Unlike the test's context, it
// also works during cleanup.
func (c *connection) newContext() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), WaitTimeout)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *connection) requireNoError(err error, operation string) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%s: %v", operation, err)
	}
}

// waitOnEveryBroker waits until check passes on each broker, since metadata reaches them at different times.
func (c *connection) waitOnEveryBroker(description string, check func(kmsg.Requestor) error) {
	c.t.Helper()
	retryUntilSuccess(c.t, description, func() error {
		cluster, err := c.Admin.BrokerMetadata(c.newContext())
		for _, broker := range cluster.Brokers {
			err = errors.Join(err, check(c.Client.Broker(int(broker.NodeID))))
		}
		return err
	})
}

func (c *connection) describeTopic(broker kmsg.Requestor, topic string) (kmsg.MetadataResponseTopic, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	resp, err := req.RequestWith(c.newContext(), broker)
	if err != nil {
		return kmsg.MetadataResponseTopic{}, err
	}
	return resp.Topics[0], kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}
