package delay

import (
	"context"
	"testing"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// stallingPublisher withholds large messages, as a partition that does not respond would.
type stallingPublisher struct {
	source.Publisher
	stalled chan source.WriteObserver
}

func (p stallingPublisher) Enqueue(ctx context.Context, m record.Message, observer source.WriteObserver) error {
	if len(m.Value) < 1<<20 {
		return p.Publisher.Enqueue(ctx, m, observer)
	}
	select { // its capacity stands for the publisher's buffer
	case p.stalled <- observer:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestControlWritesDoNotWaitForPuts(t *testing.T) {
	t.Parallel()
	const putCount = 100
	f := newFixture(t, kafkatest.New(t), engine.Franz{})
	m := f.openMember()
	stalled := make(chan source.WriteObserver, 32)
	m.config.Publisher = stallingPublisher{m.publisher, stalled}
	lease := m.leaseEntry(f.newEntry(putCount, 0))

	value, results := make([]byte, 1<<20), make(chan error, putCount)
	for offset := range int64(putCount) {
		entry := f.newEntry(offset, 0)
		entry.Record.Value = value
		m.Put(entry, func(err error) { results <- err })
	}
	kafkatest.WaitUntil(t, "the puts to reach the publisher", func() bool { return len(stalled) >= maxPutBytes>>20 })
	lease.Settle(0, 1, ack.Accept)
	ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
	defer cancel()
	if err := lease.Confirm(ctx, 0); err != nil {
		t.Fatal(err)
	}
	for range putCount {
		kafkatest.ReceiveValue(t, "the next put", stalled).Complete(nil)
		if err := <-results; err != nil {
			t.Fatal(err)
		}
	}
}
