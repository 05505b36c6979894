package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/admin/replay"
)

func newReplayCommand(g *globalFlags) *cobra.Command {
	var filterText dlt.FilterText
	var config replay.Config
	var selectedRecords []string
	cmd := &cobra.Command{
		Use:   "replay TOPIC",
		Short: "Give dead letters back to the group that failed them",
		Long: `Give each dead letter in a topic back to the group in which it failed, through
that group's delay queue. The handler receives the record with its original
coordinates and fresh attempts. No other group receives it.

--to-topic writes the records to their original topic and partition instead, where
every group that reads the topic receives them again. Use it for a group that has
no delay queue: Spring, a batch job, or an earlier release of Hark. Without the
flag their records go to the topic only if no other group reads it.

A replay ends at the end offsets of its first start. If it is interrupted, the
same command resumes it. Dead letters that an earlier replay has written are
skipped, unless you add --again. A replay waits while another one of the same
topic runs.`,
		Example: `  hark dlt replay orders-dlt --dry-run
  hark dlt replay orders-dlt --group ledger --error timeout --since 2h
  hark dlt replay orders-dlt --record orders-dlt/0@7
  hark dlt replay orders-dlt --group spring-billing --to-topic`,
		Args: requireArguments("TOPIC"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			config.Topic, config.Name = args[0], filterText.String()
			config.Filter, err = parseFilterFlags(cmd, filterText)
			if err != nil {
				return err
			}
			if config.Selection, err = parseSelection(config.Topic, selectedRecords); err != nil {
				return fmt.Errorf("--record: %w", err)
			}
			if config.ReaderTimeout <= 0 {
				return fmt.Errorf("--wait must be positive, not %v", config.ReaderTimeout)
			}
			if err := config.Validate(); err != nil {
				return err
			}
			opts, err := g.loadClientOptions()
			if err != nil {
				return err
			}
			return runReplay(cmd.Context(), g.newPrinter(cmd), config, opts)
		},
	}
	addFilterFlags(cmd, &filterText)
	cmd.Flags().StringArrayVar(&selectedRecords, "record", nil, "only the dead letter at `topic/partition@offset`, as 'hark dlt list' shows it; may be repeated")
	cmd.Flags().BoolVar(&config.ToTopic, "to-topic", false, "write to the original topic, so that every group receives the records again")
	cmd.Flags().DurationVar(&config.ReaderTimeout, "wait", replay.DefaultReaderTimeout, "`time` to wait for a running group to read its delay queue")
	cmd.Flags().BoolVar(&config.DryRun, "dry-run", false, "report what would be replayed, and write nothing")
	cmd.Flags().BoolVar(&config.Again, "again", false, "also replay dead letters that were replayed before")
	cmd.Flags().StringVar(&config.Journal, "journal", replay.DefaultJournal, "compacted `topic` that stores the replay history; created if missing")
	return cmd
}

// parseSelection returns nil if there are no positions.
func parseSelection(topic string, positions []string) (selection dlt.Selection, _ error) {
	for _, text := range positions {
		position, err := admin.ParsePosition(text)
		if err != nil {
			return nil, err
		}
		if position.Topic != topic {
			return nil, fmt.Errorf("%v is not in %s: give the coordinates of the dead letter, not of its origin", position, topic)
		}
		if selection == nil {
			selection = dlt.Selection{}
		}
		selection[position.Partition] = append(selection[position.Partition], position.Offset)
	}
	return selection, nil
}

func runReplay(ctx context.Context, out printer, config replay.Config, opts []kgo.Opt) error {
	config.OnWait = func(host string) {
		out.printDiagnostic("Waiting for the replay of %s on host %q to finish, or for its lock to expire.", config.Topic, host)
	}
	config.OnResume = func() { out.printMessage("Resuming an unfinished replay, up to the end offsets of its first start.") }
	config.OnSkip = func(r *dlt.Record, reason string) { out.printDiagnostic("Not replaying %v: %s", r, reason) }
	config.OnWaitForReader = func(group string) {
		out.printDiagnostic("Waiting for a member of group %q to read its delay queue.", group)
	}
	config.OnDestination = func(d replay.Destination) {
		if d.Note != "" {
			out.printDiagnostic("%s", d.Note)
		}
		if d.Queue == "" {
			printReaders(out, d.Topic, d.Readers)
		}
	}
	throttleWarning, stopWarning := out.newThrottleWarning()
	defer stopWarning()

	report, err := replay.Run(ctx, config, append(opts, throttleWarning)...)
	if err != nil && len(report.Destinations) == 0 && report.Rejected == 0 && len(report.Refusals) == 0 {
		return err
	}
	printReplaySummary(out, report)
	switch {
	case errors.Is(err, replay.ErrSuperseded):
	case err != nil && !config.DryRun:
		err = fmt.Errorf("%w\nRun the same command to resume", err)
	case err == nil && len(report.Refusals) > 0:
		err = describeRefusals(report.Refusals)
	case report.Rejected > 0:
		err = fmt.Errorf("%s could not be written; the next replay tries again", formatCount(report.Rejected, "letter"))
	case err == nil && report.Incomplete > 0:
		err = fmt.Errorf("%s could not be replayed: see 'hark dlt list %s'", formatCount(report.Incomplete, "incomplete letter"), config.Topic)
	}
	return cmp.Or(err, out.printResult(report))
}

func describeRefusals(refusals []*replay.Refusal) error {
	var errs []error
	for _, r := range refusals {
		errs = append(errs, fmt.Errorf("cannot replay %s of %s: %s", formatCount(r.Count, "letter"), r.Topic, r.Reason))
	}
	return fmt.Errorf("%w\nThe next replay tries again. With --to-topic it writes them to their topic, where every group receives them again", errors.Join(errs...))
}

func printReaders(out printer, topic string, readers replay.Readers) {
	if readers.Err != nil {
		out.printDiagnostic("Cannot determine which groups read %s: %v", topic, readers.Err)
		return
	}
	for _, group := range readers.Uncertain {
		out.printDiagnostic("Cannot determine whether group %q reads %s: %s", group.Name, topic, group.Error)
	}
	var labels []string
	for _, group := range readers.Groups {
		labels = append(labels, fmt.Sprintf("%s (%s)", group.Name, group.Type))
	}
	if len(labels) == 0 {
		out.printMessage("No group that you may describe reads %s.", topic)
	} else {
		out.printMessage("These groups read %s and will see the records again: %s.", topic, strings.Join(labels, ", "))
	}
}

func printReplaySummary(out printer, report replay.Report) {
	verb := "Replayed"
	if report.DryRun {
		verb = "Would replay"
	}
	for _, d := range report.Destinations {
		if letters := formatCount(d.Replayed, "letter"); d.Queue == "" {
			out.printMessage("%s %s to %s.", verb, letters, d.Topic)
		} else {
			out.printMessage("%s %s of %s to group %q, through its delay queue.", verb, letters, d.Topic, d.Group)
		}
	}
	if len(report.Destinations)+len(report.Refusals) == 0 {
		out.printMessage("Nothing to replay.")
	}
	if report.ReplayedEarlier > 0 {
		out.printMessage("Left out %s replayed before; --again includes them.", formatCount(report.ReplayedEarlier, "letter"))
	}
	if report.Duplicates > 0 {
		out.printMessage("Left out %s with the same record as another.", formatCount(report.Duplicates, "letter"))
	}
	if report.Defective > 0 {
		out.printMessage("Left out %s that cannot be replayed.", formatCount(report.Defective, "letter"))
	}
}
