package factory

import (
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/source"
)

// NewRelayWiring returns the publisher and the logger of an outbox relay. It makes no
// connection. Applications use package outbox, which calls it.
func NewRelayWiring(cluster Config) (source.Wiring, error) {
	options, err := cluster.ClientOptions()
	if err != nil {
		return source.Wiring{}, err
	}
	log := cluster.resolveLogger()
	return source.Wiring{Publisher: producer.NewPublisher(log, options...), Logger: log}, nil
}
