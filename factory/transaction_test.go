package factory_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/inbox"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

var errAttemptFailed = errors.New("the attempt failed")

func newRandomText(byteCount int) string {
	data := make([]byte, byteCount)
	_, _ = rand.Read(data) // it never fails
	return string(data)
}

func TestTransactionOmitsOutputOfFailedAttempts(t *testing.T) {
	t.Parallel()
	for name, order := range map[string]consumer.Order{"partition": consumer.ByPartition, "key": consumer.ByKey, "none": consumer.Unordered} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newTransactionFixture(t, kafkatest.New(t), 2)
			f.config.Order = order
			values := f.produceNumbers(0, 300)
			f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) (err error) {
				switch key := listener.WithKey(r.Key); r.Offset % 3 {
				case 0:
					err = f.sender.Send(ctx, r.Value, key)
				case 1:
					f.sender.SendAsync(ctx, r.Value, key)
				default:
					err = f.sender.SendBatch(ctx, []string{r.Value}, key)
				}
				switch {
				case r.Value == "77":
					return ack.Permanent(errAttemptFailed)
				case r.Value == "78" && r.Attempt == 1:
					panic("in the handler")
				case r.Offset%20 == 10 && r.Attempt == 1:
					return errAttemptFailed
				}
				return err
			}), listener.StrictAttempts())
			records := f.assertCommitted(f.output, removeValues(values, "77")...)
			if order != consumer.Unordered {
				assertKeyOrder(t, records)
			}
			f.assertCommitted(f.input+"-dlt", "77")
		})
	}
}

func TestTransactionCommitsEachRecordOfPartlyFailedBatchOnce(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 2, "max.message.bytes=4000")
	values := f.produceNumbers(0, 120)
	var hasSnoozed atomic.Bool
	f.startListener(listener.Batch[string](func(ctx context.Context, rs []*textRecord) error {
		var errs []error
		for _, r := range rs {
			value := r.Value
			if value == "90" {
				value = newRandomText(8000)
			}
			f.sender.SendAsync(ctx, value, listener.WithKey(r.Key))
			switch {
			case value == "31":
				errs = append(errs, listener.Failed(r, ack.Permanent(errAttemptFailed)))
			case value == "55" && !hasSnoozed.Swap(true) && len(rs) > 1:
				errs = append(errs, listener.Failed(r, ack.Snooze(time.Hour)))
			}
		}
		return errors.Join(errs...)
	}), listener.BatchLimits(25, 0, 0))
	assertKeyOrder(t, f.assertCommitted(f.output, removeValues(values, "31", "90")...))
	f.assertCommitted(f.input+"-dlt", "31", "90")
}

func TestTransactionOmitsOutputOfCallThatMiddlewareRepeats(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	values := f.produceNumbers(0, 20)
	var calls recorder[string]
	f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
		if err := f.sender.Send(ctx, r.Value); err != nil || calls.add(r.Value) > 1 {
			return err
		}
		return errAttemptFailed
	}), listener.Use(repeatFailedCall))
	f.assertCommitted(f.output, values...)
}

func repeatFailedCall(next listener.Next) listener.Next {
	return func(ctx context.Context, rs []*listener.Raw) error {
		if next(ctx, rs) == nil {
			return nil
		}
		return next(ctx, rs)
	}
}

func TestTransactionCopiesReplyFromReusedBuffer(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	values, buffer := f.produceNumbers(0, 50), make([]byte, 0, 16)
	f.startListener(listener.Reply[string, []byte]{
		To: listener.Output[[]byte]{Topic: f.output}, Handle: func(_ context.Context, r *textRecord) ([]byte, error) { return append(buffer, r.Value...), nil },
	})
	f.assertCommitted(f.output, values...)
}

func TestTransactionFollowsManualAcknowledgment(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	f.Produce(kafkatest.NewRecords(f.input, "released", "rejected", "accepted")...)
	lateErr := make(chan error, 1)
	f.startListener(listener.Explicit[string](func(ctx context.Context, r *textRecord, a ack.Acknowledgment) error {
		f.sender.SendAsync(ctx, r.Value)
		switch {
		case r.Value == "released" && r.DeliveryCount == 1:
			return a.Release()
		case r.Value == "rejected":
			return a.Reject()
		}
		err := errors.Join(a.Accept(), a.Confirm(ctx))
		if r.Value == "accepted" {
			lateErr <- f.sender.Send(ctx, "late")
		}
		return err
	}))
	if err := kafkatest.ReceiveValue(t, "the late Send", lateErr); !errors.Is(err, ack.ErrSettled) {
		t.Errorf("a Send after Accept returned %v", err)
	}
	f.assertCommitted(f.output, "released", "accepted")
	f.assertCommitted(f.input+"-dlt", "rejected")
}

// The restart shows that the commit metadata has the finished records.
func TestSlowHandlerHoldsNoTransactionOpen(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	f.config.Order = consumer.Unordered
	values := f.produceNumbers(0, 50)
	_, stop := f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
		err := f.sender.Send(ctx, r.Value)
		if r.Value == "0" {
			<-ctx.Done()
		}
		return err
	}), listener.DrainTimeout(50*time.Millisecond))
	assertSameItems(t, kafkatest.Values(f.Read(f.output, 49)), values[1:]...)
	stop()
	f.startListener(newCopyHandler(f.output))
	f.assertCommitted(f.output, values...)
}

