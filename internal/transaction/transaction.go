// Package transaction makes an attempt and all its middleware one transaction.
// A [Transactor] supplies the transactions, and a [Hook] drives them:
//
//	hook.WrapAttempt        NewTransaction
//	  middleware
//	    hook.WrapDecoder
//	      decoder
//	        hook.CallHandler    Begin, before the first call
//	          handler           Rollback, if it fails
//	  middleware returns    Commit, or Rollback
//
// Middleware may drop, hold back, reorder or repeat records, in any number of
// calls. So the commit follows all middleware, and the records of an attempt
// succeed or fail together.
package transaction

import (
	"context"

	"github.com/hark-go/hark/internal/record"
)

// Transactor supplies one [Transaction] per attempt. It must be safe for concurrent use.
type Transactor interface {
	// NewTransaction prepares the transaction of an attempt at records, without
	// blocking. ctx is the attempt's context, and bounds the transaction. pending
	// is records without those that an earlier transaction has committed. If it is
	// empty, the attempt succeeds and tx is not used.
	NewTransaction(ctx context.Context, records []*record.Raw) (tx Transaction, pending []*record.Raw, err error)

	// IsFatal reports whether err ends the listener. Middleware cannot drop or
	// replace such an error, and it uses no attempt.
	IsFatal(err error) bool

	// ReportFailure receives the error of each failed attempt that did not panic,
	// before the failure policy does. It must stop the listener if err is fatal.
	ReportFailure(records []*record.Raw, err error)
}

// Transaction is the transaction of one attempt. Calls of its methods do not
// overlap. Exactly one of Commit and Rollback is called, even if Begin was not
// called or has failed. A failure of the transaction's own should be marked with
// ack.Outage, so that it uses no attempt.
type Transaction interface {
	// Begin is called when decoded records first reach the handler, so that no
	// open transaction waits for a rate limit or a decoder. The handler's context
	// gains the values of values, which may be nil. They hide those of the
	// listener's context, and those that middleware adds hide both.
	Begin() (values context.Context, err error)

	// Commit is called after the last middleware has returned nil.
	Commit() error

	// Rollback discards the attempt's writes, and returns cause, possibly
	// reclassified. cause matches record.ErrTimeLimit if the handler timed out.
	Rollback(cause error) error

	// ExemptTimeout reports whether the attempt, which timed out after a long
	// wait in Begin, counts as an outage. It must eventually return false, or slow
	// attempts that wait for each other would be retried indefinitely.
	ExemptTimeout() bool
}
