package kafkago

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/segmentio/kafka-go"

	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// driver is the engine.Driver of an [Engine].
type driver Engine

func (d driver) Check(cluster engine.Cluster, group engine.Group) error {
	_, settingsErr := d.buildConnectionConfig(cluster)
	_, balancersErr := d.selectBalancers(group.Balance)
	return errors.Join(settingsErr, balancersErr)
}

func (d driver) Connect(ctx context.Context, cluster engine.Cluster, group engine.Group, owner engine.RebalanceListener) (engine.Conn, error) {
	s, settingsErr := d.buildConnectionConfig(cluster)
	balancers, balancersErr := d.selectBalancers(group.Balance)
	if err := errors.Join(settingsErr, balancersErr); err != nil {
		return nil, err
	}
	pool := s.newPool()
	if err := pool.checkConnectivity(ctx); err != nil {
		pool.close()
		return nil, err
	}
	return newMember(context.WithoutCancel(ctx), pool, group, balancers, owner), nil
}

func (d driver) Publisher(cluster engine.Cluster) source.Publisher {
	return producer.NewEnginePublisher(func() (producer.Connection, error) { return d.openProducerConnection(cluster) })
}

func (d driver) selectBalancers(balance engine.Balance) ([]kafka.GroupBalancer, error) {
	switch {
	case balance == engine.Cooperative, balance == engine.ServerSide:
		return nil, fmt.Errorf("%s rebalancing is %w by kafka-go: set Balance to Range or RoundRobin, or use the default engine",
			balance, listener.ErrUnsupported)
	case balance != "" && len(d.Balancers) > 0:
		return nil, fmt.Errorf("%w: set Balance or the engine's Balancers, not both", listener.ErrConfig)
	case slices.Contains(d.Balancers, nil):
		return nil, fmt.Errorf("%w: one of the engine's Balancers is nil", listener.ErrConfig)
	case len(d.Balancers) > 0:
		return slices.Clone(d.Balancers), nil
	case balance == engine.Range:
		return []kafka.GroupBalancer{kafka.RangeGroupBalancer{}}, nil
	case balance == engine.RoundRobin:
		return []kafka.GroupBalancer{kafka.RoundRobinGroupBalancer{}}, nil
	}
	return []kafka.GroupBalancer{kafka.RangeGroupBalancer{}, kafka.RoundRobinGroupBalancer{}}, nil
}
