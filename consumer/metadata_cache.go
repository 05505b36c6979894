package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
)

// noTopicID is what a cluster without topic IDs reports, and some proxies do.
var noTopicID [16]byte

var errTopicMissing = errors.New("it does not exist; it will be consumed once it does")

// topicMetadata is the metadata of the subscribed topics. It is immutable once
// it is in the cache.
type topicMetadata struct {
	topics  map[string]engine.Topic
	leaders map[topicPartition]kafka.Leader
	missing map[string]error // by topic, by pattern, or by partition for Config.Partitions
}

// findFetchBroker returns the leader of p, or the replica that the leader prefers
// with the leader's epoch. ok is false if there is none for p's topic ID.
func (m topicMetadata) findFetchBroker(p *partition, now time.Time) (target kafka.Leader, ok bool) {
	target, ok = m.leaders[p.TopicPartition]
	if now.Before(p.replicaExpiry) {
		target.Broker = p.preferredReplica
	}
	return target, ok && target.Broker >= 0 && !m.isTopicRecreated(p)
}

// isTopicRecreated reports whether p reads a deleted topic of the same name.
func (m topicMetadata) isTopicRecreated(p *partition) bool {
	return engine.Topic{ID: p.topicID}.IsRecreatedAs(m.topics[p.Topic])
}

// metadataCache holds the latest topicMetadata, which metadataRefresher renews.
type metadataCache struct {
	*environment
	client        *groupClient
	wakeRefresher signal
	initial       topicMetadata // as at Open; immutable once the feed's goroutines run

	current topicMetadata // other components read it under mu
	isStale bool
}

func newMetadataCache(env *environment, client *groupClient) *metadataCache {
	return &metadataCache{environment: env, client: client, wakeRefresher: newSignal()}
}

// loadCurrent returns the cached metadata. It takes mu.
func (c *metadataCache) loadCurrent() topicMetadata {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// storeInitial fills the cache. It takes mu.
func (c *metadataCache) storeInitial(metadata topicMetadata) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.initial, c.current = metadata, metadata
}

// replaceCurrent caches metadata and returns the previous value. The caller holds mu.
//
// It changes metadata so that no leader epoch decreases. A broker that is cut off
// from the controller still names itself the leader, and its shorter log would
// make the fetch position appear out of range.
func (c *metadataCache) replaceCurrent(metadata topicMetadata) (previous topicMetadata) {
	previous, c.current = c.current, metadata
	for tp, leader := range metadata.leaders {
		id := metadata.topics[tp.Topic].ID
		previousLeader, ok := previous.leaders[tp]
		if ok && leader.Epoch < previousLeader.Epoch && id != noTopicID && id == previous.topics[tp.Topic].ID {
			metadata.leaders[tp] = previousLeader
		}
	}
	return previous
}

// invalidateLocked requests a refresh. The caller holds mu.
func (c *metadataCache) invalidateLocked() {
	c.isStale = true
	c.wakeRefresher.notify()
}

// invalidateMetadata requests a refresh. It takes mu.
func (c *metadataCache) invalidateMetadata() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.invalidateLocked()
}

// takeStaleFlag returns and clears isStale. It takes mu.
func (c *metadataCache) takeStaleFlag() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasStale := c.isStale
	c.isStale = false
	return wasStale
}

// fetchMetadata requests the metadata of the subscription, and does not cache it.
func (c *metadataCache) fetchMetadata(ctx context.Context) (topicMetadata, error) {
	resp, err := c.fetchSubscribed(ctx)
	if err != nil {
		return topicMetadata{}, fmt.Errorf("fetching topic metadata: %w", err)
	}
	metadata := topicMetadata{topics: map[string]engine.Topic{}, leaders: resp.Leaders(), missing: map[string]error{}}
	for _, t := range resp.Topics {
		switch err := kerr.ErrorForCode(t.ErrorCode); {
		case errors.Is(err, kerr.UnknownTopicOrPartition), err == nil && len(t.Partitions) == 0:
			metadata.missing[*t.Topic] = errTopicMissing
		case err != nil:
			metadata.missing[*t.Topic] = kafka.ClassifyError(err)
		default:
			metadata.topics[*t.Topic] = engine.Topic{ID: t.TopicID, PartitionCount: len(t.Partitions)}
		}
	}
	for _, tp := range c.config.Partitions {
		if _, ok := metadata.leaders[tp]; !ok && metadata.missing[tp.Topic] == nil {
			metadata.missing[tp.String()] = errTopicMissing
		}
	}
	if c.config.pattern != nil && len(metadata.topics) == 0 {
		metadata.missing[c.config.Pattern] = errors.New("no topic matches the pattern yet")
	}
	return metadata, nil
}

// fetchSubscribed returns a Metadata response that has only the subscribed topics,
// and tells the sink which of its watched topics exist.
func (c *metadataCache) fetchSubscribed(ctx context.Context) (kafka.Metadata, error) {
	pattern := c.config.pattern
	if pattern == nil {
		return kafka.FetchWatchedMetadata(ctx, c.client.router, c.sink, c.config.listTopics())
	}
	resp, err := kafka.FetchAllMetadata(ctx, c.client.router)
	if err != nil {
		return resp, err
	}
	matching := map[string]kmsg.MetadataResponseTopic{}
	for _, t := range resp.Topics {
		if !t.IsInternal && isSubscribed(pattern, *t.Topic) {
			matching[*t.Topic] = t
		}
	}
	matchesPattern := func(topic string) bool { return matchesWholeName(pattern, topic) }
	selected := c.sink.SelectTopics(slices.Sorted(maps.Keys(matching)), matchesPattern)
	c.sink.ObserveWatchedTopics(resp.FilterExisting(c.sink.ListWatchedTopics(selected)))
	resp.Topics = nil
	for _, topic := range selected {
		resp.Topics = append(resp.Topics, matching[topic])
	}
	return resp, nil
}

func matchesWholeName(pattern *regexp.Regexp, topic string) bool {
	return pattern.FindString(topic) == topic
}

var derivedTopicPattern = regexp.MustCompile(`^(.+)-(dlt|retry(-\d+)?)$`)

// isSubscribed reports whether pattern matches topic, and topic is not the
// dead-letter or retry topic of another that it matches. Consuming those would
// create topics with ever longer names.
func isSubscribed(pattern *regexp.Regexp, topic string) bool {
	derived := derivedTopicPattern.FindStringSubmatch(topic)
	return matchesWholeName(pattern, topic) && (derived == nil || !matchesWholeName(pattern, derived[1]))
}
