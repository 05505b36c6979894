package kafkago

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/hark-go/hark/internal/retry"
)

const metadataTimeout = 12 * time.Second

// partitionCounts maps topics to their numbers of partitions. It is never modified.
type partitionCounts map[string]int

func countPartitions(topics []string, partitions []kafka.Partition) partitionCounts {
	counts := partitionCounts{}
	for _, topic := range topics {
		counts[topic] = 0
	}
	for _, p := range partitions {
		counts[p.Topic]++
	}
	return counts
}

// runMetadataLoop makes a leader rebalance when a topic to which only its
// followers subscribe gains partitions. Followers of other clients rely on that.
func (m *member) runMetadataLoop(ctx context.Context) {
	for retry.Sleep(ctx, m.group.RefreshInterval) {
		assigned := m.assignedCounts.Load()
		if assigned != nil && m.hasNewFollowerPartitions(ctx, *assigned) && m.assignedCounts.CompareAndSwap(assigned, nil) {
			m.requestRejoin()
		}
	}
}

// hasNewFollowerPartitions reports false if its Metadata request fails.
func (m *member) hasNewFollowerPartitions(ctx context.Context, assigned partitionCounts) bool {
	m.mu.Lock()
	topics := slices.DeleteFunc(slices.Collect(maps.Keys(assigned)), func(topic string) bool { return m.topics[topic].PartitionCount > 0 })
	m.mu.Unlock()
	if len(topics) == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	partitions, err := m.fetchPartitions(ctx, topics, nil)
	return err == nil && slices.ContainsFunc(partitions, func(p kafka.Partition) bool { return p.ID >= assigned[p.Topic] })
}
