// Package capture lets package listenertest keep a handler's Sender or Requester from
// dialing the cluster that it was built for.
package capture

import (
	"context"
	"fmt"
	"slices"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

type filterKey struct{}

// WithFilter returns a context under which a publisher from [Wrap] confirms a
// message without writing it, if isCaptured returns true for its brokers.
func WithFilter(ctx context.Context, isCaptured func(brokers []string) bool) context.Context {
	return context.WithValue(ctx, filterKey{}, isCaptured)
}

// Wrap returns p, which writes to brokers, subject to [WithFilter].
func Wrap(p source.Publisher, brokers []string) source.Publisher {
	return publisher{p, slices.Clone(brokers)}
}

type publisher struct {
	source.Publisher
	brokers []string
}

func isCaptured(ctx context.Context, brokers []string) bool {
	filter, ok := ctx.Value(filterKey{}).(func([]string) bool)
	return ok && filter(brokers)
}

func (p publisher) Enqueue(ctx context.Context, m record.Message, observer source.WriteObserver) error {
	if isCaptured(ctx, p.brokers) {
		observer.Complete(nil)
		return nil
	}
	return p.Publisher.Enqueue(ctx, m, observer)
}

func (p publisher) Publish(ctx context.Context, m record.Message) error {
	if isCaptured(ctx, p.brokers) {
		return nil
	}
	return p.Publisher.Publish(ctx, m)
}

// WrapReader returns r, which reads from brokers. Its Start fails if [WithFilter] captures them.
func WrapReader(r source.ReplyReader, brokers []string) source.ReplyReader {
	return reader{r, slices.Clone(brokers)}
}

type reader struct {
	source.ReplyReader
	brokers []string
}

func (r reader) Start(ctx context.Context) error {
	if isCaptured(ctx, r.brokers) {
		return fmt.Errorf("%w: under listenertest, a Requester can call only a listenertest.Broker", record.ErrUnsupported)
	}
	return r.ReplyReader.Start(ctx)
}
