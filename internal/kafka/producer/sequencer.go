package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

// maxUnknownTopicAttempts allows for a topic that is not yet in its leader's metadata.
const maxUnknownTopicAttempts = 4

// maxProduceVersionByName is the last version of Produce that needs no topic ID.
const maxProduceVersionByName = 12

// Sequencer makes the raw Produce requests of one partition idempotent. It
// has its own producer ID, and writes one batch at a time.
type Sequencer struct {
	requestor kmsg.Requestor

	lock     *semaphore.Weighted // held during WriteBatch; guards the fields below
	producer producerEpoch
	sequence sequenceState
}

// NewSequencer returns a sequencer that gets its producer ID through requestor.
func NewSequencer(requestor kmsg.Requestor) *Sequencer {
	return &Sequencer{requestor: requestor, lock: semaphore.NewWeighted(1)}
}

// WriteBatch sets the sequence number of batch and calls send with its bytes, which
// returns the partition's error. It retries a retriable failure with the same bytes until
// timeout has passed or ctx ends. The error then wraps [record.ErrOutcomeUnknown],
// and the next batch has a new epoch, which fences a request that arrives late.
func (s *Sequencer) WriteBatch(ctx context.Context, timeout time.Duration, batch kmsg.RecordBatch, send func(context.Context, []byte) error) error {
	if err := s.lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.lock.Release(1)
	deadline, attemptCount, isOutcomeUnknown := time.Now().Add(timeout), 0, false
	policy := retry.Policy{IsPermanent: func(err error) bool {
		attemptCount++
		if isPersistentError(err) && (!isTopicMissing(err) || attemptCount >= maxUnknownTopicAttempts) {
			return true
		}
		isExpired := time.Now().After(deadline) // which interrupts no request
		isOutcomeUnknown = isOutcomeUnknown || isExpired
		return isExpired
	}}
	err := retry.Do(ctx, policy, func(ctx context.Context) (err error) {
		if !s.producer.isAssigned {
			if s.producer, err = requestProducerID(ctx, s.requestor); err != nil {
				return err
			}
		}
		s.sequence.adoptProducer(s.producer)
		switch err = send(ctx, appendRecordBatch(nil, batch, s.sequence)); {
		case err == nil, errors.Is(err, kerr.DuplicateSequenceNumber):
			s.sequence.advanceBy(batch.NumRecords)
			return nil
		case isSequenceError(err):
			s.producer.bumpEpoch()
		case !isErrorBeforeAppend(err):
			isOutcomeUnknown = true
		}
		return err
	})
	if err == nil {
		return nil
	}
	s.producer.bumpEpoch()
	if isOutcomeUnknown || ctx.Err() != nil {
		return markUnknownOutcome(err)
	}
	return err
}

// ProduceResult is the response to [ProduceBatch].
type ProduceResult struct {
	BaseOffset   int64 // of the batch's first record; valid only without an error
	ThrottleTime time.Duration
}

// ProduceBatch sends one encoded batch to leader. It returns the result and
// the partition's error, once all in-sync replicas have the
// batch or replicationTimeout has passed.
func ProduceBatch(ctx context.Context, leader kmsg.Requestor, partition record.TopicPartition, batch []byte, replicationTimeout time.Duration) (ProduceResult, error) {
	req := newProduceRequest(replicationTimeout)
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic:      partition.Topic,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition.Partition, Records: batch}},
	}}
	resp, err := sendProduceRequest(ctx, leader, req)
	if err != nil {
		return ProduceResult{}, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return ProduceResult{}, fmt.Errorf("the Produce response has no entry for partition %s", partition)
	}
	entry := resp.Topics[0].Partitions[0]
	return ProduceResult{entry.BaseOffset, time.Duration(resp.ThrottleMillis) * time.Millisecond}, kerr.ErrorForCode(entry.ErrorCode)
}

func newProduceRequest(replicationTimeout time.Duration) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Acks, req.TimeoutMillis = -1, int32(replicationTimeout.Milliseconds())
	return req
}

// sendProduceRequest names the topics, since a cluster may report no topic IDs.
func sendProduceRequest(ctx context.Context, leader kmsg.Requestor, req *kmsg.ProduceRequest) (*kmsg.ProduceResponse, error) {
	resp, err := leader.Request(ctx, kafka.CapVersion(req, maxProduceVersionByName))
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.ProduceResponse), nil
}
