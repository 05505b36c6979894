package producer

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
)

// writeBackoff starts at 5 ms, since a new topic is ready within milliseconds.
var writeBackoff = retry.ExponentialBackoff{Initial: 5 * time.Millisecond, Max: time.Second}

// refreshMetadataLocked starts the metadata loop of t unless it runs.
func (s *session) refreshMetadataLocked(t *topicBuffer) {
	if t.isRefreshing || s.isClosed {
		return
	}
	t.isRefreshing = true
	delay, _ := t.computeRetryDelay()
	s.goroutines.Go(func() { s.runMetadataLoop(t, delay) })
}

// computeRetryDelay returns the backoff of the blocked queue with the fewest failures.
func (t *topicBuffer) computeRetryDelay() (delay time.Duration, isBlocked bool) {
	var failureCount int
	for q := range t.allQueues {
		if q.isBlocked() && (!isBlocked || q.failure.count < failureCount) {
			failureCount, isBlocked = q.failure.count, true
		}
	}
	if failureCount > 0 {
		delay = writeBackoff.ComputeDelay(failureCount)
	}
	return delay, isBlocked
}

// runMetadataLoop requests the metadata of t until none of its queues is blocked.
// Every retry of a batch passes through it, so its delay is their backoff.
func (s *session) runMetadataLoop(t *topicBuffer, delay time.Duration) {
	for isBlocked := true; isBlocked && retry.Sleep(s.ctx, delay); {
		sentAt := time.Now()
		metadata, err := s.fetchTopic(t.name)

		s.mu.Lock()
		s.applyMetadataLocked(t, metadata, err, sentAt)
		delay, isBlocked = t.computeRetryDelay()
		t.isRefreshing = isBlocked
		if !isBlocked && len(t.partitions) == 0 {
			delete(s.topics, t.name) // requests may name any number of missing reply topics
		}
		s.mu.Unlock()
	}
}

// fetchTopic also obtains a producer ID if the session has none.
func (s *session) fetchTopic(name string) (kmsg.MetadataResponseTopic, error) {
	metadata, err := kafka.FetchMetadata(s.ctx, s.conn.Router, name)
	if err != nil {
		return kmsg.MetadataResponseTopic{}, err
	}
	topic, err := metadata.FindTopic(name)
	if err != nil {
		s.ensurer.Invalidate(name)
		return topic, err
	}
	s.mu.Lock()
	isAssigned := s.producer.isAssigned
	s.mu.Unlock()
	if isAssigned {
		return topic, nil
	}
	producer, err := requestProducerID(s.ctx, s.conn.Router)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.producer.isAssigned {
		s.producer = producer
	}
	return topic, err
}

// applyMetadataLocked takes the result of a fetchTopic that began at sentAt.
func (s *session) applyMetadataLocked(t *topicBuffer, metadata kmsg.MetadataResponseTopic, err error, sentAt time.Time) {
	t.refreshedAt = sentAt
	isApplied := err == nil && s.resizeTopicLocked(t, metadata, sentAt)
	if isApplied {
		for _, p := range metadata.Partitions {
			if p.Partition >= 0 && int(p.Partition) < len(t.partitions) {
				t.partitions[p.Partition].leader = p.Leader
			}
		}
	}
	if err == nil {
		err = kerr.LeaderNotAvailable
	}
	for q := range t.allQueues {
		// A message that is newer than the metadata needs another request, which is no failure.
		if q.isBlocked() && (q != t.unrouted || !isApplied || len(t.partitions) == 0) {
			q.recordFailure(err, sentAt)
		}
		s.scheduleQueueLocked(q)
	}
}

// resizeTopicLocked gives t the partition count of metadata, and reports whether it
// could. Only a recreated topic has fewer partitions; otherwise metadata is stale.
func (s *session) resizeTopicLocked(t *topicBuffer, metadata kmsg.MetadataResponseTopic, sentAt time.Time) bool {
	count := len(metadata.Partitions)
	if count < len(t.partitions) {
		isRecreated, isKnown := kafka.CompareTopicIDs(t.id, metadata.TopicID)
		if isKnown && !isRecreated || slices.ContainsFunc(t.partitions[count:], func(q *batchQueue) bool { return q.isInFlight }) {
			return false
		}
		s.producer.bumpEpoch() // a partition that is added again restarts its sequence numbers
	}
	t.id = metadata.TopicID
	t.setPartitionCount(count, sentAt)
	return true
}
