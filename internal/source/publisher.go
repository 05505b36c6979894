package source

import (
	"context"
	"errors"

	"github.com/hark-go/hark/internal/record"
)

// ErrTopicMissing is wrapped by the error of a write to a topic that does not exist.
var ErrTopicMissing = errors.New("the topic is missing")

// TimeoutObserver is a [WriteObserver] that can limit the retries of its message.
type TimeoutObserver interface {
	WriteObserver

	// HasDeliveryTimeout reports whether the message fails as in [Publisher.Publish].
	// Enqueue calls it once.
	HasDeliveryTimeout() bool
}

// CancellableObserver is a [WriteObserver] that can let a publisher skip IsCancelled.
type CancellableObserver interface {
	WriteObserver

	// IsCancellable returns false if IsCancelled never returns true. Enqueue calls it once.
	IsCancellable() bool
}

// Publisher writes dead letters, retries and replies. It is safe for concurrent
// use, and connects when it is first used.
type Publisher interface {
	// Ensure creates the topic of spec if it is missing, and describes it. It is
	// cheap to call again.
	Ensure(ctx context.Context, spec TopicSpec) (TopicInfo, error)

	// Enqueue queues a copy of m, and reports the result to observer. It blocks only
	// while the topic's buffer is full, and ctx bounds only that wait. It does not
	// call observer if it returns an error, and may call it before it returns.
	//
	// The messages of a partition are written once and in the order of the calls.
	// A failure that is not the message's own is retried, in that order, until the
	// message is confirmed, observer.IsCancelled returns true, or Close is called. A
	// message that fails with [record.ErrTooLarge] or [record.ErrRefused] fails alone;
	// Enqueue itself returns the former for a message that no request can hold.
	// Any error wraps [record.ErrOutcomeUnknown] if m may have been written.
	//
	// The methods of observer delay other messages, so they must not block, nor
	// call Enqueue, Publish or Close.
	Enqueue(ctx context.Context, m record.Message, observer WriteObserver) error

	// Publish is Enqueue and a wait, with a delivery timeout. It does not wait for a
	// missing topic or permission, and never creates a topic. It returns nil once all
	// in-sync replicas have m, and promptly when ctx ends. Its error may wrap
	// [record.ErrTooLarge], [record.ErrRefused] or [record.ErrOutcomeUnknown].
	Publish(ctx context.Context, m record.Message) error

	// Close closes the connections, and completes the pending messages before it returns.
	// They fail with [record.ErrClosed], as do all calls until Reopen.
	Close()

	// Reopen undoes Close, for the next run of a container. It does no I/O.
	Reopen()
}
