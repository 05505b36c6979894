package producer

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

const (
	// maxRequestBytes limits the uncompressed batches of a request that has more than one.
	maxRequestBytes = 1 << 20

	// maxSenderCount limits the concurrent requests to one broker.
	maxSenderCount = 4

	// replicationTimeout is how long a leader waits for its followers.
	replicationTimeout = 5 * time.Second
)

// getZstdCompressor is for a record that may have fitted its own topic only
// because it was well compressed.
var getZstdCompressor = sync.OnceValue(func() kgo.Compressor {
	compressor, _ := kgo.DefaultCompressor(kgo.ZstdCompression()) // fails only for an unknown codec
	return compressor
})

// brokerState is the work for one broker. session.mu guards ready and senderCount.
type brokerState struct {
	id          int32
	throttle    kafka.ThrottleDeadline
	ready       []*batchQueue // in the order in which they became ready
	senderCount int

	hadMultipleMessages atomic.Bool   // in its last request
	pauseEnded          chan struct{} // has an element once a caller of Publish waits; its capacity is 1
}

// batchAttempt is the first batch of a queue during one request.
type batchAttempt struct {
	queue      *batchQueue
	batch      *batch
	sequence   sequenceState
	compressor kgo.Compressor

	err        error
	isFinished bool // the batch has left its queue, with err as its result
}

// scheduleQueueLocked has the first batch of q sent, or its leader looked up.
func (s *session) scheduleQueueLocked(q *batchQueue) {
	if q.isScheduled || len(q.batches) == 0 || s.isClosed {
		return
	}
	if q.leader < 0 {
		s.refreshMetadataLocked(q.topic)
		return
	}
	broker := s.brokers[q.leader]
	if broker == nil {
		broker = &brokerState{id: q.leader, pauseEnded: make(chan struct{}, 1)}
		s.brokers[q.leader] = broker
	}
	q.isScheduled, broker.ready = true, append(broker.ready, q)
	if broker.senderCount == 0 {
		s.startSenderLocked(broker)
	}
}

func (s *session) startSenderLocked(broker *brokerState) {
	broker.senderCount++
	s.goroutines.Go(func() { s.runSender(broker) })
}

// runSender sends requests to broker until no queue is ready. The messages that
// arrive during one request form the batches of the next.
func (s *session) runSender(broker *brokerState) {
	var attempts []batchAttempt
	var pacer requestPacer
	var pause time.Duration
	for {
		switch remaining := time.Until(broker.throttle.ThrottledUntil()); {
		case remaining > 0:
			retry.Sleep(s.ctx, remaining)
		case pause > 0 && s.transaction == nil: // a transaction queues all its messages at once
			broker.waitForPause(pause)
		case broker.hadMultipleMessages.Load() && !pacer.hasStream():
			runtime.Gosched() // callers that were woken together then share a request
		}
		scan := s.newScan()
		attempts = s.takeBatches(broker, attempts[:0], &scan)
		if len(scan.notifications) > 0 {
			s.observerMu.Lock()
			scan.notifyObservers()
			s.observerMu.Unlock()
		}
		if len(attempts) == 0 {
			return
		}
		broker.hadMultipleMessages.Store(len(attempts) > 1 || len(attempts[0].batch.entries) > 1)
		sentAt := time.Now()
		s.sendBatches(broker, attempts)
		pending := s.finishAttempts(broker, attempts, sentAt)
		pause = pacer.computePause(sentAt, time.Now(), pending)
	}
}

// takeBatches appends the batches of one request to attempts. If there are none,
// the sender must end. It starts another sender for what exceeds the request.
// Cancelled messages that no broker has are left out, with their results in scan.
func (s *session) takeBatches(broker *brokerState, attempts []batchAttempt, scan *watchdogScan) []batchAttempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	var byteCount, takenCount int
	for ; takenCount < len(broker.ready) && !s.isClosed; takenCount++ {
		q := broker.ready[takenCount]
		if len(q.batches) > 0 && q.batches[0].hasCancelledEntry() {
			scan.expireMessages(q)
		}
		if !s.producer.isAssigned {
			q.leader = noLeader // the metadata loop requests a producer ID
		}
		if len(q.batches) == 0 || q.leader != broker.id {
			q.isScheduled = false
			s.scheduleQueueLocked(q)
			continue
		}
		b := q.batches[0]
		byteCount += len(b.records)
		if len(attempts) > 0 && byteCount > min(maxRequestBytes, s.conn.MaxMessageBytes/2) {
			if broker.senderCount < maxSenderCount {
				s.startSenderLocked(broker)
			}
			break
		}
		if !b.mayBeWritten {
			q.sequence.adoptProducer(s.producer)
		}
		q.isInFlight, b.isSealed = true, true
		attempt := batchAttempt{queue: q, batch: b, sequence: q.sequence, compressor: s.conn.Compressor}
		if b.isRecompressed {
			attempt.compressor = getZstdCompressor()
		}
		attempts = append(attempts, attempt)
	}
	broker.ready = slices.Delete(broker.ready, 0, takenCount)
	if len(attempts) == 0 {
		broker.senderCount--
	}
	return attempts
}

