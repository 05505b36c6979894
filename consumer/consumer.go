package consumer

import (
	"context"
	"fmt"

	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// Consumer reads a consumer group by polling. factory.NewConsumer builds it.
// Its methods may be called from any goroutine.
type Consumer struct {
	puller *listener.Puller
	source *groupSource
}

// New is for Hark's other packages: programs call factory.NewConsumer. It
// connects and joins the group of w.Source, which is a result of [NewSource].
func New(ctx context.Context, w source.Wiring, opts ...listener.Option) (*Consumer, error) {
	src, ok := w.Source.(*groupSource)
	if !ok {
		return nil, fmt.Errorf("%w: the source of a Consumer must be a consumer group", listener.ErrConfig)
	}
	puller, err := listener.NewPuller(ctx, w, opts...)
	if err != nil {
		return nil, err
	}
	return &Consumer{puller, src}, nil
}

// Poll waits for at least one record and returns up to limit, in offset order
// within each partition. Settle each with Accept, Release or Reject, in any
// order and from any goroutine: polling again settles nothing, and a revocation
// waits for unsettled records until the drain timeout.
//
// It returns ctx's error when ctx ends, and [listener.ErrClosed] after Close.
func (c *Consumer) Poll(ctx context.Context, limit int) ([]listener.Delivery, error) {
	return c.puller.Poll(ctx, limit)
}

// Seek is like the function [Seek]. No later Poll returns a record from the old
// position, and settling one that was polled before returns ack.ErrLost.
func (c *Consumer) Seek(ctx context.Context, to Position, partitions ...listener.TopicPartition) error {
	return c.source.seekPartitions(ctx, to, partitions)
}

// Assignment returns the partitions that c currently owns, sorted.
func (c *Consumer) Assignment() []listener.TopicPartition { return c.source.listAssigned() }

// Container returns the container behind c, for its status and for pausing.
func (c *Consumer) Container() *listener.Container { return c.puller.Container() }

// Close commits what is settled and leaves the group. Unsettled records go to
// the partitions' next owners.
func (c *Consumer) Close(ctx context.Context) error { return c.puller.Close(ctx) }
