package producer

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

const (
	// transactionalAttribute marks a record batch as part of a transaction.
	transactionalAttribute = 0x10
	// refusalSearchTime is how long a transaction continues after its first refusal, to find others.
	refusalSearchTime = time.Second
)

// transactionalEpoch is a session that writes in the transactions of one producer epoch. It is
// closed after any failure, so its sequence numbers need no repair.
type transactionalEpoch struct {
	transactor *Transactor
	producer   producerEpoch
	session    *session

	// mu is held while a transaction begins and while partitions are added, so no write precedes either.
	mu       sync.Mutex
	beginErr error                          // why the current transaction has not begun
	planned  []record.TopicPartition        // the first request adds these with its own
	added    map[record.TopicPartition]bool // to the current transaction
}

func newTransactionalEpoch(t *Transactor, producer producerEpoch) *transactionalEpoch {
	conn := t.conn
	conn.Close = func() {} // the next epoch uses it
	e := &transactionalEpoch{transactor: t, producer: producer, session: newSession(conn)}
	e.session.producer, e.session.transaction = producer, e
	return e
}

// sendProduceRequest adds the partitions of req, which has attempts, to the transaction, and sends it to leader.
func (e *transactionalEpoch) sendProduceRequest(ctx context.Context, leader kmsg.Requestor, req *kmsg.ProduceRequest, attempts []batchAttempt) (*kmsg.ProduceResponse, error) {
	if err := e.addPartitions(ctx, attempts); err != nil {
		return nil, err
	}
	if err := e.transactor.runs.beginRequest(ctx, attempts, e.listPendingPartitions); err != nil {
		return nil, err
	}
	defer e.transactor.runs.endRequest()
	req.TransactionID = &e.transactor.id
	resp, err := leader.Request(ctx, kafka.CapVersion(req, maxTransactionalProduceVersion))
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.ProduceResponse), nil
}

func (e *transactionalEpoch) addPartitions(ctx context.Context, attempts []batchAttempt) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.beginErr != nil {
		return e.beginErr
	}
	missing := e.planned
	e.planned = nil
	isPlanned := make(map[record.TopicPartition]bool, len(missing))
	for _, name := range missing {
		isPlanned[name] = true
	}
	for _, attempt := range attempts {
		if name := attempt.queue.getPartition(); !e.added[name] && !isPlanned[name] {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	if err := e.transactor.addPartitions(ctx, e.producer, missing); err != nil {
		return err
	}
	for _, name := range missing {
		e.added[name] = true
	}
	return nil
}

// listPendingPartitions returns those that have unconfirmed messages, as far as the session has metadata.
func (e *transactionalEpoch) listPendingPartitions() (partitions []record.TopicPartition) {
	e.session.mu.Lock()
	defer e.session.mu.Unlock()
	for _, t := range e.session.topics {
		for _, q := range t.partitions {
			if len(q.batches) > 0 {
				partitions = append(partitions, q.getPartition())
			}
		}
	}
	return partitions
}

// beginWrite encodes outputs while begin runs, and returns its error. Nothing is sent unless
// that is nil. The caller must call cancel on the result.
func (e *transactionalEpoch) beginWrite(ctx context.Context, outputs []source.Output, begin func() error) (*transactionWrite, error) {
	w := &transactionWrite{outputs: outputs, completed: make(chan struct{})}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	var encoder sync.WaitGroup
	encoder.Go(func() { e.enqueueOutputs(w) })
	e.beginErr = begin()
	encoder.Wait()
	e.planned, e.added = e.listPendingPartitions(), map[record.TopicPartition]bool{}
	return w, e.beginErr
}

// enqueueOutputs queues all messages of w before a sender takes any, so that the batches are full.
// The container bounds their size.
func (e *transactionalEpoch) enqueueOutputs(w *transactionWrite) {
	messageCount := 0
	for i := range w.outputs {
		messageCount += len(w.outputs[i].Messages)
	}
	if messageCount == 0 {
		close(w.completed)
		return
	}
	w.pendingCount.Store(int64(messageCount))
	s, now, observers := e.session, time.Now(), make([]messageObserver, 0, messageCount)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range w.outputs {
		for j, m := range w.outputs[i].Messages {
			observers = append(observers, messageObserver{w, int32(i), int32(j)})
			observer, payloadSize := &observers[len(observers)-1], measurePayload(&m)
			switch t, err := s.openTopicLocked(m.Topic); {
			case err != nil:
				observer.Complete(describeWriteError(m.Topic, err))
			case payloadSize > s.conn.MaxMessageBytes:
				observer.Complete(describeWriteError(m.Topic, s.describeOversize(payloadSize)))
			default:
				s.appendMessageLocked(t, &m, payloadSize, newEntry(&m, observer, now))
			}
		}
	}
	for _, t := range s.topics {
		for q := range t.allQueues {
			s.scheduleQueueLocked(q)
		}
	}
}

// findLastProgress returns when a broker last confirmed a batch, or the end of a later throttle time.
func (e *transactionalEpoch) findLastProgress() time.Time {
	s := e.session
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.throttle.ThrottledUntil()
	for _, t := range s.topics {
		for _, q := range t.partitions {
			if q.confirmedAt.After(last) {
				last = q.confirmedAt
			}
		}
	}
	return last
}

// transactionWrite collects the results of the messages of one transaction.
type transactionWrite struct {
	outputs      []source.Output
	ctx          context.Context
	cancel       context.CancelCauseFunc // ends the wait, with a failure that is not a refusal
	completed    chan struct{}           // closed when pendingCount is zero
	pendingCount atomic.Int64

	mu       sync.Mutex // guards refusals
	refusals []source.Refusal
}

// waitForResult returns nil once the brokers have all messages. A failure that the session
// would report as lasting fails the transaction.
func (w *transactionWrite) waitForResult() error {
	select {
	case <-w.completed:
	case <-w.ctx.Done():
	}
	cause := context.Cause(w.ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case len(w.refusals) > 0:
		return &source.DiscardError{Err: w.refusals[0].Err, Refusals: w.refusals}
	case kafka.IsAny(cause, source.ErrTopicMissing, kerr.TopicAuthorizationFailed): // the next attempts find it in CheckTopic
		return &source.DiscardError{Err: cause}
	}
	return cause
}

// messageObserver is the [source.WriteObserver] of one message of a transaction.
type messageObserver struct {
	write                     *transactionWrite
	outputIndex, messageIndex int32
}

func (o *messageObserver) IsCancelled() bool                { return false }
func (o *messageObserver) ObserveRetry(_ string, err error) { o.write.cancel(err) }

func (o *messageObserver) Complete(err error) {
	w := o.write
	switch {
	case err == nil:
	case kafka.IsAny(err, record.ErrTooLarge, record.ErrRefused):
		output := w.outputs[o.outputIndex]
		w.mu.Lock()
		if w.refusals == nil {
			time.AfterFunc(refusalSearchTime, func() { w.cancel(err) })
		}
		w.refusals = append(w.refusals, source.Refusal{OutputIndex: int(o.outputIndex), Output: output, Message: output.Messages[o.messageIndex], Err: err})
		w.mu.Unlock()
	default:
		w.cancel(err)
	}
	if w.pendingCount.Add(-1) == 0 {
		close(w.completed)
	}
}
