package share

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

var errMalformedResponse = errors.New("malformed ShareFetch response: records of a partition that was not requested, listed twice, or with no lock duration")

// fetchResult is a decoded ShareFetch response.
type fetchResult struct {
	sentAt       time.Time
	transferTime time.Duration // the latency beyond the fetch's maximum wait
	requested    map[partitionID]listener.TopicPartition

	partitions     []fetchedPartition // those with acquired offsets
	hasRecords     map[partitionID]bool
	ackErrors      map[partitionID]error // has an entry, possibly nil, for each partition of the response
	fetchErrors    map[partitionID]error
	wireBytes      int
	lockMillis     int32
	throttleMillis int32
	isRenewable    bool
	hasRedelivery  bool
}

// fetchedPartition is one partition of a fetch response.
type fetchedPartition struct {
	decodedPartition
	id       partitionID
	acquired []acquiredRange
	chunks   [][]listener.Raw
	buffer   *responseBuffer // has one reference for each of chunks; nil if they are copies
}

// decodeResponse fills r, whose first three fields are set, from resp.
func (r *fetchResult) decodeResponse(resp *kmsg.ShareFetchResponse, codecs kgo.Decompressor) error {
	r.hasRecords, r.ackErrors, r.fetchErrors = map[partitionID]bool{}, map[partitionID]error{}, map[partitionID]error{}
	r.lockMillis, r.throttleMillis, r.isRenewable = resp.AcquisitionLockTimeoutMillis, resp.ThrottleMillis, resp.Version >= 2
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			id := partitionID{t.TopicID, p.Partition}
			if r.ackErrors[id] == nil {
				r.ackErrors[id] = kafka.ResponseError(p.AcknowledgeErrorCode, p.AcknowledgeErrorMessage)
			}
			if p.ErrorCode != 0 {
				r.fetchErrors[id] = kafka.ResponseError(p.ErrorCode, p.ErrorMessage)
			}
			if len(p.AcquiredRecords) == 0 {
				continue
			}
			name, isRequested := r.requested[id]
			if !isRequested || r.hasRecords[id] || r.lockMillis <= 0 {
				return errMalformedResponse
			}
			if err := checkRanges(p.AcquiredRecords); err != nil {
				return err
			}
			r.hasRecords[id] = true
			r.wireBytes += len(p.Records)
			r.hasRedelivery = r.hasRedelivery || slices.ContainsFunc(p.AcquiredRecords, func(a acquiredRange) bool { return a.DeliveryCount > 1 })
			r.partitions = append(r.partitions, fetchedPartition{
				decodedPartition: decodePartition(codecs, name, p.Records, p.AcquiredRecords), id: id, acquired: p.AcquiredRecords,
			})
		}
	}
	return nil
}

// buildChunks divides the records of each partition into chunks. They point into the
// response if they are a large part of it and it fits in budget, and are copies otherwise.
func (r *fetchResult) buildChunks(budget *bufferBudget) {
	bufferBytes, usedBytes, chunkCount := r.wireBytes, 0, 0
	for i := range r.partitions {
		p := &r.partitions[i]
		chunks, payloadBytes := p.splitChunks()
		p.chunks, chunkCount = chunks, chunkCount+len(chunks)
		bufferBytes += p.decompressedBytes + cap(p.records)*recordbatch.RecordSize
		usedBytes += payloadBytes + len(p.records)*recordbatch.RecordSize
	}
	var buffer *responseBuffer
	if chunkCount > 0 && 4*usedBytes >= bufferBytes {
		buffer = budget.reserveBuffer(bufferBytes, chunkCount)
	}
	for i := range r.partitions {
		p := &r.partitions[i]
		p.buffer = buffer
		if buffer == nil {
			for j, chunk := range p.chunks {
				p.chunks[j] = recordbatch.CloneRecords(chunk)
			}
		}
	}
}

// buildAcquisitions covers every acquired offset. Unreadable offsets are released,
// in case the fault is transient. On their final delivery they become one record,
// which the container dead-letters.
func (f *fetchedPartition) buildAcquisitions(part *partition, deliveryLimit int, sentAt time.Time, isExact bool) []*acquisition {
	acquisitions := make([]*acquisition, 0, len(f.chunks)+1)
	addChunk := func(chunk *source.Chunk) *acquisition {
		chunk.DeliveryLimit = deliveryLimit
		a := &acquisition{partition: f.id, chunk: chunk}
		acquisitions = append(acquisitions, a)
		return a
	}
	var batch *brokerBatch
	if !isExact && len(f.acquired) == 1 && len(f.unreadable) == 0 && len(f.records) >= minBrokerBatchRecords {
		batch = &brokerBatch{firstOffset: f.acquired[0].FirstOffset, openCount: len(f.records)}
	}
	for _, records := range f.chunks {
		a := addChunk(&source.Chunk{Records: records})
		a.batch, a.buffer = batch, f.buffer
	}
	recordless := f.gaps
	for _, corrupt := range f.unreadable {
		if int(corrupt.DeliveryCount) < deliveryLimit {
			recordless = append(recordless, ackRange{first: corrupt.FirstOffset, last: corrupt.LastOffset, ackType: ack.Release})
			continue
		}
		// The broker makes final deliveries one offset at a time, and one copy of the batch is enough.
		if checksum := crc32.ChecksumIEEE(corrupt.batch); checksum == part.deadLetteredChecksum {
			corrupt.batch = []byte{}
		} else {
			part.deadLetteredChecksum = checksum
		}
		a := addChunk(&source.Chunk{Err: corrupt.toError(), Records: []listener.Raw{{
			Topic: part.name.Topic, Partition: part.name.Partition, Offset: corrupt.FirstOffset, DeliveryCount: corrupt.DeliveryCount,
			Timestamp: sentAt, Value: corrupt.batch,
			Headers: []listener.Header{{Key: deadletter.UnreadableHeader, Value: fmt.Appendf(nil, "%d-%d", corrupt.FirstOffset, corrupt.LastOffset)}},
		}}})
		a.lastUnreadableOffset = corrupt.LastOffset
	}
	if len(recordless) > 0 {
		a := addChunk(&source.Chunk{})
		a.unsentRanges, a.batch = recordless, batch
	}
	return acquisitions
}

func (r corruptRange) toError() error {
	return fmt.Errorf("offsets %d to %d cannot be read: %w", r.FirstOffset, r.LastOffset, r.err)
}
