package scan

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
)

// ReadOffsets yields the records of partition at offsets, which ascend and are those of committed
// records. It omits those that compaction has removed. An error ends it.
//
// Its fetches start small, and grow while each continues about where the previous one has ended.
func ReadOffsets(ctx context.Context, cl *kgo.Client, partition record.TopicPartition, offsets []int64) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		r := reader{client: cl, fetcher: &Fetcher{cl, kafka.ReadCommitted, minFetchBytes}, topic: partition.Topic}
		for pending := offsets; len(pending) > 0; {
			startOffset := pending[0]
			records, nextOffset, err := r.fetchNext(ctx, partition.Partition, startOffset)
			if err != nil {
				yield(nil, fmt.Errorf("reading %v@%d: %w", partition, startOffset, err))
				return
			}
			count, _ := slices.BinarySearch(pending, nextOffset)
			for _, fetched := range records {
				if _, isPending := slices.BinarySearch(pending[:count], fetched.Offset); isPending && !yield(fetched, nil) {
					return
				}
			}
			pending = pending[count:]
			if len(pending) > 0 && pending[0]-nextOffset > (nextOffset-startOffset)/4 {
				r.fetcher.fetchBytes = minFetchBytes
			}
		}
	}
}
