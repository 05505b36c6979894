package staging

import (
	"context"
	"slices"

	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// WrapPublisher returns p, which writes to brokers, except that it confirms a message whose
// context has a [Buffer] as soon as that has it.
func WrapPublisher(p source.Publisher, brokers []string) source.Publisher {
	return &publisher{Publisher: p, brokers: slices.Clone(brokers)}
}

type publisher struct {
	source.Publisher
	brokers []string
}

func (p *publisher) Enqueue(ctx context.Context, m record.Message, observer source.WriteObserver) error {
	buffer := FindBuffer(ctx)
	if buffer == nil {
		return p.Publisher.Enqueue(ctx, m, observer)
	}
	err := buffer.addMessage(ctx, &m, p.brokers)
	if err == nil {
		observer.Complete(nil)
	}
	return err
}

func (p *publisher) Publish(ctx context.Context, m record.Message) error {
	if buffer := FindBuffer(ctx); buffer != nil {
		return buffer.addMessage(ctx, &m, p.brokers)
	}
	return p.Publisher.Publish(ctx, m)
}
