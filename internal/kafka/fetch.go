package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/record"
)

// MaxFetchVersionByName is the last version of Fetch that needs no topic ID.
const MaxFetchVersionByName = 12

// FetchQuery is a Fetch of one partition, with no fetch session and no wait for new records.
type FetchQuery struct {
	record.TopicPartition
	TopicID   [16]byte // zero addresses the topic by name
	Offset    int64
	MaxBytes  int32 // the broker returns the first batch even if that is larger
	Isolation IsolationLevel
}

// FetchResult is the response to a [FetchQuery].
type FetchResult struct {
	// Partition is nil if the response omits it, as one emptied by a quota does.
	// The caller checks its ErrorCode.
	Partition    *kmsg.FetchResponseTopicPartition
	ThrottleTime time.Duration
}

// FetchPartition sends query to leader once. The error is that of the request,
// or of the response's top-level error code.
func FetchPartition(ctx context.Context, leader kmsg.Requestor, query FetchQuery) (FetchResult, error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = query.Partition, query.Offset, query.MaxBytes
	fetch := kmsg.NewPtrFetchRequest()
	fetch.MaxBytes, fetch.IsolationLevel, fetch.SessionEpoch = query.MaxBytes, query.Isolation, -1
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: query.Topic, TopicID: query.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	req := kmsg.Request(fetch)
	if query.TopicID == [16]byte{} {
		req = CapVersion(fetch, MaxFetchVersionByName)
	}
	raw, err := leader.Request(ctx, req)
	if err != nil {
		return FetchResult{}, err
	}
	resp := raw.(*kmsg.FetchResponse)
	result := FetchResult{ThrottleTime: time.Duration(resp.ThrottleMillis) * time.Millisecond}
	if len(resp.Topics) > 0 && len(resp.Topics[0].Partitions) > 0 {
		result.Partition = &resp.Topics[0].Partitions[0]
	}
	return result, kerr.ErrorForCode(resp.ErrorCode)
}
