package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/source"
)

// FetchWatchedMetadata is [FetchMetadata] for subscribed. The same request serves
// watcher, whose topics are not in the result.
func FetchWatchedMetadata(ctx context.Context, requestor kmsg.Requestor, watcher source.TopicWatcher, subscribed []string) (Metadata, error) {
	isSubscribed := make(map[string]bool, len(subscribed))
	for _, topic := range subscribed {
		isSubscribed[topic] = true
	}
	watched := watcher.ListWatchedTopics(subscribed)
	others := slices.DeleteFunc(slices.Clone(watched), func(topic string) bool { return isSubscribed[topic] })
	metadata, err := FetchMetadata(ctx, requestor, slices.Concat(subscribed, others)...)
	if err != nil {
		return Metadata{}, err
	}
	watcher.ObserveWatchedTopics(metadata.FilterExisting(watched))
	metadata.Topics = slices.DeleteFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool { return !isSubscribed[*t.Topic] })
	return metadata, nil
}

// FilterExisting returns those of topics that m lists with partitions and no error.
func (m Metadata) FilterExisting(topics []string) []string {
	exists := make(map[string]bool, len(m.Topics))
	for _, t := range m.Topics {
		exists[*t.Topic] = t.ErrorCode == 0 && len(t.Partitions) > 0
	}
	return slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !exists[topic] })
}
