package listener

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

var errRequesterClosed = fmt.Errorf("the requester is %w", ErrClosed)

// Requester sends requests and waits for their replies, as Spring's ReplyingKafkaTemplate
// does. It is built by factory.NewRequester, and is safe for concurrent use. It joins no
// group, so any number of instances can share a reply topic.
type Requester[Request, Response any] struct {
	publisher source.Publisher
	replies   source.ReplyReader
	output    Output[Request] // with the headers that all requests have
	decoder   valueDecoder[Response]
	timeout   time.Duration
	slots     chan struct{} // has an element for each pending call
	calls     *callTable
}

// NewRequester returns a Requester that closes p and the reader from newReader at Close.
// Applications use package factory, which calls it. The error wraps [ErrConfig].
func NewRequester[Request, Response any](p source.Publisher, newReader func(source.ReplySpec) source.ReplyReader,
	to Output[Request], opts ...RequesterOption,
) (*Requester[Request, Response], error) {
	s := requesterSettings{replyTopic: to.Topic + "-replies", isTopicDerived: true, callTimeout: 30 * time.Second, maxPending: 10_000}
	for _, option := range opts {
		option(&s)
	}
	nameErr := topicname.Validate(s.replyTopic)
	s.require(nameErr == nil, "ReplyTopic: %w", nameErr)
	s.require(s.replyTopic != to.Topic, "ReplyTopic must differ from the request topic %q", to.Topic)
	b := binding{settings: newSettings(s.decoding)}
	decoder := selectDecoder[Response](&b)
	if err := errors.Join(errors.Join(s.validationErrors...), errors.Join(b.settings.validationErrors...), b.decodedTypes.validateDecoders(b.settings)); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrConfig, err)
	}

	template := Message{Headers: []Header{{ReplyTopicHeader, []byte(s.replyTopic)}, {AcceptFailureHeader, []byte("1")}}}
	if s.replyPartition != nil {
		WithReplyPartition(*s.replyPartition)(&template)
	}
	to.Headers = append(to.Headers[:len(to.Headers):len(to.Headers)], template.Headers...)
	calls := &callTable{pending: map[uuid.UUID]*pendingCall{}, closed: make(chan struct{})}
	return &Requester[Request, Response]{
		publisher: p, output: to.withDefaults(), decoder: decoder, timeout: s.callTimeout, slots: make(chan struct{}, s.maxPending), calls: calls,
		replies: newReader(source.ReplySpec{
			Topic: s.replyTopic, Partition: s.replyPartition, RequestTopic: to.Topic, CreateIfMissing: s.isTopicDerived, Deliver: calls.deliverReply,
		}),
	}, nil
}

// Connect returns once r receives replies. The first Call does the same, so it is needed
// only to find a missing topic or permission early, or to keep that call fast.
func (r *Requester[Request, Response]) Connect(ctx context.Context) error {
	return r.replies.Start(ctx)
}

// Call sends request and returns its reply. A null reply gives Response's zero value.
//
// If the responder is a [Reply] that gives up on the request, the error is a [*CallError].
// If ctx or the [CallTimeout] ends first, the error wraps the context's, and the request may
// still be handled. Call never repeats a request.
func (r *Requester[Request, Response]) Call(ctx context.Context, request Request, opts ...SendOption) (response Response, err error) {
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.timeout)
		defer cancel()
	}
	id := uuid.New()
	m, err := r.output.Encode(ctx, request, append(opts[:len(opts):len(opts)], WithHeader(CorrelationHeader, id[:]))...)
	if err != nil {
		return response, err
	}
	raw, err := r.exchangeMessage(ctx, id, m)
	if err != nil {
		return response, fmt.Errorf("calling topic %q: %w", m.Topic, err)
	}
	if failureType, hasFailed := raw.Header(FailureTypeHeader); hasFailed {
		message, _ := raw.Header(FailureMessageHeader)
		return response, fmt.Errorf("calling topic %q: %w", m.Topic, &CallError{string(failureType), string(message)})
	}
	var reply Response
	if err := r.decoder.decodeValue(ctx, raw, &reply); err != nil {
		return response, fmt.Errorf("reply %v: %w", raw, err)
	}
	return reply, nil
}

// exchangeMessage writes m, which has the correlation ID id, and returns its reply.
func (r *Requester[Request, Response]) exchangeMessage(ctx context.Context, id uuid.UUID, m Message) (*Raw, error) {
	if err := r.replies.Start(ctx); err != nil {
		return nil, err
	}
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("the request was not sent: %w", err)
	}
	call := r.calls.addCall(id)
	defer r.calls.removeCall(id, call)
	if err := r.publisher.Enqueue(ctx, m, call); err != nil {
		return nil, err
	}
	select {
	case result := <-call.result:
		return result.reply, result.err
	case <-r.calls.closed:
		return nil, errRequesterClosed
	case <-ctx.Done():
	}
	err := fmt.Errorf("no reply: %w", ctx.Err())
	if writeErr := call.writeErr.Load(); writeErr != nil {
		return nil, fmt.Errorf("%w: %w", err, *writeErr)
	}
	if readErr := r.replies.Err(); readErr != nil {
		return nil, fmt.Errorf("%w: %w", err, readErr)
	}
	return nil, err
}

// Close closes the connections. Calls in progress fail, and so do later ones, with an error that wraps [ErrClosed].
func (r *Requester[Request, Response]) Close() {
	r.calls.closeOnce.Do(func() { close(r.calls.closed) })
	r.publisher.Close()
	r.replies.Close()
}

// callTable matches replies to calls.
type callTable struct {
	closeOnce sync.Once
	closed    chan struct{}

	mu      sync.Mutex // guards pending
	pending map[uuid.UUID]*pendingCall
}

func (t *callTable) addCall(id uuid.UUID) *pendingCall {
	call := &pendingCall{result: make(chan callResult, 1)}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pending[id] = call
	return call
}

func (t *callTable) removeCall(id uuid.UUID, call *pendingCall) {
	call.hasEnded.Store(true)
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.pending, id)
}

// deliverReply ignores a reply that is late, repeated or another instance's.
func (t *callTable) deliverReply(reply *Raw) {
	id, hasID := CorrelationID(reply)
	if !hasID {
		return
	}
	t.mu.Lock()
	call := t.pending[id]
	t.mu.Unlock()
	if call != nil {
		call.offerResult(callResult{reply: reply})
	}
}

type callResult struct {
	reply *Raw
	err   error
}

// pendingCall is the [source.TimeoutObserver] of one request.
type pendingCall struct {
	result   chan callResult       // takes the first
	writeErr atomic.Pointer[error] // set while the request's write is being retried
	hasEnded atomic.Bool
}

func (c *pendingCall) offerResult(result callResult) {
	select {
	case c.result <- result:
	default:
	}
}

func (c *pendingCall) HasDeliveryTimeout() bool         { return true }
func (c *pendingCall) IsCancelled() bool                { return c.hasEnded.Load() }
func (c *pendingCall) ObserveRetry(_ string, err error) { c.writeErr.Store(&err) }

func (c *pendingCall) Complete(err error) {
	c.writeErr.Store(nil)
	if err != nil {
		c.offerResult(callResult{err: err})
	}
}
