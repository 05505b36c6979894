package inbox

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/sqldialect"
	"github.com/hark-go/hark/internal/sqltest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
)

var keyAsID = MessageID(func(r *listener.Raw) string { return string(r.Key) })

func newMessage(key string, number int, headers ...listener.Header) listener.Message {
	return listener.Message{Key: []byte(key), Value: []byte(strconv.Itoa(number)), Headers: headers}
}

// acceptMessages fails the test unless h accepts each of messages.
func (f databaseFixture) acceptMessages(h listener.Handler, messages []listener.Message, opts ...listener.Option) {
	f.t.Helper()
	for i, result := range listenertest.HandleAll(f.t, h, messages, opts...) {
		if result.Outcome != ack.Accept {
			f.t.Errorf("message %d was not accepted: %v", i, result)
		}
	}
}

func TestSecondMemberWaitsForOutcomeOfFirst(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newDatabaseFixture(t, db)
		for number, firstErr := range []error{nil, ack.Permanent(errHandler)} {
			message := newMessage(strconv.Itoa(number), number)
			isInserted, mayReturn := make(chan struct{}), make(chan struct{})
			var members sync.WaitGroup
			members.Go(func() {
				listenertest.Handle(t, f.newHandler(New(f.pool, keyAsID), false, func(context.Context, *numberRecord) error {
					close(isInserted)
					<-mayReturn
					return firstErr
				}), message)
			})
			kafkatest.ReceiveValue(t, "the first member's insert", isInserted)
			members.Go(func() { f.acceptMessages(f.newHandler(New(f.pool, keyAsID), false, nil), []listener.Message{message}) })
			kafkatest.WaitUntil(t, "the second member waits", func() bool {
				return db.QueryInt(`SELECT count(*) FROM pg_stat_activity WHERE application_name = $1 AND wait_event = 'transactionid'`, db.Name) == 1
			})
			close(mayReturn)
			members.Wait()
		}
		f.assertRows(2, 2)
	}, sqltest.Postgres, sqltest.Pgx)
}

func TestHandlerThatIgnoresItsContextReleasesItsMark(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newDatabaseFixture(t, db)
		box, message := New(f.pool, keyAsID), newMessage("a", 1)
		f.requireNoError(box.EnsureTables(t.Context()))
		isInserted, mayReturn := make(chan struct{}, 1), make(chan struct{})
		var first sync.WaitGroup
		first.Go(func() {
			listenertest.Handle(t, f.newHandler(box, false, func(context.Context, *numberRecord) error {
				isInserted <- struct{}{}
				<-mayReturn
				return nil
			}), message, listener.TimeLimit(time.Second))
		})
		kafkatest.ReceiveValue(t, "the first member's insert", isInserted)
		f.acceptMessages(f.newHandler(box, false, nil), []listener.Message{message})
		close(mayReturn)
		first.Wait()
		f.assertRows(1, 1)
	})
}

func TestDatabaseEndsTransactionOfUnresponsiveMember(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newDatabaseFixture(t, db)
		var timeout string
		f.acceptMessages(Func(New(f.pool), func(ctx context.Context, tx any, _ *numberRecord) error {
			return f.pool.ExecuteIn(ctx, tx, sqldialect.Statement{Text: `SHOW idle_in_transaction_session_timeout`, ReadRow: sqldialect.ScanInto(&timeout)})
		}), []listener.Message{newMessage("a", 1)}, listener.TimeLimit(time.Minute))
		if timeout != "61s" {
			t.Errorf("idle_in_transaction_session_timeout is %q, expected 61s", timeout)
		}
	}, sqltest.Postgres, sqltest.Pgx)
}

func TestMessageIDsInBatch(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newDatabaseFixture(t, db)
		h := f.newHandler(New(f.pool, keyAsID), true, nil)
		isPositive := listener.Filter(func(r *listener.Raw) bool { return r.Value[0] != '-' })
		f.acceptMessages(h, []listener.Message{
			newMessage("a", 1), newMessage("a", 100), newMessage("b", -1), newMessage("b", 2), newMessage("c'\x00\"", -1), newMessage("", 3), newMessage("", 4),
		}, isPositive)
		f.acceptMessages(h, []listener.Message{newMessage("b", 100), newMessage("c'\x00\"", 5)})
		f.assertRows(5, 5)
		if sum := db.QueryInt(`SELECT sum(n) FROM numbers`); sum != 15 {
			t.Errorf("the numbers add up to %d, expected those from 1 to 5", sum)
		}
	})
}

