package browse

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
)

// ErrNoRecord is wrapped by the error for an offset that has no committed record.
var ErrNoRecord = errors.New("has no record: retention or compaction may have deleted it")

// ListRangesContaining returns the ranges of the whole topic of position. The error
// wraps [ErrNoRecord] if they do not contain it.
func ListRangesContaining(ctx context.Context, client *kgo.Client, position record.Position) (map[int32]scan.OffsetRange, error) {
	ranges, err := scan.ListOffsetRanges(ctx, client, position.Topic, scan.Position{})
	if offsets := ranges[position.Partition]; err == nil && (position.Offset < offsets.Start || position.Offset >= offsets.End) {
		err = fmt.Errorf("%v %w", position, ErrNoRecord)
	}
	return ranges, err
}

// ReadRecord returns the record at position.
func ReadRecord(ctx context.Context, client *kgo.Client, position record.Position) (*kgo.Record, error) {
	if _, err := ListRangesContaining(ctx, client, position); err != nil {
		return nil, err
	}
	ranges := map[int32]scan.OffsetRange{position.Partition: {Start: position.Offset, End: position.Offset + 1}}
	for fetched, err := range scan.ReadRecords(ctx, client, position.Topic, ranges) {
		return fetched, err
	}
	return nil, fmt.Errorf("%v %w", position, ErrNoRecord)
}
