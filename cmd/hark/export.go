package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/admin/export"
)

func newExportCommand(g *globalFlags) *cobra.Command {
	var config export.Config
	cmd := &cobra.Command{
		Use:   "export --topic T --job J --dir D",
		Short: "Write a topic to files, each record exactly once",
		Long: `Write a topic's committed records to partition-N.jsonl files, one record per line,
up to the end offsets at the job's first start.

After an interruption or a kill, the same command resumes it. The job's state
is in the directory, and nothing is written to Kafka. To start over, empty the directory.`,
		Example: "  hark export --topic orders --job january --dir orders-january",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if config.Topic == "" || config.Job == "" || config.Directory == "" {
				return errors.New("export needs --topic, --job and --dir")
			}
			cluster, err := g.loadClusterConfig()
			if err != nil {
				return err
			}
			out := g.newPrinter(cmd)
			progress := exportProgress{out: out.stderr}
			config.OnProgress = progress.updateBar
			result, err := export.Run(cmd.Context(), factory.NewConsumer(cluster).Job, config)
			progress.finishBar()
			records := formatCount(result.RecordCount, "record")
			switch {
			case errors.Is(err, context.Canceled):
				return errors.New("interrupted: run the same command to resume")
			case err != nil:
				return err
			case result.AlreadyFinished:
				out.printMessage("Job %q has finished already: %s in %s. To start over, empty the directory.", config.Job, records, config.Directory)
			default:
				out.printMessage("Exported %s of %s to %s.", records, config.Topic, config.Directory)
			}
			return out.printResult(result)
		},
	}
	cmd.Flags().StringVar(&config.Topic, "topic", "", "the `topic` to export")
	cmd.Flags().StringVar(&config.Job, "job", "", "the job's `name`, which ties it to the directory")
	cmd.Flags().StringVar(&config.Directory, "dir", "", "the `directory` to write to; it is created if it is missing")
	return cmd
}

// exportProgress draws a bar if out is a terminal. The job's OnProgress owns it
// while the job runs.
type exportProgress struct {
	out io.Writer
	bar *progressbar.ProgressBar
}

func (e *exportProgress) updateBar(p batch.Progress) {
	if e.bar == nil {
		if f, ok := e.out.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) || p.Done == p.Total {
			return
		}
		e.bar = progressbar.NewOptions64(p.Total, progressbar.OptionSetWriter(e.out), progressbar.OptionSetWidth(20),
			progressbar.OptionShowCount(), progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
			progressbar.OptionShowDescriptionAtLineEnd())
	}
	if p.Rate > 0 { // the bar's own estimate would include the records of earlier runs
		e.bar.Describe(fmt.Sprintf("%.0f/s, %v left", p.Rate, p.Left.Round(time.Second)))
	}
	_ = e.bar.Set64(p.Done) // a failed write to the terminal does not stop the export
}

func (e *exportProgress) finishBar() {
	if e.bar != nil {
		fmt.Fprintln(e.out)
	}
}
