package listener

import (
	"context"
	"slices"
	"testing"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/transaction"
)

// loggingTransactor is a Transactor and its Transaction, for attempts that succeed.
type loggingTransactor struct {
	transaction.Transactor
	transaction.Transaction
	calls []string
}

func (l *loggingTransactor) NewTransaction(_ context.Context, rs []*Raw) (transaction.Transaction, []*Raw, error) {
	return l, rs, nil
}

func (l *loggingTransactor) Begin() (context.Context, error) {
	l.calls = append(l.calls, "begin")
	return context.Background(), nil
}

func (l *loggingTransactor) Commit() error {
	l.calls = append(l.calls, "commit")
	return nil
}

func TestTransactionOfFuncCommitsAfterMiddleware(t *testing.T) {
	transactor := new(loggingTransactor)
	logMiddleware := func(next Next) Next {
		return func(ctx context.Context, rs []*Raw) error {
			transactor.calls = append(transactor.calls, "enter")
			defer func() { transactor.calls = append(transactor.calls, "return") }()
			return next(ctx, rs)
		}
	}
	h, middleware, err := applyTransactor(transactor, Func[[]byte](func(context.Context, *Raw) error {
		transactor.calls = append(transactor.calls, "handle")
		return nil
	}), []Middleware{logMiddleware})
	if err != nil {
		t.Fatal(err)
	}
	next := Next(func(ctx context.Context, rs []*Raw) error { return h.(Func[[]byte])(ctx, rs[0]) })
	for _, m := range slices.Backward(middleware) {
		next = m(next)
	}
	err = next(t.Context(), []*Raw{{Value: []byte("value")}})
	if expected := []string{"enter", "begin", "handle", "return", "commit"}; err != nil || !slices.Equal(transactor.calls, expected) {
		t.Errorf("calls are %q, expected %q: %v", transactor.calls, expected, err)
	}
}

func TestTransactorRejectsExplicitHandler(t *testing.T) {
	h := Explicit[[]byte](func(context.Context, *Raw, ack.Acknowledgment) error { return nil })
	if _, _, err := applyTransactor(new(loggingTransactor), h, nil); err == nil {
		t.Error("applyTransactor returned no error for an Explicit handler")
	}
}
