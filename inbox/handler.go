package inbox

import (
	"context"

	"github.com/hark-go/hark/listener"
)

// Func returns a handler that calls handle in a transaction, for each record that has
// no mark. The transaction commits with the mark if handle and all middleware return
// nil, and once the broker has what handle has sent with ctx. Any error, ack.Snooze
// included, rolls it back. handle must neither commit tx nor roll it back.
//
// A failure of the database is an ack.Outage, so it uses no attempt.
func Func[Tx, T any](box *Inbox[Tx], handle func(ctx context.Context, tx Tx, r *listener.Record[T]) error) listener.Handler {
	if handle == nil {
		return listener.Func[T](nil)
	}
	return listener.WithTransactor(listener.Func[T](func(ctx context.Context, r *listener.Record[T]) error {
		t := findTransaction[Tx](ctx)
		unmarked, err := selectUnmarked(t.marks, []*listener.Record[T]{r})
		if len(unmarked) == 0 {
			return err
		}
		return handle(ctx, t.session.Tx(), r)
	}), box, box.newTransactor)
}

// Batch is [Func] for batches. rs has the records of a batch that have no mark, and is
// never empty. They commit together or not at all, so any error bisects the batch, even
// one from listener.Failed.
func Batch[Tx, T any](box *Inbox[Tx], handle func(ctx context.Context, tx Tx, rs []*listener.Record[T]) error) listener.Handler {
	if handle == nil {
		return listener.Batch[T](nil)
	}
	return listener.WithTransactor(listener.Batch[T](func(ctx context.Context, rs []*listener.Record[T]) error {
		t := findTransaction[Tx](ctx)
		unmarked, err := selectUnmarked(t.marks, rs)
		if len(unmarked) == 0 {
			return err
		}
		return handle(ctx, t.session.Tx(), unmarked)
	}), box, box.newTransactor)
}
