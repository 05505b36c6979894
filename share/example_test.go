package share_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// startBrokerWith starts an embedded broker whose topic "jobs" has these values.
func startBrokerWith(values ...string) (brokers []string, stop func()) {
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "jobs"))
	producer, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.DefaultProduceTopic("jobs"))
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close()
	for _, value := range values {
		if err := producer.ProduceSync(context.Background(), kgo.StringRecord(value)).FirstErr(); err != nil {
			log.Fatal(err)
		}
	}
	return broker.ListenAddrs(), broker.Close
}

func Example() {
	brokers, stopBroker := startBrokerWith(`{"name":"cat.png"}`)
	defer stopBroker()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	type Image struct{ Name string }
	resize := func(_ context.Context, r *listener.Record[Image]) error {
		fmt.Println("resizing", r.Value.Name)
		stop()
		return nil
	}
	c, err := factory.NewShare(factory.Config{Brokers: brokers}).Container(
		share.Config{Group: "thumbnails", Topics: []string{"jobs"}},
		listener.Func[Image](resize), listener.Concurrency(64))
	if err == nil {
		err = c.Run(ctx)
	}
	fmt.Println("accepted:", c.Status().Totals.Accepted, "error:", err)
	// Output:
	// resizing cat.png
	// accepted: 1 error: <nil>
}

func ExampleConsumer() {
	brokers, stopBroker := startBrokerWith("print the invoice")
	defer stopBroker()
	ctx := context.Background()

	c, err := factory.NewShare(factory.Config{Brokers: brokers}).Consumer(ctx, share.Config{Group: "workers", Topics: []string{"jobs"}})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer c.Close(ctx)

	deliveries, err := c.Poll(ctx, 100)
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, d := range deliveries {
		fmt.Printf("%s, delivery %d\n", d.Value, d.DeliveryCount)
		fmt.Println(d.Accept(), d.Confirm(ctx))
	}
	// Output:
	// print the invoice, delivery 1
	// <nil> <nil>
}
