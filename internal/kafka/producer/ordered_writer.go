package producer

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
)

// Limits on one call of [OrderedWriter.Write] with several records. Within them each
// partition gets a single batch, so no record can overtake one that is rejected.
const (
	MaxOrderedRecords = 10_000
	MaxOrderedBytes   = 512 << 10
)

// OrderedWriterOptions returns the options that the client of an [OrderedWriter] needs.
func OrderedWriterOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(MaxOrderedRecords),
		kgo.RecordDeliveryTimeout(DeliveryTimeout),
		kgo.AllowIdempotentProduceCancellation(),
		kgo.MetadataMinAge(metadataMinAge),
		kgo.UnknownTopicRetries(-1), // the metadata of a new topic propagates asynchronously
	}
}

// OrderedWriter writes slices of records in batches, keeps their order in each
// partition, and isolates the records that a broker rejects. It is for one
// goroutine, which must be its client's only producer.
type OrderedWriter struct {
	client       *kgo.Client
	loadedTopics map[string]bool // topics whose partitions the client has loaded
}

// NewOrderedWriter returns a writer on a client with [OrderedWriterOptions].
func NewOrderedWriter(cl *kgo.Client) *OrderedWriter { return &OrderedWriter{cl, map[string]bool{}} }

var errNotSent = errors.New("not sent, since an earlier record failed")

// Write returns each record's error, nil once the broker has it. After a record
// for which [IsRecordRejected] holds it continues if skipRejected is set. After any other
// failure it sends no more, though later records may have been written already.
func (w *OrderedWriter) Write(ctx context.Context, records []*kgo.Record, skipRejected bool) []error {
	r := orderedWrite{client: w.client, records: records, errs: make([]error, len(records)), skipRejected: skipRejected}
	indexes := make([]int, len(records))
	for i := range records {
		indexes[i], r.errs[i] = i, errNotSent
	}
	// A topic's first record is sent alone: kgo sends records that wait for metadata as soon as it partitions them.
	for i, record := range records {
		if !w.loadedTopics[record.Topic] {
			first := i - indexes[0]
			if !r.writeRecords(ctx, indexes[:first]) || !r.writeRecords(ctx, indexes[first:first+1]) {
				return r.errs
			}
			w.loadedTopics[record.Topic], indexes = true, indexes[first+1:]
		}
	}
	r.writeRecords(ctx, indexes)
	return r.errs
}

// orderedWrite is one call of Write.
type orderedWrite struct {
	client       *kgo.Client
	records      []*kgo.Record
	errs         []error
	skipRejected bool
}

// writeRecords reports whether to continue. A broker rejects a batch as a whole, so
// a rejected batch is bisected until the invalid record is isolated.
func (r orderedWrite) writeRecords(ctx context.Context, indexes []int) bool {
	var pending sync.WaitGroup
	for _, i := range indexes {
		pending.Add(1)
		r.client.Produce(ctx, new(*r.records[i]), func(_ *kgo.Record, err error) {
			r.errs[i] = kafka.ClassifyError(err)
			pending.Done()
		})
	}
	// Records fail when ctx ends, but only while they are being flushed.
	_ = r.client.Flush(context.WithoutCancel(ctx))
	pending.Wait()

	var rejected []int
	for _, i := range indexes {
		if IsRecordRejected(r.errs[i]) {
			rejected = append(rejected, i)
		}
	}
	if len(indexes) > 1 && len(rejected) > 0 {
		for _, i := range rejected {
			r.errs[i] = errNotSent
		}
		if half := len(rejected) / 2; !r.writeRecords(ctx, rejected[:half]) || !r.writeRecords(ctx, rejected[half:]) {
			return false
		}
	}
	return !slices.ContainsFunc(indexes, func(i int) bool { return r.errs[i] != nil && (!r.skipRejected || !IsRecordRejected(r.errs[i])) })
}
