package main

import (
	"context"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"
)

// The subscriber is read directly: no Router slows it.
var _ = addPeers(
	peer{name: "watermill", kind: consumerGroup, run: newWatermillRunner(kafka.DefaultSaramaSubscriberConfig()), supports: isNotKeyOrdered},
	peer{name: "watermill tuned", kind: consumerGroup, run: newWatermillRunner(tuneSarama(kafka.DefaultSaramaSubscriberConfig())), supports: isMaxThroughput},
	peer{name: "watermill", kind: consumerGroup, tasks: orderTasks, run: runWatermillOrders, supports: isNotTransactional},
)

func newWatermillRunner(cfg *sarama.Config) func(context.Context, job, *handler) error {
	return func(ctx context.Context, j job, h *handler) error {
		return readWatermillMessages(ctx, j, cfg, 1, func(partition int32, offset int64, m *message.Message) error {
			return h.handleRecord(partition, offset, m.Payload)
		})
	}
}

// runWatermillOrders has a goroutine for each partition, since the subscriber and the publisher
// both wait for each message.
func runWatermillOrders(ctx context.Context, j job, h *handler) error {
	const keyMetadata = "key"
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
		Brokers:   j.Seeds,
		Marshaler: kafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) { return m.Metadata.Get(keyMetadata), nil }),
	}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	defer publisher.Close()
	return readWatermillMessages(ctx, j, kafka.DefaultSaramaSubscriberConfig(), len(j.From), func(partition int32, offset int64, m *message.Message) error {
		output, err := h.handleOrder(partition, offset, m.Payload)
		if err != nil || output == nil {
			return err
		}
		key, _ := kafka.MessageKeyFromCtx(m.Context())
		reply := message.NewMessage(watermill.NewUUID(), output)
		reply.Metadata.Set(keyMetadata, string(key))
		return publisher.Publish(j.Output, reply)
	})
}

// readWatermillMessages calls handleMessage from workerCount goroutines, until ctx ends.
func readWatermillMessages(ctx context.Context, j job, cfg *sarama.Config, workerCount int, handleMessage func(int32, int64, *message.Message) error) error {
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: j.Seeds, ConsumerGroup: j.Group, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: cfg,
	}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(context.Background(), j.Topic)
	if err != nil {
		return err
	}
	// Close drops an acknowledgment that the subscriber has not processed.
	defer time.Sleep(100 * ms)
	workers, ctx := errgroup.WithContext(ctx)
	for range workerCount {
		workers.Go(func() error {
			for {
				select {
				case <-ctx.Done():
					return nil
				case m := <-messages:
					partition, _ := kafka.MessagePartitionFromCtx(m.Context())
					offset, _ := kafka.MessagePartitionOffsetFromCtx(m.Context())
					if err := handleMessage(partition, offset, m); err != nil {
						return err
					}
					m.Ack()
				}
			}
		})
	}
	return workers.Wait()
}
