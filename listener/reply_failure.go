package listener

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/source"
)

// The headers with which a [Reply] tells a caller that its request has failed for good.
// Such a reply has a null value, and the correlation ID as its key.
const (
	AcceptFailureHeader  = "hark_accept-failure"  // "1" on a request whose sender understands the others
	FailureTypeHeader    = "hark_failure-type"    // UTF-8; see [CallError]
	FailureMessageHeader = "hark_failure-message" // UTF-8; only for an error from [ExposeError]
)

const (
	maxFailureMessageBytes = 4 << 10

	// replyTopicTimeout is how long a topic that a request names may be missing or denied.
	replyTopicTimeout = 3 * time.Second
)

// CallError is the error of a [Requester.Call] whose request the responder has
// dead-lettered or discarded.
type CallError struct {
	// Type is the exception type of the dead letter, such as "hark.HandlerError" or "hark.DecodeError".
	Type string

	// Message is empty unless the responder's error is from [ExposeError].
	Message string
}

func (e *CallError) Error() string {
	if e.Message == "" {
		return fmt.Sprintf("the responder failed with %.100q", e.Type)
	}
	return fmt.Sprintf("the responder failed with %.100q: %.300q", e.Type, e.Message)
}

// ExposeError marks the text of err as fit for the caller of a [Reply], which otherwise
// learns only the type of a failure. It does not change how err is retried, and nil stays nil.
func ExposeError(err error) error {
	if err == nil {
		return nil
	}
	return &exposedError{err}
}

type exposedError struct{ error }

func (e *exposedError) Unwrap() error { return e.error }

// newFailureReplier returns an observer that replies to each request that has failed
// for good, if its sender asks for that and names a topic that isAllowed. It never
// blocks, and the request's outcome does not depend on that reply.
func newFailureReplier(publisher source.Publisher, isAllowed func(topic []byte) bool) func(Event) {
	nonBlockingCtx, cancel := context.WithCancel(context.Background())
	cancel()
	return func(e Event) {
		if e.Kind != DeadLettered && e.Kind != Discarded || e.Record == nil {
			return
		}
		version, _ := e.Record.Header(AcceptFailureHeader)
		var m Message
		if string(version) != "1" || addressReply(&m, e.Record, isAllowed) != nil {
			return
		}
		m.Key, _ = e.Record.Header(CorrelationHeader) // so that on a compacted topic it deletes no reply
		m.Headers = append(m.Headers, Header{FailureTypeHeader, []byte(deadletter.NameFailureType(e.Err))})
		if exposed, ok := errors.AsType[*exposedError](e.Err); ok {
			text := exposed.Error()
			m.Headers = append(m.Headers, Header{FailureMessageHeader, []byte(strings.ToValidUTF8(text[:min(len(text), maxFailureMessageBytes)], ""))})
		}
		_ = publisher.Enqueue(nonBlockingCtx, m, ignoredResult{}) // the caller then times out
	}
}

// ignoredResult is a [source.TimeoutObserver] for a message that nothing depends on.
type ignoredResult struct{}

func (ignoredResult) HasDeliveryTimeout() bool   { return true }
func (ignoredResult) IsCancelled() bool          { return false }
func (ignoredResult) ObserveRetry(string, error) {}
func (ignoredResult) Complete(error)             {}

// requestedReplyObserver follows a reply to a topic that its request names. That
// topic may never exist, which is the request's fault and no problem of the listener.
type requestedReplyObserver struct {
	attempt source.WriteObserver

	// Only ObserveRetry and Complete use these, which are not called concurrently.
	unusableSince time.Time
	unusableErr   error // set with isAbandoned

	isAbandoned atomic.Bool
}

func (o *requestedReplyObserver) IsCancelled() bool {
	return o.isAbandoned.Load() || o.attempt.IsCancelled()
}

func (o *requestedReplyObserver) ObserveRetry(topic string, err error) {
	switch {
	case !errors.Is(err, source.ErrTopicMissing) && !errors.Is(err, ErrAuthorization):
		o.unusableSince = time.Time{}
		o.attempt.ObserveRetry(topic, err)
	case o.unusableSince.IsZero():
		o.unusableSince = time.Now()
	case time.Since(o.unusableSince) >= replyTopicTimeout:
		o.unusableErr = err
		o.isAbandoned.Store(true)
	}
}

func (o *requestedReplyObserver) Complete(err error) {
	if err != nil && o.unusableErr != nil {
		err = ack.Permanent(fmt.Errorf("replying: %w", o.unusableErr))
	}
	o.attempt.Complete(err)
}
