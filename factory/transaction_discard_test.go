package factory_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/listener"
)

// While the first record runs, the scheduled ones finish. Their gaps must still fit the commit metadata.
func TestScheduledBacklogDoesNotBlockTransactions(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	f.config.MaxInFlight, f.config.MaxBufferedBytes = 1_000_000, 1<<30
	due := strconv.AppendInt(nil, time.Now().Add(time.Hour).UnixMilli(), 10)
	records := kafkatest.NewRecords(f.input, "first")
	for range 36_000 {
		r := &kgo.Record{Topic: f.input, Value: []byte("v")}
		if rand.N(2) == 0 {
			r.Headers = []kgo.RecordHeader{{Key: record.NotBeforeHeader, Value: due}}
		}
		records = append(records, r)
	}
	f.Produce(records...)
	resumed := make(chan struct{})
	c, _ := f.startListener(listener.Func[string](func(ctx context.Context, _ *textRecord) error {
		select {
		case <-resumed:
		case <-ctx.Done():
		}
		return ctx.Err()
	}))
	kafkatest.WaitUntil(t, "records are delayed", func() bool { return c.Status().Totals.Delayed >= 1000 })
	before := c.Status().Totals
	kafkatest.WaitUntil(t, "the deliveries have ended", func() bool {
		time.Sleep(300 * time.Millisecond) // more than CommitInterval
		previous := before
		before = c.Status().Totals
		return before.Delayed == previous.Delayed
	})
	if before.Received > 2*3000+1000 {
		t.Errorf("%d records were delivered behind an unfinished one, expected about 6000", before.Received)
	}
	close(resumed)
	f.WaitCommitted(f.config.Group, f.input)
}

// newRefusedHandler sends each value, except that the message of "refused" is too large for 4000 bytes.
func (f *transactionFixture) newRefusedHandler(beforeSend func(*textRecord) error) listener.Handler {
	return listener.Func[string](func(ctx context.Context, r *textRecord) error {
		if err := beforeSend(r); err != nil {
			return err
		}
		if r.Value == "refused" {
			return f.sender.Send(ctx, newRandomText(8000))
		}
		return f.sender.Send(ctx, r.Value)
	})
}

func TestFailedTransactionAfterSeekLosesNoOutput(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1, "max.message.bytes=4000")
	f.config.CommitInterval = time.Minute
	f.Produce(kafkatest.NewRecords(f.input, "a", "refused", "b")...)
	c, stop := f.startListener(f.newRefusedHandler(func(*textRecord) error { return nil }))
	kafkatest.WaitUntil(t, "the records are accepted", func() bool { return c.Status().Totals.Accepted == 3 })
	if err := consumer.Seek(t.Context(), c, consumer.Latest()); err != nil {
		t.Fatal(err)
	}
	kafkatest.WaitUntil(t, "the records are repeated", func() bool { return c.Status().Totals.Accepted == 5 })
	stop()
	f.assertCommitted(f.output, "a", "b")
	f.assertCommitted(f.input+"-dlt", "refused")
}

func TestShutdownReportsFailedTransaction(t *testing.T) {
	t.Parallel()
	for name, isSnoozing := range map[string]bool{"source": false, "delay queue": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newTransactionFixture(t, kafkatest.New(t), 1, "max.message.bytes=4000")
			f.Produce(kafkatest.NewRecords(f.input, "refused")...)
			ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
			defer cancel()
			core, logs := observer.New(zap.WarnLevel)
			f.cluster.Logger = zap.New(core)
			var calls recorder[string]
			c, err := factory.NewConsumer(f.cluster).Container(f.config, f.newRefusedHandler(func(r *textRecord) error {
				if isSnoozing && calls.add(r.Value) == 1 {
					return ack.Snooze(100 * time.Millisecond)
				}
				cancel()
				time.Sleep(100 * time.Millisecond) // the record finishes during the drain
				return nil
			}))
			if err == nil {
				err = c.Run(ctx)
			}
			if err != nil || logs.FilterMessageSnippet("some records may be delivered again").Len() != 1 {
				t.Errorf("Run returned %v, and logged %v", err, logs.All())
			}
		})
	}
}

func TestRefusedEntryRepeatsNoOtherEntryOfTransaction(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1, "max.message.bytes=4000")
	values := formatValues("v", 20)
	f.Produce(kafkatest.NewRecords(f.input, append([]string{"refused"}, values...)...)...)
	var calls recorder[string]
	f.startListener(f.newRefusedHandler(func(r *textRecord) error {
		switch callCount := calls.add(r.Value); {
		case callCount == 1:
			return ack.Snooze(100 * time.Millisecond)
		case callCount > 2 && r.Value != "refused":
			t.Errorf("call %d for %s, expected 2", callCount, r.Value)
		}
		return nil
	}))
	f.assertCommitted(f.input+"-dlt", "refused")
	f.assertCommitted(f.output, values...)
}

func TestTransactionOmitsFailedRecordOfBatchWithSnooze(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	values := f.produceNumbers(0, 2)
	var hasFailed atomic.Bool
	f.startListener(listener.Batch[string](func(ctx context.Context, rs []*textRecord) error {
		for _, r := range rs {
			f.sender.SendAsync(ctx, r.Value)
		}
		if len(rs) == 2 && !hasFailed.Swap(true) {
			return errors.Join(listener.Failed(rs[0], ack.Snooze(time.Hour)), listener.Failed(rs[1], errAttemptFailed))
		}
		return nil
	}), listener.Use(repeatFailedCall))
	f.assertCommitted(f.output, values...)
	if !hasFailed.Load() {
		t.Error("no batch had both records")
	}
}

// The two messages need two requests, and the second gets no response.
func TestUnresponsiveOutputRepeatsTransactionWithoutHandler(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.NewFake(t), 1)
	f.produceNumbers(0, 1)
	var requestCount, callCount atomic.Int32
	f.Fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		f.Fake.KeepControl()
		return nil, nil, requestCount.Add(1) == 2
	})
	values := []string{strings.Repeat("a", 400<<10), strings.Repeat("b", 400<<10)}
	f.startListener(listener.Func[string](func(ctx context.Context, _ *textRecord) error {
		callCount.Add(1)
		return f.sender.SendBatch(ctx, values, listener.WithPartition(0))
	}))
	f.assertCommitted(f.output, values...)
	if callCount.Load() != 1 || requestCount.Load() < 4 {
		t.Errorf("%d calls and %d Produce requests, expected 1 and at least 4", callCount.Load(), requestCount.Load())
	}
}
