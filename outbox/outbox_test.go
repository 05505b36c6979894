package outbox

import (
	"context"
	"testing"

	"github.com/hark-go/hark/internal/sqldialect"
)

// interceptingDatabase calls afterBegin after the first statement of each transaction.
type interceptingDatabase struct {
	sqldialect.Database[any]
	afterBegin func()
}

func (d interceptingDatabase) Begin(ctx context.Context, first sqldialect.Statement) (sqldialect.Session[any], error) {
	session, err := d.Database.Begin(ctx, first)
	if err == nil && first.Text != "" {
		d.afterBegin()
	}
	return session, err
}

func TestRequeueKeepsMessageThatIsSetAsideConcurrently(t *testing.T) {
	runOnAll(t, func(f *fixture) {
		if f.db.Pool.Syntax() == sqldialect.SQLiteSyntax {
			f.t.Skip("SQLite runs one transaction at a time")
		}
		execute := func(text string, args ...any) {
			f.requireNoError(f.db.Pool.Execute(f.t.Context(), sqldialect.Statement{Text: text, Args: args}))
		}
		f.commitNumbers(0, 1)
		rowID := int64(f.db.QueryInt(`SELECT id FROM hark_outbox`))
		box := New[any](interceptingDatabase{f.db.Pool, func() { execute(f.box.schema.setAside, "too large", rowID) }})
		_, err := box.RequeueRefused(f.t.Context())
		f.requireNoError(err)
		execute(f.box.schema.deleteMessages, sqldialect.FormatList([]int64{rowID}))
		if refusedCount := f.db.QueryInt(`SELECT count(*) FROM hark_outbox_refused`); refusedCount != 1 {
			f.t.Errorf("%d refused messages, expected 1", refusedCount)
		}
	})
}
