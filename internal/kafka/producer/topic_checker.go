package producer

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

// NewTopicChecker returns a checker on the connections of p, which is from [NewPublisher].
func NewTopicChecker(p source.Publisher) source.TopicChecker {
	return &topicChecker{publisher: p.(*publisher)}
}

type topicChecker struct {
	publisher *publisher
	writable  sync.Map // has a key for each topic that has passed
}

func (c *topicChecker) ClearCache() { c.writable.Clear() }

func (c *topicChecker) CheckTopic(ctx context.Context, topic string) error {
	if _, isWritable := c.writable.Load(topic); isWritable {
		return nil
	}
	s, err := c.publisher.openSession()
	if err = cmp.Or(err, validateTopicName(topic)); err == nil {
		err = s.waitUntilWritable(ctx, topic)
	}
	if err == nil {
		c.writable.Store(topic, true)
	}
	return describeWriteError(topic, err)
}

// waitUntilWritable fails as the first write to name would, without writing.
func (s *session) waitUntilWritable(ctx context.Context, name string) error {
	startedAt := time.Now()
	return retry.Do(ctx, retry.Policy{Timeout: s.conn.DeliveryTimeout, IsPermanent: func(err error) bool {
		return isPersistentError(err) && (!isTopicMissing(err) || time.Since(startedAt) >= missingTopicGracePeriod)
	}}, func(ctx context.Context) error {
		req := kmsg.NewPtrMetadataRequest()
		req.Topics, req.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &name}}, true
		resp, err := req.RequestWith(ctx, s.conn.Router)
		if err != nil {
			return err
		}
		if len(resp.Topics) != 1 || resp.Topics[0].Topic == nil {
			return kafka.ErrPartitionOmitted
		}
		topic, err := kafka.Metadata{Topics: resp.Topics}.FindTopic(name)
		if err != nil {
			s.ensurer.Invalidate(name)
			return err
		}
		if operations := topic.AuthorizedOperations; operations > 0 && operations&(1<<kmsg.ACLOperationWrite) == 0 {
			return kerr.TopicAuthorizationFailed
		}
		return nil
	})
}
