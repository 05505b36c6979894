package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/admin/stuck"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/terminal"
)

func newGroupsCommand(g *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "groups",
		Short: "List share groups and consumer groups, with state, members and lag",
		Long: `List share groups and consumer groups, with state, members and lag.

Lag excludes records that are finished ahead of the group's offset.
It is unknown where the group has no offset yet, and for share groups on
Kafka 4.1. A total such as 12+ excludes partitions whose lag is unknown.`,
		Args: cobra.NoArgs,
	}
	setWatchableAction(g, cmd, func(ctx context.Context, client *groups.Client, out printer, _ []string) error {
		all, err := client.List(ctx)
		if err != nil {
			return err
		}
		var errs []error
		rows := [][]string{{"GROUP", "KIND", "STATE", "MEMBERS", "LAG", "TOPICS"}}
		for _, group := range all {
			rows = append(rows, []string{group.Name, group.Type, group.State, formatMemberCount(group), formatTotalLag(group), strings.Join(group.Topics, ",")})
			errs = append(errs, group.Err())
			if out.isJSON {
				errs = append(errs, out.printResult(group))
			}
		}
		if !out.isJSON {
			errs = append(errs, terminal.WriteTable(out.stdout, rows))
		}
		return errors.Join(errs...)
	})
	cmd.AddCommand(newDescribeCommand(g), newConfigCommand(g), newResetCommand(g), newSkipCommand(g))
	return cmd
}

func newDescribeCommand(g *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "describe GROUP",
		Short:   "Show a group's partitions, oldest unsettled record, members and share settings",
		Example: "  hark groups describe thumbnails --watch",
		Args:    requireArguments("GROUP"),
	}
	setWatchableAction(g, cmd, func(ctx context.Context, client *groups.Client, out printer, args []string) error {
		group, err := client.Describe(ctx, args[0])
		if group == nil {
			return err
		}
		unsettled, unsettledErr := stuck.ListRecords(ctx, client.Kafka, group)
		if unsettledErr != nil && ctx.Err() == nil {
			out.printDiagnostic("Cannot determine the oldest unsettled record: %v", unsettledErr)
		}
		described := describedGroup{group, append([]stuck.Record{}, unsettled...)}
		return errors.Join(out.printResult(described, buildGroupTables(described)...), err)
	})
	return cmd
}

// describedGroup is the result of hark groups describe.
type describedGroup struct {
	*groups.Group
	Unsettled []stuck.Record `json:"unsettled"`
}

// setWatchableAction sets the RunE of cmd to action, and adds the flags that repeat it.
func setWatchableAction(g *globalFlags, cmd *cobra.Command, action func(context.Context, *groups.Client, printer, []string) error) {
	watch := cmd.Flags().BoolP("watch", "w", false, "repeat the output until interrupted")
	intervalText := cmd.Flags().String("interval", "2s", "`time` between updates with --watch")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		interval, err := scan.ParseDuration(*intervalText)
		if err != nil {
			return fmt.Errorf("--interval: %w", err)
		}
		if interval < 100*time.Millisecond {
			return fmt.Errorf("--interval must be at least 100ms, not %v", interval)
		}
		ctx, out := cmd.Context(), g.newPrinter(cmd)
		client, err := g.connectGroups(ctx)
		if err != nil {
			return err
		}
		defer client.Close()
		for isFirst := true; ; isFirst = false {
			if *watch && !out.isJSON {
				fmt.Fprintf(out.stdout, "--- %s\n", recordjson.FormatTimestamp(time.Now()))
			}
			err := action(ctx, client, out, args)
			if !*watch || isFirst && errors.Is(err, groups.ErrNoGroup) {
				return err
			}
			if err != nil && ctx.Err() == nil { // a watch continues through an outage
				printError(out.stderr, err)
			}
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(interval):
			}
		}
	}
}

// connectGroups returns a client that the caller must close.
func (g *globalFlags) connectGroups(ctx context.Context) (*groups.Client, error) {
	opts, err := g.loadClientOptions()
	if err != nil {
		return nil, err
	}
	return groups.Connect(ctx, opts...)
}

func buildGroupTables(g describedGroup) []table {
	partitions := table{{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBERS"}}
	if g.Type == groups.Share {
		partitions[0][2] = "START"
	}
	members, memberCounts := table{{"MEMBER", "CLIENT", "HOST", "PARTITIONS"}}, map[string]map[int32]int{}
	for _, m := range g.Members {
		var assigned []string
		for _, topic := range slices.Sorted(maps.Keys(m.Assignment)) {
			if memberCounts[topic] == nil {
				memberCounts[topic] = map[int32]int{}
			}
			for _, partition := range m.Assignment[topic] {
				memberCounts[topic][partition]++
			}
			assigned = append(assigned, topic+":"+formatPartitionRanges(m.Assignment[topic]))
		}
		members = append(members, []string{m.ID, m.ClientID, strings.TrimPrefix(m.Host, "/"), strings.Join(assigned, " ")})
	}
	for _, p := range g.Partitions {
		partitions = append(partitions, []string{
			p.Topic, fmt.Sprint(p.Partition), formatOptional(p.Offset, "-"), formatOptional(p.End, "unknown"), formatOptional(p.Lag, "unknown"),
			fmt.Sprint(memberCounts[p.Topic][p.Partition]),
		})
	}
	summary := table{{"GROUP", "KIND", "STATE", "MEMBERS", "LAG"}, {g.Name, g.Type, g.State, formatMemberCount(*g.Group), formatTotalLag(*g.Group)}}
	return []table{summary, partitions, buildUnsettledTable(g.Unsettled), members, buildSettingsTable(g.Settings)}
}

// formatPartitionRanges formats ascending partitions as in 0-3,7.
func formatPartitionRanges(partitions []int32) string {
	var runs []string
	for i := 0; i < len(partitions); i++ {
		run, first := fmt.Sprint(partitions[i]), i
		for i+1 < len(partitions) && partitions[i+1] == partitions[i]+1 {
			i++
		}
		if i > first {
			run += fmt.Sprint("-", partitions[i])
		}
		runs = append(runs, run)
	}
	return strings.Join(runs, ",")
}

func formatMemberCount(g groups.Group) string {
	if g.Members == nil {
		return "unknown"
	}
	return strconv.Itoa(len(g.Members))
}

func formatTotalLag(g groups.Group) string {
	if g.Lag != nil && g.LagPartial {
		return fmt.Sprint(*g.Lag, "+")
	}
	return formatOptional(g.Lag, "unknown")
}
