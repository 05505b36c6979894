package batch_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/consumer/batch/sqlstore"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

var errInvalidNumber = errors.New("invalid number")

// newFailingHandler returns a handler that fails failingValues with listener.Failed. In a
// transaction, it first writes the whole chunk.
func (f *fixture) newFailingHandler(failingValues ...int) listener.Batch[int] {
	return func(ctx context.Context, rs records) error {
		i := slices.IndexFunc(rs, func(r *record) bool { return slices.Contains(failingValues, r.Value) })
		if i < 0 {
			return f.writeRecords(ctx, rs)
		}
		if f.db != nil {
			if err := f.writeRecords(ctx, rs); err != nil {
				return err
			}
		}
		return listener.Failed(rs[i], errInvalidNumber)
	}
}

func (f *fixture) assertDeadLetters(expected ...string) {
	f.t.Helper()
	if actual := kafkatest.Values(f.Read(f.topic+"-dlt", len(expected))); !slices.Equal(actual, expected) {
		f.t.Fatalf("dead letters: %q, expected %q", actual, expected)
	}
}

func TestByDefaultAFailureStopsTheJobAtItsRecord(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 30)
		f.assertError(f.runJob(f.newFailingHandler(14)), errInvalidNumber, "/0@14")
		f.assertWritten(listNumbersBelow(14)...)
		f.assertDeadLetters()
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(listNumbersBelow(30)...)
	})
}

func TestSkipLimitHoldsAcrossRestarts(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 30)
		f.Produce(kafkatest.NewRecords(f.topic, "not a number")...)
		var last batch.Progress
		f.config.SkipLimit, f.config.OnProgress = 2, func(p batch.Progress) { last = p }
		for range 2 {
			f.assertError(f.runJob(f.newFailingHandler(0, 14, 15)), batch.ErrSkipLimit, "/0@15", errInvalidNumber.Error())
			f.assertWritten(listNumbersBelow(15, 0, 14)...)
			f.assertDeadLetters("0", "14")
		}
		f.config.SkipLimit = 4
		f.requireNoError(f.runJob(f.newFailingHandler(0, 14, 15)))
		f.assertWritten(listNumbersBelow(30, 0, 14, 15)...)
		f.assertDeadLetters("0", "14", "15", "not a number")
		if last.Skipped != 4 {
			f.t.Errorf("progress at the end: %+v", last)
		}
	})
}

func TestSkipLimitHoldsAcrossPartitionsAndForDiscards(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(6, 60)
		f.config.SkipLimit = 2
		alwaysFail := func(context.Context, records) error { return ack.Permanent(errInvalidNumber) }
		f.assertError(f.runJob(alwaysFail), batch.ErrSkipLimit)
		if n := f.CountRecords(f.topic + "-dlt"); n > 2 {
			f.t.Errorf("%d dead letters", n)
		}

		f.requireNoError(f.newJob().Reset(f.newContext()))
		f.fillTopic(1, 10)
		f.assertError(f.runJob(f.newFailingHandler(1, 2, 5), listener.OnFailure(listener.Discard)), batch.ErrSkipLimit, "/0@5")
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(listNumbersBelow(10, 1, 2)...)
	}, "kafka", "sqlite")
}

func TestPanicRollsBack(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(2, 50)
		var callCount atomic.Int32
		f.requireNoError(f.runJob(func(ctx context.Context, rs records) error {
			err := f.writeRecords(ctx, rs)
			if callCount.Add(1) == 2 {
				panic("once")
			}
			return err
		}))
		f.assertWritten(listNumbersBelow(50)...)
	}, "sqlite", "postgres")
}

func TestTimedOutChunkIsSplitAndSkipped(t *testing.T) {
	t.Parallel()
	const timeout = 400 * time.Millisecond
	for name, c := range map[string]struct {
		option listener.Option
		result error
	}{
		"then returns nil":  {listener.TimeLimit(timeout), nil},
		"then fails":        {listener.TimeLimit(timeout), errInvalidNumber},
		"under its Timeout": {listener.Timeout(timeout), errInvalidNumber},
	} {
		t.Run(name, func(t *testing.T) {
			runWithEachStore(t, func(f *fixture) {
				f.fillTopic(1, 2)
				f.config.SkipLimit = 1
				f.requireNoError(f.runJob(func(ctx context.Context, rs records) error {
					if rs[len(rs)-1].Value != 1 {
						return f.writeRecords(ctx, rs)
					}
					if f.db != nil {
						_ = f.writeRecords(ctx, rs) // to be rolled back
					}
					if f.schema != "" {
						_, _ = sqlstore.Tx(ctx).ExecContext(ctx, "SELECT pg_sleep(1)") // cancelling it closes the connection
					}
					<-ctx.Done()
					return c.result
				}, c.option, listener.Attempts(3)))
				f.assertWritten(0)
				f.assertDeadLetters("1")
			})
		})
	}
}

func TestCommitWithAnUnknownResultIsNotRepeated(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(3, 200)
		var saveCount atomic.Int32
		f.wrapSave(func(_ context.Context, work workFunc, save func(workFunc) error) error {
			if err := save(work); err != nil || saveCount.Add(1)%2 == 0 {
				return err
			}
			return errors.New("connection reset") // the response to every other commit is lost
		})
		f.requireNoError(f.runJob(f.writeRecords, listener.Attempts(1)))
		f.assertWritten(listNumbersBelow(200)...)
	}, "sqlite", "postgres")
}

