package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hark-go/hark/internal/admin"
	"github.com/hark-go/hark/internal/admin/stuck"
)

func newSkipCommand(g *globalFlags) *cobra.Command {
	var request stuck.SkipRequest
	cmd := &cobra.Command{
		Use:   "skip GROUP TOPIC/PARTITION@OFFSET",
		Short: "Dead-letter a stuck record while its group runs",
		Long: `Dead-letter a stuck record while its group runs, and wait for the result.

The member that has the record cancels its handler, writes its dead letter and goes
on with the next. That works for a record that is running, retrying or in an outage,
and for one in the delay queue. 'hark groups describe' names the oldest unsettled
record, and 'hark dlt replay' gives a skipped one back to the group.`,
		Example: "  hark groups skip ledger orders/1@42",
		Args:    requireArguments("GROUP", "TOPIC/PARTITION@OFFSET"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			request.Group = args[0]
			if request.Record, err = admin.ParsePosition(args[1]); err != nil {
				return err
			}
			if request.Timeout <= 0 {
				return fmt.Errorf("--wait must be positive, not %v", request.Timeout)
			}
			opts, err := g.loadClientOptions()
			if err != nil {
				return err
			}
			result, err := stuck.Skip(cmd.Context(), request, opts...)
			if err != nil {
				return err
			}
			out := g.newPrinter(cmd)
			out.printMessage("%v", result)
			return out.printResult(result)
		},
	}
	cmd.Flags().DurationVar(&request.Timeout, "wait", stuck.DefaultTimeout, "`time` to wait for a member to respond")
	return cmd
}

func buildUnsettledTable(records []stuck.Record) table {
	rows := table{{"OLDEST UNSETTLED", "AGE", "ATTEMPTS", "STATE", "HOST"}}
	for _, r := range records {
		age, attempts, state, host := formatDuration(time.Duration(r.AgeMillis)*time.Millisecond), "unknown", "-", "-"
		if r.IsReported {
			host = r.Host
		} else {
			age += " since its timestamp"
		}
		if r.Attempts > 0 {
			attempts, state = fmt.Sprint(r.Attempts), string(r.State)
		}
		if r.IsStuck {
			state += ", stuck"
		}
		rows = append(rows, []string{r.String(), age, attempts, state, host})
	}
	return rows
}
