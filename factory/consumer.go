package factory

import (
	"context"
	"errors"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// Consumer builds listeners and consumers for the consumer groups of one cluster.
// They share the sockets that carry heartbeats, commits and other short requests, so
// build all listeners of a process from one factory.
type Consumer struct{ cluster Config }

// NewConsumer returns a factory for consumer groups. It makes no connection.
func NewConsumer(cluster Config) *Consumer { return &Consumer{cluster.withSocketPool()} }

// Container builds a listener, which connects when it is run. The error for an invalid
// setting wraps [listener.ErrConfig], or [listener.ErrUnsupported] if the selected
// engine does not support the setting.
func (f *Consumer) Container(group consumer.Config, h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
	w, err := f.buildWiring(group)
	if err != nil {
		return nil, joinHandlerErrors(err, source.Info{Group: group.Group, Topics: group.Topics}, h, opts)
	}
	return listener.New(w, h, opts...)
}

// Consumer connects and joins the group, for a caller that polls. ctx bounds
// only the start. The caller must Close the result.
func (f *Consumer) Consumer(ctx context.Context, group consumer.Config, opts ...listener.Option) (*consumer.Consumer, error) {
	w, err := f.buildWiring(group)
	if err != nil {
		return nil, err
	}
	return consumer.New(ctx, w, opts...)
}

func (f *Consumer) buildWiring(group consumer.Config) (source.Wiring, error) {
	group, defaultsErr := applyConsumerDefaults(group, f.cluster.consumerDefaults)
	src, err := f.cluster.buildConsumerSource(group)
	if err = errors.Join(defaultsErr, err); err != nil {
		return source.Wiring{}, err
	}
	return f.cluster.buildWiring(src, src.Publisher(), group)
}

// consumerSource is a consumer-group source, with the publisher of its engine.
type consumerSource interface {
	source.Source
	Publisher() source.Publisher
}

func (c Config) buildConsumerSource(group consumer.Config) (consumerSource, error) {
	opts, clusterErr := c.ClientOptions()
	src, err := consumer.NewSource(group, engine.Cluster{Options: opts, HasCustomOptions: c.hasClientOptions(), Logger: c.resolveLogger(), Sockets: c.sockets}, nil)
	return src, errors.Join(clusterErr, err)
}

// newRetrySourceBuilder returns a Wiring.RetrySource whose sources take their engine,
// timing and limits from template.
func (c Config) newRetrySourceBuilder(template consumer.Config) func(string, []string) (source.Source, error) {
	return func(group string, topics []string) (source.Source, error) {
		src, err := c.buildConsumerSource(consumer.Config{
			Group: group, Topics: topics, Order: consumer.Unordered, Transactional: template.Transactional,
			Engine: template.Engine, Balance: template.Balance, InstanceID: template.InstanceID,
			SessionTimeout: template.SessionTimeout, HeartbeatInterval: template.HeartbeatInterval, RebalanceTimeout: template.RebalanceTimeout,
			CommitInterval: template.CommitInterval, RefreshInterval: template.RefreshInterval,
			MaxInFlight: template.MaxInFlight, MaxBufferedBytes: template.MaxBufferedBytes,
		})
		if err != nil {
			return nil, err
		}
		return src, nil
	}
}
