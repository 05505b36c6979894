// Console mounts the web console in a service that has live traffic, failures, a stuck
// record and delayed jobs. It runs on an embedded broker until it is interrupted.
//
//	go run ./examples/console [-listen 127.0.0.1:8080]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/console"
	"github.com/hark-go/hark/factory"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "`host:port` of the console")
	flag.Parse()
	socket, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("The console is at http://%s/ops/kafka/. Ctrl-C stops it.\n", socket.Addr())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = run(ctx, socket)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, socket net.Listener) error {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, "orders", "images", "reminders"))
	if err != nil {
		return err
	}
	defer broker.Close()

	// The handlers fail on purpose, so the listeners log nothing. The console logs its changes.
	cluster := factory.Config{Brokers: broker.ListenAddrs(), ClientID: "shop", Logger: zap.NewNop()}
	registry := factory.NewRegistry(cluster)
	if err := addListeners(ctx, cluster, registry); err != nil {
		return err
	}

	handler, err := console.New(console.Config{
		Cluster:      factory.Config{Brokers: cluster.Brokers},
		Prefix:       "/ops/kafka",
		AllowChanges: true,
		Listeners:    registry.Containers,
	})
	if err != nil {
		return err
	}
	defer handler.Close()
	mux := http.NewServeMux()
	mux.Handle("/ops/kafka/", handler)
	mux.Handle("/{$}", http.RedirectHandler("/ops/kafka/", http.StatusFound))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return registry.Run(ctx) })
	tasks.Go(func() error { return sendTraffic(ctx, cluster) })
	tasks.Go(func() error {
		<-ctx.Done()
		return server.Close()
	})
	tasks.Go(func() error {
		if err := server.Serve(socket); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return tasks.Wait()
}