// sendBatches makes one request, and sets the err of each attempt.
func (s *session) sendBatches(broker *brokerState, attempts []batchAttempt) {
	slices.SortFunc(attempts, func(a, b batchAttempt) int { return compareAttempt(a, b.queue.getPartition()) })
	encoder, req := encoderPool.Get().(*batchEncoder), newProduceRequest(replicationTimeout)
	for i, attempt := range attempts {
		if i == 0 || attempts[i-1].queue.topic != attempt.queue.topic {
			req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{Topic: attempt.queue.topic.name})
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{
			Partition: attempt.queue.index, Records: encoder.encodeBatch(attempt.batch, attempt.sequence, attempt.compressor),
		})
	}
	var resp *kmsg.ProduceResponse
	var err error
	if leader := s.conn.Router.Broker(broker.id); s.transaction != nil {
		resp, err = s.transaction.sendProduceRequest(s.ctx, leader, req, attempts)
	} else {
		resp, err = sendProduceRequest(s.ctx, leader, req)
	}
	for i := range attempts {
		attempts[i].err = cmp.Or(err, kafka.ErrPartitionOmitted)
	}
	if err != nil {
		return // the connection may still be reading the encoder's buffer
	}
	encoder.recycle()
	if throttleTime := time.Duration(resp.ThrottleMillis) * time.Millisecond; throttleTime > 0 {
		broker.throttle.Extend(throttleTime)
		s.throttle.Extend(throttleTime)
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if i, found := slices.BinarySearchFunc(attempts, record.TopicPartition{Topic: topic.Topic, Partition: p.Partition}, compareAttempt); found {
				attempts[i].err = kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
}

func (q *batchQueue) getPartition() record.TopicPartition {
	return record.TopicPartition{Topic: q.topic.name, Partition: q.index}
}

func compareAttempt(a batchAttempt, partition record.TopicPartition) int {
	return cmp.Or(cmp.Compare(a.queue.topic.name, partition.Topic), cmp.Compare(a.queue.index, partition.Partition))
}

// finishAttempts applies and reports the results of a request that began at sentAt. It
// returns what was ready for broker before the results could cause further messages.
func (s *session) finishAttempts(broker *brokerState, attempts []batchAttempt, sentAt time.Time) (pending backlogSize) {
	s.observerMu.Lock()
	defer s.observerMu.Unlock()
	s.mu.Lock()
	for i := range attempts {
		q := attempts[i].queue
		q.isInFlight, q.isScheduled = false, false
		s.applyResultLocked(&attempts[i], sentAt)
		s.scheduleQueueLocked(q)
		if t := q.topic; !t.isRefreshing && sentAt.Sub(t.refreshedAt) > s.conn.MetadataMaxAge {
			t.batchLimit = maxBatchBytes
			s.refreshMetadataLocked(t)
		}
	}
	pending = broker.measureBacklog()
	s.mu.Unlock()
	for _, attempt := range attempts {
		if attempt.isFinished {
			attempt.batch.completeEntries(describeWriteError(attempt.queue.topic.name, attempt.err))
		}
	}
	return pending
}

func (s *session) applyResultLocked(attempt *batchAttempt, sentAt time.Time) {
	q, b, err := attempt.queue, attempt.batch, attempt.err
	switch {
	case err == nil, errors.Is(err, kerr.DuplicateSequenceNumber):
		q.sequence.advanceBy(int32(len(b.entries)))
		q.failure, q.confirmedAt = queueFailure{}, time.Now()
		q.replaceBatch(0)
		attempt.err, attempt.isFinished = nil, true
	case b.isRecompressed && errors.Is(err, kerr.UnsupportedCompressionType):
		attempt.err = kerr.MessageTooLarge
		s.isolateRejectionLocked(attempt)
	case IsRecordRejected(err):
		s.isolateRejectionLocked(attempt)
	case isSequenceError(err):
		s.fenceQueueLocked(q)
		b.releaseSequence()
		q.recordFailure(err, sentAt)
	default:
		b.mayBeWritten = b.mayBeWritten || !isErrorBeforeAppend(err)
		q.recordFailure(err, sentAt)
	}
}

// isolateRejectionLocked handles a batch that a broker has rejected as a whole.
// It is bisected in its position until the message that is the cause fails alone.
// A broker validates a batch before it looks for a duplicate, so a rejection says
// nothing about an earlier attempt.
func (s *session) isolateRejectionLocked(attempt *batchAttempt) {
	q, b := attempt.queue, attempt.batch
	if b.mayBeWritten {
		s.fenceQueueLocked(q)
	}
	b.releaseSequence()
	q.failure, q.confirmedAt = queueFailure{}, time.Now()
	isTooLarge := kafka.IsAny(attempt.err, kerr.MessageTooLarge, kerr.RecordListTooLarge)
	switch count := len(b.entries); {
	case count > 1:
		if isTooLarge {
			q.topic.batchLimit = min(q.topic.batchLimit, len(b.records)/2)
		}
		q.replaceBatch(0, b.copyRange(0, count/2), b.copyRange(count/2, count))
	case isTooLarge && !b.isRecompressed:
		b.isRecompressed = true
	default:
		q.replaceBatch(0)
		attempt.isFinished = true
		if b.mayBeDuplicate {
			attempt.err = markUnknownOutcome(attempt.err)
		}
	}
}