func TestOutboxIDIsIgnoredOnOtherContent(t *testing.T) {
	t.Parallel()
	f := newDatabaseFixture(t, sqltest.New(t, sqltest.SQLite))
	id := listener.Header{Key: record.MessageIDHeader, Value: []byte(uuid.NewString())}
	otherTopic := newMessage("a", 1, id)
	otherTopic.Topic = "other"
	f.acceptMessages(f.newHandler(New(f.pool), false, nil), []listener.Message{newMessage("a", 1, id), newMessage("a", 1, id), newMessage("a", 2, id)})
	f.acceptMessages(f.newHandler(New(f.pool), false, nil), []listener.Message{otherTopic})
	f.assertRows(3, 2)
}

func TestMiddleware(t *testing.T) {
	transformRecords := func(transform func(listener.Raw) []*listener.Raw) listener.Option {
		return listener.Use(func(next listener.Next) listener.Next {
			return func(ctx context.Context, rs []*listener.Raw) error {
				var transformed []*listener.Raw
				for _, r := range rs {
					transformed = append(transformed, transform(*r)...)
				}
				return next(ctx, transformed)
			}
		})
	}
	var hasFailed atomic.Bool
	for name, test := range map[string]struct {
		option       listener.Option
		expectedRows int
	}{
		"changes the position": {transformRecords(func(r listener.Raw) []*listener.Raw {
			r.Topic, r.Offset, r.Key = "renamed", 0, nil
			return []*listener.Raw{&r}
		}), 3},
		"derives two records": {transformRecords(func(r listener.Raw) []*listener.Raw { return []*listener.Raw{&r, new(r)} }), 6},
		"splits the batch": {listener.Use(func(next listener.Next) listener.Next {
			return func(ctx context.Context, rs []*listener.Raw) error {
				return errors.Join(next(ctx, rs[:1]), next(ctx, rs[1:]))
			}
		}), 3},
		"fails after the handler": {listener.Use(func(next listener.Next) listener.Next {
			return func(ctx context.Context, rs []*listener.Raw) error {
				if err := next(ctx, rs); err != nil || hasFailed.Swap(true) {
					return err
				}
				return errHandler
			}
		}), 3},
		"limits rate and time": {listener.Options(listener.RateLimit(1000, 1), listener.Timeout(time.Minute)), 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newDatabaseFixture(t, sqltest.New(t, sqltest.SQLite))
			h := f.newHandler(New(f.pool, keyAsID), true, nil)
			f.acceptMessages(h, []listener.Message{newMessage("a", 1), newMessage("b", 2)}, test.option)
			f.acceptMessages(h, []listener.Message{newMessage("b", 2), newMessage("c", 3), newMessage("a", 1)}, test.option)
			f.assertRows(test.expectedRows, 3)
		})
	}
}

func TestMiddlewareErrorRollsBack(t *testing.T) {
	t.Parallel()
	f := newDatabaseFixture(t, sqltest.New(t, sqltest.SQLite))
	listenertest.Handle(t, f.newHandler(New(f.pool), false, nil), newMessage("a", 1), listener.Use(func(next listener.Next) listener.Next {
		return func(ctx context.Context, rs []*listener.Raw) error {
			return errors.Join(next(ctx, rs), ack.Permanent(errHandler))
		}
	}))
	f.assertRows(0, 0)
}

func TestRoutesShareOneTransaction(t *testing.T) {
	t.Parallel()
	f := newDatabaseFixture(t, sqltest.New(t, sqltest.SQLite))
	box := New(f.pool, keyAsID)
	var plainCount atomic.Int32
	router := listener.Router{
		Routes: map[string]listener.Handler{
			"number": f.newHandler(box, false, nil),
			"plain": listener.Func[int](func(context.Context, *numberRecord) error {
				plainCount.Add(1)
				return nil
			}),
		},
		Fallback: f.newHandler(box, false, nil),
	}
	addUntypedCopy := listener.Use(func(next listener.Next) listener.Next {
		return func(ctx context.Context, rs []*listener.Raw) error {
			untyped := *rs[0]
			untyped.Headers = nil
			return next(ctx, []*listener.Raw{rs[0], &untyped})
		}
	})
	number, plain := listenertest.Type("number"), listenertest.Type("plain")
	f.acceptMessages(router, []listener.Message{newMessage("a", 1, number), newMessage("a", 1, number), newMessage("b", 2, number)}, addUntypedCopy)
	f.acceptMessages(&router, []listener.Message{newMessage("a", 1, plain), newMessage("a", 1, number)})
	f.assertRows(4, 2)
	if plainCount.Load() != 1 {
		t.Errorf("the route with no inbox ran %d times, expected once", plainCount.Load())
	}

	router.Fallback = f.newHandler(New(f.pool), false, nil)
	if _, err := unusedMember.buildContainer(nil, router); !errors.Is(err, listener.ErrConfig) {
		t.Errorf("a Router with two inboxes gives %v, expected ErrConfig", err)
	}
}

