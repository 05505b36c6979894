package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hark-go/hark/internal/admin/groups"
)

func newConfigCommand(g *globalFlags) *cobra.Command {
	var unset []string
	cmd := &cobra.Command{
		Use:   "config GROUP [NAME=VALUE...]",
		Short: "Show or set a share group's settings",
		Long: `Show or set a share group's settings, which the broker stores.
The group need not exist yet. Either all changes are made, or none.`,
		Example: `  hark groups config thumbnails
  hark groups config thumbnails share.record.lock.duration.ms=60000
  hark groups config thumbnails --unset share.delivery.count.limit`,
		Args: func(cmd *cobra.Command, args []string) error {
			return requireArguments("GROUP")(cmd, args[:min(len(args), 1)])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			var changes []groups.Setting
			for _, arg := range args[1:] {
				name, value, ok := strings.Cut(arg, "=")
				if !ok {
					return fmt.Errorf("%q is not NAME=VALUE", arg)
				}
				changes = append(changes, groups.Setting{Name: name, Value: value})
			}
			for _, name := range unset {
				changes = append(changes, groups.Setting{Name: name, Default: true})
			}
			client, err := g.connectGroups(cmd.Context())
			if err != nil {
				return err
			}
			defer client.Close()
			settings, err := client.Configure(cmd.Context(), args[0], changes)
			if err != nil {
				return err
			}
			return g.newPrinter(cmd).printResult(struct {
				Group    string           `json:"group"`
				Settings []groups.Setting `json:"settings"`
			}{args[0], settings}, buildSettingsTable(settings))
		},
	}
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "reset the setting with this `name` to the broker's default")
	return cmd
}

func buildSettingsTable(settings []groups.Setting) table {
	rows := table{{"SETTING", "VALUE", "SOURCE"}}
	for _, s := range settings {
		source := "group"
		if s.Default {
			source = "default"
		}
		rows = append(rows, []string{s.Name, s.Value, source})
	}
	return rows
}
