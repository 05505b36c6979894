package listener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/redact"
)

// TypeHeader is the header in which Spring names the type of a value.
const TypeHeader = "__TypeId__"

// ErrNoRoute is the failure of a record that a [Router] has no handler for.
var ErrNoRoute = errors.New("no route for the record")

// Router is a [Handler] for a topic that carries several types. It passes each
// record to the handler that a header names. A route may be a [Func], an
// [Explicit], a [Reply] or another Router, but not a [Batch].
type Router struct {
	// Header names the header whose last value picks the route. The default is
	// [TypeHeader].
	Header string

	Routes map[string]Handler

	// Fallback gets the records that lack the header or match no route. If it is
	// nil, they are dead-lettered at once with [ErrNoRoute].
	Fallback Handler
}

func (r Router) bind(b *binding) Next {
	if len(r.Routes) == 0 {
		b.validationErrors = append(b.validationErrors, errors.New("the Router has no Routes"))
	}
	header := cmp.Or(r.Header, TypeHeader)
	routes := make(map[string]Next, len(r.Routes))
	for _, name := range slices.Sorted(maps.Keys(r.Routes)) {
		routes[name] = b.bindRoute(fmt.Sprintf("route %q", name), r.Routes[name])
	}
	fallback := newNoRouteHandler(header)
	if r.Fallback != nil {
		fallback = b.bindRoute("the fallback route", r.Fallback)
	}
	return func(ctx context.Context, rs []*Raw) error {
		for i, raw := range rs {
			value, present := raw.Header(header)
			next := routes[string(value)]
			if !present || next == nil {
				next = fallback
			}
			if err := next(ctx, rs[i:i+1]); err != nil {
				return err
			}
		}
		return nil
	}
}

// bindRoute binds one route, and adds its name to its validation errors.
func (b *binding) bindRoute(name string, h Handler) (next Next) {
	errorCount := len(b.validationErrors)
	b.requireHandler(h != nil)
	if h != nil {
		next = h.bind(b)
	}
	if b.settings.IsBatch {
		b.settings.IsBatch = false
		b.validationErrors = append(b.validationErrors, errors.New("a Batch cannot be a route"))
	}
	for i := errorCount; i < len(b.validationErrors); i++ {
		if err := b.validationErrors[i]; err != nil {
			b.validationErrors[i] = fmt.Errorf("%s: %w", name, err)
		}
	}
	return next
}

func newNoRouteHandler(header string) Next {
	return func(_ context.Context, rs []*Raw) error {
		if value, present := rs[0].Header(header); present {
			err := fmt.Errorf("%w: header %s is %.200q; add that route or a Fallback", ErrNoRoute, header, value)
			return ack.Permanent(redact.Errorf(err, "%v: header %s matches no route; add that route or a Fallback", ErrNoRoute, header))
		}
		return ack.Permanent(fmt.Errorf("%w: it has no header %s; add a Fallback", ErrNoRoute, header))
	}
}
