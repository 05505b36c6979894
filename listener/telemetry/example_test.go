package telemetry_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/telemetry"
	"github.com/hark-go/hark/share"
)

func ExampleInstrument() {
	broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "images"))
	defer broker.Close()
	cluster := factory.Config{Brokers: broker.ListenAddrs()}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	images, err := factory.NewSender(cluster, listener.Output[string]{Topic: "images"})
	if err != nil {
		log.Fatal(err)
	}
	defer images.Close()
	traceparent := []byte("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01")
	if err := images.Send(ctx, "cat.png", listener.WithHeader("traceparent", traceparent)); err != nil {
		log.Fatal(err)
	}

	spans := tracetest.NewInMemoryExporter()
	thumbs, err := factory.NewShare(cluster).Container(
		share.Config{Group: "thumbnails", Topics: []string{"images"}},
		listener.Func[string](func(context.Context, *listener.Record[string]) error {
			stop()
			return nil
		}),
		telemetry.Instrument(telemetry.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))}))
	if err != nil {
		log.Fatal(err)
	}
	if err := thumbs.Run(ctx); err != nil {
		log.Fatal(err)
	}
	for _, span := range spans.GetSpans() {
		fmt.Println(span.Name, "in trace", span.SpanContext.TraceID())
	}
	// Output: process images in trace 4bf92f3577b34da6a3ce929d0e0e4736
}
