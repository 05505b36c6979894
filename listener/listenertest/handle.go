// Package listenertest tests handlers. [Handle] needs no broker:
//
//	r := listenertest.Handle(t, listener.Func[Order](post), listenertest.JSON(Order{Cents: -1}))
//	if !r.DeadLettered {
//		t.Errorf("expected a dead letter: %v", r)
//	}
//
// A [Broker] runs a listener of either group type on an embedded Kafka:
//
//	b := listenertest.NewBroker(t)
//	l := b.Share(share.Config{Group: "billing", Topics: []string{"orders"}}, listener.Func[Order](post))
//	l.WaitAccept(b.Send("orders", listenertest.JSON(Order{Cents: 100})))
//
// Both use the real container, with a backoff of a millisecond unless the
// options set one. What a handler passes to a listener.Sender with its own context
// is in [Result.Published], and is written only if that Sender is for a [Broker].
package listenertest

import (
	"cmp"
	"context"
	"encoding/json"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

const (
	deliveryLimit = 5 // a broker's default
	maxOutages    = 10
	maxDelays     = 100
)

// JSON returns a message with v as its value. It panics if v has no JSON form.
func JSON[T any](v T, headers ...listener.Header) listener.Message {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return listener.Message{Value: data, Headers: headers}
}

// Type returns the header that a listener.Router routes by.
func Type(id string) listener.Header {
	return listener.Header{Key: listener.TypeHeader, Value: []byte(id)}
}

// Handle delivers m to h once, as a share group would, and returns the result. m's
// topic defaults to "test". Failed attempts are retried, but a record that is released
// or sent to a retry topic is not redelivered. The time of a snooze or a NotBefore
// header is skipped. After ten outage errors or 100 snoozes, or if the record stops
// the container, the result has no Outcome.
func Handle(t testing.TB, h listener.Handler, m listener.Message, opts ...listener.Option) Result {
	t.Helper()
	return HandleAll(t, h, []listener.Message{m}, opts...)[0]
}

// HandleAll is [Handle] for messages that arrive together, as a Batch needs.
// Their offsets count from 0, and the results are in the same order.
func HandleAll(t testing.TB, h listener.Handler, ms []listener.Message, opts ...listener.Option) []Result {
	t.Helper()
	src := memorySource{}
	for i, m := range ms {
		r := listener.Raw{
			Topic: cmp.Or(m.Topic, "test"), Offset: int64(i), Key: m.Key, Value: m.Value, Tombstone: m.Value == nil,
			Headers: m.Headers, Timestamp: time.Now(), DeliveryCount: 1, Attempt: 1,
		}
		if m.Partition != nil {
			r.Partition = *m.Partition
		}
		src.records = append(src.records, r)
	}
	w := NewWatcher(t)
	c, err := listener.New(source.Wiring{
		Source: src, DelayQueue: new(memoryQueue), Publisher: memoryPublisher{}, Logger: newTestLogger(t),
		RetrySource: func(string, []string) (source.Source, error) { return memorySource{}, nil },
	}, h, withWatcher(w, opts))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(newCapturingContext(t))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = c.Run(ctx) // the watcher has the error
	}()
	defer func() { stop(); <-stopped }()

	results := make([]Result, len(ms))
	for i, r := range src.records {
		results[i], err = w.waitUntil(Sent{r.Topic, r.Partition, r.Offset}, func(h *recordHistory) bool {
			return h.Outcome != 0 || h.outageCount >= maxOutages || h.Delays >= maxDelays
		})
		if err != nil {
			results[i].Err = err
		}
	}
	return results
}

var minimalBackoff = listener.Backoff(time.Millisecond, time.Millisecond)

func withWatcher(w *Watcher, opts []listener.Option) listener.Option {
	return listener.Options(minimalBackoff, listener.Options(opts...), w.Option())
}

func newTestLogger(t testing.TB) *zap.Logger {
	return zaptest.NewLogger(t, zaptest.Level(zap.WarnLevel))
}