func TestRefusedMessageDeadLettersOnlyItsRecord(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 2, "max.message.bytes=4000", "cleanup.policy=compact")
	values := f.produceNumbers(0, 200)
	refused := []string{"20", "21", "150"}
	if f.Fake == nil { // kfake accepts a null key
		refused = append(refused, "99")
	}
	f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
		switch {
		case r.Value == "99":
			f.sender.SendAsync(ctx, r.Value)
		case slices.Contains(refused, r.Value):
			f.sender.SendAsync(ctx, "a part of the output", listener.WithKey(r.Key))
			f.sender.SendAsync(ctx, newRandomText(8000), listener.WithKey(r.Key))
		default:
			f.sender.SendAsync(ctx, r.Value, listener.WithKey([]byte(r.Value)))
		}
		return nil
	}))
	f.assertCommitted(f.output, removeValues(values, refused...)...)
	f.assertCommitted(f.input+"-dlt", refused...)
}

func TestTransactionSplitsDeadLetterThatIsTooLarge(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	f.CreateTopic(f.input+"-dlt", 1, "max.message.bytes=7000")
	f.Produce(kafkatest.NewRecords(f.input, newRandomText(8000))...)
	f.startListener(newTextHandler(func(*textRecord) error { return ack.Permanent(errAttemptFailed) }))
	f.WaitCommitted(f.config.Group, f.input)
	parts := f.Read(f.input+"-dlt", 2)
	for i, part := range parts {
		if header := findHeader(part, "hark_dlt-part"); !strings.HasSuffix(header, fmt.Sprintf(" %d %d", i, len(parts))) {
			t.Errorf("record %d of %d has the part header %q", i, len(parts), header)
		}
	}
}

func TestMissingReplyTopicBlocksNoOtherTransaction(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	missing := f.Name()
	for _, r := range []*kgo.Record{newRecord("bad", listener.ReplyTopicHeader, missing), newRecord("good", listener.ReplyTopicHeader, f.output)} {
		r.Topic = f.input
		f.Produce(r)
	}
	f.startListener(listener.Reply[string, string]{
		AllowedTopics: []string{missing, f.output}, Handle: func(_ context.Context, r *textRecord) (string, error) { return r.Value, nil },
	}, listener.Attempts(1), listener.StrictAttempts())
	f.assertCommitted(f.output, "good")
	f.assertCommitted(f.input+"-dlt", "bad")
}

func TestTransactionsSurviveRebalances(t *testing.T) {
	t.Parallel()
	for _, balance := range []consumer.Balance{consumer.Cooperative, consumer.Range, consumer.ServerSide} {
		t.Run(string(balance), func(t *testing.T) {
			t.Parallel()
			f := newTransactionFixture(t, kafkatest.New(t), 4)
			f.config.Order, f.config.Balance, f.config.HeartbeatInterval = consumer.ByKey, balance, 100*time.Millisecond
			handler := listener.Batch[string](func(ctx context.Context, rs []*textRecord) error {
				for _, r := range rs {
					f.sender.SendAsync(ctx, r.Value, listener.WithKey(r.Key))
				}
				time.Sleep(20 * time.Millisecond) // so that batches are running at each rebalance
				return nil
			})
			var values []string
			produceUntil := func(description string, condition func() bool) {
				kafkatest.WaitUntil(t, description, func() bool {
					values = append(values, f.produceNumbers(len(values), len(values)+40)...)
					return condition()
				})
			}
			first, stopFirst := f.startListener(handler, listener.BatchLimits(7, 0, 0))
			produceUntil("the first member has accepted a record", func() bool { return first.Status().Totals.Accepted > 0 })
			second, _ := f.startListener(handler, listener.BatchLimits(7, 0, 0))
			produceUntil("the second member has accepted a record", func() bool { return second.Status().Totals.Accepted > 0 })
			values = append(values, f.produceNumbers(len(values), len(values)+400)...)
			stopFirst()
			assertKeyOrder(t, f.assertCommitted(f.output, values...))
		})
	}
}

