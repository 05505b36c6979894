package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/hark-go/hark/internal/admin/dlt"
)

func newDLTCommand(g *globalFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlt",
		Short: "List and replay dead letters",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newListCommand(g), newReplayCommand(g))
	return cmd
}

func addFilterFlags(cmd *cobra.Command, text *dlt.FilterText) {
	cmd.Flags().StringVar(&text.Since, "since", "", "only dead letters written at or after this `time`: 2026-03-01, 2026-03-01T14:00:00Z, or an age such as 7d")
	cmd.Flags().StringVar(&text.Until, "until", "", "only dead letters written before this `time`")
	cmd.Flags().StringVar(&text.Group, "group", "", "only dead letters that failed in this `group`")
	cmd.Flags().StringVar(&text.Error, "error", "", "only dead letters whose error has this `text` in its type, cause or message, ignoring case")
	cmd.Flags().StringVar(&text.Text, "text", "", "only dead letters with this `text` in the key, the value, a header value or the error, ignoring case")
}

func parseFilterFlags(cmd *cobra.Command, text dlt.FilterText) (dlt.Filter, error) {
	if err := rejectEmptyFlags(cmd, "since", "until", "group", "error", "text"); err != nil {
		return dlt.Filter{}, err
	}
	filter, err := text.Parse(time.Now())
	return filter, nameFlags(err)
}
