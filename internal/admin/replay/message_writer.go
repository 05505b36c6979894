package replay

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// messageWriter writes the messages of a replay. Each write
// times out after [producer.DeliveryTimeout], not counting throttle time. It is for one goroutine.
type messageWriter struct {
	client      *kgo.Client // of batchWriter
	batchWriter *producer.OrderedWriter
	publisher   source.Publisher
	throttle    *kafka.ThrottleDeadline
}

// newMessageWriter returns a writer that the caller must close.
func newMessageWriter(throttle *kafka.ThrottleDeadline, opts []kgo.Opt) (*messageWriter, error) {
	client, err := kafka.NewClient(nil, slices.Concat(opts, producer.OrderedWriterOptions(), []kgo.Opt{
		kgo.WithHooks(throttle), kgo.RecordPartitioner(kgo.ManualPartitioner()),
	})...)
	if err != nil {
		return nil, err
	}
	return &messageWriter{client, producer.NewOrderedWriter(client), producer.NewPublisher(nil, opts...), throttle}, nil
}

func (w *messageWriter) close() {
	w.client.Close()
	w.publisher.Close()
}

// writeBatch writes messages in order, and returns the error of each.
func (w *messageWriter) writeBatch(ctx context.Context, messages []record.Message) []error {
	ctx, cancel := w.throttle.WithTimeout(ctx, producer.DeliveryTimeout)
	defer cancel()
	records := make([]*kgo.Record, len(messages))
	for i, m := range messages {
		records[i] = &kgo.Record{Topic: m.Topic, Partition: *m.Partition, Key: m.Key, Value: m.Value}
		for _, header := range m.Headers {
			records[i].Headers = append(records[i].Headers, header)
		}
	}
	return w.batchWriter.Write(ctx, records, true)
}

// writeSingle is the final attempt for a message that failed in a batch. The publisher
// recompresses a large record, and partitions by key if the original partition does not exist.
func (w *messageWriter) writeSingle(ctx context.Context, message record.Message) error {
	ctx, cancel := w.throttle.WithTimeout(ctx, producer.DeliveryTimeout)
	defer cancel()
	return w.publisher.Publish(ctx, message)
}
