package listener

import (
	"context"
	"errors"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/source"
)

// replyWriter encodes and queues the results of one [Reply]. It has no mutable state.
type replyWriter[Out any] struct {
	to        *messageEncoder[Out]
	publisher source.Publisher
	hasHooks  bool
}

func newReplyWriter[Out any](b *binding, to Output[Out]) *replyWriter[Out] {
	return &replyWriter[Out]{to: newMessageEncoder(to), publisher: b.publisher, hasHooks: len(b.settings.publishHooks) > 0}
}

// writeReply queues m, which addressReply has prepared, with result as its value.
func (w *replyWriter[Out]) writeReply(ctx context.Context, m *Message, result Out) error {
	buffer, err := w.to.completeMessage(ctx, m, result, nil, w.hasHooks)
	switch {
	case err == nil:
		err = w.enqueueReply(ctx, m)
		buffer.returnToPool()
		return err
	case w.to.Topic == "" && errors.Is(err, ErrRefused): // the request has named a topic with no schema
		return ack.Permanent(err)
	}
	return classifyEncodeError(err)
}

// enqueueReply queues m as an output of the attempt of ctx. If a middleware has passed
// on a context that does not derive from the attempt's, it waits for the write instead.
func (w *replyWriter[Out]) enqueueReply(ctx context.Context, m *Message) error {
	observer, isFixedTopic := dispatch.TrackOutput(ctx), w.to.Topic != ""
	if observer == nil {
		return classifyReplyError(ctx, w.publisher.Publish(ctx, *m), isFixedTopic)
	}
	if !isFixedTopic {
		observer = &requestedReplyObserver{attempt: observer}
	}
	err := w.publisher.Enqueue(ctx, *m, observer)
	if err != nil {
		observer.Complete(nil) // the attempt itself fails
	}
	return classifyReplyError(ctx, err, isFixedTopic)
}