func TestTransactionalSettingsAreValidatedAtBuildTime(t *testing.T) {
	t.Parallel()
	consumers := factory.NewConsumer(factory.Config{Brokers: []string{"127.0.0.1:1"}})
	valid := consumer.Config{Group: "g", Topics: []string{"t"}, Transactional: true}
	for expected, change := range map[string]func(*consumer.Config){
		"package inbox":   func(c *consumer.Config) { c.Engine = kafkago.Engine{} },
		"fences a zombie": func(c *consumer.Config) { c.Topics, c.Partitions = nil, []listener.TopicPartition{{Topic: "t"}} },
		"excludes StartAt": func(c *consumer.Config) {
			c.StartAt = func(context.Context, []listener.TopicPartition) (map[listener.TopicPartition]consumer.Position, error) {
				return nil, nil
			}
		},
	} {
		config := valid
		change(&config)
		if _, err := consumers.Container(config, acceptText); !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), expected) {
			t.Errorf("the error is %v, expected one with %q", err, expected)
		}
	}
	type shop struct {
		Resize listener.Func[string] `share:"g" topics:"t" transactional:"true"`
	}
	_, err := factory.Register(offlineConfig, shop{acceptText})
	assertConfigError(t, err, "no transactional acknowledgments", "package inbox")
	_, err = consumers.Container(valid, inbox.Func(inbox.Postgres(new(sql.DB)), func(context.Context, *sql.Tx, *textRecord) error { return nil }))
	assertConfigError(t, err, "package outbox")
	if _, err := consumers.Consumer(t.Context(), valid); !errors.Is(err, listener.ErrConfig) {
		t.Errorf("the error of a pull consumer is %v", err)
	}
}

func TestSenderOfAnotherClusterFailsInTransaction(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	f.produceNumbers(0, 1)
	other, sendErr := f.newSender(factory.Config{Brokers: []string{"127.0.0.1:1"}}, f.output), make(chan error, 1)
	f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
		sendErr <- other.Send(ctx, r.Value)
		return nil
	}))
	if err := kafkatest.ReceiveValue(t, "the Send", sendErr); !errors.Is(err, listener.ErrConfig) {
		t.Errorf("Send returned %v", err)
	}
	f.assertCommitted(f.output)
}

// newWaitingHandler sends each value. It first has the even ones wait, for which it returns waitErr.
func (f *transactionFixture) newWaitingHandler(waitErr error) listener.Handler {
	var calls recorder[string]
	return listener.Func[string](func(ctx context.Context, r *textRecord) error {
		if number, _ := strconv.Atoi(r.Value); number%2 == 0 && calls.add(r.Value) == 1 {
			return waitErr
		}
		return f.sender.Send(ctx, r.Value)
	})
}

func TestSnoozeCommitsItsOutput(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	f.produceNumbers(0, 1)
	var callCount atomic.Int32
	f.startListener(listener.Func[string](func(ctx context.Context, _ *textRecord) error {
		count := callCount.Add(1)
		if err := f.sender.Send(ctx, fmt.Sprint("call ", count)); err != nil || count == 3 {
			return err
		}
		return ack.Snooze(100 * time.Millisecond)
	}))
	f.assertCommitted(f.output, "call 1", "call 2", "call 3")
}

func TestSeekKeepsUncommittedOutput(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	f.config.CommitInterval = time.Minute
	values := f.produceNumbers(0, 10)
	c, stop := f.startListener(newCopyHandler(f.output))
	kafkatest.WaitUntil(t, "the records are accepted", func() bool { return c.Status().Totals.Accepted == 10 })
	if err := consumer.Seek(t.Context(), c, consumer.AtOffset(8)); err != nil {
		t.Fatal(err)
	}
	kafkatest.WaitUntil(t, "two records are repeated", func() bool { return c.Status().Totals.Accepted == 12 })
	stop()
	f.assertCommitted(f.output, append(values, "8", "9")...)
}

func TestTransactionsResumeWhenOutputTopicIsRecreated(t *testing.T) {
	t.Parallel()
	f := newTransactionFixture(t, kafkatest.New(t), 1)
	c, _ := f.startListener(newCopyHandler(f.output))
	f.assertCommitted(f.output, f.produceNumbers(0, 10)...)
	f.DeleteTopic(f.output)
	values := f.produceNumbers(10, 20)
	kafkatest.WaitUntil(t, "an attempt has failed", func() bool { return c.Status().Totals.Retries > 0 })
	f.CreateTopic(f.output, 1)
	f.assertCommitted(f.output, values...)
	assertSameItems(t, kafkatest.Values(f.Read(f.input+"-dlt", 0)))
}

func TestMaxInFlightBoundsTransaction(t *testing.T) {
	t.Parallel()
	for name, isSnoozing := range map[string]bool{"source": false, "delay queue": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newTransactionFixture(t, kafkatest.New(t), 2)
			f.config.MaxInFlight = 20
			values, due := f.produceNumbers(0, 200), time.Now().Add(2*time.Second)
			f.startListener(listener.Func[string](func(ctx context.Context, r *textRecord) error {
				if delay := time.Until(due); isSnoozing && delay > 0 {
					return ack.Snooze(delay)
				}
				return f.sender.Send(ctx, r.Value, listener.WithPartition(0))
			}))
			records := f.assertCommitted(f.output, values...)
			// A marker takes an offset after each transaction. Those of the two producers may interleave.
			for i := f.config.MaxInFlight; i < len(records); i++ {
				first := records[i-f.config.MaxInFlight]
				hasOtherProducer := slices.ContainsFunc(records[i-f.config.MaxInFlight:i+1], func(r *kgo.Record) bool { return r.ProducerID != first.ProducerID })
				if !hasOtherProducer && records[i].Offset-first.Offset == int64(f.config.MaxInFlight) {
					t.Fatalf("offsets %d to %d are in one transaction", first.Offset, records[i].Offset)
				}
			}
		})
	}
}
