// Package export writes a topic to JSON Lines files, each record exactly once. It
// is a batch job whose store is the output directory. docs/batch-jobs.md gives the formats.
//
//	config := export.Config{Topic: "orders", Job: "january", Directory: "orders-january"}
//	result, err := export.Run(ctx, factory.NewConsumer(cluster).Job, config)
package export

import (
	"context"
	"errors"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/listener"
)

const (
	concurrency     = 4
	maxChunkRecords = 20_000
)

// Config describes an export. Only OnProgress is optional.
type Config struct {
	Topic      string
	Job        string // the name that ties the export to Directory
	Directory  string // created if it is missing
	OnProgress func(batch.Progress)
}

// Result is the outcome of a finished export.
type Result struct {
	RecordCount     int  `json:"records"` // includes earlier runs
	AlreadyFinished bool `json:"already_finished"`
}

// Run starts or resumes an export, as a job that newJob creates.
func Run(ctx context.Context, newJob func(batch.Config) (*batch.Job, error), config Config) (Result, error) {
	directory := &outputDirectory{path: config.Directory}
	store := &store{directory: directory}
	job, err := newJob(batch.Config{
		Name: config.Job, Topics: []string{config.Topic}, Store: store, OnProgress: config.OnProgress,
		Assign: func(listener.TopicPartition) bool { return true },
	})
	if err != nil {
		return Result{}, err
	}
	store.state, err = directory.openForJob(config.Job)
	if err != nil {
		return Result{}, directory.wrapError(err)
	}
	defer directory.close()

	err = batch.Run(ctx, job, store.writeChunk, listener.Concurrency(concurrency), listener.BatchLimits(maxChunkRecords, 0, 0))
	if err != nil && !errors.Is(err, batch.ErrFinished) {
		return Result{}, err
	}
	return Result{RecordCount: store.countRecords(), AlreadyFinished: err != nil}, nil
}
