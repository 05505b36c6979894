package listener

import (
	"context"
	"fmt"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/source"
)

// Delivery is a record from [Puller.Poll], with its acknowledgment.
type Delivery struct {
	Raw
	ack.Acknowledgment
}

// Puller is a container that has no handler: its caller polls for records. Each
// record is pending, as after an [Explicit] handler, until it is settled: locks
// are renewed, a rejected record is dead-lettered, and the options for failures,
// timeouts and events apply. Records come in offset order within a partition,
// except for redeliveries; any further ordering is the caller's. Its methods may
// be called from any goroutine.
type Puller struct {
	container *Container
	core      *dispatch.Puller
}

// NewPuller connects and joins the group. Applications use package factory, which
// calls it. ctx bounds only the start. The caller must Close the Puller.
func NewPuller(ctx context.Context, w source.Wiring, opts ...Option) (*Puller, error) {
	s := newSettings(opts)
	s.applyWiring(w)
	s.require(len(s.middleware) == 0 && len(s.decoders) == 0 && s.Policy.Breaker == nil, "Use, Decode and CircuitBreaker need a handler")
	s.require(s.FairKey == nil && s.MaxPerTenant == 0, "FairBy and MaxConcurrencyPerKey need a handler")
	s.require(len(s.publishHooks) == 0, "OnPublish needs a handler")
	s.require(w.Transactions == nil, "Transactional needs a handler, whose context collects the messages of a record")
	c, err := s.buildContainer()
	if err != nil {
		return nil, err
	}
	core, err := c.core.StartPuller(ctx)
	if err != nil {
		return nil, err
	}
	return &Puller{c, core}, nil
}

// Poll waits for at least one record and returns up to limit. Records from
// earlier calls stay pending: polling again settles nothing. It returns ctx's
// error when ctx ends, and [ErrClosed] after Close.
func (p *Puller) Poll(ctx context.Context, limit int) ([]Delivery, error) {
	if limit < 1 {
		return nil, fmt.Errorf("%w: the limit of a poll must be at least 1, not %d", ErrConfig, limit)
	}
	return dispatch.Poll[Delivery](ctx, p.core, limit)
}

// Container returns the container of p, for its status and for pausing.
func (p *Puller) Container() *Container { return p.container }

// Close releases the records that are not settled, sends the outcomes of the
// others and leaves the group. If ctx ends first, that continues in the background.
func (p *Puller) Close(ctx context.Context) error { return p.core.Close(ctx) }
