package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/terminal"
)

// table is a header row followed by data rows.
type table = [][]string

// printer writes a command's output, with control characters escaped.
type printer struct {
	stdout, stderr io.Writer
	isJSON         bool
}

func (g *globalFlags) newPrinter(cmd *cobra.Command) printer {
	return printer{cmd.OutOrStdout(), cmd.ErrOrStderr(), g.isJSON}
}

// printResult writes result as JSON with --json, and otherwise the tables that have data rows.
func (p printer) printResult(result any, tables ...table) error {
	if p.isJSON {
		return terminal.WriteJSON(p.stdout, result)
	}
	separator := ""
	for _, rows := range tables {
		if len(rows) > 1 {
			fmt.Fprint(p.stdout, separator)
			if err := terminal.WriteTable(p.stdout, rows); err != nil {
				return err
			}
			separator = "\n"
		}
	}
	return nil
}

// printMessage writes a line to standard output, and nothing with --json.
func (p printer) printMessage(format string, args ...any) {
	if !p.isJSON {
		fmt.Fprintln(p.stdout, terminal.Escape(fmt.Sprintf(format, args...)))
	}
}

// printDiagnostic writes a line to standard error.
func (p printer) printDiagnostic(format string, args ...any) {
	fmt.Fprintln(p.stderr, terminal.Escape(fmt.Sprintf(format, args...)))
}

// newThrottleWarning returns a client option that reports the first throttled
// response on standard error. The caller must call stopWarning.
func (p printer) newThrottleWarning() (option kgo.Opt, stopWarning func()) {
	var once sync.Once
	throttle := kafka.NewThrottleMonitor("", func(problem monitor.Problem) {
		once.Do(func() { p.printDiagnostic("Throttled: %v.", problem.Err) })
	})
	return kgo.WithHooks(throttle), throttle.Close
}

func printError(stderr io.Writer, err error) {
	text := strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted")
	fmt.Fprintln(stderr, "hark:", terminal.EscapeLines(text))
}
