// Payments settles each record itself: it accepts a payment that went through,
// releases one after a transient failure, and rejects one that is invalid.
//
//	go run ./examples/payments [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// Payment is the value of a record, as JSON.
type Payment struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

func (b *bank) handlePayment(_ context.Context, r *listener.Record[Payment], a ack.Acknowledgment) error {
	if r.Value.Cents <= 0 {
		return a.Reject() // goes to the dead-letter topic first
	}
	if err := b.chargePayment(r.Value); err != nil {
		return a.ReleaseAfter(200 * time.Millisecond) // for any member to try again
	}
	return a.Accept()
}

// bank stands for a payment service whose first call for a large amount fails.
type bank struct {
	mu          sync.Mutex
	hasTimedOut bool
	charged     map[string]int
}

// chargePayment is keyed by the payment's ID, because a record may come more than once.
func (b *bank) chargePayment(p Payment) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.Cents > 10_000 && !b.hasTimedOut {
		b.hasTimedOut = true
		return errors.New("the fraud check timed out")
	}
	b.charged[p.ID] = p.Cents
	return nil
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "payments", 1)
	if err != nil {
		return err
	}
	payments := []Payment{{"coffee", 350}, {"laptop", 120_000}, {"typo", -5}}
	if err := demo.ProduceJSON(ctx, cluster, topic, payments...); err != nil {
		return err
	}

	b := &bank{charged: map[string]int{}}
	remaining := len(payments)
	c, err := factory.NewShare(factory.Config{Brokers: cluster.Brokers}).Container(
		share.Config{Group: cluster.UniqueName("payments"), Topics: []string{topic}},
		listener.Explicit[Payment](b.handlePayment),
		listener.SettledEvents(), listener.OnEvent(func(e listener.Event) {
			if e.Kind != listener.Settled {
				return
			}
			fmt.Fprintf(out, "%s, delivery %d: %v\n", e.Record.Value, e.Record.DeliveryCount, e.Outcome)
			if e.Outcome != ack.Release {
				if remaining--; remaining == 0 {
					e.Container.Stop()
				}
			}
		}))
	if err != nil {
		return err
	}
	if err := c.Run(ctx); err != nil {
		return err
	}
	fmt.Fprintln(out, "charged:", b.charged)
	return nil
}
