package main

import (
	"bufio"
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/terminal"
)

const positionHelp = `A position is earliest, latest, an offset, an age such as 90m or 7d, or a time
such as 2026-03-01 or 2026-03-01T14:00:00+01:00. The default zone is UTC. A number
that could be an offset or a time needs a prefix: offset:20260301, time:1767225600000.`

func newTailCommand(g *globalFlags) *cobra.Command {
	var from string
	var limit uint
	var exitAtEnd, showHeaders bool
	cmd := &cobra.Command{
		Use:   "tail TOPIC",
		Short: "Print a topic's records, without joining a group",
		Long: `Print a topic's committed records as they arrive. It joins no group and commits
nothing. Bytes that are not printable are escaped; --json keeps them exact.

` + positionHelp,
		Example: `  hark tail orders
  hark tail orders --from 10m --exit --json`,
		Args: requireArguments("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if exitAtEnd && !cmd.Flags().Changed("from") {
				from = "earliest"
			}
			position, err := scan.ParsePosition(from, time.Now())
			if err != nil {
				return fmt.Errorf("--from: %w", err)
			}
			opts, err := g.loadClientOptions()
			if err != nil {
				return err
			}
			ctx, topic, out := cmd.Context(), args[0], g.newPrinter(cmd)
			throttleWarning, stopWarning := out.newThrottleWarning()
			defer stopWarning()
			tail, err := admin.OpenTail(ctx, topic, position, append(opts, throttleWarning)...)
			if err != nil {
				return err
			}
			defer tail.Close()
			records := tail.ReadToEnd(ctx)
			if !exitAtEnd {
				records = tail.Follow(ctx)
				out.printDiagnostic("Following %s. Ctrl-C stops.", topic)
			}
			buffer, printedCount := bufio.NewWriter(out.stdout), uint(0)
			for r, err := range records {
				switch {
				case !exitAtEnd && ctx.Err() != nil:
					return nil
				case err != nil:
				case out.isJSON:
					err = terminal.WriteJSON(buffer, recordjson.NewRecord(r))
				default:
					_, err = fmt.Fprintln(buffer, formatRecordLine(r, showHeaders))
				}
				if err == nil && !exitAtEnd {
					err = buffer.Flush()
				}
				printedCount++
				if err != nil || printedCount == limit {
					return cmp.Or(err, buffer.Flush())
				}
			}
			return buffer.Flush()
		},
	}
	cmd.Flags().StringVar(&from, "from", "latest", "the `position` to start at; with --exit the default is earliest")
	cmd.Flags().BoolVarP(&exitAtEnd, "exit", "e", false, "stop at the end of the topic instead of waiting for more")
	cmd.Flags().UintVarP(&limit, "limit", "n", 0, "stop after this `number` of records")
	cmd.Flags().BoolVar(&showHeaders, "headers", false, "show headers too")
	return cmd
}

func formatRecordLine(r *kgo.Record, showHeaders bool) string {
	fields := []string{fmt.Sprintf("%s/%d@%d", r.Topic, r.Partition, r.Offset), recordjson.FormatTimestamp(r.Timestamp)}
	if r.Key != nil {
		fields = append(fields, "key="+formatBytes(r.Key))
	}
	for i := 0; showHeaders && i < len(r.Headers); i++ {
		fields = append(fields, "["+terminal.Escape(r.Headers[i].Key)+": "+formatBytes(r.Headers[i].Value)+"]")
	}
	return strings.Join(append(fields, formatBytes(r.Value)), "  ")
}
