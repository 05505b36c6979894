package share

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/listener"
)

type acquiredRange = kmsg.ShareFetchResponseTopicPartitionAcquiredRecord

// decodedPartition is the acquired offsets of one partition, classified. Each offset
// is in exactly one of records, gaps and unreadable.
type decodedPartition struct {
	records    []listener.Raw
	gaps       []ackRange
	unreadable []corruptRange

	decompressedBytes int // of the decompressed batches that records retain
	wireBytes         int // of the batches that hold acquired offsets
	wireRecords       int
	batchBytes        int // of the largest of them
	batchRecords      int
}

// corruptRange is acquired offsets whose records cannot be read.
type corruptRange struct {
	acquiredRange
	batch []byte
	err   error
}

// checkRanges sorts the acquired ranges, and rejects malformed ones.
func checkRanges(acquired []acquiredRange) error {
	slices.SortFunc(acquired, func(a, b acquiredRange) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	end := int64(-1)
	for _, r := range acquired {
		if r.FirstOffset <= end || r.LastOffset < r.FirstOffset || r.LastOffset == math.MaxInt64 || r.DeliveryCount < 1 {
			return fmt.Errorf("malformed acquired range %d to %d, delivery %d", r.FirstOffset, r.LastOffset, r.DeliveryCount)
		}
		end = r.LastOffset
	}
	return nil
}

// rangeCursor iterates over acquired ranges that have passed checkRanges.
type rangeCursor []acquiredRange

// consumeThrough removes the offsets up to last, and passes each range of them to visit.
func (c *rangeCursor) consumeThrough(last int64, visit func(acquiredRange)) {
	for len(*c) > 0 && (*c)[0].FirstOffset <= last {
		r := (*c)[0]
		if r.LastOffset > last {
			r.LastOffset, (*c)[0].FirstOffset = last, last+1
		} else {
			*c = (*c)[1:]
		}
		visit(r)
	}
}

// decodePartition classifies the acquired offsets. An offset is a gap only if a valid
// batch at or after it shows that it has no record.
func decodePartition(codecs kgo.Decompressor, name listener.TopicPartition, data []byte, acquired []acquiredRange) (d decodedPartition) {
	remaining := rangeCursor(slices.Clone(acquired))
	var total int64
	for _, r := range acquired {
		total += r.LastOffset - r.FirstOffset + 1
	}
	_, count := recordbatch.TakePrefix(data, math.MaxInt)
	reader := recordbatch.Reader{Partition: name, Decompressor: codecs, Records: make([]listener.Raw, 0, min(total, int64(count)))}
	for raw := range recordbatch.Batches(data) {
		if len(remaining) == 0 {
			break
		}
		data = data[len(raw):]
		recordCount := len(reader.Records)
		b, err := recordbatch.ParseBatch(raw)
		if err == nil {
			err = reader.Read(&b, remaining[0].FirstOffset, remaining[len(remaining)-1].LastOffset)
		}
		if err != nil {
			// A corrupt header may not show where the batch ends, but the next one does.
			last := int64(math.MaxInt64)
			if len(data) >= 8 {
				last = int64(binary.BigEndian.Uint64(data)) - 1
			}
			remaining.consumeThrough(last, func(r acquiredRange) { d.unreadable = append(d.unreadable, corruptRange{r, raw, err}) })
			continue
		}
		read := reader.Records[recordCount:]
		remaining.consumeThrough(b.LastOffset, func(r acquiredRange) {
			var selected []listener.Raw
			selected, read = d.selectAcquired(r, read)
			if len(selected) > 0 && &selected[0] != &reader.Records[recordCount] {
				copy(reader.Records[recordCount:], selected)
			}
			recordCount += len(selected)
		})
		reader.Records = reader.Records[:recordCount]
		d.wireBytes, d.wireRecords = d.wireBytes+len(raw), d.wireRecords+b.RecordCount
		d.batchBytes, d.batchRecords = max(d.batchBytes, len(raw)), max(d.batchRecords, b.RecordCount)
	}
	remaining.consumeThrough(math.MaxInt64, func(r acquiredRange) {
		d.unreadable = append(d.unreadable, corruptRange{r, data, errors.New("the response holds no whole batch for them")})
	})
	d.records, d.decompressedBytes = reader.Records, reader.AllocatedBytes
	return d
}

// selectAcquired finds the records of one acquired range among ascending records, and
// notes the offsets that have none as gaps.
func (d *decodedPartition) selectAcquired(r acquiredRange, records []listener.Raw) (selected, after []listener.Raw) {
	for len(records) > 0 && records[0].Offset < r.FirstOffset {
		records = records[1:]
	}
	next, n := r.FirstOffset, 0
	for ; n < len(records) && records[n].Offset <= r.LastOffset; n++ {
		if offset := records[n].Offset; offset > next {
			d.gaps = append(d.gaps, ackRange{first: next, last: offset - 1})
		}
		records[n].DeliveryCount, next = r.DeliveryCount, records[n].Offset+1
	}
	if next <= r.LastOffset {
		d.gaps = append(d.gaps, ackRange{first: next, last: r.LastOffset})
	}
	return records[:n], records[n:]
}

// maxChunkBytes keeps acquisitions small, because one counts against
// MaxInFlightBytes until its last record is settled.
const maxChunkBytes = 256 << 10

// splitChunks divides the records into the chunks of acquisitions, and returns their payloadBytes.
func (d *decodedPartition) splitChunks() (chunks [][]listener.Raw, payloadBytes int) {
	size, from := 0, 0
	for i := range d.records {
		size += record.PayloadSize(&d.records[i])
		if size >= maxChunkBytes || i+1 == len(d.records) {
			chunks, payloadBytes = append(chunks, d.records[from:i+1:i+1]), payloadBytes+size
			size, from = 0, i+1
		}
	}
	return chunks, payloadBytes
}
