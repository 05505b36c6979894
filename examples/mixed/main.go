// Mixed runs both group types on one topic in one program. A consumer group
// follows each order's steps in sequence, while a share group sends the mail.
//
//	go run ./examples/mixed [-brokers localhost:9092]
package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "orders", 2)
	if err != nil {
		return err
	}
	orders := []string{"A-1", "A-2"}
	var steps []*kgo.Record
	for _, step := range []string{"placed", "paid", "shipped"} {
		for _, order := range orders {
			steps = append(steps, &kgo.Record{Topic: topic, Key: []byte(order), Value: []byte(step)})
		}
	}
	if err := cluster.Produce(ctx, steps...); err != nil {
		return err
	}

	var mu sync.Mutex
	history := map[string][]string{}
	track := func(_ context.Context, r *listener.Record[string]) error {
		mu.Lock()
		defer mu.Unlock()
		history[string(r.Key)] = append(history[string(r.Key)], r.Value)
		return nil
	}
	var sent atomic.Int32
	mail := func(context.Context, *listener.Record[string]) error {
		sent.Add(1)
		return nil
	}

	// The connection settings, handler types and options are the same for both.
	config := factory.Config{Brokers: cluster.Brokers}
	tracking, err := factory.NewConsumer(config).Container(
		consumer.Config{Group: cluster.UniqueName("tracking"), Topics: []string{topic}, Order: consumer.ByKey},
		listener.Func[string](track), listener.Concurrency(8), demo.StopAfter(len(steps)))
	if err != nil {
		return err
	}
	mailing, err := factory.NewShare(config).Container(
		share.Config{Group: cluster.UniqueName("mailing"), Topics: []string{topic}},
		listener.Func[string](mail), listener.Concurrency(8), demo.StopAfter(len(steps)))
	if err != nil {
		return err
	}

	both, ctx := errgroup.WithContext(ctx) // if one cannot start, the other stops
	both.Go(func() error { return tracking.Run(ctx) })
	both.Go(func() error { return mailing.Run(ctx) })
	if err := both.Wait(); err != nil {
		return err
	}
	for _, order := range orders {
		fmt.Fprintln(out, order, history[order])
	}
	fmt.Fprintln(out, "mails sent:", sent.Load())
	return nil
}
