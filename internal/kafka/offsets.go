package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/record"
)

// The timestamps that select the log start offset, and the log end under an [IsolationLevel].
const (
	EarliestTimestamp int64 = -2
	LatestTimestamp   int64 = -1
)

// maxListOffsetsVersion is the version for requests through a [Router]. Later
// versions add only tiered storage lookups.
const maxListOffsetsVersion = 7

// Offsets is the result of an offset lookup. Each requested partition is in
// exactly one of the maps.
type Offsets struct {
	Values map[record.TopicPartition]int64
	Errors map[record.TopicPartition]error
}

func newOffsets() Offsets {
	return Offsets{map[record.TopicPartition]int64{}, map[record.TopicPartition]error{}}
}

// Err returns one of Errors, prefixed with its partition, or nil if there is none.
func (o Offsets) Err() error {
	for partition, err := range o.Errors {
		return fmt.Errorf("%s: %w", partition, err)
	}
	return nil
}

func (o Offsets) setErrors(partitions []record.TopicPartition, err error) {
	for _, partition := range partitions {
		o.Errors[partition] = err
	}
}

func (o Offsets) setResult(partition record.TopicPartition, offset int64, errorCode int16) {
	if errorCode != 0 {
		o.Errors[partition] = kerr.ErrorForCode(errorCode)
		return
	}
	delete(o.Errors, partition)
	o.Values[partition] = offset
}

// addResponse stores the results of a ListOffsets or OffsetForLeaderEpoch response.
func (o Offsets) addResponse(resp kmsg.Response) {
	switch resp := resp.(type) {
	case *kmsg.ListOffsetsResponse:
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				o.setResult(record.TopicPartition{Topic: t.Topic, Partition: p.Partition}, p.Offset, p.ErrorCode)
			}
		}
	case *kmsg.OffsetForLeaderEpochResponse:
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				o.setResult(record.TopicPartition{Topic: t.Topic, Partition: p.Partition}, p.EndOffset, p.ErrorCode)
			}
		}
	}
}

// ListOffsets returns each partition's first offset at or after timestamp, in
// Unix milliseconds, or -1 if it has no such record. cl finds the leaders, and
// retries after a leader change or a connection error.
func ListOffsets(ctx context.Context, cl *kgo.Client, isolation IsolationLevel, timestamp int64, partitions []record.TopicPartition) Offsets {
	offsets := newOffsets()
	if len(partitions) == 0 {
		return offsets
	}
	offsets.setErrors(partitions, ErrPartitionOmitted)
	req := buildListOffsetsRequest(partitions, isolation, func(record.TopicPartition) (int64, int32) { return timestamp, -1 })
	for _, shard := range cl.RequestSharded(ctx, req) {
		if shard.Err == nil {
			offsets.addResponse(shard.Resp)
			continue
		}
		for _, t := range shard.Req.(*kmsg.ListOffsetsRequest).Topics {
			for _, p := range t.Partitions {
				offsets.Errors[record.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = shard.Err
			}
		}
	}
	return offsets
}

// ListOffsets is like the function [ListOffsets], with a timestamp for each
// partition. It sends one request to each of the given leaders, concurrently and
// with no retry. A partition with no leader fails with kerr.LeaderNotAvailable.
func (r Router) ListOffsets(ctx context.Context, leaders map[record.TopicPartition]Leader, isolation IsolationLevel, timestamps map[record.TopicPartition]int64) Offsets {
	return r.queryLeaders(ctx, leaders, slices.Collect(maps.Keys(timestamps)), func(partitions []record.TopicPartition) kmsg.Request {
		req := buildListOffsetsRequest(partitions, isolation, func(p record.TopicPartition) (int64, int32) { return timestamps[p], leaders[p].Epoch })
		return CapVersion(req, maxListOffsetsVersion)
	})
}

// ListEpochEndOffsets returns the offset at which each partition's entry in epochs
// ends in its leader's log (KIP-320), or -1 if the leader does not know that epoch.
// It sends requests as [Router.ListOffsets] does.
func (r Router) ListEpochEndOffsets(ctx context.Context, leaders map[record.TopicPartition]Leader, epochs map[record.TopicPartition]int32) Offsets {
	return r.queryLeaders(ctx, leaders, slices.Collect(maps.Keys(epochs)), func(partitions []record.TopicPartition) kmsg.Request {
		req := kmsg.NewPtrOffsetForLeaderEpochRequest()
		req.ReplicaID = -1
		for topic, members := range groupByTopic(partitions) {
			entry := kmsg.OffsetForLeaderEpochRequestTopic{Topic: topic}
			for _, p := range members {
				entry.Partitions = append(entry.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{
					Partition: p.Partition, CurrentLeaderEpoch: leaders[p].Epoch, LeaderEpoch: epochs[p],
				})
			}
			req.Topics = append(req.Topics, entry)
		}
		return req
	})
}

// queryLeaders sends each leader the request that buildRequest returns for its
// share of partitions, and waits for all responses.
func (r Router) queryLeaders(ctx context.Context, leaders map[record.TopicPartition]Leader, partitions []record.TopicPartition,
	buildRequest func([]record.TopicPartition) kmsg.Request,
) Offsets {
	offsets, byBroker := newOffsets(), map[int32][]record.TopicPartition{}
	for _, partition := range partitions {
		if leader, ok := leaders[partition]; ok && leader.Broker >= 0 {
			byBroker[leader.Broker] = append(byBroker[leader.Broker], partition)
		} else {
			offsets.Errors[partition] = kerr.LeaderNotAvailable
		}
	}
	var wg sync.WaitGroup
	var mu sync.Mutex // guards offsets
	for broker, partitions := range byBroker {
		wg.Go(func() {
			resp, err := r(ctx, broker, buildRequest(partitions))
			mu.Lock()
			defer mu.Unlock()
			offsets.setErrors(partitions, cmp.Or(err, ErrPartitionOmitted))
			if err == nil {
				offsets.addResponse(resp)
			}
		})
	}
	wg.Wait()
	return offsets
}

func buildListOffsetsRequest(partitions []record.TopicPartition, isolation IsolationLevel,
	getQuery func(record.TopicPartition) (timestamp int64, leaderEpoch int32),
) *kmsg.ListOffsetsRequest {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = isolation
	for topic, members := range groupByTopic(partitions) {
		entry := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, p := range members {
			requested := kmsg.NewListOffsetsRequestTopicPartition()
			requested.Partition = p.Partition
			requested.Timestamp, requested.CurrentLeaderEpoch = getQuery(p)
			entry.Partitions = append(entry.Partitions, requested)
		}
		req.Topics = append(req.Topics, entry)
	}
	return req
}

func groupByTopic(partitions []record.TopicPartition) map[string][]record.TopicPartition {
	byTopic := map[string][]record.TopicPartition{}
	for _, p := range partitions {
		byTopic[p.Topic] = append(byTopic[p.Topic], p)
	}
	return byTopic
}
