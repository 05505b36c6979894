package consumer

import (
	"bytes"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/record"
)

// partitionHeaderBytes is about what a response has for a partition beside its batches.
const partitionHeaderBytes = 40

// processResponse applies resp, one partition at a time.
func (f *fetcher) processResponse(resp *kmsg.FetchResponse, transferTime time.Duration) {
	wireBytes, memoryBytes, shared := 0, 0, &responseBuffer{}
	isActive := resp.ThrottleMillis > 0
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			wireBytes += len(t.Partitions[i].RecordBatches)
			shared.size += len(t.Partitions[i].RecordBatches) + partitionHeaderBytes
			isActive = isActive || t.Partitions[i].ErrorCode != 0
		}
	}
	if isActive || wireBytes > 0 {
		f.activeAt = time.Now()
	}
	// A partition with less than minSharedBytes gets a copy, so that its records do not
	// keep a much larger response in memory.
	minSharedBytes := shared.size - shared.size/8
	f.mu.Lock()
	if f.buffer.mayShareResponse() {
		minSharedBytes = shared.size / 64
	}
	f.mu.Unlock()
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			partitionResp := &t.Partitions[i]
			p := f.session.partitionsByKey[responseKey{t.Topic, t.TopicID, partitionResp.Partition}]
			if p == nil {
				continue
			}
			batches := newUndecodedBatches(partitionResp)
			batches.response = shared
			if batches.size < minSharedBytes {
				batches.data, batches.response = bytes.Clone(batches.data), &responseBuffer{size: batches.size}
			}
			result := f.decodePartition(p, partitionResp, batches, max(f.config.MaxBufferedBytes-memoryBytes, 0))
			memoryBytes += result.allocatedBytes + batches.size
			f.applyResult(p, result)
		}
	}
	f.ceiling.Observe(wireBytes, transferTime)
	f.quotaSizer.observeResponse(wireBytes, resp.ThrottleMillis > 0)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.planner.endFetch()
}

// decodePartition decodes the first records of batches, up to about maxBytes, if p has
// no backlog. The rest stays undecoded, or is dropped if the buffer cannot retain it.
// It takes mu.
func (f *fetcher) decodePartition(p *partition, resp *kmsg.FetchResponseTopicPartition, batches *undecodedBatches, maxBytes int) fetchResult {
	cursor := f.session.cursors[p]
	result := fetchResult{broker: f.broker, cursor: cursor, resp: resp, planner: f.planner, sizes: recordbatch.MeasureBatches(batches.data)}
	result.decoded = decodeResult{nextOffset: cursor.offset, err: kerr.ErrorForCode(resp.ErrorCode)}
	if result.decoded.err != nil || batches.size == 0 {
		return result
	}
	f.mu.Lock()
	hasBacklog, retainedBytes, grant := !p.backlog.isEmpty(), f.buffer.computeRetainedBytes(p), p.grant
	maxRecords := f.buffer.computeDecodeLimit(p)
	f.mu.Unlock()

	decoded := result.decoded
	if !hasBacklog {
		decoded = batches.decodeRecords(p.TopicPartition, cursor.offset, f.config.decompressor, maxRecords, min(maxBytes, f.buffer.decodeByteLimit))
	}
	result.consumedBytes, result.allocatedBytes = decoded.consumedBytes, decoded.bytes
	isWhole := decoded.bytes+batches.size <= retainedBytes
	if !isWhole {
		result.sizes.TruncatedBytes = 0 // the next fetch starts before that batch
		if grant != overflowGrant && len(decoded.records) > 0 && record.PayloadSize(&decoded.records[0]) > retainedBytes {
			return result
		}
	}
	if decoded.err == nil && isWhole && decoded.nextOffset < p.endOffset {
		err := batches.findEndOffset()
		if decoded.nextOffset == cursor.offset {
			decoded.err = err // or the same bytes would be fetched again with no backoff
		}
	}
	if batches.nextOffset > decoded.nextOffset {
		result.undecoded = batches
	} else {
		decoded.bytes, decoded.response = decoded.bytes+batches.size, batches.buildResponseRef()
	}
	decoded.truncateRecords(p.endOffset, retainedBytes)
	result.decoded = decoded
	return result
}
