// Package dlt reads dead-letter topics: it decodes the headers of Hark and of
// Spring for Apache Kafka, reassembles split dead letters, and filters them.
//
//	for deadLetter, err := range dlt.List(ctx, client, "orders-dlt", dlt.Filter{Group: "ledger"}) {
//		...
//	}
package dlt

import (
	"context"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka/scan"
)

// List yields the dead letters of topic that match filter, in the order of [ReadRanges].
func List(ctx context.Context, client *kgo.Client, topic string, filter Filter) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		ranges, err := scan.ListOffsetRanges(ctx, client, topic, scan.Position{})
		if err != nil {
			yield(nil, err)
			return
		}
		for r, err := range ReadRanges(ctx, client, topic, ranges) {
			if (err != nil || filter.Match(r)) && !yield(r, err) {
				return
			}
		}
	}
}

// ReadRanges yields the dead letters in ranges by partition and offset. Split dead
// letters that lack a part come last in their partition. An error ends the sequence.
func ReadRanges(ctx context.Context, client *kgo.Client, topic string, ranges map[int32]scan.OffsetRange) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		parts, partition := newReassembler(), int32(0)
		yieldPartial := func() bool {
			for _, r := range parts.listPartial() {
				if !yield(r, nil) {
					return false
				}
			}
			return true
		}
		for fetched, err := range scan.ReadRecords(ctx, client, topic, ranges) {
			if err != nil {
				yield(nil, err)
				return
			}
			if fetched.Partition != partition {
				if !yieldPartial() {
					return
				}
				parts, partition = newReassembler(), fetched.Partition
			}
			if r := parts.addRecord(fetched); r != nil && !yield(r, nil) {
				return
			}
		}
		yieldPartial()
	}
}
