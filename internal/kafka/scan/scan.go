// Package scan reads a topic's committed records without joining a group.
package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

const (
	retryTimeout    = 30 * time.Second // from the first failed fetch at an offset
	retryInterval   = 200 * time.Millisecond
	refreshInterval = 5 * time.Second
)

// ErrNoProgress is the error of a fetch below the end offset that returns nothing.
var ErrNoProgress = errors.New("the broker returns no records")

// ReadRecords yields the records in ranges, by partition and then offset. An error ends it.
func ReadRecords(ctx context.Context, cl *kgo.Client, topic string, ranges map[int32]OffsetRange) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		r := reader{client: cl, fetcher: NewFetcher(cl, kafka.ReadCommitted), topic: topic}
		for _, partition := range slices.Sorted(maps.Keys(ranges)) {
			for offsets := ranges[partition]; offsets.Start < offsets.End; {
				records, next, err := r.fetchNext(ctx, partition, offsets.Start)
				if err != nil {
					yield(nil, fmt.Errorf("reading %s/%d@%d: %w", topic, partition, offsets.Start, err))
					return
				}
				for _, record := range records {
					if record.Offset < offsets.End && !yield(record, nil) {
						return
					}
				}
				offsets.Start = next
			}
		}
	}
}

// reader belongs to one iteration of Records.
type reader struct {
	client   *kgo.Client
	fetcher  *Fetcher
	topic    string
	topicID  [16]byte                    // the last that was not zero
	metadata *kmsg.MetadataResponseTopic // nil until looked up, and after a failure
}

// fetchNext fetches until the next offset is above offset.
func (r *reader) fetchNext(ctx context.Context, partition int32, offset int64) (records []*kgo.Record, nextOffset int64, err error) {
	err = RetryFetch(ctx, func(ctx context.Context) (err error) {
		records, nextOffset, err = r.fetchOnce(ctx, partition, offset)
		if nextOffset > offset {
			return nil // an error at a later offset recurs in the next fetch
		}
		r.metadata = nil
		return cmp.Or(err, ErrNoProgress)
	})
	return records, nextOffset, err
}

// RetryFetch calls fetch until it returns nil. It retries leader changes,
// connection errors and [ErrNoProgress] for 30 seconds from the first failure.
// The error is classified, or is ctx.Err().
func RetryFetch(ctx context.Context, fetch func(context.Context) error) error {
	var deadline time.Time
	isPermanent := func(err error) bool {
		if deadline.IsZero() {
			deadline = time.Now().Add(retryTimeout)
		}
		isRetriable := kafka.IsAny(err, ErrNoProgress, record.ErrUnreachable) ||
			kerr.IsRetriable(err) && !kafka.IsAny(err, kerr.CorruptMessage, ErrNoTopic)
		return !isRetriable || time.Now().After(deadline)
	}
	err := retry.Do(ctx, retry.Policy{IsPermanent: isPermanent, Backoff: retry.ConstantBackoff(retryInterval)},
		func(ctx context.Context) error { return kafka.ClassifyError(fetch(ctx)) })
	if interrupted, ok := errors.AsType[*retry.InterruptedError](err); ok {
		return interrupted.ContextErr
	}
	return err
}

func (r *reader) fetchOnce(ctx context.Context, partition int32, offset int64) ([]*kgo.Record, int64, error) {
	if r.metadata == nil {
		metadata, err := FetchTopicMetadata(ctx, r.client, r.topic)
		if err != nil {
			return nil, 0, err
		}
		if isRecreated, _ := kafka.CompareTopicIDs(r.topicID, metadata.TopicID); isRecreated {
			return nil, 0, errors.New("the topic was recreated during the scan; run the command again")
		}
		r.metadata, r.topicID = &metadata, cmp.Or(metadata.TopicID, r.topicID)
	}
	i := slices.IndexFunc(r.metadata.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == partition })
	if i < 0 || r.metadata.Partitions[i].Leader < 0 {
		return nil, 0, kerr.LeaderNotAvailable
	}
	route := Route{record.TopicPartition{Topic: r.topic, Partition: partition}, r.metadata.TopicID, r.metadata.Partitions[i].Leader}
	fetched, next, err := r.fetcher.Fetch(ctx, route, offset)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		return nil, 0, fmt.Errorf("the records were deleted during the scan; run the command again: %w", err)
	}
	return fetched.Records, next, err
}

// FollowRecords yields records from the start of ranges on, as they arrive, and those
// of partitions that are added later. cl must read committed records and consume
// nothing else. It ends with an error, which is ctx's if that ends.
func FollowRecords(ctx context.Context, cl *kgo.Client, topic string, ranges map[int32]OffsetRange) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		followed := map[int32]bool{}
		for current, err := ranges, error(nil); ; current, err = ListOffsetRanges(ctx, cl, topic, Position{}) {
			if err != nil && !kerr.IsRetriable(err) {
				yield(nil, err)
				return
			}
			for partition, offsets := range current {
				if !followed[partition] {
					followed[partition] = true
					cl.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().At(offsets.Start)}})
				}
			}
			if !pollRecords(ctx, cl, yield) {
				return
			}
		}
	}
}

// pollRecords yields records for refreshInterval, and reports whether to continue.
func pollRecords(ctx context.Context, cl *kgo.Client, yield func(*kgo.Record, error) bool) bool {
	pollCtx, cancel := context.WithTimeout(ctx, refreshInterval)
	defer cancel()
	for pollCtx.Err() == nil {
		fetches := cl.PollFetches(pollCtx)
		for record := range fetches.RecordsAll() {
			if !yield(record, nil) {
				return false
			}
		}
		for _, failed := range fetches.Errors() {
			if !errors.Is(failed.Err, pollCtx.Err()) {
				yield(nil, fmt.Errorf("reading %s/%d: %w", failed.Topic, failed.Partition, kafka.ClassifyError(failed.Err)))
				return false
			}
		}
	}
	return true
}
