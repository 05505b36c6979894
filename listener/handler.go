package listener

import (
	"context"
	"errors"
	"slices"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"

	"github.com/hark-go/hark/internal/dispatch"

	"github.com/hark-go/hark/internal/transaction"
)

// Handler is what a container runs: a [Func], an [Explicit] or a [Batch].
type Handler interface {
	bind(*binding) Next
}

// Func handles one record. Returning nil accepts it; an error or a panic goes
// to the failure policy.
//
// ctx is not cancelled when a shutdown begins, only when the attempt times out or
// the container loses the record: context.Cause has the reason.
type Func[T any] func(ctx context.Context, r *Record[T]) error

// Explicit is a manual acknowledgment handler: it settles one record through a. If
// it returns nil without settling, the record stays pending and may be settled later from any
// goroutine; ctx lives until then. If it returns an error without settling, the
// failure policy applies.
type Explicit[T any] func(ctx context.Context, r *Record[T], a ack.Acknowledgment) error

// Batch handles several records at once; see [BatchLimits]. Returning nil
// accepts them all. An error made with [Failed] names the records that failed.
// Any other error bisects the batch until the failing records are isolated.
type Batch[T any] func(ctx context.Context, rs []*Record[T]) error

// Next runs the rest of the chain. rs holds one record unless the handler is a
// [Batch]. Neither the slice nor its records may be changed, and the slice is
// valid only during the call; to alter a record, pass on a copy.
type Next func(ctx context.Context, rs []*Raw) error

// Middleware wraps each attempt, decoding included. A record that it does not
// pass on is accepted when the chain returns nil, and so is one whose error
// it drops. The exception is a record that Hark held back, as at a [RateLimit],
// in a decoder's outage or when a [Reply] was not written: that one fails
// whatever the middleware returns. Likewise a record whose handler returned
// [ack.Snooze] is snoozed, and a middleware can only change the delay.
type Middleware func(next Next) Next

// binding is what a Handler needs from the container, and reports to it, when the
// container is built.
type binding struct {
	settings   *settings
	publisher  source.Publisher
	transactor transaction.Transactor // may be nil
	isOrdered  bool

	decodedTypes     decodedTypes
	validationErrors []error // may contain nil
}

func (b *binding) requireHandler(isPresent bool) {
	if !isPresent {
		b.validationErrors = append(b.validationErrors, errors.New("the handler is nil"))
	}
}

// declareOutput records that the handler writes to the topics for which
// isOutput is true, so that a subscription pattern excludes them.
func (b *binding) declareOutput(isOutput func(topic string) bool) {
	b.settings.Topics.Outputs = append(b.settings.Topics.Outputs, isOutput)
}

// buildChain binds h and wraps it in the middleware, the first outermost.
func (b *binding) buildChain(h Handler) Next {
	b.requireHandler(h != nil)
	if h == nil {
		return nil
	}
	h = b.adoptTransactor(h)
	h, middleware, err := applyTransactor(b.transactor, h, b.settings.middleware)
	b.validationErrors = append(b.validationErrors, err)
	next := b.bindKafkaTransactions(h.bind(b))
	b.validationErrors = append(b.validationErrors, b.decodedTypes.validateDecoders(b.settings))
	if b.settings.hasGuard || b.transactor != nil { // only a guard reads the mark
		next = holdBackAfterTimeout(next)
	}
	for _, m := range slices.Backward(middleware) {
		next = m(next)
	}
	return next
}

// adaptRecordHandler adapts a handler of single records to Next.
func adaptRecordHandler[T any](b *binding, handle func(context.Context, *Record[T]) error) Next {
	decoder, allocateRecord := selectDecoder[T](b), newRecordAllocator[T]()
	return func(ctx context.Context, rs []*Raw) error {
		for _, raw := range rs {
			r := allocateRecord(raw)
			err := decoder.decodeRecord(ctx, r, raw)
			if err == nil {
				err = handle(ctx, r)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

func (f Func[T]) bind(b *binding) Next {
	b.requireHandler(f != nil)
	return adaptRecordHandler(b, f)
}

func (f Explicit[T]) bind(b *binding) Next {
	b.requireHandler(f != nil)
	b.settings.IsExplicit = true
	return adaptRecordHandler(b, func(ctx context.Context, r *Record[T]) error {
		a, ok := dispatch.ClaimAcknowledgment(ctx)
		if !ok {
			return holdBack(errors.New("a middleware passed on a context that does not derive from the one it was given"))
		}
		return f(ctx, r, a)
	})
}

func (f Batch[T]) bind(b *binding) Next {
	b.requireHandler(f != nil)
	b.settings.IsBatch = true
	decoder, isOrdered := selectDecoder[T](b), b.isOrdered
	return func(ctx context.Context, raws []*Raw) error {
		slab, rs := make([]Record[T], len(raws)), make([]*Record[T], 0, len(raws))
		var errs []error
		var isBlocked map[TopicPartition]bool // order forbids passing an undecodable record
		for i, raw := range raws {
			tp := TopicPartition{Topic: raw.Topic, Partition: raw.Partition}
			if isBlocked != nil && isBlocked[tp] {
				errs = append(errs, Failed(raw, errNotReached))
				continue
			}
			err := decoder.decodeRecord(ctx, &slab[i], raw)
			if err == nil {
				rs = append(rs, &slab[i])
				continue
			}
			errs = append(errs, Failed(raw, err))
			if isBlocked == nil {
				isBlocked = map[TopicPartition]bool{}
			}
			isBlocked[tp] = isOrdered
		}
		if len(rs) > 0 {
			errs = append(errs, f(ctx, rs))
		}
		return errors.Join(errs...)
	}
}
