// Package demo gives the examples a cluster and sample data: the brokers in the -brokers flag,
// or else an embedded broker. It uses only public packages, so an example's main.go also
// compiles in another module. It is not part of Hark's API, and a service does not need it.
package demo

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/listener"
)

const (
	runTimeout     = time.Minute
	requestTimeout = 10 * time.Second
)

// Example is the body of an example. It prints to out.
type Example func(ctx context.Context, c *Cluster, out io.Writer) error

// Main runs an example as a program.
func Main(example Example) {
	brokers := flag.String("brokers", "", "comma-separated `addresses` of a Kafka cluster (default: an embedded broker)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := Run(ctx, *brokers, os.Stdout, example)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Run runs an example on these brokers, or on an embedded one if there are none.
// It times out after a minute, and deletes the example's topics when it ends.
func Run(ctx context.Context, brokers string, out io.Writer, example Example) error {
	ctx, cancel := context.WithTimeoutCause(ctx, runTimeout, fmt.Errorf("the example did not finish within %v", runTimeout))
	defer cancel()
	c := &Cluster{Brokers: strings.Split(brokers, ","), prefix: "hark-" + uuid.NewString()[:8] + "-"}
	if brokers == "" {
		embedded, err := kfake.NewCluster(kfake.NumBrokers(1))
		if err != nil {
			return err
		}
		defer embedded.Close()
		c.Brokers = embedded.ListenAddrs()
	}
	var err error
	if c.Client, err = kgo.NewClient(kgo.SeedBrokers(c.Brokers...), kgo.DisableClientMetrics()); err != nil {
		return err
	}
	defer c.Client.Close()
	pingCtx, cancelPing := context.WithTimeout(ctx, requestTimeout)
	defer cancelPing()
	if err := c.Client.Ping(pingCtx); err != nil {
		return fmt.Errorf("%w: %s: %w", listener.ErrUnreachable, strings.Join(c.Brokers, ","), err)
	}
	return errors.Join(example(ctx, c, out), context.Cause(ctx), c.deleteTopics())
}

// Cluster is where an example runs.
type Cluster struct {
	Brokers []string
	Client  *kgo.Client
	prefix  string
}

// UniqueName returns a name for a topic or a group that no other run uses.
func (c *Cluster) UniqueName(name string) string { return c.prefix + name }

// CreateTopic creates a topic and returns its full name.
func (c *Cluster) CreateTopic(ctx context.Context, name string, partitions int32) (string, error) {
	_, err := kadm.NewClient(c.Client).CreateTopic(ctx, partitions, -1, nil, c.UniqueName(name))
	return c.UniqueName(name), err
}

// Produce writes records and waits for the broker.
func (c *Cluster) Produce(ctx context.Context, records ...*kgo.Record) error {
	return c.Client.ProduceSync(ctx, records...).FirstErr()
}

// ProduceJSON writes each value as JSON, with no key.
func ProduceJSON[T any](ctx context.Context, c *Cluster, topic string, values ...T) error {
	records := make([]*kgo.Record, len(values))
	for i, v := range values {
		data, err := json.Marshal(v)
		if err != nil {
			return err
		}
		records[i] = &kgo.Record{Topic: topic, Value: data}
	}
	return c.Produce(ctx, records...)
}

// ReadRecords returns the first n records of a topic, waiting for them if necessary.
func (c *Cluster) ReadRecords(ctx context.Context, topic string, n int) ([]*kgo.Record, error) {
	reader, err := kgo.NewClient(kgo.SeedBrokers(c.Brokers...), kgo.ConsumeTopics(topic))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	var records []*kgo.Record
	for len(records) < n {
		fetches := reader.PollRecords(ctx, n-len(records))
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		records = append(records, fetches.Records()...)
	}
	return records, nil
}

func (c *Cluster) deleteTopics() error {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	admin := kadm.NewClient(c.Client)
	topics, err := admin.ListTopics(kadm.WithAuthorizedOps(ctx)) // which also bypasses the client's cache
	if err != nil {
		return err
	}
	var names []string
	for name := range topics {
		if strings.Contains(name, c.prefix) { // the name of a delay queue contains that of its group
			names = append(names, name)
		}
	}
	_, err = admin.DeleteTopics(ctx, names...)
	return err
}
