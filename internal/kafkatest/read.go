package kafkatest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Read waits until a topic exists and holds at least n committed records, and returns all that it
// holds, by partition and then offset. With n = 0 a missing topic reads as empty.
func (c recordClient) Read(topic string, n int) []*kgo.Record {
	c.t.Helper()
	var records []*kgo.Record
	retryUntilSuccess(c.t, fmt.Sprintf("%d records in %s", n, topic), func() (err error) {
		records, err = c.scanTopic(topic)
		if err == nil && len(records) < n {
			return fmt.Errorf("the topic has %d records", len(records))
		}
		return err
	})
	return records
}

// CountRecords returns how many committed records a topic holds now: 0 if it does not exist.
func (c recordClient) CountRecords(topic string) int {
	c.t.Helper()
	return len(c.Read(topic, 0))
}

// Values returns the records' values as text.
func Values(records []*kgo.Record) []string {
	values := make([]string, len(records))
	for i, r := range records {
		values[i] = string(r.Value)
	}
	return values
}

func (c recordClient) scanTopic(topic string) ([]*kgo.Record, error) {
	described, err := c.describeTopic(c.Client, topic)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	starts, err := c.Admin.ListStartOffsets(c.newContext(), topic)
	if err := errors.Join(err, starts.Error()); err != nil {
		return nil, err
	}
	slices.SortFunc(described.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int {
		return cmp.Compare(a.Partition, b.Partition)
	})
	var records []*kgo.Record
	for _, partition := range described.Partitions {
		for offset := starts[topic][partition.Partition].Offset; ; {
			fetched, next, err := c.fetchPartition(described, partition, offset)
			if err != nil {
				return nil, err
			}
			records = append(records, fetched.Records...)
			if next == offset || next >= fetched.LastStableOffset {
				break
			}
			offset = next
		}
	}
	return records, nil
}

// fetchPartition sends a raw Fetch request because, unlike a consumer's poll, its response shows
// where the log ends even if the last records are aborted or compacted.
func (c recordClient) fetchPartition(topic kmsg.MetadataResponseTopic, partition kmsg.MetadataResponseTopicPartition, offset int64) (kgo.FetchPartition, int64, error) {
	requested := kmsg.NewFetchRequestTopicPartition()
	requested.Partition, requested.FetchOffset, requested.PartitionMaxBytes = partition.Partition, offset, 8<<20
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel = 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: *topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{requested}}}
	resp, err := req.RequestWith(c.newContext(), c.Client.Broker(int(partition.Leader)))
	if err != nil {
		return kgo.FetchPartition{}, 0, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return kgo.FetchPartition{}, 0, errors.Join(errors.New("the fetch returned no partition"), kerr.ErrorForCode(resp.ErrorCode))
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Topic: *topic.Topic, Partition: partition.Partition, Offset: offset, IsolationLevel: kgo.ReadCommitted(),
	}, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return fetched, next, fetched.Err
}
