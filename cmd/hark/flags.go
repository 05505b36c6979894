package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hark-go/hark/internal/admin"
)

// rejectEmptyFlags keeps an unset shell variable from removing a filter, which would widen a change.
func rejectEmptyFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty: give it a value, or omit it", name)
		}
	}
	return nil
}

// nameFlags writes the fields of an [admin.FieldError] as flags, and returns any other error unchanged.
func nameFlags(err error) error {
	if fieldErr, ok := errors.AsType[*admin.FieldError](err); ok {
		return errors.New(fieldErr.Describe("--"))
	}
	return err
}
