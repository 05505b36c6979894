// Prometheus serves a listener's metrics and health probes over HTTP, handles a
// few orders, and prints what a scrape then finds.
//
//	go run ./examples/prometheus                          # on an embedded broker
//	go run ./examples/prometheus -brokers localhost:9092  # on Kafka 4.1 or later
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/health"
	"github.com/hark-go/hark/listener/telemetry"
	"github.com/hark-go/hark/share"
)

// Order is the value of a record, as JSON.
type Order struct {
	Cents int `json:"cents"`
}

func billOrder(_ context.Context, r *listener.Record[Order]) error {
	if r.Value.Cents < 0 {
		return ack.Permanent(errors.New("negative amount"))
	}
	return nil
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "orders", 1)
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return err
	}
	billing, err := factory.NewShare(factory.Config{Brokers: cluster.Brokers}).Container(
		share.Config{Group: cluster.UniqueName("billing"), Topics: []string{topic}},
		listener.Func[Order](billOrder), listener.Name("billing"),
		telemetry.Instrument(telemetry.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter))}))
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /livez", health.Liveness(billing))
	mux.Handle("GET /readyz", health.Readiness(billing))
	socket, err := net.Listen("tcp", "127.0.0.1:0") // a service would choose its port
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := server.Serve(socket); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		defer server.Close() // the probes respond until the listener has drained
		return billing.Run(ctx)
	})
	group.Go(func() error {
		defer stop()
		return produceAndScrape(ctx, cluster, topic, billing, "http://"+socket.Addr().String(), out)
	})
	return group.Wait()
}

// produceAndScrape simulates the producer, Kubernetes and Prometheus.
func produceAndScrape(ctx context.Context, cluster *demo.Cluster, topic string, billing *listener.Container, address string, out io.Writer) error {
	orders := []Order{{1200}, {-1}, {450}, {99}}
	if err := demo.ProduceJSON(ctx, cluster, topic, orders...); err != nil {
		return err
	}
	for t := (listener.Totals{}); int(t.Accepted+t.Rejected) < len(orders); t = billing.Status().Totals {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	for _, path := range []string{"/readyz", "/metrics"} {
		response, err := http.Get(address + path)
		if err != nil {
			return err
		}
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "GET %s: %s\n", path, response.Status)
		for line := range strings.Lines(string(body)) {
			if !strings.HasPrefix(line, "#") && !strings.Contains(line, "_bucket{") {
				fmt.Fprint(out, line)
			}
		}
	}
	return nil
}
