package dlt

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka/scan"
)

const (
	maxSelectionGap = 1000 // selected offsets that are no further apart share one read
	lookBackFactor  = 32   // by which the search for the parts of a dead letter widens
)

// ErrNoDeadLetter is wrapped by the error for a selected offset that has no dead letter.
var ErrNoDeadLetter = errors.New("no dead letter has these coordinates; retention may have deleted it")

// Selection is offsets of a dead-letter topic, by partition, as [Record] gives them.
type Selection map[int32][]int64

// Count returns the number of offsets.
func (s Selection) Count() (offsetCount int) {
	for _, offsets := range s {
		offsetCount += len(offsets)
	}
	return offsetCount
}

// ReadSelection yields each selected dead letter of topic once, and reads little
// else. An error ends the sequence.
func ReadSelection(ctx context.Context, client *kgo.Client, topic string, selection Selection) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		ranges, err := scan.ListOffsetRanges(ctx, client, topic, scan.Position{})
		if err != nil {
			yield(nil, err)
			return
		}
		for _, partition := range slices.Sorted(maps.Keys(selection)) {
			reader := selectionReader{client, topic, partition, ranges[partition], yield}
			for offsets := slices.Compact(slices.Sorted(slices.Values(selection[partition]))); len(offsets) > 0; {
				count := 1
				for count < len(offsets) && offsets[count]-offsets[count-1] <= maxSelectionGap {
					count++
				}
				if !reader.readOffsets(ctx, slices.Clone(offsets[:count])) {
					return
				}
				offsets = offsets[count:]
			}
		}
	}
}

// selectionReader reads the selected dead letters of one partition.
type selectionReader struct {
	client    *kgo.Client
	topic     string
	partition int32
	log       scan.OffsetRange
	yield     func(*Record, error) bool
}

// readOffsets yields the dead letters at the ascending offsets of pending, which it
// changes, and reports whether to continue. A split dead letter has parts below its
// offset, so the read starts earlier for as long as one lacks a part.
func (s selectionReader) readOffsets(ctx context.Context, pending []int64) bool {
	for lookBack, lacksPart := int64(0), true; len(pending) > 0 && lacksPart; lookBack = max(lookBack, 1) * lookBackFactor {
		offsets := scan.OffsetRange{Start: max(pending[0]-lookBack, s.log.Start), End: min(pending[len(pending)-1]+1, s.log.End)}
		lacksPart = false
		for r, err := range ReadRanges(ctx, s.client, s.topic, map[int32]scan.OffsetRange{s.partition: offsets}) {
			if err != nil {
				s.yield(nil, err)
				return false
			}
			index, isPending := slices.BinarySearch(pending, r.Offset)
			if r.PartCount > 0 && r.Defect != "" && offsets.Start > s.log.Start {
				lacksPart = lacksPart || isPending
			} else if isPending {
				pending = slices.Delete(pending, index, index+1)
				if !s.yield(r, nil) {
					return false
				}
			}
		}
	}
	if len(pending) > 0 {
		s.yield(nil, fmt.Errorf("%s/%d@%d: %w", s.topic, s.partition, pending[0], ErrNoDeadLetter))
	}
	return len(pending) == 0
}