func TestDatabaseOutageSkipsNothing(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(2, 100)
		f.config.SkipLimit = 100
		var callCount, retryCount atomic.Int32
		_, wait := f.startWorker(func(ctx context.Context, rs records) error {
			switch callCount.Add(1) {
			case 1, 2, 3:
				f.network.CloseConnections()
			case 4:
				defer f.network.CloseConnections() // before the commit
			case 8:
				f.network.Refuse()
			}
			return ack.Permanent(f.writeRecords(ctx, rs))
		}, listener.Attempts(1), listener.Concurrency(1), listener.BatchLimits(1, 0, 0), listener.OnEvent(func(e listener.Event) {
			if e.Kind == listener.Retrying && retryCount.Add(1) == 30 {
				f.network.Restore()
			}
		}))
		f.requireNoError(wait())
		f.assertWritten(listNumbersBelow(100)...)
		f.assertDeadLetters()
	}, "postgres")
}

func TestRejectedCommitIsRecordFailure(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 20)
		f.config.SkipLimit = 1
		f.execSQL("ALTER TABLE numbers ADD UNIQUE (n) DEFERRABLE INITIALLY DEFERRED")
		f.execSQL("INSERT INTO numbers VALUES (7)")
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(listNumbersBelow(20)...)
		f.assertDeadLetters("7")
	}, "postgres")
}

func TestMisusedTransactionStopsTheJob(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		f.config.SkipLimit = 100
		f.assertError(f.runJob(sqlstore.Handler(func(_ context.Context, tx *sql.Tx, _ records) error { return tx.Rollback() })), listener.ErrConfig)
		f.assertDeadLetters()
	})
}

func TestOwnerBlockedInTransactionIsTerminatedAndFenced(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 50)
		f.execSQL("ALTER TABLE numbers ADD UNIQUE (n)") // its rows block the next owner's
		f.config.Assign = func(listener.TopicPartition) bool { return true }
		blocked, unblock := make(chan struct{}), make(chan struct{})
		resume := sync.OnceFunc(func() { close(unblock) })
		defer resume()
		block := sync.OnceFunc(func() {
			close(blocked)
			<-unblock
		})
		_, waitForOldOwner := f.startWorker(func(ctx context.Context, rs records) error {
			defer block()
			return f.writeRecords(ctx, rs)
		})
		kafkatest.ReceiveValue(f.t, "the first chunk", blocked)
		f.runAndCancel()
		resume()
		f.assertError(waitForOldOwner(), batch.ErrFenced, "Assign")
		f.requireNoError(f.runJob(f.writeRecords))
		f.assertWritten(listNumbersBelow(50)...)
	}, "postgres")
}

func TestOwnerClaimsAgainAfterALateClaim(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 30)
		var once sync.Once
		f.requireNoError(f.runJob(func(ctx context.Context, rs records) (err error) {
			once.Do(func() {
				_, err = sqlstore.Tx(ctx).ExecContext(ctx, "UPDATE hark_batch_checkpoints SET epoch = epoch + 1")
			})
			return errors.Join(err, f.writeRecords(ctx, rs))
		}))
		f.assertWritten(listNumbersBelow(30)...)
	}, "sqlite")
}

func TestResetStopsRunningWorkers(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 30)
		var called atomic.Bool
		_, wait := f.startWorker(func(context.Context, records) error {
			called.Store(true)
			return ack.Outage(errInvalidNumber)
		})
		kafkatest.WaitUntil(f.t, "a chunk", called.Load)
		f.requireNoError(f.newJob().Reset(f.newContext()))
		f.assertError(wait(), batch.ErrState, "reset")
	})
}

func TestIdleWorkerReceivesPartitionsOfStoppedWorker(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(4, 400)
		var isBlocked atomic.Bool
		stopFirst, first := f.startWorker(func(ctx context.Context, rs records) error {
			if rs[len(rs)-1].Offset >= 50 || rs[0].Offset >= 50 {
				isBlocked.Store(true)
				return ack.Outage(errInvalidNumber)
			}
			return f.writeRecords(ctx, rs)
		}, listener.BatchLimits(1, 0, 0))
		kafkatest.WaitUntil(f.t, "the first worker to be blocked", isBlocked.Load)

		var idlePollCount atomic.Int32
		f.config.OnProgress = func(p batch.Progress) {
			if p.Done == 300 { // two partitions and two halves
				idlePollCount.Add(1)
			}
		}
		_, second := f.startWorker(f.writeRecords)
		kafkatest.WaitUntil(f.t, "the second worker to wait", func() bool { return idlePollCount.Load() >= 3 })
		stopFirst()
		f.assertError(first(), context.Canceled)
		f.requireNoError(second())
		f.assertWritten(listNumbersBelow(400)...)
	})
}

func TestPartitionWaitsForItsCheckpoint(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 50)
		f.CreateTopic(f.config.StateTopic, 1, "cleanup.policy=compact")
		var chunkCount atomic.Int64
		f.requireNoError(f.runJob(func(ctx context.Context, rs records) error {
			ends, err := f.Admin.ListEndOffsets(ctx, f.config.StateTopic)
			if written, n := ends[f.config.StateTopic][0].Offset, chunkCount.Add(1); err != nil || written < n { // with the plan
				f.t.Errorf("chunk %d began with %d records of state: %v", n, written, err)
			}
			return nil
		}))
	}, "kafka")
}

func TestCancellationDuringStartReturnsCause(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 1)
		ctx, stop := context.WithCancelCause(f.t.Context())
		stop(errInvalidNumber)
		f.assertError(batch.Run(ctx, f.newJob(), f.writeRecords), errInvalidNumber)
	}, "kafka", "sqlite")
}
