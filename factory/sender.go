package factory

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/capture"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/staging"
	"github.com/hark-go/hark/internal/topicname"
	"github.com/hark-go/hark/listener"
)

// NewSender builds a typed publisher, which connects when it is first used and
// which the caller must Close. The error wraps [listener.ErrConfig].
func NewSender[T any](cluster Config, to listener.Output[T]) (*listener.Sender[T], error) {
	connection, err := cluster.buildOutputOptions(to.Topic)
	if err != nil {
		return nil, err
	}
	log := cluster.resolveLogger()
	publisher := capture.Wrap(producer.NewPublisher(log, connection...), cluster.Brokers)
	return listener.NewSender(staging.WrapPublisher(publisher, cluster.Brokers), to, log), nil
}

// buildOutputOptions is ClientOptions, and also validates topic.
func (c Config) buildOutputOptions(topic string) ([]kgo.Opt, error) {
	options, err := c.ClientOptions()
	if topicErr := topicname.Validate(topic); topicErr != nil {
		err = errors.Join(err, fmt.Errorf("%w: Output.Topic: %w", listener.ErrConfig, topicErr))
	}
	return options, err
}
