package factory

import (
	"context"
	"errors"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// Share builds listeners and consumers on the share groups of one cluster.
// They share the sockets that carry heartbeats and other short requests, so build all
// listeners of a process from one factory.
type Share struct{ cluster Config }

// NewShare returns the share-group factory of a cluster.
func NewShare(cluster Config) *Share { return &Share{cluster.withSocketPool()} }

// Container builds a listener without connecting. Its error wraps
// [listener.ErrConfig] and lists every invalid setting.
func (f *Share) Container(cfg share.Config, h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
	w, err := f.buildWiring(cfg)
	if err != nil {
		return nil, joinHandlerErrors(err, source.Info{Group: cfg.Group, Topics: cfg.Topics}, h, opts)
	}
	return listener.New(w, h, opts...)
}

// Consumer joins the group and returns a member to poll, which the caller must
// Close. ctx bounds only the start.
func (f *Share) Consumer(ctx context.Context, cfg share.Config, opts ...listener.Option) (*share.Consumer, error) {
	w, err := f.buildWiring(cfg)
	if err != nil {
		return nil, err
	}
	return listener.NewPuller(ctx, w, opts...)
}

func (f *Share) buildWiring(cfg share.Config) (source.Wiring, error) {
	connection, clusterErr := f.cluster.ClientOptions()
	cfg, defaultsErr := applyShareDefaults(cfg, f.cluster.consumerDefaults)
	src, err := share.NewSource(cfg, f.cluster.sockets.WrapOptions(connection)...)
	if err = errors.Join(clusterErr, defaultsErr, err); err != nil {
		return source.Wiring{}, err
	}
	return f.cluster.buildWiring(src, producer.NewPublisher(f.cluster.resolveLogger(), connection...), consumer.Config{})
}
