package produce

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/record"
)

// overheadBytes is the estimated encoding overhead of a record, and of each header.
const overheadBytes = 32

// recordBuffer batches records within the limits of [producer.OrderedWriter]. One call of WriteFrom owns it.
type recordBuffer struct {
	writer       *producer.OrderedWriter
	records      []*kgo.Record
	lineNumbers  []int // parallel to records
	byteCount    int   // the estimated size of records
	writtenCount int   // records acknowledged since the start
}

// addRecord buffers r, after a flush if r does not fit.
func (b *recordBuffer) addRecord(ctx context.Context, lineNumber int, r *kgo.Record) error {
	size := overheadBytes + len(r.Key) + len(r.Value)
	for _, header := range r.Headers {
		size += overheadBytes + len(header.Key) + len(header.Value)
	}
	if b.byteCount+size > producer.MaxOrderedBytes || len(b.records) == producer.MaxOrderedRecords {
		if err := b.flush(ctx); err != nil {
			return err
		}
	}
	b.records, b.lineNumbers = append(b.records, r), append(b.lineNumbers, lineNumber)
	b.byteCount += size
	return nil
}

// flush writes and empties the buffer, and returns the error of the first record that failed.
func (b *recordBuffer) flush(ctx context.Context) (firstErr error) {
	for i, err := range b.writer.Write(ctx, b.records, false) {
		switch {
		case err == nil:
			b.writtenCount++
		case firstErr != nil:
		case errors.Is(err, record.ErrTooLarge):
			firstErr = fmt.Errorf("line %d: %w (raise the topic's max.message.bytes)", b.lineNumbers[i], err)
		default:
			firstErr = fmt.Errorf("line %d: %w", b.lineNumbers[i], err)
		}
	}
	b.records, b.lineNumbers, b.byteCount = nil, nil, 0
	return firstErr
}
