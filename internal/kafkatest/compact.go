package kafkatest

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// CompactTopic makes a topic a compacted one, and returns when each partition holds only the last
// record of each key. Every record needs a key.
//
// Brokers never clean the end of a log, so CompactTopic first appends an aborted transaction to each
// partition. That moves the end offsets, but is invisible under read_committed.
func (c *Cluster) CompactTopic(topic string) {
	c.t.Helper()
	c.SetTopicConfig(topic, "cleanup.policy=compact")
	if c.Fake == nil {
		c.SetTopicConfig(topic, "segment.ms=1", "min.cleanable.dirty.ratio=0.0")
	}
	var rolledAt time.Time
	WaitUntil(c.t, "the compaction of "+topic, func() bool {
		// A broker reports a config shortly before its logs apply it, so the roll is repeated.
		if time.Since(rolledAt) > 5*time.Second {
			c.rollSegments(topic)
			rolledAt = time.Now()
		}
		if c.Fake != nil {
			c.Fake.Compact()
		}
		return !hasDuplicateKey(c.Read(topic, 0))
	})
	if c.Fake == nil {
		c.SetTopicConfig(topic, "segment.ms=604800000")
	}
}

// rollSegments appends to each partition of topic, so that its active segment is rolled.
func (c *Cluster) rollSegments(topic string) {
	c.t.Helper()
	var records []*kgo.Record
	for partition := range c.EndOffsets(topic) {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Key: []byte("aborted"), Value: []byte("aborted")})
	}
	c.BeginTransaction(records...).Abort()
}

func hasDuplicateKey(records []*kgo.Record) bool {
	type partitionKey struct {
		partition int32
		key       string
	}
	seen := map[partitionKey]bool{}
	for _, r := range records {
		seen[partitionKey{r.Partition, string(r.Key)}] = true
	}
	return len(seen) < len(records)
}