var unusedMember = memberConfig{Brokers: []string{"127.0.0.1:1"}, Group: "g", Topic: "t"}

func TestCommitWaitsForAsynchronousOutput(t *testing.T) {
	t.Parallel()
	f := newDatabaseFixture(t, sqltest.New(t, sqltest.SQLite))
	var attemptCount atomic.Int32
	f.acceptMessages(f.newHandler(New(f.pool), false, func(ctx context.Context, _ *numberRecord) error {
		output, writeErr := dispatch.TrackOutput(ctx), listener.ErrUnreachable
		if attemptCount.Add(1) > 1 {
			writeErr = nil
		}
		time.AfterFunc(50*time.Millisecond, func() { output.Complete(writeErr) })
		return nil
	}), []listener.Message{newMessage("a", 1)})
	if attemptCount.Load() != 2 {
		t.Errorf("the handler ran %d times, expected again after its failed write", attemptCount.Load())
	}
	f.assertRows(1, 1)
}

func TestHandlerDefectsAreNotOutages(t *testing.T) {
	sqltest.RunOnAll(t, func(t *testing.T, db *sqltest.Database) {
		f := newDatabaseFixture(t, db)
		execute := func(ctx context.Context, tx any, text string) error {
			return f.pool.ExecuteIn(ctx, tx, sqldialect.Statement{Text: text})
		}
		defects := map[string]func(context.Context, any) error{
			"invalid statement": func(ctx context.Context, tx any) error { return execute(ctx, tx, `INSERT INTO missing VALUES (1)`) },
			"rollback": func(ctx context.Context, tx any) error {
				if sqlTx, ok := tx.(*sql.Tx); ok {
					return sqlTx.Rollback()
				}
				return tx.(pgx.Tx).Rollback(ctx)
			},
		}
		if db.Driver != sqltest.SQLite {
			defects["ignored error"] = func(ctx context.Context, tx any) error {
				_ = execute(ctx, tx, `SELECT 1/0`)
				return nil
			}
			defects["own timeout"] = func(ctx context.Context, tx any) error {
				ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
				defer cancel()
				return execute(ctx, tx, `SELECT pg_sleep(0.5)`)
			}
		}
		if db.Driver == sqltest.Pgx {
			defects["open rows"] = func(ctx context.Context, tx any) error {
				_, err := tx.(pgx.Tx).Query(ctx, `SELECT 1`)
				return err
			}
		}
		for name, defect := range defects {
			result := listenertest.Handle(t, Func(New(f.pool), func(ctx context.Context, tx any, r *numberRecord) error {
				return errors.Join(f.insertNumber(ctx, tx, r), defect(ctx, tx))
			}), newMessage("a", 1), listener.Attempts(1))
			if !result.DeadLettered {
				t.Errorf("%s: expected a dead letter: %v", name, result)
			}
		}
		f.assertRows(0, 0)
	})
}

func TestPgxTransactionHasSavepointsAndIsClosedAfterAttempt(t *testing.T) {
	t.Parallel()
	f := newDatabaseFixture(t, sqltest.New(t, sqltest.Pgx))
	var retained pgx.Tx
	f.acceptMessages(Func(New(f.pool), func(ctx context.Context, tx any, r *numberRecord) error {
		retained = tx.(pgx.Tx)
		_ = pgx.BeginFunc(ctx, retained, func(nested pgx.Tx) error { return errors.Join(f.insertNumber(ctx, nested, r), errHandler) })
		return f.insertNumber(ctx, tx, r)
	}), []listener.Message{newMessage("a", 1)})
	f.assertRows(1, 1)
	if _, err := retained.Exec(t.Context(), `SELECT 1`); !errors.Is(err, pgx.ErrTxClosed) {
		t.Errorf("Exec after the attempt returned %v, expected ErrTxClosed", err)
	}
}

func TestInvalidConfigurationFailsContainerBuild(t *testing.T) {
	t.Parallel()
	pool := sqltest.New(t, sqltest.SQLite).Pool
	for expected, box := range map[string]*Inbox[any]{
		"the inbox is nil":      nil,
		"the database is nil":   New[any](nil),
		"1 to 55 bytes":         New(pool, Table(strings.Repeat("x", 56))),
		"control characters":    New(pool, Table("a\x00b")),
		"SQLite has no schemas": New(pool, Schema("a")),
		"PruneInterval must":    New(pool, PruneInterval(0)),
		"MaxAge must":           New(pool, MaxAge(-time.Hour)),
	} {
		_, err := unusedMember.buildContainer(nil, numberWriter{}.newHandler(box, false, nil))
		if !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), expected) {
			t.Errorf("error is %v, expected ErrConfig with %q", err, expected)
		}
	}
}
