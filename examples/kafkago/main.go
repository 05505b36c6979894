// Kafkago moves a service from kafka.Reader to Hark. The group, the dialer and
// the handler stay as they are, and Hark resumes where the Reader stopped.
//
//	go run ./examples/kafkago [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
)

// service is what does not change.
type service struct {
	brokers      []string
	group, topic string
	dialer       *kafka.Dialer
	handle       func(context.Context, kafka.Message) error
}

// consumeWithReader is the usual loop around a Reader, here for n messages.
func consumeWithReader(ctx context.Context, s service, n int) (err error) {
	r := kafka.NewReader(kafka.ReaderConfig{Brokers: s.brokers, GroupID: s.group, Topic: s.topic, Dialer: s.dialer, MaxWait: time.Second})
	defer func() { err = errors.Join(err, r.Close()) }()
	for range n {
		m, err := r.FetchMessage(ctx)
		if err != nil {
			return err
		}
		if err := s.handle(ctx, m); err != nil {
			return err
		}
		if err := r.CommitMessages(ctx, m); err != nil {
			return err
		}
	}
	return nil
}

// consumeWithHark also retries, writes dead letters and handles partitions concurrently.
func consumeWithHark(ctx context.Context, s service, n int) error {
	c, err := factory.NewConsumer(factory.Config{Brokers: s.brokers}).Container(
		consumer.Config{Group: s.group, Topics: []string{s.topic}, Engine: kafkago.Engine{Dialer: s.dialer}},
		kafkago.Func(s.handle), demo.StopAfter(n))
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "invoices", 1)
	if err != nil {
		return err
	}
	for i := range 4 {
		if err := cluster.Produce(ctx, &kgo.Record{Topic: topic, Value: fmt.Append(nil, "invoice ", i)}); err != nil {
			return err
		}
	}
	s := service{
		brokers: cluster.Brokers, group: cluster.UniqueName("billing"), topic: topic,
		dialer: &kafka.Dialer{ClientID: "billing", Timeout: 10 * time.Second},
		handle: func(_ context.Context, m kafka.Message) error {
			_, err := fmt.Fprintf(out, "  %s\n", m.Value)
			return err
		},
	}
	fmt.Fprintln(out, "kafka.Reader:")
	if err := consumeWithReader(ctx, s, 2); err != nil {
		return err
	}
	fmt.Fprintln(out, "Hark:")
	return consumeWithHark(ctx, s, 2)
}
