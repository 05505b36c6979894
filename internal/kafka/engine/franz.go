package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/source"
)

// Franz is the default engine, on franz-go.
type Franz struct{}

// InternalDriver implements [Engine].
func (f Franz) InternalDriver() Driver { return f }

// Check accepts every configuration.
func (Franz) Check(Cluster, Group) error { return nil }

// Publisher implements [Driver].
func (Franz) Publisher(cluster Cluster) source.Publisher {
	return producer.NewPublisher(cluster.Logger, cluster.Options...)
}

// Connect implements [Driver].
func (Franz) Connect(ctx context.Context, cluster Cluster, group Group, owner RebalanceListener) (Conn, error) {
	c := &franzConn{group: group, owner: owner}
	c.lifetimeCtx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	c.options = append(cluster.Sockets.WrapOptions(cluster.Options), kgo.WithContext(c.lifetimeCtx), kafka.CloseUnresponsiveConnections())
	c.logger = c.muteDuringClose(cluster.Logger)
	var err error
	if owner == nil {
		c.client, err = kafka.NewClient(c.logger, c.options...)
	} else {
		c.client, err = c.startMember()
	}
	if err == nil {
		err = kafka.CheckConnectivity(ctx, c.client)
	}
	if err != nil {
		c.closeClients()
		return nil, err
	}
	return c, nil
}

// franzConn is a [Conn]. The caller of Subscribe owns group and topics.
type franzConn struct {
	ThrottleGate
	owner   RebalanceListener
	options []kgo.Opt
	logger  *zap.Logger
	client  *kgo.Client                 // carries requests
	member  atomic.Pointer[franzMember] // nil without an owner
	closing atomic.Bool

	lifetimeCtx context.Context // ends in closeClients
	cancel      context.CancelFunc
	goroutines  sync.WaitGroup

	group  Group
	topics map[string]Topic
}

// muteDuringClose drops the warnings with which kgo reports a join that Close has ended.
func (c *franzConn) muteDuringClose(logger *zap.Logger) *zap.Logger {
	if logger == nil {
		return zap.NewNop()
	}
	return logger.WithOptions(zap.IncreaseLevel(zap.LevelEnablerFunc(func(level zapcore.Level) bool {
		return !c.closing.Load() && logger.Core().Enabled(level)
	})))
}

// startMember makes a new client the member, and returns it. It joins at its first subscription.
func (c *franzConn) startMember() (*kgo.Client, error) {
	m, err := newFranzMember(c.logger, c.options, c.group, c.owner)
	if err != nil {
		return nil, err
	}
	c.member.Store(m)
	c.goroutines.Go(func() { m.runUntilCanceled(c.lifetimeCtx) })
	return m.client, nil
}

// Request waits for a throttle time itself. kgo would wait in the one goroutine
// that writes all requests to a broker, and so delay heartbeats and commits.
func (c *franzConn) Request(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
	if err := c.WaitForThrottle(ctx, broker, req); err != nil {
		return nil, err
	}
	resp, err := kafka.NewRouter(c.client)(ctx, broker, req)
	if err == nil {
		c.Observe(broker, resp)
	}
	return resp, err
}

func (c *franzConn) Subscribe(topics map[string]Topic) {
	var removed []string
	for name, old := range c.topics {
		if now, ok := topics[name]; !ok || old.IsRecreatedAs(now) {
			removed = append(removed, name)
		}
	}
	for name, topic := range topics {
		if _, known := c.topics[name]; !known && !topic.hasID() && c.group.Balance == ServerSide {
			c.handleMissingTopicID(name)
		}
	}
	c.topics = topics
	m := c.member.Load()
	m.client.PurgeTopicsFromConsuming(removed...)
	m.client.AddConsumeTopics(slices.Collect(maps.Keys(topics))...) // also reloads the partition counts
	m.verifier.Subscribe(topics)
}

// handleMissingTopicID is for a ServerSide member, whose assignments name topics
// by ID alone. One that has not joined yet uses the classic protocol instead.
func (c *franzConn) handleMissingTopicID(topic string) {
	if c.topics != nil {
		c.owner.Failed(fmt.Errorf("the cluster reports no ID for topic %q, and %s balancing requires one: set Balance to Cooperative", topic, ServerSide))
		return
	}
	c.logger.Warn("the cluster reports no topic ID, so Balance is Cooperative instead of ServerSide", zap.String("topic", topic))
	c.group.Balance = Cooperative
	if _, err := c.startMember(); err != nil {
		c.owner.Failed(err)
	}
}

func (c *franzConn) Member() (string, int32) {
	if m := c.member.Load(); m != nil {
		return m.Member()
	}
	return "", -1
}

func (c *franzConn) Close(ctx context.Context) error {
	c.closing.Store(true)
	defer c.closeClients()
	if m := c.member.Load(); m != nil {
		return m.leaveGroup(ctx)
	}
	return nil
}

func (c *franzConn) closeClients() {
	c.cancel()
	c.goroutines.Wait()
	if m := c.member.Load(); m != nil && m.client != c.client {
		m.client.Close()
	}
	if c.client != nil {
		c.client.Close()
	}
}
