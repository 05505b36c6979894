package listener

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/source"
)

// Sender is a typed publisher, built by factory.NewSender. A message is confirmed
// once all in-sync replicas have it. Writes are idempotent: a retried request is
// stored once, and one goroutine's messages keep their order in each partition.
// After an error that wraps [ErrOutcomeUnknown], the message may be written too.
// A Sender is safe for concurrent use, and concurrent calls share batches.
type Sender[T any] struct {
	publisher source.Publisher
	output    *messageEncoder[T]
	tracker   *sendTracker
}

// NewSender returns a Sender that writes through p, and closes it at Close.
// Applications use package factory, which calls it.
func NewSender[T any](p source.Publisher, to Output[T], log *zap.Logger) *Sender[T] {
	return &Sender[T]{p, newMessageEncoder(to), &sendTracker{log: log}}
}

// Send writes v, and returns once it is confirmed.
func (s *Sender[T]) Send(ctx context.Context, v T, opts ...SendOption) error {
	m := s.output.newMessage()
	buffer, err := s.output.completeMessage(ctx, &m, v, opts, len(findPublishHooks(ctx)) > 0)
	if err != nil {
		return err
	}
	defer buffer.returnToPool()
	return s.publisher.Publish(ctx, m)
}

// SendAsync encodes and queues v, and returns. It blocks only while 32 MiB are pending
// for the topic. Once v is queued, the end of ctx has no effect. Any error is in the result.
//
// With a handler's ctx, the handler's record is accepted only once the message is
// confirmed. The write is retried until then, and one that can never succeed
// dead-letters the record. With any other ctx the message fails as in Send, which
// is also logged and reported by [Sender.Flush].
func (s *Sender[T]) SendAsync(ctx context.Context, v T, opts ...SendOption) *SendResult {
	result := &SendResult{tracker: s.tracker, attempt: dispatch.TrackOutput(ctx)}
	_ = s.enqueueValue(ctx, v, opts, result) // result has the error
	return result
}

// enqueueValue sees that result is completed. It returns the error of a message
// that was valid and could not be queued.
func (s *Sender[T]) enqueueValue(ctx context.Context, v T, opts []SendOption, result *SendResult) error {
	observer := (*sendObserver)(result)
	err := s.tracker.addResult(result)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		err = fmt.Errorf("writing to topic %q: %w", s.output.Topic, err)
		observer.Complete(err)
		return err
	}
	isEncoded := false
	defer func() {
		if !isEncoded { // an encoder has panicked
			observer.Complete(ack.Permanent(fmt.Errorf("encoding for topic %q: %w", s.output.Topic, ErrPanic)))
		}
	}()
	m := s.output.newMessage()
	buffer, err := s.output.completeMessage(ctx, &m, v, opts, len(findPublishHooks(ctx)) > 0)
	isEncoded = true
	if err != nil {
		if result.attempt != nil {
			err = classifyEncodeError(err)
		}
		observer.Complete(err)
		return nil
	}
	if err = s.publisher.Enqueue(ctx, m, observer); err != nil {
		observer.Complete(err)
	}
	buffer.returnToPool()
	return err
}

// SendBatch writes values in order, each with opts, and returns once all have a
// result. It is not atomic: the error is a [*SendBatchError], which names those that failed.
func (s *Sender[T]) SendBatch(ctx context.Context, values []T, opts ...SendOption) error {
	results := make([]SendResult, len(values))
	var stopErr error // of a call that could not queue its message, which the rest would repeat
	for i, v := range values {
		results[i] = SendResult{tracker: s.tracker, isAwaited: true, isComplete: stopErr != nil, err: stopErr}
		if stopErr != nil {
			continue
		}
		if err := s.enqueueValue(ctx, v, opts, &results[i]); !isInvalidMessage(err) {
			stopErr = err
		}
	}
	var errs []error
	for i := range results {
		if err := results[i].Wait(ctx); err != nil {
			if errs == nil {
				errs = make([]error, len(values))
			}
			errs[i] = err
		}
	}
	if errs == nil {
		return nil
	}
	return &SendBatchError{errs}
}

// SendBatchError is the error of [Sender.SendBatch]. errors.Is and errors.As examine all of Errors.
type SendBatchError struct {
	// Errors has the result of each value at its index: nil if it was written.
	Errors []error
}

func (e *SendBatchError) Error() string {
	index := slices.IndexFunc(e.Errors, func(err error) bool { return err != nil })
	if index < 0 {
		return "no message has failed"
	}
	return fmt.Sprintf("%d of %d messages failed, the first at index %d: %v", len(e.Unwrap()), len(e.Errors), index, e.Errors[index])
}

// Unwrap returns those of Errors that are not nil.
func (e *SendBatchError) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e.Errors), func(err error) bool { return err == nil })
}

// Flush waits for the messages of all earlier calls of SendAsync. It returns an
// error if any that was sent outside a handler has failed since the previous Flush,
// so goroutines that share a Sender should use [SendResult.Wait] or SendBatch instead.
//
// With a handler's ctx it waits for that handler's messages, and returns their error.
func (s *Sender[T]) Flush(ctx context.Context) error {
	if attempt := dispatch.TrackOutput(ctx); attempt != nil {
		attempt.Complete(nil)
		return dispatch.WaitForOutputs(ctx)
	}
	return s.tracker.flushResults(ctx)
}

// Request writes v with a reply topic and a new correlation ID, which it
// returns. The reply carries the same ID: see [CorrelationID]. A [Requester] also waits for it.
func (s *Sender[T]) Request(ctx context.Context, v T, replyTopic string, opts ...SendOption) (uuid.UUID, error) {
	if replyTopic == "" {
		return uuid.Nil, fmt.Errorf("%w: a request to topic %q needs a reply topic", ErrConfig, s.output.Topic)
	}
	id := uuid.New()
	return id, s.Send(ctx, v, append([]SendOption{WithHeader(ReplyTopicHeader, []byte(replyTopic)), WithHeader(CorrelationHeader, id[:])}, opts...)...)
}

// Delete writes a tombstone for key.
func (s *Sender[T]) Delete(ctx context.Context, key []byte, opts ...SendOption) error {
	if key == nil {
		return fmt.Errorf("%w: a tombstone for topic %q needs a key", ErrConfig, s.output.Topic)
	}
	m := s.output.newMessage()
	m.Key = key
	if err := finishMessage(ctx, &m, opts); err != nil {
		return err
	}
	return s.publisher.Publish(ctx, m)
}

// Close waits up to 35 seconds for the messages of SendAsync and SendBatch, logs
// those that were not written, and closes the connections. Other calls in progress
// fail, and so do later ones, with an error that wraps [ErrClosed].
func (s *Sender[T]) Close() {
	s.tracker.drainResults()
	s.publisher.Close()
	s.tracker.logFailures()
}
