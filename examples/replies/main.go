// Replies calls a listener over Kafka, and gets its reply or its failure.
//
//	go run ./examples/replies [-brokers localhost:9092]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// Parcel is the request.
type Parcel struct {
	ID    string
	Grams int
}

// Quote is the reply.
type Quote struct{ Cents int }

func quotePrice(_ context.Context, r *listener.Record[Parcel]) (Quote, error) {
	if r.Value.Grams > 30_000 {
		return Quote{}, ack.Permanent(listener.ExposeError(errors.New("the limit is 30 kg")))
	}
	return Quote{Cents: 300 + r.Value.Grams/10}, nil
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	requests, err := cluster.CreateTopic(ctx, "parcels", 1)
	if err != nil {
		return err
	}
	config := factory.Config{Brokers: cluster.Brokers}

	// The responder. A requester's replies go to "<topic>-replies" by default.
	responder, err := factory.NewShare(config).Container(
		share.Config{Group: cluster.UniqueName("pricing"), Topics: []string{requests}},
		listener.Reply[Parcel, Quote]{Handle: quotePrice, AllowedTopics: []string{requests + "-replies"}})
	if err != nil {
		return err
	}
	quotes, err := factory.NewRequester[Parcel, Quote](config, listener.Output[Parcel]{Topic: requests})
	if err != nil {
		return err
	}
	defer quotes.Close()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return responder.Run(ctx) })
	group.Go(func() error {
		defer responder.Stop()
		return printQuotes(ctx, quotes, out)
	})
	return group.Wait()
}

func printQuotes(ctx context.Context, quotes *listener.Requester[Parcel, Quote], out io.Writer) error {
	for _, parcel := range []Parcel{{"p1", 1200}, {"p2", 45_000}} {
		quote, err := quotes.Call(ctx, parcel)
		if failure, ok := errors.AsType[*listener.CallError](err); ok {
			fmt.Fprintf(out, "%s has no quote: %s\n", parcel.ID, failure.Message)
			continue
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s costs %d cents\n", parcel.ID, quote.Cents)
	}
	return nil
}
