package delayed

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// Scan yields the entries of group that match filter, in no useful order. It keeps no
// payload, and the index of one queue partition at a time. An error ends it.
func Scan(ctx context.Context, client *kgo.Client, group string, filter Filter) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for stored, err := range delay.LoadPayloads(ctx, client, scanIndex(ctx, client, group, filter)) {
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(&Entry{*stored}, nil) {
				return
			}
		}
	}
}

// scanIndex is Scan without payloads.
//
// For a single record it reads the partitions to which that record's entry is written now. It reads the
// others only if those have none, since the topic may have been recreated or the queue may have grown.
func scanIndex(ctx context.Context, client *kgo.Client, group string, filter Filter) delay.Entries {
	return func(yield func(*delay.StoredEntry, error) bool) {
		queues, err := FindQueues(ctx, client, group)
		if err == nil && len(queues) == 0 {
			err = fmt.Errorf("group %q %w", group, ErrNoQueue)
		}
		if err != nil {
			yield(nil, err)
			return
		}
		if name := delay.TopicName(group, filter.Topic); slices.Contains(queues, name) {
			queues = []string{name}
		}
		hasMatch := false
		for _, isSelected := range planPasses(ctx, client, filter) {
			for _, queue := range queues {
				isSourceTopic := queue == delay.TopicName(group, filter.Topic)
				for stored, err := range delay.ReadIndex(ctx, client, queue, isSelected) {
					if err != nil {
						yield(nil, suggestGrant(err, "Read", group))
						return
					}
					if isSourceTopic && stored.Err == nil {
						stored.SourceTopic = filter.Topic
					}
					isMatch := filter.Match(&Entry{*stored})
					hasMatch = hasMatch || isMatch
					if isMatch && !yield(stored, nil) {
						return
					}
				}
			}
			if hasMatch {
				return
			}
		}
	}
}

// partitionSelector is the last argument of [delay.ReadIndex].
type partitionSelector = func(queue delay.Topic, partition int32) bool

// planPasses returns the partitions to read for filter, the likely ones first.
func planPasses(ctx context.Context, client *kgo.Client, filter Filter) []partitionSelector {
	if !filter.IsSingleRecord() {
		return []partitionSelector{nil}
	}
	metadata, _ := scan.FetchTopicMetadata(ctx, client, filter.Topic) // after an error the ID is zero
	entry := &source.DelayEntry{Record: record.Raw{Topic: filter.Topic, Partition: *filter.Partition, Offset: *filter.Offset}}
	entryWithID := *entry
	entryWithID.TopicID = metadata.TopicID
	isLikely := func(queue delay.Topic, partition int32) bool {
		return partition == queue.FindPartition(&entryWithID) || partition == queue.FindPartition(entry)
	}
	if filter.ReadsLikelyPartitionsOnly {
		return []partitionSelector{isLikely}
	}
	return []partitionSelector{isLikely, func(queue delay.Topic, partition int32) bool { return !isLikely(queue, partition) }}
}
