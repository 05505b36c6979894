// Batches stores readings several at a time, and reports the invalid one.
//
//	go run ./examples/batches [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "temperatures", 1)
	if err != nil {
		return err
	}
	if err := demo.ProduceJSON(ctx, cluster, topic, 18, 19, -400, 21, 20, 22); err != nil {
		return err
	}

	store := func(_ context.Context, rs []*listener.Record[int]) error {
		var rows []int
		var failures []error
		for _, r := range rs {
			if r.Value < -273 {
				failures = append(failures, listener.Failed(r, ack.Permanent(errors.New("below absolute zero"))))
				continue
			}
			rows = append(rows, r.Value)
		}
		fmt.Fprintln(out, "stored", rows)
		return errors.Join(failures...) // the records without an error are accepted
	}
	c, err := factory.NewShare(factory.Config{Brokers: cluster.Brokers}).Container(
		share.Config{Group: cluster.UniqueName("store"), Topics: []string{topic}},
		listener.Batch[int](store), listener.BatchLimits(3, 1<<20, time.Second), listener.Concurrency(1), demo.StopAfter(6))
	if err != nil {
		return err
	}
	err = c.Run(ctx)
	totals := c.Status().Totals
	fmt.Fprintf(out, "accepted: %d, dead letters: %d\n", totals.Accepted, totals.DeadLetters)
	return err
}
