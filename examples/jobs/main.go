// Jobs is a job queue with tenants, a job that waits for another system, and a reminder.
//
//	go run ./examples/jobs [-brokers localhost:9092]
package main

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

const thumbnailCount = 400

type Job struct {
	Kind    string
	ReadyAt time.Time `json:",omitzero"` // of a report's data, or of a reminder
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "jobs", 1)
	if err != nil {
		return err
	}
	config := factory.Config{Brokers: cluster.Brokers}
	if err := sendJobs(ctx, config, topic); err != nil {
		return err
	}

	var doneCount atomic.Int32
	work := func(_ context.Context, r *listener.Record[Job]) error {
		switch job := r.Value; job.Kind {
		case "thumbnail":
			time.Sleep(20 * time.Millisecond)
			doneCount.Add(1)
		case "report":
			if wait := time.Until(job.ReadyAt); wait > 0 {
				return ack.Snooze(wait) // uses no attempt, and holds no lock
			}
			fmt.Fprintf(out, "report: attempt %d\n", r.Attempt)
		case "reminder":
			fmt.Fprintf(out, "reminder: early is %t\n", time.Now().Before(job.ReadyAt))
		case "invoice":
			fmt.Fprintf(out, "invoice: ran after %d of the %d thumbnails before it\n", doneCount.Load(), thumbnailCount)
		}
		return nil
	}
	c, err := factory.NewShare(config).Container(
		share.Config{Group: cluster.UniqueName("workers"), Topics: []string{topic}}, listener.Func[Job](work),
		listener.FairBy(getTenant), listener.Concurrency(8), listener.MaxConcurrencyPerKey(4),
		demo.StopAfter(thumbnailCount+3))
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func getTenant(r *listener.Raw) string { return string(r.Key) }

// sendJobs queues one tenant's backlog, and another tenant's jobs behind it.
func sendJobs(ctx context.Context, config factory.Config, topic string) error {
	jobs, err := factory.NewSender(config, listener.Output[Job]{Topic: topic})
	if err != nil {
		return err
	}
	defer jobs.Close()

	large, small := listener.WithKey([]byte("large tenant")), listener.WithKey([]byte("small tenant"))
	for range thumbnailCount {
		jobs.SendAsync(ctx, Job{Kind: "thumbnail"}, large)
	}
	readyAt := time.Now().Add(3 * time.Second) // days or months work the same way
	jobs.SendAsync(ctx, Job{Kind: "reminder", ReadyAt: readyAt}, small, listener.NotBefore(readyAt))
	jobs.SendAsync(ctx, Job{Kind: "report", ReadyAt: readyAt}, small)
	jobs.SendAsync(ctx, Job{Kind: "invoice"}, small)
	return jobs.Flush(ctx)
}
