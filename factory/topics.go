package factory

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/topicadmin"
	"github.com/hark-go/hark/internal/topicname"
)

// Topic declares a topic for [Config.DeclaredTopics]. A topic that exists is never
// changed; another partition count than the declared one is logged as a warning.
type Topic struct {
	Name string

	// Partitions and ReplicationFactor default to the broker's num.partitions and
	// default.replication.factor.
	Partitions        int
	ReplicationFactor int

	// Configs are Kafka's topic configs, such as "cleanup.policy".
	Configs map[string]string
}

func validateTopics(topics []Topic) error {
	var validationErrors []error
	for i, topic := range topics {
		err := topicname.Validate(topic.Name)
		switch {
		case err != nil:
		case topic.Partitions < 0 || topic.Partitions > math.MaxInt32:
			err = fmt.Errorf("topic %q cannot have %d Partitions", topic.Name, topic.Partitions)
		case topic.ReplicationFactor < 0 || topic.ReplicationFactor > math.MaxInt16:
			err = fmt.Errorf("topic %q cannot have a ReplicationFactor of %d", topic.Name, topic.ReplicationFactor)
		case slices.ContainsFunc(topics[:i], func(other Topic) bool { return other.Name == topic.Name }):
			err = fmt.Errorf("topic %q is declared twice", topic.Name)
		}
		if err != nil {
			validationErrors = append(validationErrors, fmt.Errorf("DeclaredTopics[%d]: %w", i, err))
		}
	}
	return errors.Join(validationErrors...)
}

// CreateTopics creates those of DeclaredTopics that are missing, and returns once
// they have leaders. Listeners and pull consumers do that when they start; call it
// before a sender, a requester or a batch job needs the topics. Several processes
// may call it at once. The error names the topic, and wraps
// [listener.ErrAuthorization] for a missing ACL, or [listener.ErrConfig] for a
// setting that the broker rejects.
func (c Config) CreateTopics(ctx context.Context) error { return c.createTopics(ctx, nil) }

// newTopicCreator returns a Wiring.Prepare, which is nil if no topic is declared.
func (c Config) newTopicCreator(clientEngine engine.Engine) func(context.Context) error {
	if len(c.DeclaredTopics) == 0 {
		return nil
	}
	c.DeclaredTopics = slices.Clone(c.DeclaredTopics)
	return func(ctx context.Context) error { return c.createTopics(ctx, clientEngine) }
}

// createTopics is CreateTopics on clientEngine, which is franz-go if it is nil.
func (c Config) createTopics(ctx context.Context, clientEngine engine.Engine) error {
	options, err := c.ClientOptions()
	if err != nil || len(c.DeclaredTopics) == 0 {
		return err
	}
	if clientEngine == nil {
		clientEngine = engine.Franz{}
	}
	logger := c.resolveLogger()
	conn, err := clientEngine.InternalDriver().Connect(ctx, engine.Cluster{Options: options, Logger: logger}, engine.Group{}, nil)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = conn.Close(ctx) // it has no group to leave
	}()
	for _, topic := range c.DeclaredTopics {
		partitionCount, err := topicadmin.EnsureDeclared(ctx, kafka.Router(conn.Request), topicadmin.DeclaredTopic(topic))
		if err != nil {
			return fmt.Errorf("creating declared topic %q: %w", topic.Name, err)
		}
		if topic.Partitions != 0 && partitionCount != topic.Partitions {
			logger.Warn("a declared topic exists with another partition count, and is left unchanged",
				zap.String("topic", topic.Name), zap.Int("declared", topic.Partitions), zap.Int("actual", partitionCount))
		}
	}
	return nil
}
