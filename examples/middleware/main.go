// Middleware filters and rate-limits the calls to a service, and a circuit breaker
// pauses the records while that service is down.
//
//	go run ./examples/middleware [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "alerts", 1)
	if err != nil {
		return err
	}
	if err := demo.ProduceJSON(ctx, cluster, topic, "disk", "test", "memory"); err != nil {
		return err
	}

	var calls, pages atomic.Int32
	counting := func(next listener.Next) listener.Next {
		return func(ctx context.Context, rs []*listener.Raw) error {
			calls.Add(1)
			return next(ctx, rs)
		}
	}
	page := func(context.Context, *listener.Record[string]) error {
		if calls.Load() <= 8 { // more failures than a record has attempts
			return errors.New("the pager is down")
		}
		pages.Add(1)
		return nil
	}
	c, err := factory.NewConsumer(factory.Config{Brokers: cluster.Brokers}).Container(
		consumer.Config{Group: cluster.UniqueName("pager"), Topics: []string{topic}}, listener.Func[string](page),
		listener.Filter(func(r *listener.Raw) bool { return string(r.Value) != `"test"` }),
		listener.RateLimit(50, 1),
		listener.Timeout(2*time.Second),
		listener.Use(counting),
		listener.Backoff(10*time.Millisecond, 50*time.Millisecond),
		listener.CircuitBreaker(listener.Breaker{Failures: 3, Wait: 50 * time.Millisecond}),
		demo.StopAfter(3))
	if err != nil {
		return err
	}
	err = c.Run(ctx)
	fmt.Fprintf(out, "calls: %d, pages: %d, dead letters: %d\n", calls.Load(), pages.Load(), c.Status().Totals.DeadLetters)
	return err
}
