// Quickstart shows three workers sharing one partition through a share group.
// One job fails once and is retried; one can never succeed and is dead-lettered.
//
//	go run ./examples/quickstart                          # on an embedded broker
//	go run ./examples/quickstart -brokers localhost:9092  # on Kafka 4.1 or later
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

const (
	workerCount = 3
	jobCount    = 60
)

// Job is the value of a record, as JSON.
type Job struct {
	ID int `json:"id"`
}

func handleJob(_ context.Context, r *listener.Record[Job]) error {
	time.Sleep(50 * time.Millisecond)
	switch {
	case r.Value.ID == 7 && r.Attempt == 1:
		return errors.New("the printer is busy") // retried after a backoff
	case r.Value.ID == 13:
		return ack.Permanent(errors.New("no such printer")) // dead-lettered without a retry
	}
	return nil // accepted
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "jobs", 1)
	if err != nil {
		return err
	}

	// This example prints events itself. Without a logger, warnings go to stderr.
	listeners := factory.NewShare(factory.Config{Brokers: cluster.Brokers, Logger: zap.NewNop()})
	running, stop := context.WithCancel(ctx)
	defer stop()
	group, running := errgroup.WithContext(running)
	events := make(chan listener.Event)
	var containers []*listener.Container
	for i := range workerCount {
		c, err := listeners.Container(
			share.Config{Group: cluster.UniqueName("workers"), Topics: []string{topic}},
			listener.Func[Job](handleJob),
			listener.Name(fmt.Sprint("worker ", i+1)), listener.Concurrency(2), listener.SettledEvents(),
			listener.OnEvent(func(e listener.Event) {
				select {
				case events <- e:
				case <-running.Done():
				}
			}))
		if err != nil {
			return err
		}
		containers = append(containers, c)
		group.Go(func() error { return c.Run(running) })
	}

	// Produce once every worker has joined, and stop when every job is settled.
	for joined, settled := 0, 0; settled < jobCount && running.Err() == nil; {
		select {
		case <-running.Done():
		case e := <-events:
			switch e.Kind {
			case listener.Assigned:
				if joined++; joined == workerCount {
					group.Go(func() error { return produceJobs(running, cluster, topic) })
				}
			case listener.Retrying, listener.DeadLettered:
				fmt.Fprintf(out, "%s: %s %s: %v\n", e.Container.Name(), e.Kind, e.Record.Value, e.Err)
			case listener.Settled:
				settled++
			}
		}
	}
	stop()
	if err := group.Wait(); err != nil {
		return err
	}
	return printSummary(ctx, cluster, topic, containers, out)
}

func produceJobs(ctx context.Context, cluster *demo.Cluster, topic string) error {
	for id := 1; id <= jobCount; id++ {
		if err := demo.ProduceJSON(ctx, cluster, topic, Job{ID: id}); err != nil {
			return err
		}
	}
	return nil
}

func printSummary(ctx context.Context, cluster *demo.Cluster, topic string, containers []*listener.Container, out io.Writer) error {
	var accepted, retries, deadLetters int64
	fmt.Fprintln(out)
	for _, c := range containers {
		totals := c.Status().Totals
		fmt.Fprintf(out, "%s did %d jobs\n", c.Name(), totals.Accepted)
		accepted, retries, deadLetters = accepted+totals.Accepted, retries+totals.Retries, deadLetters+totals.DeadLetters
	}
	fmt.Fprintf(out, "%d jobs on one partition: %d done, %d retried, %d dead-lettered\n", jobCount, accepted, retries, deadLetters)
	records, err := cluster.ReadRecords(ctx, topic+"-dlt", int(deadLetters))
	for _, r := range records {
		fmt.Fprintf(out, "%s holds %s\n", r.Topic, r.Value)
	}
	return err
}
