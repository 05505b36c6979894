package scan

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

const (
	minFetchBytes = 16 << 10
	maxFetchBytes = 4 << 20
)

// Route locates a partition. TopicID is zero if the cluster reports it so.
type Route struct {
	record.TopicPartition
	TopicID [16]byte
	Leader  int32
}

// Fetcher sends single Fetch requests. Unlike a consumer's
// polls, they show when a partition whose tail is aborted or compacted has been
// read. One goroutine at a time may use it.
type Fetcher struct {
	client     *kgo.Client
	isolation  kafka.IsolationLevel
	fetchBytes int32
}

// NewFetcher returns a fetcher that obeys the decompression limit of cl.
func NewFetcher(cl *kgo.Client, isolation kafka.IsolationLevel) *Fetcher {
	return &Fetcher{cl, isolation, maxFetchBytes}
}

// Fetch returns records of route's partition from offset on, and the offset to fetch next.
// The error may come with the records that precede its cause. While the broker
// empties responses to enforce a quota, Fetch waits and requests fewer bytes.
func (f *Fetcher) Fetch(ctx context.Context, route Route, offset int64) (kgo.FetchPartition, int64, error) {
	query := kafka.FetchQuery{TopicPartition: route.TopicPartition, TopicID: route.TopicID, Offset: offset, Isolation: f.isolation}
	options := kgo.ProcessFetchPartitionOpts{Topic: route.Topic, Partition: route.Partition, Offset: offset}
	if f.isolation == kafka.ReadCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	for {
		query.MaxBytes = f.fetchBytes
		result, err := kafka.FetchPartition(ctx, f.client.Broker(int(route.Leader)), query)
		switch {
		case err != nil:
			return kgo.FetchPartition{}, offset, err
		case result.Partition != nil:
			f.fetchBytes = min(2*f.fetchBytes, maxFetchBytes)
			decoded, nextOffset := kgo.ProcessFetchPartition(options, result.Partition, kafka.Decompressor(f.client), nil)
			return decoded, nextOffset, decoded.Err
		case result.ThrottleTime <= 0:
			return kgo.FetchPartition{}, offset, fmt.Errorf("the Fetch response has no entry for partition %s: %w", route.TopicPartition, ErrNoProgress)
		}
		f.fetchBytes = max(f.fetchBytes/4, minFetchBytes)
		// kgo's own wait would also delay the client's other requests to this broker.
		if !retry.Sleep(ctx, result.ThrottleTime) {
			return kgo.FetchPartition{}, offset, ctx.Err()
		}
	}
}
