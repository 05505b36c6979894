package compacted

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/scan"
)

// Reader applies the records of a [Topic] to the caller's state, each once and in
// order. It is not safe for concurrent use: call it under the lock of that state.
type Reader struct {
	topic   *Topic
	fetcher *scan.Fetcher
	apply   func(*kgo.Record) error
	reset   func()

	route      *scan.Route // nil at the start of a read, and after a failed fetch
	topicID    [16]byte    // the last that was not zero
	nextOffset int64
}

// NewReader returns a reader at the start of the topic. An error from apply ends
// the read, and the next read begins with that record. reset must clear the state:
// it is called before reading from the start again, when the topic was recreated
// or the next offset is no longer in the log.
func (t *Topic) NewReader(apply func(*kgo.Record) error, reset func()) *Reader {
	return &Reader{topic: t, fetcher: scan.NewFetcher(t.client, t.config.Isolation), apply: apply, reset: reset}
}

// ReadToEnd applies the records up to the current end of the log. Under
// kafka.ReadCommitted that is the last stable offset, from ListOffsets. Otherwise
// it is the high watermark of the Fetch response, which saves a request.
func (r *Reader) ReadToEnd(ctx context.Context) error {
	if err := r.retryIfConfigured(ctx, r.refreshRoute); err != nil {
		return err
	}
	if r.topic.config.Isolation == kafka.ReadUncommitted {
		return r.readUntil(ctx, math.MaxInt64, true)
	}
	endOffset, err := r.topic.listOffset(ctx, kafka.ReadCommitted, kafka.LatestTimestamp)
	if err != nil {
		return kafka.ClassifyError(err)
	}
	return r.readUntil(ctx, endOffset, false)
}

// ReadThrough applies the records up to and including offset, which is a result
// of [Topic.Append].
func (r *Reader) ReadThrough(ctx context.Context, offset int64) error {
	if err := r.retryIfConfigured(ctx, r.refreshRoute); err != nil {
		return err
	}
	return r.readUntil(ctx, offset+1, false)
}

// readUntil applies the records below endOffset, or below a lower high watermark
// if stopAtHighWatermark is set.
func (r *Reader) readUntil(ctx context.Context, endOffset int64, stopAtHighWatermark bool) error {
	for r.nextOffset < endOffset {
		var decoded kgo.FetchPartition
		var nextOffset int64
		fetchErr := r.retryIfConfigured(ctx, func(ctx context.Context) (err error) {
			decoded, nextOffset, err = r.fetchRecords(ctx)
			if err == nil && stopAtHighWatermark {
				endOffset = min(endOffset, decoded.HighWatermark)
			} else if err == nil && nextOffset <= r.nextOffset && nextOffset < endOffset {
				err = scan.ErrNoProgress
			}
			if err != nil {
				r.route = nil
			}
			return err
		})
		for _, record := range decoded.Records {
			if record.Offset >= endOffset {
				break
			}
			if err := r.apply(record); err != nil {
				return err
			}
			r.nextOffset = record.Offset + 1
		}
		r.nextOffset = max(r.nextOffset, min(nextOffset, endOffset))
		if fetchErr != nil && r.nextOffset < endOffset {
			return fetchErr
		}
	}
	return nil
}

// fetchRecords returns the records from r.nextOffset on, and the offset after
// them. If r.nextOffset is out of range, it resets the state and fetches from the
// log start offset. The error may come with the records that precede its cause.
func (r *Reader) fetchRecords(ctx context.Context) (kgo.FetchPartition, int64, error) {
	if r.route == nil {
		if err := r.refreshRoute(ctx); err != nil {
			return kgo.FetchPartition{}, r.nextOffset, err
		}
	}
	for {
		decoded, nextOffset, err := r.fetcher.Fetch(ctx, *r.route, r.nextOffset)
		if !errors.Is(err, kerr.OffsetOutOfRange) {
			return decoded, nextOffset, err
		}
		startOffset, err := r.topic.listOffset(ctx, kafka.ReadUncommitted, kafka.EarliestTimestamp)
		if err != nil {
			return kgo.FetchPartition{}, r.nextOffset, err
		}
		r.restartAt(startOffset)
	}
}

// refreshRoute looks up the leader, and restarts the read if the topic was recreated.
func (r *Reader) refreshRoute(ctx context.Context) (err error) {
	if r.route, err = r.topic.fetchRoute(ctx); err != nil {
		return err
	}
	if isRecreated, _ := kafka.CompareTopicIDs(r.topicID, r.route.TopicID); isRecreated {
		r.restartAt(0)
	}
	r.topicID = cmp.Or(r.route.TopicID, r.topicID)
	return nil
}

func (r *Reader) restartAt(offset int64) {
	r.nextOffset = offset
	r.reset()
}

// retryIfConfigured returns the classified error of operation.
func (r *Reader) retryIfConfigured(ctx context.Context, operation func(context.Context) error) error {
	if r.topic.config.RetryReads {
		return scan.RetryFetch(ctx, operation)
	}
	return kafka.ClassifyError(operation(ctx))
}
