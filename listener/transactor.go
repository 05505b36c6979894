package listener

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/transaction"
)

// transactionalHandler is a Handler whose work ends when its call returns.
type transactionalHandler interface {
	// bindTransaction returns the handler with each call inside hook's transaction.
	bindTransaction(hook *transaction.Hook) Handler
}

// applyTransactor returns h and middleware, wrapped so that each attempt is one
// transaction of transactor. If transactor is nil, it returns them unchanged.
func applyTransactor(transactor transaction.Transactor, h Handler, middleware []Middleware) (Handler, []Middleware, error) {
	if transactor == nil {
		return h, middleware, nil
	}
	transactional, ok := h.(transactionalHandler)
	if !ok {
		return h, middleware, errors.New("a transaction needs a Func or a Batch handler")
	}
	hook := transaction.NewHook(transactor)
	outermost := guardMiddleware(func(next Next) Next { return hook.WrapAttempt(awaitOutputs(next)) })
	innermost := guardMiddleware(func(next Next) Next { return hook.WrapDecoder(next) })
	return transactional.bindTransaction(hook), slices.Concat([]Middleware{outermost}, middleware, []Middleware{innermost}), nil
}

// awaitOutputs delays a commit until the broker has the messages that the attempt has
// sent asynchronously. After the commit the attempt is never repeated, so they would be lost.
func awaitOutputs(next Next) Next {
	return func(ctx context.Context, rs []*Raw) error {
		if err := next(ctx, rs); err != nil {
			return err
		}
		return dispatch.WaitForOutputs(ctx)
	}
}

// WithTransactor returns h, a [Func] or a [Batch], with each attempt in a transaction.
// It is for Hark's other packages: applications use package inbox. newTransactor is
// called for each container that is built, and may add to config.Observers. The routes of
// a [Router] share one Transactor, so they must have equal values of owner.
func WithTransactor(h Handler, owner any, newTransactor func(config *dispatch.Config) (transaction.Transactor, error)) Handler {
	return &transactorHandler{h, owner, newTransactor}
}

// transactorHandler is a Handler that brings its own Transactor.
type transactorHandler struct {
	handler       Handler
	owner         any
	newTransactor func(*dispatch.Config) (transaction.Transactor, error)
}

// IsBatch is found by name in package factory.
func (h *transactorHandler) IsBatch() bool {
	_, isBatch := h.handler.(interface{ isBatch() })
	return isBatch
}

func (Batch[T]) isBatch() {}

// bind is reached only if adoptTransactor has not found h.
func (h *transactorHandler) bind(b *binding) Next {
	b.validationErrors = append(b.validationErrors, errors.New("an inbox handler must be the listener's handler, or a route of its Router"))
	return nil
}

// adoptTransactor makes the Transactor that h or its routes bring that of the listener,
// and returns the handler to bind.
func (b *binding) adoptTransactor(h Handler) Handler {
	var first *transactorHandler
	replaceTransactorHandlers(h, func(found *transactorHandler) Handler {
		first = cmp.Or(first, found)
		if found.owner != first.owner {
			b.validationErrors = append(b.validationErrors, errors.New("the routes of a Router must share one Inbox value"))
		}
		return found
	})
	if first == nil {
		return h
	}
	if b.transactor != nil {
		b.validationErrors = append(b.validationErrors, errors.New("an inbox handler cannot run in a listener that has transactions of its own"))
	}
	transactor, err := first.newTransactor(&b.settings.Config)
	b.transactor, b.validationErrors = transactor, append(b.validationErrors, err)
	if err != nil {
		return replaceTransactorHandlers(h, func(found *transactorHandler) Handler { return found.handler })
	}
	return adoptedHandler{h}
}

// adoptedHandler is a Handler in which only the parts that bring a Transactor begin a transaction.
type adoptedHandler struct{ Handler }

func (h adoptedHandler) bindTransaction(hook *transaction.Hook) Handler {
	return replaceTransactorHandlers(h.Handler, func(found *transactorHandler) Handler {
		return found.handler.(transactionalHandler).bindTransaction(hook)
	})
}

// replaceTransactorHandlers returns a copy of h with the results of replace, also in its routes.
func replaceTransactorHandlers(h Handler, replace func(*transactorHandler) Handler) Handler {
	switch h := h.(type) {
	case *transactorHandler:
		return replace(h)
	case *Router:
		if h != nil {
			return replaceTransactorHandlers(*h, replace)
		}
	case Router:
		h.Routes, h.Fallback = maps.Clone(h.Routes), replaceTransactorHandlers(h.Fallback, replace)
		for name, route := range h.Routes {
			h.Routes[name] = replaceTransactorHandlers(route, replace)
		}
		return h
	}
	return h
}

func (f Func[T]) bindTransaction(hook *transaction.Hook) Handler {
	if f == nil {
		return f
	}
	return Func[T](func(ctx context.Context, r *Record[T]) error {
		return hook.CallHandler(ctx, func(ctx context.Context) error { return f(ctx, r) })
	})
}

func (f Batch[T]) bindTransaction(hook *transaction.Hook) Handler {
	if f == nil {
		return f
	}
	return Batch[T](func(ctx context.Context, rs []*Record[T]) error {
		return hook.CallBatchHandler(ctx, len(rs), func(ctx context.Context) error { return f(ctx, rs) })
	})
}
