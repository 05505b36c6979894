package producer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/topicadmin"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

// session is a publisher from its first use until its Close. Its goroutines run
// only while messages are pending: senders for each broker, a metadata loop for
// each topic that needs one, and the watchdog.
type session struct {
	conn     Connection
	ensurer  topicadmin.Ensurer
	throttle kafka.ThrottleDeadline // of all brokers

	transaction *transactionalEpoch // nil unless the session belongs to a Transactor

	ctx        context.Context // canceled by close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup // started under mu while the session is open

	// observerMu is held while results are determined and reported, so that they are
	// reported in order, and nothing after Complete. It is taken before mu.
	observerMu sync.Mutex

	mu          sync.Mutex // guards the fields below, and all that they refer to
	isClosed    bool
	hasWatchdog bool
	producer    producerEpoch
	topics      map[string]*topicBuffer
	brokers     map[int32]*brokerState
}

func newSession(conn Connection) *session {
	s := &session{conn: conn, topics: map[string]*topicBuffer{}, brokers: map[int32]*brokerState{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *session) ensureTopic(ctx context.Context, spec source.TopicSpec) (source.TopicInfo, error) {
	info, err := s.ensurer.Ensure(ctx, s.conn.Router, spec)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if t, err := s.openTopicLocked(spec.Name); err == nil && len(t.partitions) == 0 {
			s.refreshMetadataLocked(t) // so that the first write takes one request
		}
	}
	return info, err
}

func (s *session) enqueueMessage(ctx context.Context, m *record.Message, observer source.WriteObserver) error {
	payloadSize := measurePayload(m)
	if payloadSize > s.conn.MaxMessageBytes {
		return s.describeOversize(payloadSize)
	}
	e := newEntry(m, observer, time.Now())
	if timed, ok := observer.(source.TimeoutObserver); ok {
		e.hasTimeout = timed.HasDeliveryTimeout()
	}
	if cancellable, ok := observer.(source.CancellableObserver); ok {
		e.isUncancellable = !cancellable.IsCancellable()
	}
	for {
		spaceReleased, err := s.tryAppend(m, payloadSize, e)
		if spaceReleased == nil {
			return err
		}
		if err := s.waitForSpace(ctx, spaceReleased, e); err != nil {
			return err
		}
	}
}

func (s *session) describeOversize(payloadSize int) error {
	return fmt.Errorf("%w: it has %d bytes, and a request is limited to %d", record.ErrTooLarge, payloadSize, s.conn.MaxMessageBytes)
}

// newEntry also sets the timestamp of m, unless it has one.
func newEntry(m *record.Message, observer source.WriteObserver, now time.Time) entry {
	e := entry{observer: observer, enqueuedAt: now, partition: -1}
	if m.Partition != nil {
		e.partition = *m.Partition
	}
	if m.Timestamp.IsZero() {
		m.Timestamp = now
	}
	return e
}

// tryAppend queues m, or returns a channel to wait on if its topic's buffer is full.
func (s *session) tryAppend(m *record.Message, payloadSize int, e entry) (spaceReleased <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, err := s.openTopicLocked(m.Topic)
	if err != nil {
		return nil, err
	}
	if t.pendingBytes >= maxPendingBytes {
		if t.spaceReleased == nil {
			t.spaceReleased = make(chan struct{})
		}
		return t.spaceReleased, nil
	}
	q := s.appendMessageLocked(t, m, payloadSize, e)
	s.scheduleQueueLocked(q)
	if _, isAwaited := e.observer.(resultChannel); isAwaited && s.brokers[q.leader] != nil {
		s.brokers[q.leader].endPause()
	}
	return nil, nil
}

// appendMessageLocked adds m to the queue of t that it returns, which the caller must schedule.
func (s *session) appendMessageLocked(t *topicBuffer, m *record.Message, payloadSize int, e entry) *batchQueue {
	q := t.appendMessage(m, payloadSize, e)
	if !s.hasWatchdog {
		s.hasWatchdog = true
		s.goroutines.Go(s.runWatchdog)
	}
	if int(e.partition) >= len(t.partitions) && e.enqueuedAt.Sub(t.refreshedAt) > missingPartitionInterval {
		s.refreshMetadataLocked(t)
	}
	return q
}

func (s *session) waitForSpace(ctx context.Context, spaceReleased <-chan struct{}, e entry) error {
	if e.hasTimeout {
		var cancel context.CancelFunc
		ctx, cancel = retry.WithTimeoutCause(ctx, s.conn.DeliveryTimeout+responseGracePeriod, s.throttle.ThrottledUntil, errNoResponse)
		defer cancel()
	}
	select {
	case <-spaceReleased:
		return nil
	case <-s.ctx.Done():
		return errPublisherClosed
	case <-ctx.Done():
	}
	if errors.Is(context.Cause(ctx), errNoResponse) {
		return errNoResponse
	}
	return ctx.Err()
}

func (s *session) openTopicLocked(name string) (*topicBuffer, error) {
	if s.isClosed {
		return nil, errPublisherClosed
	}
	t := s.topics[name]
	if t == nil {
		if err := validateTopicName(name); err != nil {
			return nil, err
		}
		t = newTopicBuffer(name)
		if s.transaction != nil {
			t.maxEntryCount = maxRunLength
		}
		s.topics[name] = t
	}
	return t, nil
}

func validateTopicName(name string) error {
	if err := topicname.Validate(name); err != nil {
		return fmt.Errorf("%w: %w", record.ErrConfig, err)
	}
	return nil
}

// fenceQueueLocked gives the next batch of q a new epoch.
func (s *session) fenceQueueLocked(q *batchQueue) {
	if q.sequence.producer == s.producer {
		s.producer.bumpEpoch()
	}
}

// close stops the goroutines, and then fails the pending messages.
func (s *session) close() {
	s.mu.Lock()
	s.isClosed = true
	s.mu.Unlock()
	s.cancel()
	s.conn.Close()
	s.goroutines.Wait()

	for _, t := range s.topics { // which no other goroutine changes any more
		err := describeWriteError(t.name, markUnknownOutcome(errPublisherClosed))
		for q := range t.allQueues {
			for _, b := range q.batches {
				b.completeEntries(err)
			}
		}
	}
}
