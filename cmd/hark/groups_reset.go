package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/kafka/scan"
)

func newResetCommand(g *globalFlags) *cobra.Command {
	var positionText string
	var topics []string
	var apply bool
	cmd := &cobra.Command{
		Use:   "reset GROUP --to POSITION",
		Short: "Move a group's offsets",
		Long: `Move the offsets of a share group or a consumer group that has no members.
It shows the change, and applies it only with --yes. It rejects a time in the
future, and an offset past the end of a partition that has a backlog.

` + positionHelp,
		Example: `  hark groups reset ledger --to 7d
  hark groups reset ledger --to "2026-03-01 10:00+01:00"
  hark groups reset ledger --to 1500 --topic orders:0,3 --yes`,
		Args: requireArguments("GROUP"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if positionText == "" {
				return errors.New("say where to with --to, as in --to earliest")
			}
			position, err := scan.ParsePosition(positionText, time.Now())
			if err != nil {
				return fmt.Errorf("--to: %w", err)
			}
			partitions, err := parseTopicFlags(topics)
			if err != nil {
				return err
			}
			client, err := g.connectGroups(cmd.Context())
			if err != nil {
				return err
			}
			defer client.Close()
			reset, err := client.Reset(cmd.Context(), groups.ResetRequest{Group: args[0], Position: position, Partitions: partitions, Apply: apply})
			if err != nil {
				return err
			}
			out := g.newPrinter(cmd)
			if !reset.Time.IsZero() {
				out.printMessage("Position: the first record at or after %s (UTC).", recordjson.FormatTimestamp(reset.Time))
			}
			if err := out.printResult(reset, buildMovesTable(reset.Moves)); err != nil {
				return err
			}
			if apply {
				out.printMessage("Reset %s group %q.", reset.Type, reset.Group)
			} else {
				out.printMessage("Nothing has changed. Add --yes to apply this to %s group %q.", reset.Type, reset.Group)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&positionText, "to", "", "the `position` to move to")
	cmd.Flags().StringArrayVar(&topics, "topic", nil, "only this `topic`, or its partitions as in orders:0,3; may be repeated (default: the group's topics)")
	cmd.Flags().BoolVar(&apply, "yes", false, "apply the change")
	return cmd
}

// parseTopicFlags returns the partitions of each --topic, or nil for all of a topic.
func parseTopicFlags(flags []string) (map[string][]int32, error) {
	partitions := map[string][]int32{}
	for _, flag := range flags {
		topic, list, hasPartitions := strings.Cut(flag, ":")
		if _, repeated := partitions[topic]; repeated {
			return nil, fmt.Errorf("--topic names %q twice: list its partitions once, as in %s:0,3", topic, topic)
		}
		partitions[topic] = nil
		if !hasPartitions {
			continue
		}
		for item := range strings.SplitSeq(list, ",") {
			partition, err := strconv.ParseUint(item, 10, 31)
			if err != nil {
				return nil, fmt.Errorf("--topic %s: %q is not a partition's number", flag, item)
			}
			partitions[topic] = append(partitions[topic], int32(partition))
		}
	}
	return partitions, nil
}

func buildMovesTable(moves []groups.Move) table {
	rows := table{{"TOPIC", "PARTITION", "FROM", "TO", "EFFECT"}}
	for _, m := range moves {
		rows = append(rows, []string{m.Topic, fmt.Sprint(m.Partition), formatOptional(m.From, "-"), fmt.Sprint(m.To), formatEffect(m)})
	}
	return rows
}

func formatEffect(m groups.Move) string {
	if m.From == nil {
		return "starts there"
	}
	qualifier := ""
	if m.UpperBounds {
		qualifier = "up to "
	}
	var effects []string
	if m.Skipped > 0 {
		effects = append(effects, fmt.Sprintf("skips %s%d", qualifier, m.Skipped))
	}
	if m.Repeated > 0 {
		effects = append(effects, fmt.Sprintf("repeats %s%d", qualifier, m.Repeated))
	}
	return cmp.Or(strings.Join(effects, ", "), "none")
}
