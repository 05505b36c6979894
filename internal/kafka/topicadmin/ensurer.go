// Package topicadmin creates dead-letter, retry and state topics, and checks
// their configs. It works over any [kmsg.Requestor].
package topicadmin

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/source"
)

// configMaxAge is how long a cached cleanup.policy is used.
const configMaxAge = time.Minute

// Ensurer implements [source.Publisher.Ensure] for both engines, and
// caches its result for each topic. The zero value is ready for concurrent use.
type Ensurer struct {
	mu     sync.Mutex // guards topics
	topics map[string]*ensuredTopic
}

type ensuredTopic struct {
	lock        *semaphore.Weighted // guards the fields below, and is held during the requests
	info        *source.TopicInfo   // nil until the topic is known to exist
	describedAt time.Time
}

// Ensure creates the topic of spec through requestor if it is missing.
func (e *Ensurer) Ensure(ctx context.Context, requestor kmsg.Requestor, spec source.TopicSpec) (source.TopicInfo, error) {
	topic := e.lookUpTopic(spec.Name)
	if err := topic.lock.Acquire(ctx, 1); err != nil {
		return source.TopicInfo{}, fmt.Errorf("preparing topic %q: %w", spec.Name, err)
	}
	defer topic.lock.Release(1)
	switch {
	case topic.info == nil:
		info, err := ensureTopic(ctx, requestor, spec)
		if err != nil {
			return source.TopicInfo{}, fmt.Errorf("preparing topic %q: %w", spec.Name, kafka.ClassifyError(err))
		}
		if ctx.Err() != nil { // the configs may not have been read
			return info, nil
		}
		topic.info, topic.describedAt = &info, time.Now()
	case time.Since(topic.describedAt) > configMaxAge:
		if info := addCleanupPolicy(ctx, requestor, spec.Name, *topic.info); !info.ConfigUnknown {
			topic.info = &info
		}
		topic.describedAt = time.Now()
	}
	return *topic.info, nil
}

// Invalidate removes the cached result for topic, which may have been deleted.
func (e *Ensurer) Invalidate(topic string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.topics, topic)
}

func (e *Ensurer) lookUpTopic(name string) *ensuredTopic {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.topics == nil {
		e.topics = map[string]*ensuredTopic{}
	}
	if e.topics[name] == nil {
		e.topics[name] = &ensuredTopic{lock: semaphore.NewWeighted(1)}
	}
	return e.topics[name]
}
