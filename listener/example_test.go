package listener_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

type Order struct{ Cents int }

// runListener runs a handler on an embedded broker until each of values is settled,
// and prints what happens to them.
func runListener(values []string, h listener.Handler, opts ...listener.Option) {
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	defer broker.Close()
	producer, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.DefaultProduceTopic("orders"))
	if err != nil {
		log.Fatal(err)
	}
	for _, value := range values {
		err = errors.Join(err, producer.ProduceSync(context.Background(), kgo.StringRecord(value)).FirstErr())
	}
	producer.Close()

	remainingCount := len(values)
	c, invalid := factory.NewConsumer(factory.Config{Brokers: broker.ListenAddrs(), Logger: zap.NewNop()}).Container(
		consumer.Config{Group: "billing", Topics: []string{"orders"}}, h,
		listener.Options(opts...), listener.SettledEvents(), listener.OnEvent(func(e listener.Event) {
			switch e.Kind {
			case listener.Retrying, listener.DeadLettered:
				fmt.Printf("%v %s: %v\n", e.Record, e.Kind, e.Err)
			case listener.Settled:
				fmt.Println(e.Record, e.Outcome)
				remainingCount--
				if remainingCount == 0 {
					e.Container.Stop()
				}
			}
		}))
	err = errors.Join(err, invalid)
	if err == nil {
		err = c.Run(context.Background())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleFunc() {
	bill := func(_ context.Context, r *listener.Record[Order]) error {
		if r.Value.Cents < 0 {
			return errors.New("the ledger refused it")
		}
		return nil
	}
	runListener([]string{`{"Cents":-1}`, `{"Cents":350}`}, listener.Func[Order](bill),
		listener.Attempts(2), listener.Backoff(time.Millisecond, time.Second))
	// Output:
	// orders/0@0 retrying: the ledger refused it
	// orders/0@0 dead-lettered: the ledger refused it
	// orders/0@0 reject
	// orders/0@1 accept
}

func ExampleExplicit() {
	bill := func(_ context.Context, r *listener.Record[Order], a ack.Acknowledgment) error {
		if r.Value.Cents < 0 {
			return a.Reject()
		}
		return a.Accept()
	}
	runListener([]string{`{"Cents":350}`, `{"Cents":-1}`}, listener.Explicit[Order](bill))
	// Output:
	// orders/0@0 accept
	// orders/0@1 dead-lettered: rejected by the handler
	// orders/0@1 reject
}

func ExampleBatch() {
	store := func(_ context.Context, rs []*listener.Record[Order]) error {
		for _, r := range rs {
			if r.Value.Cents < 0 {
				return listener.Failed(r, ack.Permanent(errors.New("negative amount")))
			}
		}
		return nil
	}
	runListener([]string{`{"Cents":350}`, `{"Cents":-1}`, `{"Cents":99}`}, listener.Batch[Order](store))
	// Output:
	// orders/0@0 accept
	// orders/0@1 dead-lettered: orders/0@1: negative amount
	// orders/0@1 reject
	// orders/0@2 accept
}
