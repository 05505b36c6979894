package consumer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

// startOrdersCluster starts an embedded broker whose topic "orders" holds three records.
func startOrdersCluster() (cluster factory.Config, stop func()) {
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	producer, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close()
	for _, step := range []string{"placed", "paid", "shipped"} {
		if err := producer.ProduceSync(context.Background(), kgo.KeyStringRecord("A-1", step)).FirstErr(); err != nil {
			log.Fatal(err)
		}
	}
	return factory.Config{Brokers: broker.ListenAddrs()}, broker.Close
}

func Example() {
	cluster, stop := startOrdersCluster()
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	track := func(_ context.Context, record *listener.Record[string]) error {
		fmt.Printf("%s %s\n", record.Key, record.Value)
		if record.Value == "shipped" {
			cancel()
		}
		return nil
	}
	c, err := factory.NewConsumer(cluster).Container(
		consumer.Config{Group: "tracking", Topics: []string{"orders"}, Order: consumer.ByKey},
		listener.Func[string](track), listener.Concurrency(256))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(c.Run(ctx))
	// Output:
	// A-1 placed
	// A-1 paid
	// A-1 shipped
	// <nil>
}

func ExampleConsumer() {
	cluster, stop := startOrdersCluster()
	defer stop()
	ctx := context.Background()

	c, err := factory.NewConsumer(cluster).Consumer(ctx,
		consumer.Config{Group: "audit", Topics: []string{"orders"}, Start: consumer.AtOffset(2)})
	if err != nil {
		log.Fatal(err)
	}
	records, err := c.Poll(ctx, 100)
	if err != nil {
		log.Fatal(err)
	}
	for _, record := range records {
		fmt.Println(record.Offset, string(record.Value), record.Accept())
	}
	fmt.Println(c.Close(ctx))
	// Output:
	// 2 shipped <nil>
	// <nil>
}
