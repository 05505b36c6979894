package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/terminal"
)

const previewBytes = 200

func newListCommand(g *globalFlags) *cobra.Command {
	var filterText dlt.FilterText
	var limit uint
	var full bool
	cmd := &cobra.Command{
		Use:   "list TOPIC",
		Short: "Show dead letters, with their origin and error",
		Long: `Show the dead letters in a topic, by partition and offset, with the origin and
the error of each. It reads the headers of Hark and of Spring for Apache Kafka,
reassembles split dead letters, and joins no group.`,
		Example: `  hark dlt list orders-dlt --since 2h
  hark dlt list orders-dlt --error timeout --full --limit 1`,
		Args: requireArguments("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			filter, err := parseFilterFlags(cmd, filterText)
			if err != nil {
				return err
			}
			opts, err := g.loadClientOptions()
			if err != nil {
				return err
			}
			client, err := admin.Connect(cmd.Context(), opts...)
			if err != nil {
				return err
			}
			defer client.Close()
			out, listedCount := g.newPrinter(cmd), 0
			for deadLetter, err := range dlt.List(cmd.Context(), client, args[0], filter) {
				if err != nil {
					return err
				}
				if out.isJSON {
					err = out.printResult(deadLetter.ToJSON())
				} else {
					err = printDeadLetter(out.stdout, deadLetter, full)
				}
				listedCount++
				if err != nil || uint(listedCount) == limit {
					return err
				}
			}
			out.printMessage("%s.", formatCount(listedCount, "dead letter"))
			return nil
		},
	}
	addFilterFlags(cmd, &filterText)
	cmd.Flags().UintVarP(&limit, "limit", "n", 0, "stop after this `number` of dead letters")
	cmd.Flags().BoolVar(&full, "full", false, "show complete values, the record's own headers and the stack trace")
	return cmd
}

func printDeadLetter(w io.Writer, r *dlt.Record, full bool) error {
	out := bufio.NewWriter(w)
	printField := func(name, text string) {
		if text != "" {
			fmt.Fprintf(out, "  %-7s %s\n", name, terminal.Escape(text))
		}
	}
	fmt.Fprintf(out, "%v  %s\n", r, recordjson.FormatTimestamp(r.Timestamp))
	if o := r.Origin; o.Topic != "" {
		printField("origin", fmt.Sprintf("%s/%d@%d", o.Topic, o.Partition, o.Offset))
		printField("group", o.Group)
		printField("error", strings.Trim(r.Failure.Type+": "+r.Failure.Message, ": "))
	}
	if r.Content.Key != nil {
		printField("key", formatPreview(r.Content.Key, full))
	}
	if r.Content.Value != nil || r.Defect == "" {
		printField("value", formatPreview(r.Content.Value, full))
	}
	if r.Defect != "" {
		printField("note", "cannot be replayed: "+r.Defect)
	} else if r.PartCount > 0 {
		printField("note", "put together from "+formatCount(r.PartCount, "part"))
	}
	if full {
		for _, h := range deadletter.StripHeaders(r.Content.Headers) {
			printField("header", h.Key+": "+formatBytes(h.Value))
		}
		printField("cause", r.Failure.Cause)
		name := "stack"
		for line := range strings.Lines(strings.TrimSpace(strings.TrimPrefix(r.Failure.Stack, r.Failure.Message))) {
			printField(name, strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
			name = ""
		}
	}
	fmt.Fprintln(out)
	return out.Flush()
}

// formatPreview truncates data to at most previewBytes, at a UTF-8 character boundary, unless full is set.
func formatPreview(data []byte, full bool) string {
	if full || len(data) <= previewBytes {
		return cmp.Or(formatBytes(data), "(empty)")
	}
	return fmt.Sprintf("%s... (%d bytes)", formatBytes(truncateBytes(data, previewBytes)), len(data))
}
