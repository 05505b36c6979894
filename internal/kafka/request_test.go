package kafka

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
)

func TestFetchMetadataDistinguishesNoTopicsFromAllTopics(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic, missingTopic := c.NewTopic(3), c.Name()

	metadata, err := FetchMetadata(t.Context(), c.Client)
	if err != nil || len(metadata.Brokers) == 0 || len(metadata.Topics) != 0 {
		t.Errorf("FetchMetadata with no topics returned %+v, %v; expected only brokers", metadata, err)
	}
	metadata, err = FetchAllMetadata(t.Context(), c.Client)
	assertNoError(t, err)
	if described, err := metadata.FindTopic(topic); err != nil || len(described.Partitions) != 3 {
		t.Errorf("FindTopic returned %+v, %v; expected 3 partitions", described, err)
	}
	_, err = FetchTopics(t.Context(), c.Client, topic, missingTopic)
	assertError(t, err, kerr.UnknownTopicOrPartition, missingTopic)
}

func TestListOffsetsByTimestampAndIsolationLevel(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	topic := c.NewTopic(1)
	c.FillTopic(topic, 2)
	transaction := c.BeginTransaction(&kgo.Record{Topic: topic})
	defer transaction.Abort()
	metadata, err := FetchTopics(t.Context(), c.Client, topic)
	assertNoError(t, err)
	partition, missingPartition := record.TopicPartition{Topic: topic}, record.TopicPartition{Topic: topic, Partition: 9}

	for name, query := range map[string]struct {
		isolation           IsolationLevel
		timestamp, expected int64
	}{
		"log start offset":   {ReadUncommitted, EarliestTimestamp, 0},
		"high watermark":     {ReadUncommitted, LatestTimestamp, 3},
		"last stable offset": {ReadCommitted, LatestTimestamp, 2},
		"future timestamp":   {ReadUncommitted, time.Now().Add(time.Hour).UnixMilli(), -1},
	} {
		timestamps := map[record.TopicPartition]int64{partition: query.timestamp, missingPartition: query.timestamp}
		for sender, offsets := range map[string]Offsets{
			"client": ListOffsets(t.Context(), c.Client, query.isolation, query.timestamp, []record.TopicPartition{partition, missingPartition}),
			"router": NewRouter(c.Client).ListOffsets(t.Context(), metadata.Leaders(), query.isolation, timestamps),
		} {
			actual, ok := offsets.Values[partition]
			if !ok || actual != query.expected || len(offsets.Errors) != 1 || !kerr.IsRetriable(offsets.Errors[missingPartition]) {
				t.Errorf("%s by %s: %+v, expected offset %d and an error for partition 9", name, sender, offsets, query.expected)
			}
		}
	}
}

func TestFetchTopicConfigs(t *testing.T) {
	t.Parallel()
	c := kafkatest.New(t)
	configs, err := FetchTopicConfigs(t.Context(), c.Client, c.NewTopic(1, "retention.ms=60000"), "retention.ms")
	if err != nil || configs.Value("retention.ms") != "60000" {
		t.Errorf("FetchTopicConfigs returned %+v, %v; expected retention.ms=60000", configs, err)
	}
	if _, err := FetchTopicConfigs(t.Context(), c.Client, c.Name()); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("FetchTopicConfigs of a missing topic returned %v", err)
	}
}
