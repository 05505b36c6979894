package factory

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/control"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/inspector"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/staging"
	"github.com/hark-go/hark/listener"
)

// buildWiring wires src and publisher to the cluster of c. The retry sources, the
// delay queue and the inspector take their engine, timing and limits from template,
// which is empty for a share listener.
func (c Config) buildWiring(src source.Source, publisher source.Publisher, template consumer.Config) (source.Wiring, error) {
	options, err := c.ClientOptions()
	cluster := engine.Cluster{Options: options, Logger: c.resolveLogger(), Sockets: c.sockets}
	var transactions *source.Transactions
	if template.Transactional {
		transactions = &source.Transactions{Brokers: slices.Clone(c.Brokers), Topics: producer.NewTopicChecker(publisher)}
		publisher = staging.WrapPublisher(publisher, c.Brokers)
	}
	dynamicMember := template
	dynamicMember.InstanceID = ""
	var queue source.DelayQueue
	if group := src.Info().Group; group != "" {
		queue = delay.NewQueue(delay.Config{
			Group: group, Cluster: cluster, Publisher: publisher, IsTransactional: template.Transactional, MaxInFlight: template.MaxInFlight,
			Engine: template.Engine, Balance: template.Balance, SessionTimeout: template.SessionTimeout,
		})
	}
	return source.Wiring{
		Source: src, Publisher: publisher, Logger: cluster.Logger, DelayQueue: queue, Prepare: c.newTopicCreator(template.Engine),
		Transactions: transactions,
		RetrySource:  c.newRetrySourceBuilder(template), EarlierRetrySource: c.newRetrySourceBuilder(dynamicMember),
		ConnectInspector: inspector.NewConnector(template.Engine, cluster), ControlAgent: control.NewAgent(template.Engine, cluster),
	}, err
}

// joinHandlerErrors joins err, the error from building a source, with the validation
// errors of h and opts.
func joinHandlerErrors(err error, info source.Info, h listener.Handler, opts []listener.Option) error {
	placeholder := placeholderSource{info: info}
	_, handlerErr := listener.New(source.Wiring{
		Source: placeholder, Publisher: placeholder, Logger: zap.NewNop(),
		RetrySource: func(string, []string) (source.Source, error) { return placeholder, nil },
	}, h, opts...)
	return errors.Join(err, handlerErr)
}

// placeholderSource is the source and the publisher of a container that is never run.
type placeholderSource struct {
	source.Source
	source.Publisher
	info source.Info
}

func (s placeholderSource) Info() source.Info { return s.info }
