package main

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/hark-go/hark/console"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/topicname"
)

func newDevCommand(g *globalFlags) *cobra.Command {
	var port, consolePort uint16
	var hasConsole bool
	var partitions int32
	var topics []string
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run an embedded broker on loopback",
		Long: `Run an embedded broker with share groups and consumer groups until interrupted.
It listens on 127.0.0.1 only, requires no authentication, and keeps its records in memory.`,
		Example: "  hark dev --topic orders --topic images --console",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(g.brokers) > 0 || g.configPath != "" {
				return fmt.Errorf("dev starts a broker and connects to none: use --port instead of --brokers and --config")
			}
			if partitions < 1 || partitions > 10_000 {
				return fmt.Errorf("--partitions must be from 1 to 10000, not %d", partitions)
			}
			for _, topic := range topics {
				if err := topicname.Validate(topic); err != nil {
					return err
				}
			}
			socket, err := net.Listen("tcp", formatLoopbackAddress(port))
			if err != nil {
				return fmt.Errorf("%w: choose another --port", err)
			}
			defer socket.Close()
			broker, err := kfake.NewCluster(
				kfake.NumBrokers(1),
				kfake.ListenFn(func(_, _ string) (net.Listener, error) { return socket, nil }),
				kfake.DefaultNumPartitions(int(partitions)),
				kfake.SeedTopics(partitions, topics...))
			if err != nil {
				return err
			}
			defer broker.Close()
			if !hasConsole && !cmd.Flags().Changed("console-port") {
				return runDevBroker(cmd.Context(), g.newPrinter(cmd), broker.ListenAddrs(), nil)
			}
			server, err := openConsole(consoleFlags{address: formatLoopbackAddress(consolePort)},
				console.Config{Cluster: factory.Config{Brokers: broker.ListenAddrs()}, AllowChanges: true}, g.newPrinter(cmd))
			if err != nil {
				return err
			}
			defer server.close()
			return runDevBroker(cmd.Context(), g.newPrinter(cmd), broker.ListenAddrs(), server)
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 9092, "`port` to listen on; 0 selects a free port")
	cmd.Flags().StringSliceVar(&topics, "topic", nil, "create a topic with this `name`; may be repeated")
	cmd.Flags().Int32Var(&partitions, "partitions", 3, "`number` of partitions of each new topic")
	cmd.Flags().BoolVar(&hasConsole, "console", false, "also serve the web console, with changes allowed")
	cmd.Flags().Uint16Var(&consolePort, "console-port", 8080, "`port` of the console, which this flag also enables; 0 selects a free port")
	return cmd
}

func formatLoopbackAddress(port uint16) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port)))
}

// runDevBroker prints the addresses, and runs server, which may be nil, until ctx ends.
func runDevBroker(ctx context.Context, out printer, brokers []string, server *consoleServer) error {
	addresses := struct {
		Brokers []string `json:"brokers"`
		Console string   `json:"console,omitempty"`
	}{Brokers: brokers}
	out.printMessage("Listening on %s. Ctrl-C stops the broker and drops its records.", strings.Join(brokers, ","))
	if server != nil {
		addresses.Console = server.url
		out.printMessage("The console is at %s.", server.url)
	}
	if err := out.printResult(addresses); err != nil {
		return err
	}
	if server != nil {
		return server.serve(ctx)
	}
	<-ctx.Done()
	return nil
}
