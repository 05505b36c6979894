package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/produce"
)

// produceFlags are the flags of hark produce.
type produceFlags struct {
	format, key, keySeparator string
	headers                   []string
	partition                 int32
	keepTimestamps            bool
}

func newProduceCommand(g *globalFlags) *cobra.Command {
	var values produceFlags
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write records from standard input",
		Long: `Write records from standard input to a topic that exists, in order.

  --input lines  Each line of text is a value.
  --input json   Each line of text is an object with key, value and headers, as
                 'hark tail --json' and 'hark export' write them.
  --input raw    The bytes before each line feed are a value, unchanged.
  --input whole  All the input is one value, unchanged.

Text is UTF-8, or UTF-16 with a byte order mark. Its lines end with LF, CRLF or
CR, and blank ones are skipped.

If a record cannot be written, it stops, names the line and reports how many records
it wrote. Every line before that one is among them.`,
		Example: `  echo '{"id":7}' | hark produce orders --key 7
  hark produce orders --key-separator : < orders.txt
  hark produce images --input whole < photo.jpg
  cat january/*.jsonl | hark produce orders-copy --input json --keep-timestamps`,
		Args: requireArguments("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, topic := cmd.Context(), args[0]
			config, err := values.buildConfig(topic, cmd.Flags().Changed("key"))
			if err != nil {
				return err
			}
			opts, err := g.loadClientOptions()
			if err != nil {
				return err
			}
			producer, err := produce.Connect(ctx, config, opts...)
			if err != nil {
				return suggestProduceFlag(err)
			}
			defer producer.Close()
			writtenCount, err := producer.WriteFrom(ctx, cmd.InOrStdin())
			if err != nil {
				return fmt.Errorf("%w\nWrote %s to %s", suggestProduceFlag(err), formatCount(writtenCount, "record"), topic)
			}
			out := g.newPrinter(cmd)
			out.printMessage("Wrote %s to %s.", formatCount(writtenCount, "record"), topic)
			return out.printResult(struct {
				Topic   string `json:"topic"`
				Records int    `json:"records"`
			}{topic, writtenCount})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&values.format, "input", "lines", "`format` of the input: lines, json, raw or whole")
	flags.BoolVar(&values.keepTimestamps, "keep-timestamps", false, "with --input json, give each record the timestamp in its line")
	flags.StringVarP(&values.key, "key", "k", "", "the `key` of every record")
	flags.StringVar(&values.keySeparator, "key-separator", "", "each line is a key, this `text`, and a value")
	flags.StringArrayVarP(&values.headers, "header", "H", nil, "add the header `name=value` to every record; may be repeated")
	flags.Int32VarP(&values.partition, "partition", "p", -1, "the `partition` to write to; -1 chooses by key, as Kafka's Java producer does")
	cmd.MarkFlagsMutuallyExclusive("key", "key-separator")
	return cmd
}

// suggestProduceFlag adds to err the change of flags that avoids it, if there is one.
func suggestProduceFlag(err error) error {
	switch {
	case errors.Is(err, produce.ErrNoValue):
		return fmt.Errorf("%w; to write each line as it is, omit --input json", err)
	case errors.Is(err, produce.ErrInvalidText):
		return fmt.Errorf("%w: save the input as UTF-8, or use --input raw to write each line's bytes unchanged", err)
	case errors.Is(err, produce.ErrTimestamp):
		return fmt.Errorf("%w; or omit --keep-timestamps", err)
	}
	return err
}

// buildConfig validates the flags. hasKey distinguishes an empty --key from none.
func (f *produceFlags) buildConfig(topic string, hasKey bool) (config produce.Config, err error) {
	config = produce.Config{Topic: topic, Partition: f.partition, KeySeparator: f.keySeparator, KeepTimestamps: f.keepTimestamps}
	config.Format, err = produce.ParseFormat(f.format)
	if err != nil {
		return config, fmt.Errorf("--input %w", err)
	}
	if hasKey {
		config.Key = append([]byte{}, f.key...)
	}
	for i, header := range f.headers {
		name, value, ok := strings.Cut(header, "=")
		if !ok { // header is not quoted, since it may contain a credential
			return config, fmt.Errorf("--header number %d is not name=value", i+1)
		}
		config.Headers = append(config.Headers, kgo.RecordHeader{Key: name, Value: append([]byte{}, value...)})
	}
	switch {
	case config.Format == produce.FormatJSON && (hasKey || f.keySeparator != ""):
		return config, errors.New("--input json has its own keys: remove --key and --key-separator")
	case config.Format != produce.FormatJSON && f.keepTimestamps:
		return config, errors.New("--keep-timestamps needs --input json")
	case f.partition < -1:
		return config, fmt.Errorf("--partition %d is negative", f.partition)
	}
	return config, nil
}
