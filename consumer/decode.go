package consumer

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/listener"
)

const unlimited = math.MaxInt

// undecodedBatches is the record batches of one partition in one fetch response
// that are not decoded yet.
type undecodedBatches struct {
	data         []byte
	size         int // the original len(data), which its records keep in memory
	transactions recordbatch.TransactionFilter
	response     *responseBuffer // what data points into

	nextOffset  int64 // the offset after its last batch, set by findEndOffset
	leaderEpoch int32 // that batch's leader epoch
}

func newUndecodedBatches(partitionResp *kmsg.FetchResponseTopicPartition) *undecodedBatches {
	return &undecodedBatches{data: partitionResp.RecordBatches, size: len(partitionResp.RecordBatches), transactions: recordbatch.NewTransactionFilter(partitionResp)}
}

// buildResponseRef returns the reference that accounts for the fetched bytes of c.
func (c *undecodedBatches) buildResponseRef() responseRef { return responseRef{c.response, c.size} }

// decodeResult is records of one partition, from one response.
type decodeResult struct {
	records     []listener.Raw
	bytes       int   // the memory that records hold, with the fetched bytes of response
	nextOffset  int64 // the offset to continue from, past markers and compacted records
	leaderEpoch int32 // the leader epoch before nextOffset, or -1
	err         error // why decoding stopped; records is still valid

	response      responseRef // what records point into
	consumedBytes int         // the size of the batches that were decoded
}

// decodeRecords removes whole batches from the front of c and returns their records
// at or after offset from, omitting aborted transactions. It stops after the batch
// that reaches maxRecords, or that takes their memory to about maxBytes.
func (c *undecodedBatches) decodeRecords(tp listener.TopicPartition, from int64, decompressor kgo.Decompressor, maxRecords, maxBytes int) decodeResult {
	d := decodeResult{nextOffset: from, leaderEpoch: -1, response: responseRef{buffer: c.response}}
	front, n := recordbatch.TakePrefix(c.data, min(maxRecords, max(maxBytes/recordbatch.RecordSize/2, maxStepRecords)))
	r := recordbatch.Reader{Partition: tp, Decompressor: decompressor, Records: make([]listener.Raw, 0, n)}
	for raw := range recordbatch.Batches(front) {
		var b recordbatch.Batch
		if b, d.err = recordbatch.ParseBatch(raw); d.err != nil {
			break
		}
		if c.transactions.IsCommitted(&b) {
			if d.err = r.Read(&b, d.nextOffset, math.MaxInt64); d.err != nil {
				break
			}
		}
		d.consumedBytes += len(raw)
		if b.LastOffset >= d.nextOffset {
			d.nextOffset, d.leaderEpoch = b.LastOffset+1, b.LeaderEpoch
		}
		if r.AllocatedBytes > maxBytes && d.nextOffset > from {
			break
		}
	}
	c.data = c.data[d.consumedBytes:]
	if d.err != nil || !recordbatch.HasBatch(c.data) {
		c.data = nil
	}
	d.records, d.bytes = r.Records, r.AllocatedBytes+cap(r.Records)*recordbatch.RecordSize
	return d
}

// findEndOffset sets nextOffset and leaderEpoch. They stay zero if c has no batch,
// or its last is corrupt.
func (c *undecodedBatches) findEndOffset() error {
	var last []byte
	for raw := range recordbatch.Batches(c.data) {
		last = raw
	}
	if last == nil {
		return nil
	}
	b, err := recordbatch.ParseBatch(last)
	if err == nil {
		c.nextOffset, c.leaderEpoch = b.LastOffset+1, b.LeaderEpoch
	}
	return err
}

// truncateRecords drops the records from offset end on, and those after the one
// that reaches maxBytes, which will be fetched again.
func (d *decodeResult) truncateRecords(end int64, maxBytes int) {
	if d.nextOffset > end {
		d.records = slices.DeleteFunc(d.records, func(r listener.Raw) bool { return r.Offset >= end })
		d.nextOffset = end
	}
	if d.bytes <= maxBytes {
		return
	}
	n := 0
	for d.bytes = 0; n < len(d.records) && d.bytes < maxBytes; n++ {
		d.bytes += recordbatch.MeasureClone(&d.records[n])
	}
	if n < len(d.records) {
		d.nextOffset, d.leaderEpoch, d.err = d.records[n].Offset, -1, nil
	}
	d.records, d.response = recordbatch.CloneRecords(d.records[:n]), responseRef{} // so that the rest is freed
}
