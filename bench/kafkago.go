package main

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"
)

var _ = addPeers(
	peer{name: "kafka-go", kind: consumerGroup, run: newKafkaGoRunner(kafka.ReaderConfig{}), supports: isNotKeyOrdered},
	peer{name: "kafka-go tuned", kind: consumerGroup, supports: isMaxThroughput, run: newKafkaGoRunner(kafka.ReaderConfig{
		CommitInterval: time.Second, QueueCapacity: 10_000, MaxBytes: 4 << 20, MaxWait: 500 * ms,
	})},
)

// newKafkaGoRunner commits after handling. ReadMessage would commit before.
func newKafkaGoRunner(cfg kafka.ReaderConfig) func(context.Context, job, *handler) error {
	return func(ctx context.Context, j job, h *handler) error {
		cfg.Brokers, cfg.Topic, cfg.GroupID = j.Seeds, j.Topic, j.Group
		r := kafka.NewReader(cfg)
		defer r.Close()
		for {
			m, err := r.FetchMessage(ctx)
			if err != nil {
				return err
			}
			if err := errors.Join(h.handleRecord(int32(m.Partition), m.Offset, m.Value), r.CommitMessages(context.Background(), m)); err != nil {
				return err
			}
		}
	}
}
