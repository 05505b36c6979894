// Retries sends a failing record through two retry topics to the dead-letter
// topic, while the next record is handled.
//
//	go run ./examples/retries [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "webhooks", 1)
	if err != nil {
		return err
	}
	if err := demo.ProduceJSON(ctx, cluster, topic, "broken", "working"); err != nil {
		return err
	}

	call := func(_ context.Context, r *listener.Record[string]) error {
		fmt.Fprintf(out, "%s: attempt %d, from %s\n", r.Value, r.Attempt, strings.TrimPrefix(r.Topic, cluster.UniqueName("")))
		if strings.Contains(r.Value, "broken") {
			return errors.New("502 Bad Gateway")
		}
		return nil
	}
	c, err := factory.NewConsumer(factory.Config{Brokers: cluster.Brokers}).Container(
		consumer.Config{Group: cluster.UniqueName("caller"), Topics: []string{topic}}, listener.Func[string](call),
		listener.RetryTopics(200*time.Millisecond, 500*time.Millisecond), // minutes or hours work the same way
		listener.Concurrency(1), demo.StopAfter(4))
	if err != nil {
		return err
	}
	if err := c.Run(ctx); err != nil {
		return err
	}
	deadLetters, err := cluster.ReadRecords(ctx, topic+"-dlt", 1)
	if err != nil {
		return err
	}
	for _, h := range deadLetters[0].Headers {
		if h.Key == "kafka_exception-message" {
			fmt.Fprintf(out, "dead letter %s: %s\n", deadLetters[0].Value, h.Value)
		}
	}
	return nil
}
