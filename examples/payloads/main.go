// Payloads reads a topic that carries Avro, JSON and tombstones, with a handler
// for each. It starts an in-memory schema registry.
//
//	go run ./examples/payloads [-brokers localhost:9092]
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/registry"
)

// Product comes as Avro.
type Product struct {
	Name string `avro:"name"`
}

// Review comes as JSON.
type Review struct {
	Stars int `json:"stars"`
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	server := srfake.New()
	defer server.Close()
	schemas, err := registry.New(sr.URLs(server.URL()))
	if err != nil {
		return err
	}
	topic, err := produceRecords(ctx, cluster, schemas)
	if err != nil {
		return err
	}

	router := listener.Router{
		Routes: map[string]listener.Handler{
			"product": listener.Func[Product](func(_ context.Context, r *listener.Record[Product]) error {
				if r.Tombstone {
					fmt.Fprintf(out, "product %s is deleted\n", r.Key)
				} else {
					fmt.Fprintf(out, "product %s is a %s\n", r.Key, r.Value.Name)
				}
				return nil
			}),
			"review": listener.Func[Review](func(_ context.Context, r *listener.Record[Review]) error {
				fmt.Fprintln(out, "stars:", r.Value.Stars)
				return nil
			}),
		},
		Fallback: listener.Func[[]byte](func(_ context.Context, r *listener.Raw) error {
			fmt.Fprintf(out, "of no known type: %q\n", r.Value)
			return nil
		}),
	}
	c, err := factory.NewConsumer(factory.Config{Brokers: cluster.Brokers}).Container(
		consumer.Config{Group: cluster.UniqueName("catalog"), Topics: []string{topic}},
		router, listener.Decode(registry.Avro[Product](schemas)), demo.StopAfter(4))
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func produceRecords(ctx context.Context, cluster *demo.Cluster, schemas *registry.Client) (string, error) {
	topic, err := cluster.CreateTopic(ctx, "catalog", 1)
	if err != nil {
		return "", err
	}
	products, err := factory.NewSender(factory.Config{Brokers: cluster.Brokers}, listener.Output[Product]{
		Topic: topic, TypeID: "product",
		Encoder: registry.EncodeAvro[Product](schemas, registry.Writer{
			Schema:   `{"type": "record", "name": "Product", "fields": [{"name": "name", "type": "string"}]}`,
			Register: true,
		}),
	})
	if err != nil {
		return "", err
	}
	defer products.Close()
	if err := products.Send(ctx, Product{"kettle"}, listener.WithKey([]byte("p1"))); err != nil {
		return "", err
	}
	if err := products.Delete(ctx, []byte("p1")); err != nil {
		return "", err
	}
	return topic, cluster.Produce(ctx,
		&kgo.Record{Topic: topic, Value: []byte(`{"stars":4}`), Headers: []kgo.RecordHeader{{Key: listener.TypeHeader, Value: []byte("review")}}},
		&kgo.Record{Topic: topic, Value: []byte("hello")})
}
