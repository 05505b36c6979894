package kafkago

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/producer"
)

// publisherRequestTimeout replaces an unresponsive connection within 15 seconds.
const publisherRequestTimeout = 14 * time.Second

// openProducerConnection returns the transport of a publisher, which has not connected yet.
func (d driver) openProducerConnection(cluster engine.Cluster) (producer.Connection, error) {
	config, err := d.buildConnectionConfig(cluster)
	if err != nil {
		return producer.Connection{}, err
	}
	client, settings, err := producer.NewClient(nil, cluster.Options)
	if err != nil {
		return producer.Connection{}, err
	}
	client.Close() // only its settings are needed
	pool := config.newPool()
	router := pool.router.WithTimeout(publisherRequestTimeout)
	return producer.Connection{Settings: settings, Close: pool.close, Router: func(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
		resp, err := router(ctx, broker, req)
		if err != nil {
			pool.transport.CloseIdleConnections() // so that it requests the brokers' addresses again
		}
		return resp, err
	}}, nil
}
