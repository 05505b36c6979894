package batch_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

type rawRecords = []*listener.Raw

func useMiddleware(m func(ctx context.Context, rs rawRecords, next listener.Next) error) listener.Option {
	return listener.Use(func(next listener.Next) listener.Next {
		return func(ctx context.Context, rs rawRecords) error { return m(ctx, rs, next) }
	})
}

var (
	reverseOrder = useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
		rs = slices.Clone(rs)
		slices.Reverse(rs)
		return next(ctx, rs)
	})
	splitInThrees = useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
		for part := range slices.Chunk(rs, 3) {
			if err := next(ctx, part); err != nil {
				return err
			}
		}
		return nil
	})
	callConcurrently = useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
		var callCount sync.WaitGroup
		errs := make([]error, len(rs))
		for i := range rs {
			callCount.Go(func() { errs[i] = next(ctx, rs[i:i+1]) })
		}
		callCount.Wait()
		return errors.Join(errs...)
	})
	retryOnce = useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
		if next(ctx, rs) == nil {
			return nil
		}
		return next(ctx, rs)
	})
	dropErrors = useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
		_ = next(ctx, rs)
		return nil
	})
)

// newFailFirstRecordMiddleware fails the first record of its first few chunks, and passes on the rest.
func newFailFirstRecordMiddleware() listener.Option {
	var callCount atomic.Int32
	return useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
		if len(rs) < 2 || callCount.Add(1) > 3 {
			return next(ctx, rs)
		}
		return errors.Join(listener.Failed(rs[0], errInvalidNumber), next(ctx, rs[1:]))
	})
}

// ignoreDuplicates allows for the default store, which cannot roll a chunk back.
func (f *fixture) ignoreDuplicates() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for n := range f.writeCounts {
		f.writeCounts[n] = 1
	}
}

// runWithEachAPI runs a test with a chunk handler and with a reader, on each store.
func runWithEachAPI(t *testing.T, test func(f *fixture, read func(...listener.Option) error)) {
	t.Parallel()
	t.Run("chunks", func(t *testing.T) {
		runWithEachStore(t, func(f *fixture) {
			test(f, func(opts ...listener.Option) error { return f.runJob(f.writeRecords, opts...) })
		})
	})
	t.Run("reader", func(t *testing.T) {
		runWithEachStore(t, func(f *fixture) {
			test(f, func(opts ...listener.Option) error {
				return f.runReader(f.newContext(), f.newJob(), continueReading, opts...)
			})
		})
	})
}

func TestMiddlewareCannotLoseOrDuplicateRecords(t *testing.T) {
	t.Parallel()
	for name, middleware := range map[string]func() listener.Option{
		"backwards":       func() listener.Option { return listener.Options(reverseOrder, splitInThrees) },
		"all at once":     func() listener.Option { return callConcurrently },
		"retry of parts":  func() listener.Option { return listener.Options(splitInThrees, retryOnce) },
		"parts of retry":  func() listener.Option { return listener.Options(retryOnce, splitInThrees) },
		"holding back":    newFailFirstRecordMiddleware,
		"retry of a rest": func() listener.Option { return listener.Options(retryOnce, newFailFirstRecordMiddleware()) },
	} {
		t.Run(name, func(t *testing.T) {
			runWithEachAPI(t, func(f *fixture, read func(...listener.Option) error) {
				f.fillTopic(2, 30)
				f.Produce(kafkatest.NewRecords(f.topic, "not a number", "30", "31")...)
				f.config.SkipLimit = 1
				var failed atomic.Bool
				failOnce := useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
					if err := next(ctx, rs); err != nil || failed.Swap(true) {
						return err
					}
					return errInvalidNumber
				})
				f.requireNoError(read(failOnce, listener.Filter(func(raw *listener.Raw) bool { return string(raw.Value) != "7" }), middleware()))
				f.ignoreDuplicates()
				f.assertWritten(listNumbersBelow(32, 7)...)
				f.assertDeadLetters("not a number")
			})
		})
	}
}

