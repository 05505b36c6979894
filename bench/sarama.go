package main

import (
	"context"

	"github.com/IBM/sarama"
)

var _ = addPeers(
	peer{name: "sarama", kind: consumerGroup, run: newSaramaRunner(sarama.NewConfig()), supports: isNotKeyOrdered},
	peer{name: "sarama tuned", kind: consumerGroup, run: newSaramaRunner(tuneSarama(sarama.NewConfig())), supports: isMaxThroughput},
)

func tuneSarama(cfg *sarama.Config) *sarama.Config {
	cfg.ChannelBufferSize, cfg.Consumer.Fetch.Default = 10_000, 2<<20
	return cfg
}

func newSaramaRunner(cfg *sarama.Config) func(context.Context, job, *handler) error {
	return func(ctx context.Context, j job, h *handler) error {
		group, err := sarama.NewConsumerGroup(j.Seeds, j.Group, cfg)
		if err != nil {
			return err
		}
		defer group.Close()
		for err == nil && ctx.Err() == nil {
			err = group.Consume(ctx, []string{j.Topic}, saramaHandler{h})
		}
		return err
	}
}

type saramaHandler struct{ *handler }

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		if err := h.handleRecord(m.Partition, m.Offset, m.Value); err != nil {
			return err
		}
		session.MarkMessage(m, "")
	}
	return nil
}
