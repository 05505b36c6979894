package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/admin/delayed"
	"github.com/hark-go/hark/internal/admin/recordjson"
)

const keyPreviewBytes = 40

func newDelayedCommand(g *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delayed",
		Short: "List, run and cancel the records in a group's delay queue",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newDelayedListCommand(g), newRunNowCommand(g), newCancelCommand(g))
	return cmd
}

// setDelayedAction sets the RunE of cmd to action, and adds the flags of its filter.
func setDelayedAction(g *globalFlags, cmd *cobra.Command, action func(ctx context.Context, group string, filter delayed.Filter, opts []kgo.Opt) error) {
	var text delayed.FilterText
	flags := cmd.Flags()
	flags.StringVar(&text.Topic, "topic", "", "only the records of this `topic`")
	flags.StringVar(&text.Record, "record", "", "only the record at `topic/partition@offset`")
	flags.StringVar(&text.Reason, "reason", "", "only entries with this `reason`, such as snoozed, scheduled, retrying or replayed")
	flags.StringVar(&text.DueFrom, "due-from", "", "only entries due at or after this `time`: 2026-03-01, now, or a time from now such as 2h")
	flags.StringVar(&text.DueBefore, "due-before", "", "only entries due before this `time`")
	cmd.Args = requireArguments("GROUP")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := rejectEmptyFlags(cmd, "topic", "record", "reason", "due-from", "due-before"); err != nil {
			return err
		}
		filter, err := text.Parse(time.Now())
		if err != nil {
			return nameFlags(err)
		}
		opts, err := g.loadClientOptions()
		if err != nil {
			return err
		}
		return action(cmd.Context(), args[0], filter, opts)
	}
}

func newDelayedListCommand(g *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list GROUP",
		Short: "Show the entries that are due first, and count all by reason",
		Example: `  hark delayed list reminders
  hark delayed list reminders --reason scheduled --due-before 2h
  hark delayed list reminders --all --json`,
	}
	limit := cmd.Flags().Uint16P("limit", "n", 50, "show this `number` of entries")
	showsAll := cmd.Flags().Bool("all", false, "show every entry, unsorted")
	cmd.MarkFlagsMutuallyExclusive("limit", "all")
	setDelayedAction(g, cmd, func(ctx context.Context, group string, filter delayed.Filter, opts []kgo.Opt) error {
		client, err := admin.Connect(ctx, opts...)
		if err != nil {
			return err
		}
		defer client.Close()
		if *showsAll {
			return printAllEntries(ctx, g.newPrinter(cmd), client, group, filter)
		}
		return printListing(ctx, g.newPrinter(cmd), client, delayed.Query{Group: group, Filter: filter, Limit: int(*limit)})
	})
	return cmd
}

func printListing(ctx context.Context, out printer, client *kgo.Client, query delayed.Query) error {
	startTime := time.Now()
	listing, err := delayed.List(ctx, client, query)
	if err != nil {
		return err
	}
	if !listing.HasQueue {
		out.printDiagnostic("Group %q %v.", query.Group, delayed.ErrNoQueue)
		return nil
	}
	if err := printEntries(out, listing.Entries, startTime); err != nil {
		return err
	}
	var counts []string
	for _, reason := range delayed.ListReasons() {
		if count := listing.CountByReason[reason]; count > 0 {
			counts = append(counts, fmt.Sprint(count, " ", reason))
		}
	}
	if listing.UnreadableCount > 0 {
		counts = append(counts, fmt.Sprint(listing.UnreadableCount, " unreadable"))
	}
	totalCount := listing.Count + listing.UnreadableCount
	out.printMessage("%s.", strings.TrimSuffix(formatCount(totalCount, "delayed record")+": "+strings.Join(counts, ", "), ": "))
	if len(listing.Entries) < totalCount {
		out.printDiagnostic("Showing the %d of %d that are due first; --limit or --all shows more.", len(listing.Entries), totalCount)
	}
	return nil
}

func printAllEntries(ctx context.Context, out printer, client *kgo.Client, group string, filter delayed.Filter) error {
	const pageSize = 100 // rows of one table
	startTime, totalCount := time.Now(), 0
	var page []*delayed.Entry
	for entry, err := range delayed.Scan(ctx, client, group, filter) {
		if errors.Is(err, delayed.ErrNoQueue) {
			out.printDiagnostic("Group %q %v.", group, delayed.ErrNoQueue)
			return nil
		}
		if err == nil && len(page) == pageSize {
			err, page = printEntries(out, page, startTime), nil
		}
		if err != nil {
			return err
		}
		page = append(page, entry)
		totalCount++
	}
	if err := printEntries(out, page, startTime); err != nil {
		return err
	}
	out.printMessage("%s.", formatCount(totalCount, "delayed record"))
	return nil
}

func printEntries(out printer, entries []*delayed.Entry, now time.Time) error {
	rows := table{{"RECORD", "DUE", "IN", "REASON", "FAILURES", "KEY"}}
	for _, entry := range entries {
		if !out.isJSON {
			rows = append(rows, buildEntryRow(entry, now))
		} else if err := out.printResult(entry.ToJSON(now)); err != nil {
			return err
		}
	}
	if out.isJSON {
		return nil
	}
	return out.printResult(nil, rows)
}

func buildEntryRow(entry *delayed.Entry, now time.Time) []string {
	position := entry.Position().String()
	if entry.Err != nil {
		return []string{position, "-", "-", "unreadable", "-", entry.Err.Error()}
	}
	due, remaining := recordjson.FormatTimestamp(entry.Due), formatDuration(entry.Due.Sub(now))
	if entry.IsRunning(now) {
		due, remaining = "-", "running"
	} else if !entry.Due.After(now) {
		remaining = "due"
	}
	key := "(null)"
	if entry.Record.Key != nil {
		key = string(truncateBytes(entry.Record.Key, keyPreviewBytes))
	}
	if len(entry.Record.Key) > keyPreviewBytes {
		key += "..."
	}
	return []string{position, due, remaining, entry.Reason.String(), fmt.Sprint(entry.FailureCount()), key}
}
