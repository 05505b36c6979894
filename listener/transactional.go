package listener

import (
	"context"
	"errors"
	"fmt"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/staging"
)

var errDetachedContext = holdBack(ack.Outage(fmt.Errorf(
	"%w: in a Transactional listener, a middleware must pass on a context that derives from the one it was given", ErrConfig)))

// bindKafkaTransactions returns next, the innermost part of the chain, for a listener that may be Transactional.
func (b *binding) bindKafkaTransactions(next Next) Next {
	if b.settings.Wiring.Transactions == nil {
		return next
	}
	if b.transactor != nil {
		b.validationErrors = append(b.validationErrors, errors.New(
			"an inbox handler cannot run in a Transactional listener, since the two would not commit together: send through package outbox instead"))
	}
	if !b.settings.hasGuard {
		return next
	}
	// A middleware may drop an error or call next again, which must not commit what the failed call has sent.
	return func(ctx context.Context, rs []*Raw) error {
		buffer := staging.FindBuffer(ctx)
		if buffer == nil {
			return errDetachedContext
		}
		scope, hasFailed := buffer.OpenScope(), true
		defer func() {
			if hasFailed {
				scope.RollBack(len(rs) > 1)
			}
		}()
		err := next(staging.WithBuffer(ctx, scope), rs)
		hasFailed = err != nil && (len(rs) > 1 || !isSnoozed(err)) // a batch's error may join a snooze and a failure
		return err
	}
}
