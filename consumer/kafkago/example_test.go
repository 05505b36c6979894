package kafkago_test

import (
	"context"
	"fmt"
	"log"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
)

func Example() {
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	defer broker.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	transport := &kafka.Transport{ClientID: "billing"}
	defer transport.CloseIdleConnections()
	w := &kafka.Writer{Addr: kafka.TCP(broker.ListenAddrs()...), Topic: "orders", Transport: transport, BatchSize: 1, RequiredAcks: kafka.RequireAll}
	defer w.Close()
	if err := w.WriteMessages(ctx, kafka.Message{Value: []byte("two coffees")}); err != nil {
		log.Fatal(err)
	}

	handle := func(_ context.Context, m kafka.Message) error {
		fmt.Println(m.Topic, m.Offset, string(m.Value))
		cancel()
		return nil
	}
	c, err := factory.NewConsumer(factory.Config{Brokers: broker.ListenAddrs()}).Container(
		consumer.Config{Group: "billing", Topics: []string{"orders"}, Engine: kafkago.Engine{Transport: transport}},
		kafkago.Func(handle))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(c.Run(ctx))
	// Output:
	// orders 0 two coffees
	// <nil>
}
