// Registration declares two listeners with struct tags, and runs them together.
//
//	WORKERS=8 go run ./examples/registration [-brokers localhost:9092]
package main

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// Order is the value of a record, as JSON.
type Order struct{ ID string }

// Shop has a listener for each field.
type Shop struct {
	Mail listener.Func[Order] `share:"mailer" topics:"orders" concurrency:"${WORKERS:64}"`
	Post listener.Func[Order] `group:"ledger" topics:"orders" order:"key" attempts:"3"`
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "orders", 1)
	if err != nil {
		return err
	}
	if err := demo.ProduceJSON(ctx, cluster, topic, Order{"a"}, Order{"b"}); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var handled atomic.Int32
	handle := func(context.Context, *listener.Record[Order]) error {
		if handled.Add(1) == 4 {
			stop()
		}
		return nil
	}
	shop, err := factory.Register(factory.Config{Brokers: cluster.Brokers}, Shop{Mail: handle, Post: handle},
		// Code can change what the tags said: here, to names that are unique to this run.
		factory.ShareConfig(func(c *share.Config) { c.Group, c.Topics = cluster.UniqueName(c.Group), []string{topic} }),
		factory.ConsumerConfig(func(c *consumer.Config) { c.Group, c.Topics = cluster.UniqueName(c.Group), []string{topic} }))
	if err != nil {
		return err
	}
	if err := shop.Run(ctx); err != nil {
		return err
	}
	for _, c := range shop.Containers() {
		s := c.Status()
		fmt.Fprintf(out, "%s: %s group, accepted %d, concurrency %d\n", s.Name, s.Kind, s.Totals.Accepted, s.Concurrency)
	}
	return nil
}
