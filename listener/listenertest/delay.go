package listenertest

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

// NotBefore returns the header that listener.NotBefore adds.
func NotBefore(due time.Time) listener.Header {
	var m listener.Message
	listener.NotBefore(due)(&m)
	return m.Headers[0]
}

// WaitDelay waits until a record is in the delay queue, as after ack.Snooze. Each call
// waits for one more delay of that record.
func (w *Watcher) WaitDelay(sent Sent) Result {
	w.t.Helper()
	isDelayed := false
	r, err := w.waitUntil(sent, func(h *recordHistory) bool {
		isDelayed = h.Delays > h.awaitedDelayCount
		if isDelayed {
			h.awaitedDelayCount++
		}
		return isDelayed || h.final
	})
	if !isDelayed {
		w.t.Fatalf("expected a delay, actual %v (listener error %v)", r, err)
	}
	return r
}

// recordSnoozes adds the snoozes in err, the result of an attempt at rs, to their records' results.
func (w *Watcher) recordSnoozes(rs []*listener.Raw, err error) {
	named, common := failure.AttributeErrors(err, rs, failure.PositionOf)
	for _, r := range rs {
		recordErr, isNamed := named[failure.PositionOf(r)]
		if !isNamed {
			recordErr = common
		}
		if duration, isSnoozed := ack.SnoozeDelay(recordErr); isSnoozed {
			w.updateHistory(r, func(h *recordHistory) { h.Snoozes = append(h.Snoozes, duration) })
		}
	}
}

// Advance moves the due time of every record that is in a delay queue now earlier by d,
// as if d had passed. Call [Watcher.WaitDelay] first. It does not change time.Now.
func (b *Broker) Advance(d time.Duration) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), waitTimeout)
	defer cancel()
	metadata, err := kafka.FetchAllMetadata(ctx, b.client)
	b.requireNoError(err)
	for _, topic := range metadata.Topics {
		if !strings.HasPrefix(*topic.Topic, "_hark-delay-") {
			continue
		}
		for entry, err := range delay.ReadEntries(ctx, b.client, *topic.Topic) {
			b.requireNoError(err)
			if entry.Err == nil && !entry.IsLeased {
				m := entry.BuildReschedule(entry.Due.Add(-d), time.Now())
				b.requireNoError(b.client.ProduceSync(ctx, &kgo.Record{Topic: m.Topic, Partition: *m.Partition, Key: m.Key, Value: m.Value}).FirstErr())
			}
		}
	}
}