func TestRetryingMiddlewareKeepsNoWriteOfAFailedCall(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 30)
		var callCount atomic.Int32
		f.requireNoError(f.runJob(func(ctx context.Context, rs records) error {
			if err := f.writeRecords(ctx, rs); err != nil || callCount.Add(1) != 2 {
				return err
			}
			return errInvalidNumber
		}, retryOnce))
		f.assertWritten(listNumbersBelow(30)...)
	}, "sqlite", "postgres")
}

func TestDroppedErrorDiscardsOnlyItsRecord(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 20)
		f.Produce(kafkatest.NewRecords(f.topic, "not a number", "20")...)
		f.requireNoError(f.runJob(f.newFailingHandler(4), dropErrors))
		f.assertWritten(listNumbersBelow(21, 4)...)
		f.assertDeadLetters()
	})
}

func TestDroppedDatabaseErrorDiscardsNoRecord(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		var callCount atomic.Int32
		f.requireNoError(f.runJob(func(ctx context.Context, rs records) error {
			if callCount.Add(1) == 2 {
				return sql.ErrConnDone
			}
			return f.writeRecords(ctx, rs)
		}, dropErrors, listener.BatchLimits(1, 0, 0)))
		f.assertWritten(listNumbersBelow(5)...)
	}, "sqlite")
}

func TestNoTransactionWaitsForMiddlewareOrDecoder(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		f.execSQL("CREATE TABLE seen (n BIGINT)")
		f.requireNoError(f.runJob(f.writeRecords, listener.Decode(func(ctx context.Context, raw *listener.Raw, data []byte) (int, error) {
			if _, err := f.db.ExecContext(ctx, "INSERT INTO seen VALUES (1)"); err != nil {
				return 0, ack.Outage(err) // an open transaction would keep the file locked
			}
			return listener.JSON[int](ctx, raw, data)
		})))
		f.assertWritten(listNumbersBelow(5)...)
	}, "sqlite")
}

func TestDecoderErrorIsNotDatabaseOutage(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		f.Produce(kafkatest.NewRecords(f.topic, "database is locked", "5")...)
		f.config.SkipLimit = 1
		f.requireNoError(f.runJob(f.writeRecords, listener.Decode(func(_ context.Context, _ *listener.Raw, data []byte) (int, error) {
			return strconv.Atoi(string(data))
		})))
		f.assertWritten(listNumbersBelow(6)...)
		f.assertDeadLetters("database is locked")
	}, "sqlite")
}

func TestReaderYieldsInOrderWithReorderingMiddleware(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(2, 100)
		for range 4 { // each pass checkpoints in the middle of a chunk, and breaks
			f.requireNoError(f.runReader(f.newContext(), f.newJob(), func(reader *batch.Reader[int], n int) bool {
				if n == 13 {
					f.requireNoError(reader.Checkpoint(f.newContext()))
				}
				return n < 15
			}, reverseOrder, callConcurrently))
		}
		f.requireNoError(f.runReader(f.newContext(), f.newJob(), continueReading))
		f.assertWritten(listNumbersBelow(100)...)
	}, "kafka")
}

func TestMiddlewareThatChangesPositionOrContextStopsJob(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 30)
		change := func(modify func(*listener.Raw)) listener.Option {
			return listener.Options(callConcurrently, useMiddleware(func(ctx context.Context, rs rawRecords, next listener.Next) error {
				changed := *rs[0]
				modify(&changed)
				return next(ctx, rawRecords{&changed})
			}))
		}
		rename, renumber := change(func(raw *listener.Raw) { raw.Topic = "other" }), change(func(raw *listener.Raw) { raw.Offset += 100 })
		detach := useMiddleware(func(_ context.Context, rs rawRecords, next listener.Next) error {
			return next(context.Background(), rs)
		})

		f.assertError(f.runReader(f.newContext(), f.newJob(), continueReading, rename), listener.ErrConfig, "unchanged")
		f.assertError(f.runReader(f.newContext(), f.newJob(), continueReading, renumber), listener.ErrConfig, "unchanged")
		f.assertError(f.runJob(f.writeRecords, dropErrors, detach), listener.ErrConfig, "context")
		f.assertWritten()
		f.requireNoError(f.runJob(f.writeRecords, rename))
		f.assertWritten(listNumbersBelow(30)...)
	}, "kafka")
}
