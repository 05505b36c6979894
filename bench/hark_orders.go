package main

import (
	"context"
	"sync"
	"time"

	gojson "github.com/goccy/go-json"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/hark-go/hark/bench/orderpb"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/codec/protobuf"
	"github.com/hark-go/hark/listener/codec/registry"
	"github.com/hark-go/hark/listener/telemetry"
)

var _ = addPeers(
	peer{name: "hark", kind: shareGroup, tasks: orderTasks, run: runHarkOrders},
	peer{name: "hark", kind: consumerGroup, tasks: orderTasks, run: runHarkOrders},
	peer{name: "hark, zero-copy", kind: consumerGroup, tasks: orderTasks, run: runHarkZeroCopy, supports: func(w workload) bool {
		return w.TopicSpec.Format == formatJSON && !w.Telemetry && !w.Transactional
	}},
	newTelemetryPeer("hark, metrics", harkTelemetry{}),
	newTelemetryPeer("hark, metrics, unsampled traces", harkTelemetry{traces: true}),
)

func runHarkOrders(ctx context.Context, j job, h *handler) error {
	return runHarkOrderContainer(ctx, j, h, listener.Options())
}

// runHarkZeroCopy decodes as the bare loop does, into strings that refer to the fetch.
func runHarkZeroCopy(ctx context.Context, j job, h *handler) error {
	return runHarkOrderContainer(ctx, j, h, listener.Decode(func(_ context.Context, _ *listener.Raw, data []byte) (o salesOrder, err error) {
		err = gojson.UnmarshalOf(data, &o, gojson.DecodeNoCopyString())
		return o, err
	}))
}

func runHarkOrderContainer(ctx context.Context, j job, h *handler, option listener.Option) error {
	switch j.TopicSpec.Format {
	case formatProtobuf:
		orderHandler := newHarkOrderHandler(j, h, protobuf.Encode[*orderpb.Invoice],
			func(o **orderpb.Order) digest { return digestProtobufOrder(*o) },
			func(o **orderpb.Order, sequence int64) *orderpb.Invoice { return buildProtobufInvoice(*o, sequence) })
		return harkPeer{}.runContainer(ctx, j, orderHandler, option, listener.Decode(protobuf.Decode[*orderpb.Order]))
	case formatAvro:
		server := srfake.New()
		defer server.Close()
		server.SeedSchema(j.Topic+"-value", 1, orderSchemaID, sr.Schema{Schema: orderSchemaText})
		server.SeedSchema("invoices", 1, invoiceSchemaID, sr.Schema{Schema: invoiceSchemaText})
		schemas, err := registry.New(sr.URLs(server.URL()))
		if err != nil {
			return err
		}
		orderHandler := newHarkOrderHandler(j, h, registry.EncodeAvro[invoice](schemas, registry.Writer{Subject: "invoices"}), digestOrder, buildInvoice)
		return harkPeer{}.runContainer(ctx, j, orderHandler, option, listener.Decode(registry.Avro[salesOrder](schemas)))
	}
	return harkPeer{}.runContainer(ctx, j, newHarkOrderHandler(j, h, nil, digestOrder, buildInvoice), option)
}

// newHarkOrderHandler returns the handler of j.Task. A nil encoder is Hark's default.
func newHarkOrderHandler[In, Out any](j job, h *handler, encoder listener.Encoder[Out], computeDigest func(*In) digest, buildOutput func(*In, int64) Out) listener.Handler {
	if j.Task == taskDecode {
		return listener.Func[In](func(_ context.Context, r *listener.Record[In]) error {
			h.addDigest(r.Partition, r.Offset, computeDigest(&r.Value))
			return nil
		})
	}
	return listener.Reply[In, Out]{
		To: listener.Output[Out]{Topic: j.Output, Encoder: encoder},
		Handle: func(_ context.Context, r *listener.Record[In]) (Out, error) {
			h.addDigest(r.Partition, r.Offset, computeDigest(&r.Value))
			return buildOutput(&r.Value, encodePosition(r.Partition, r.Offset)), nil
		},
	}
}

// harkTelemetry is Hark under OpenTelemetry's SDK, which collects metrics once a second.
type harkTelemetry struct {
	traces bool // tracing is on, with a ratio that samples next to no record
}

func newTelemetryPeer(name string, t harkTelemetry) peer {
	return peer{name: name, kind: consumerGroup, tasks: orderTasks, run: t.run, supports: func(w workload) bool { return w.Telemetry }}
}

func (t harkTelemetry) run(ctx context.Context, j job, h *handler) error {
	cfg := telemetry.Config{TracerProvider: noop.NewTracerProvider()}
	if t.traces {
		cfg.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(1e-9))))
	}
	reader := sdkmetric.NewManualReader()
	cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	ctx, cancel := context.WithCancel(ctx)
	var collector sync.WaitGroup
	defer collector.Wait()
	defer cancel()
	collector.Go(func() {
		for sleepContext(ctx, time.Second) == nil {
			if err := reader.Collect(context.Background(), new(metricdata.ResourceMetrics)); err != nil {
				h.reportError(err)
			}
		}
	})
	return runHarkOrderContainer(ctx, j, h, telemetry.Instrument(cfg))
}
