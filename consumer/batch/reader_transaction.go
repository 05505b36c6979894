package batch

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/hark-go/hark/listener"
)

// partitionRecords is one partition's records of a chunk, decoded and in offset order.
type partitionRecords[T any] struct {
	lease   *lease
	records []*listener.Record[T]
}

// readerTransaction is the transaction.Transaction of one attempt at a reader's
// chunk. A reader may make a checkpoint after any record, so the transaction
// buffers what the middleware passes on, and delivers all of it at the commit.
type readerTransaction[T any] struct {
	table   *leaseTable
	ends    targetOffsets
	deliver func([]partitionRecords[T]) error

	buffered  map[listener.TopicPartition][]*listener.Record[T]
	needsSort bool
}

type readerTransactionKey struct{}

// bufferRecords is the handler of a reader's container.
func bufferRecords[T any](ctx context.Context, records []*listener.Record[T]) error {
	t := ctx.Value(readerTransactionKey{}).(*readerTransaction[T])
	for tp, run := range splitRuns(records) {
		if earlier := t.buffered[tp]; earlier != nil {
			run, t.needsSort = append(earlier, run...), true
		}
		t.buffered[tp] = run
	}
	return nil
}

func (t *readerTransaction[T]) Begin() (context.Context, error) {
	t.buffered = map[listener.TopicPartition][]*listener.Record[T]{}
	return context.WithValue(context.Background(), readerTransactionKey{}, t), nil
}

func (t *readerTransaction[T]) Commit() error {
	var partitions []partitionRecords[T]
	for _, l := range t.ends.sortLeases() {
		records := t.buffered[l.TopicPartition]
		if t.needsSort {
			slices.SortStableFunc(records, func(a, b *listener.Record[T]) int { return cmp.Compare(a.Offset, b.Offset) })
		}
		if records != nil && records[0].Offset >= t.table.readSettledOffset(l) && records[len(records)-1].Offset < t.ends[l] {
			partitions = append(partitions, partitionRecords[T]{l, records})
			delete(t.buffered, l.TopicPartition)
		}
	}
	for tp := range t.buffered {
		return fmt.Errorf("%w: a middleware passed on a record of %s that its chunk does not have: a reader needs topic, partition and offset unchanged", listener.ErrConfig, tp)
	}
	return t.deliver(partitions)
}

func (*readerTransaction[T]) Rollback(cause error) error { return cause }

func (*readerTransaction[T]) ExemptTimeout() bool { return false }
