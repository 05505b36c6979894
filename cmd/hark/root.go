package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/clientprops"
	"github.com/hark-go/hark/internal/mskiam"
)

const defaultBroker = "localhost:9092"

// globalFlags are the flags that every command has. They are set before it runs.
type globalFlags struct {
	brokers    []string
	configPath string
	isJSON     bool
}

func newRootCommand() *cobra.Command {
	g := new(globalFlags)
	root := &cobra.Command{
		Use:   "hark",
		Short: "Inspect and administer Kafka groups, dead letters and topics",
		Long: `Inspect and administer Kafka groups, dead letters and topics.

Connection settings come from --config, or else from the environment, as in
KAFKA_BOOTSTRAP_SERVERS and KAFKA_PROPERTIES_FILE. --brokers overrides both.
With sasl.mechanism=AWS_MSK_IAM, credentials come from the standard AWS sources.`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	flags.StringSliceVarP(&g.brokers, "brokers", "b", nil, "`host:port` of one or more brokers, comma-separated (default "+defaultBroker+")")
	flags.StringVar(&g.configPath, "config", "", "client.properties, Spring or dotenv `file` with addresses, TLS and SASL")
	flags.BoolVar(&g.isJSON, "json", false, "print JSON, one object per line")
	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		// An unset shell variable must not send a command to another cluster.
		if flags.Changed("brokers") && len(g.brokers) == 0 || flags.Changed("config") && g.configPath == "" {
			return errors.New("--brokers or --config is empty: give it a value, or omit it")
		}
		return nil
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		newGroupsCommand(g),
		newDLTCommand(g),
		newDelayedCommand(g),
		newProduceCommand(g),
		newTailCommand(g),
		newExportCommand(g),
		newConsoleCommand(g),
		newDevCommand(g),
	)
	return root
}

// loadClusterConfig returns the connection settings that the flags and the environment give.
func (g *globalFlags) loadClusterConfig() (cluster factory.Config, err error) {
	if g.configPath != "" {
		cluster, err = factory.ConfigFromFile(g.configPath)
	} else {
		cluster, err = factory.ConfigFromEnv("KAFKA")
	}
	if iam, ok := errors.AsType[*clientprops.IAMError](err); ok {
		var mechanism sasl.Mechanism
		mechanism, err = mskiam.NewMechanism(iam.Options)
		cluster.SASL, cluster.Options = factory.SASL{}, append(cluster.Options, kgo.SASL(mechanism))
	}
	if err != nil {
		return factory.Config{}, err
	}
	if len(g.brokers) > 0 {
		cluster.Brokers = g.brokers
	}
	if len(cluster.Brokers) > 0 {
		return cluster, nil
	}
	// A file describes a particular cluster, which the default address need not be.
	if path := cmp.Or(g.configPath, os.Getenv("KAFKA_PROPERTIES_FILE")); path != "" {
		return factory.Config{}, fmt.Errorf("%s lists no broker: set bootstrap.servers in it, or give --brokers", path)
	}
	cluster.Brokers = []string{defaultBroker}
	return cluster, nil
}

// loadClientOptions returns the result of loadClusterConfig as franz-go options.
func (g *globalFlags) loadClientOptions() ([]kgo.Opt, error) {
	cluster, err := g.loadClusterConfig()
	if err != nil {
		return nil, err
	}
	return cluster.ClientOptions()
}

// requireArguments accepts exactly one non-empty argument for each of names.
func requireArguments(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != len(names) || slices.Contains(args, "") {
			return fmt.Errorf("expected %s, got %q\nSee '%s --help'", strings.Join(names, " "), args, cmd.CommandPath())
		}
		return nil
	}
}
