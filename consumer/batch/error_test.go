package batch_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/consumer/batch/sqlstore"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestHandlerErrorTextIsNotASQLiteOutage(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		f.execSQL("CREATE TABLE checked (n BIGINT CONSTRAINT \"database is locked\" CHECK (n < 0))")
		f.config.SkipLimit = 2
		f.requireNoError(f.runJob(func(ctx context.Context, rs records) error {
			switch rs[0].Value {
			case 1:
				return fmt.Errorf("unknown status %q", "database is locked")
			case 3:
				_, err := sqlstore.Tx(ctx).ExecContext(ctx, "INSERT INTO checked VALUES (3)")
				return err
			}
			return f.writeRecords(ctx, rs)
		}, listener.BatchLimits(1, 0, 0)))
		f.assertWritten(listNumbersBelow(5, 1, 3)...)
		f.assertDeadLetters("1", "3")
	}, "sqlite")
}

func TestFullSQLiteDatabaseIsAnOutage(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		failureCount := 0
		f.requireNoError(f.runJob(func(ctx context.Context, rs records) error {
			if failureCount == 10 {
				return f.writeRecords(ctx, rs)
			}
			failureCount++
			tx := sqlstore.Tx(ctx)
			_, err := tx.ExecContext(ctx, "PRAGMA max_page_count = 100; INSERT INTO numbers VALUES (zeroblob(1000000))")
			return errors.Join(errInvalidNumber, fmt.Errorf("inserting: %w", err))
		}, listener.Attempts(1)))
		f.assertWritten(listNumbersBelow(5)...)
	}, "sqlite")
}

// unreachableStore fails as a store does whose database is down.
type unreachableStore struct {
	batch.Store
	err error
}

func (s unreachableStore) Load(context.Context, string) (batch.Plan, batch.Checkpoints, error) {
	return batch.Plan{}, nil, s.err
}

func TestStoreErrorIsNotABrokerError(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		f.fillTopic(1, 5)
		refused := &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}
		f.config.Store = unreachableStore{err: refused}
		ctx, cancel := context.WithTimeout(f.newContext(), 3*time.Second)
		defer cancel()
		err := batch.Run(ctx, f.newJob(), f.writeRecords)
		f.assertError(err, refused)
		if errors.Is(err, listener.ErrUnreachable) {
			f.t.Errorf("the store's error is ErrUnreachable: %v", err)
		}
	}, "sqlite")
}

func TestErrorsAndLogsOmitRecordData(t *testing.T) {
	runWithEachStore(t, func(f *fixture) {
		const secret = "4111-1111"
		core, logs := observer.New(zap.DebugLevel)
		f.log = zap.New(core)
		f.fillTopic(1, 3)
		for _, record := range kafkatest.NewRecords(f.topic, secret, secret) {
			record.Key = []byte(secret)
			f.Produce(record)
		}
		decoder := listener.Decode(func(_ context.Context, _ *listener.Raw, data []byte) (int, error) {
			return strconv.Atoi(string(data))
		})
		assertRedacted := func(err error, position string) {
			f.t.Helper()
			f.assertError(err, listener.ErrDecode, position)
			if _, hasCause := errors.AsType[*strconv.NumError](err); !hasCause || strings.Contains(fmt.Sprintf("%+v", err), secret) {
				f.t.Errorf("hasCause is %t for: %v", hasCause, err)
			}
		}
		assertRedacted(f.runJob(f.writeRecords, decoder), "/0@3")
		var readerErr error
		for _, err := range batch.NewReader[int](f.newJob(), func(context.Context) error { return nil }, decoder).All(f.newContext()) {
			readerErr = err
		}
		assertRedacted(readerErr, "/0@3")

		f.config.SkipLimit = 1
		err := f.runJob(f.writeRecords, decoder)
		f.assertError(err, batch.ErrSkipLimit)
		assertRedacted(err, "/0@4")
		for _, entry := range logs.All() {
			if text := fmt.Sprint(entry.Message, entry.ContextMap()); strings.Contains(text, secret) {
				f.t.Errorf("a log entry has record data: %s", text)
			}
		}
	}, "kafka", "sqlite")
}
