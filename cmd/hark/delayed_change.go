package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/delayed"
)

func newRunNowCommand(g *globalFlags) *cobra.Command {
	return newChangeCommand(g, delayed.RunNow, &cobra.Command{
		Use:   "run-now GROUP",
		Short: "Make delayed records due now",
		Long: `Make delayed records due now. The group handles them at once if it runs, and
otherwise when it starts. A record that a member is running is left alone.

Without --record, it only counts the entries unless you add --yes.`,
		Example: `  hark delayed run-now reminders --record reminders/0@42
  hark delayed run-now reminders --reason retrying --yes`,
	})
}

func newCancelCommand(g *globalFlags) *cobra.Command {
	return newChangeCommand(g, delayed.Cancel, &cobra.Command{
		Use:   "cancel GROUP",
		Short: "Delete delayed records, so that the group never handles them",
		Long: `Delete delayed records, so that the group never handles them. They get no dead
letter; 'hark groups skip' writes one. A record that a member is running is left alone.

Without --record, it only counts the entries unless you add --yes.`,
		Example: `  hark delayed cancel reminders --record reminders/0@42
  hark delayed cancel reminders --topic reminders --due-from 30d --yes`,
	})
}

func newChangeCommand(g *globalFlags, action delayed.Action, cmd *cobra.Command) *cobra.Command {
	isConfirmed := cmd.Flags().BoolP("yes", "y", false, "change every entry that matches")
	setDelayedAction(g, cmd, func(ctx context.Context, group string, filter delayed.Filter, opts []kgo.Opt) error {
		out, isSingle := g.newPrinter(cmd), filter.IsSingleRecord()
		report, err := delayed.Change(ctx, delayed.Request{Group: group, Filter: filter, Action: action, Apply: *isConfirmed || isSingle}, opts...)
		switch {
		case err != nil && (!report.Applied || report.Changed == 0):
			return err
		case err != nil:
			err = fmt.Errorf("%w\nRun the same command to change the rest", err)
		case isSingle && report.MatchCount() == 0:
			return fmt.Errorf("the delay queue of group %q has no matching entry for %s", group, cmd.Flag("record").Value)
		case isSingle && report.Running > 0:
			return fmt.Errorf("a member is running %s: 'hark groups skip' interrupts it and dead-letters it", cmd.Flag("record").Value)
		case isSingle && report.Unreadable > 0:
			return fmt.Errorf("the entry at %s is unreadable, and can only be cancelled", cmd.Flag("record").Value)
		}
		printChangeSummary(out, report)
		return cmp.Or(err, out.printResult(report))
	})
	return cmd
}

func printChangeSummary(out printer, report delayed.Report) {
	changed := formatCount(report.Changed, "delayed record")
	switch {
	case report.Action == delayed.RunNow && report.Applied:
		out.printMessage("Made %s due now.", changed)
	case report.Action == delayed.RunNow:
		out.printMessage("Would make %s due now.", changed)
	case report.Applied:
		out.printMessage("Cancelled %s.", changed)
	default:
		out.printMessage("Would cancel %s, with no dead letter.", changed)
	}
	if report.CancelledDue > 0 {
		out.printMessage("That includes %s already due, which a running member may still handle.", formatCount(report.CancelledDue, "record"))
	}
	if report.Running > 0 {
		out.printMessage("Left out %s that a member is running.", formatCount(report.Running, "record"))
	}
	if report.AlreadyDue > 0 {
		out.printMessage("Left out %s already due.", formatCount(report.AlreadyDue, "record"))
	}
	if report.Unreadable > 0 {
		out.printMessage("Left out %s; 'hark delayed cancel --record' deletes one.", formatCount(report.Unreadable, "unreadable record"))
	}
	if !report.Applied {
		out.printMessage("Nothing has changed. Add --yes to apply this to group %q.", report.Group)
	}
}
