package batch_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// runReader buffers records and writes them at checkpoints. onRecord returns false to break.
func (f *fixture) runReader(ctx context.Context, job *batch.Job, onRecord func(reader *batch.Reader[int], n int) bool, opts ...listener.Option) error {
	var buffer records
	reader := batch.NewReader[int](job, func(ctx context.Context) error {
		defer func() { buffer = nil }()
		return f.writeRecords(ctx, buffer)
	}, fastOptions, listener.Options(opts...))
	n := 0
	for record, err := range reader.All(ctx) {
		if err != nil {
			return err
		}
		buffer = append(buffer, record)
		if n++; !onRecord(reader, n) {
			break
		}
	}
	return nil
}

func continueReading(*batch.Reader[int], int) bool { return true }

func TestReaderResumesAtItsLastCheckpoint(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 100)
		f.BeginTransaction(kafkatest.NewRecords(f.topic, "not a number", "100")...).Commit()
		f.config.SkipLimit = 1
		ctx := f.newContext()
		f.requireNoError(f.runReader(ctx, f.newJob(), func(reader *batch.Reader[int], n int) bool {
			if n == 13 {
				f.requireNoError(reader.Checkpoint(ctx))
			}
			return n < 45
		}))
		f.assertWritten(listNumbersBelow(13)...)
		f.requireNoError(f.runReader(ctx, f.newJob(), continueReading))
		f.assertWritten(listNumbersBelow(101)...)
		f.assertDeadLetters("not a number")
		f.assertError(f.runReader(ctx, f.newJob(), continueReading), batch.ErrFinished)
	})
}

func TestReaderCheckpointsWhenItsContextEnds(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 100)
		ctx, cancel := context.WithCancel(f.newContext())
		read := 0
		f.assertError(f.runReader(ctx, f.newJob(), func(_ *batch.Reader[int], n int) bool {
			cancel()
			read = n
			return true
		}), context.Canceled)
		f.assertWritten(listNumbersBelow(read)...)
		f.requireNoError(f.runReader(f.newContext(), f.newJob(), continueReading))
		f.assertWritten(listNumbersBelow(100)...)
	})
}

func TestReaderCheckpointsBeforeRevocation(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(2, 100)
		// An open transaction keeps the first reader waiting with its buffer full.
		open := kafkatest.NewRecords(f.topic, "100", "101")
		open[1].Partition = 1
		tx := f.BeginTransaction(open...)
		var read atomic.Int32
		assigned, done := make(chan struct{}, 8), make(chan error, 2)
		start := func() {
			ctx, job := f.newContext(), f.newJob()
			go func() {
				done <- f.runReader(ctx, job, func(*batch.Reader[int], int) bool { return read.Add(1) > 0 }, listener.OnEvent(func(e listener.Event) {
					if e.Kind == listener.Assigned {
						assigned <- struct{}{}
					}
				}))
			}()
			kafkatest.ReceiveValue(f.t, "an assignment", assigned)
		}
		start()
		kafkatest.WaitUntil(f.t, "100 records", func() bool { return read.Load() == 100 })
		f.assertWritten()
		start()
		tx.Commit()
		for range 2 {
			f.requireNoError(kafkatest.ReceiveValue(f.t, "a reader to end", done))
		}
		f.assertWritten(listNumbersBelow(102)...)
	})
}

func TestFailedCheckpointEndsTheLoop(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 50)
		ctx := f.newContext()
		f.assertError(f.runReader(ctx, f.newJob(), func(reader *batch.Reader[int], n int) bool {
			if n > 1 {
				f.t.Error("the loop continued after a failed checkpoint")
			}
			f.execSQL("UPDATE hark_batch_checkpoints SET epoch = epoch + 1")
			f.assertError(reader.Checkpoint(ctx), batch.ErrFenced)
			return true
		}), batch.ErrFenced)
		f.assertWritten()
		f.requireNoError(f.runReader(ctx, f.newJob(), continueReading))
		f.assertWritten(listNumbersBelow(50)...)
	}, "postgres")
}

func TestReaderDistinguishesResetFromFencing(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 50)
		ctx := f.newContext()
		f.assertError(f.runReader(ctx, f.newJob(), func(reader *batch.Reader[int], _ int) bool {
			f.requireNoError(f.newJob().Reset(ctx))
			f.assertError(reader.Checkpoint(ctx), batch.ErrState, "reset")
			return true
		}), batch.ErrState, "reset")
		f.assertWritten()
	}, "sqlite")
}

// unresponsiveStore is a store whose Save blocks until its context or the test ends.
type unresponsiveStore struct {
	batch.Store
	onSave   func()
	testDone <-chan struct{}
}

func (s unresponsiveStore) Save(ctx context.Context, _ batch.Plan, _ []batch.Move, _ func(context.Context) error) error {
	s.onSave()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-s.testDone:
		return batch.ErrState
	}
}

func TestReaderCanBeCancelledInItsLastCheckpoint(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		ctx, cancel := context.WithCancel(f.newContext())
		f.config.Store = unresponsiveStore{f.config.Store, cancel, f.newContext().Done()}
		f.assertError(f.runReader(ctx, f.newJob(), continueReading, listener.DrainTimeout(time.Second)), context.Canceled)
		f.assertWritten()
	}, "sqlite")
}

func TestReaderKeepsOrderAndStopsWithinItsChunks(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(4, 2000)
		ctx, cancel := context.WithCancel(f.newContext())
		defer cancel()
		next, read := map[int32]int64{}, 0
		reader := batch.NewReader[int](f.newJob(), func(context.Context) error { return nil }, fastOptions)
		for record, err := range reader.All(ctx) {
			if err != nil {
				f.assertError(err, context.Canceled)
				break
			}
			if record.Offset != next[record.Partition] {
				f.t.Fatalf("read %v, expected offset %d", record, next[record.Partition])
			}
			next[record.Partition]++
			if read++; read > 1000 { // from fast to slow
				time.Sleep(5 * time.Millisecond)
			}
			if read == 1041 {
				cancel()
			}
		}
		if read > 1050 {
			f.t.Errorf("a slow loop read %d records after its context ended, in chunks of 10", read-1041)
		}
		for record, err := range reader.All(f.newContext()) {
			if f.requireNoError(err); record.Offset != next[record.Partition] {
				f.t.Fatalf("read %v, expected offset %d", record, next[record.Partition])
			}
			next[record.Partition]++
			read++
		}
		if read != 2000 {
			f.t.Errorf("%d records were read", read)
		}
	})
}

func TestReaderWithAConcurrencyOfOneDecodesBetweenRecords(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(4, 1000)
		var activeCount atomic.Int32
		assertExclusive := func() {
			if activeCount.Add(1) > 1 {
				f.t.Error("the decoder ran concurrently with the loop or itself")
			}
			runtime.Gosched()
			activeCount.Add(-1)
		}
		decode := listener.Decode(func(ctx context.Context, raw *listener.Raw, data []byte) (int, error) {
			assertExclusive()
			return listener.JSON[int](ctx, raw, data)
		})
		detach := listener.Use(func(next listener.Next) listener.Next {
			return func(ctx context.Context, rs []*listener.Raw) error { return next(context.WithoutCancel(ctx), rs) }
		})
		f.requireNoError(f.runReader(f.newContext(), f.newJob(), func(*batch.Reader[int], int) bool { assertExclusive(); return true }, decode, detach, listener.Concurrency(1)))
		f.assertWritten(listNumbersBelow(1000)...)
	}, "kafka")
}
