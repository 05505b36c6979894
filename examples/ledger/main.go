// Ledger posts entries in key order: many accounts at once, and each account's
// entries one after the other, from a topic with only two partitions.
//
//	go run ./examples/ledger [-brokers localhost:9092]
package main

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

// Entry is the value of a record, as JSON. The record's key is the account.
type Entry struct {
	Cents int `json:"cents"`
}

// ledger stands in for a database. mu guards its fields.
type ledger struct {
	mu       sync.Mutex
	balances map[string]int
}

// postEntry rejects an overdraft, so it works only if each deposit comes before the
// withdrawal that it pays for.
func (l *ledger) postEntry(_ context.Context, r *listener.Record[Entry]) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	balance := l.balances[string(r.Key)] + r.Value.Cents
	if balance < 0 {
		return ack.Permanent(fmt.Errorf("account %s would be overdrawn", r.Key))
	}
	l.balances[string(r.Key)] = balance
	return nil
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "entries", 2)
	if err != nil {
		return err
	}
	var entries []*kgo.Record
	for account := range 100 {
		for _, cents := range []int{500, -500, 300, -299} {
			entries = append(entries, &kgo.Record{
				Topic: topic, Key: fmt.Append(nil, account), Value: fmt.Appendf(nil, `{"cents":%d}`, cents)})
		}
	}
	if err := cluster.Produce(ctx, entries...); err != nil {
		return err
	}

	accounts := &ledger{balances: map[string]int{}}
	c, err := factory.NewConsumer(factory.Config{Brokers: cluster.Brokers}).Container(
		consumer.Config{Group: cluster.UniqueName("ledger"), Topics: []string{topic}, Order: consumer.ByKey},
		listener.Func[Entry](accounts.postEntry),
		listener.Concurrency(64), demo.StopAfter(len(entries)))
	if err != nil {
		return err
	}
	if err := c.Run(ctx); err != nil {
		return err
	}
	total := 0
	for _, cents := range accounts.balances {
		total += cents
	}
	fmt.Fprintf(out, "%d accounts hold %d cents; %d overdrafts\n", len(accounts.balances), total, c.Status().Totals.DeadLetters)
	return nil
}
