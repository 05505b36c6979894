package main

import (
	"context"
	"errors"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

// Like Spring Batch's step, these write one chunk at a time and keep their
// checkpoints in Kafka.
var _ = addPeers(
	peer{name: "hark", kind: batchJob, run: runHarkChunks, countUnsettled: countUncheckpointed},
	peer{name: "hark iterator", kind: batchJob, run: runHarkIterator, countUnsettled: countUncheckpointed},
)

func newHarkJob(j job, onProgress func(batch.Progress)) (*batch.Job, error) {
	from := map[listener.TopicPartition]int64{}
	for p, offset := range j.From {
		from[listener.TopicPartition{Topic: j.Topic, Partition: int32(p)}] = offset
	}
	return factory.NewConsumer(newHarkConfig(j)).Job(batch.Config{Name: j.Group, Topics: []string{j.Topic}, Offsets: from, OnProgress: onProgress})
}

func runHarkChunks(ctx context.Context, j job, h *handler) error {
	b, err := newHarkJob(j, nil)
	if err != nil {
		return err
	}
	return batch.Run(ctx, b, func(_ context.Context, rs []*listener.Raw) error {
		for _, r := range rs {
			if err := h.handleRecord(r.Partition, r.Offset, r.Value); err != nil {
				return err
			}
		}
		return nil
	}, listener.Concurrency(j.Handlers), listener.BatchLimits(j.Chunk, 0, 0))
}

func runHarkIterator(ctx context.Context, j job, h *handler) error {
	b, err := newHarkJob(j, nil)
	if err != nil {
		return err
	}
	reader := batch.NewReader[[]byte](b, func(context.Context) error { return nil }, listener.BatchLimits(j.Chunk, 0, 0))
	read := 0
	for r, err := range reader.All(ctx) {
		if err == nil {
			err = h.handleRecord(r.Partition, r.Offset, r.Value)
		}
		if read++; err == nil && read%j.Chunk == 0 {
			err = reader.Checkpoint(context.WithoutCancel(ctx))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// countUncheckpointed restarts the job, and stops it at the first progress report, which reflects
// the stored checkpoints.
func countUncheckpointed(ctx context.Context, _ *cluster, j job) (int64, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	remaining := int64(-1)
	b, err := newHarkJob(j, func(p batch.Progress) {
		if stop(); remaining < 0 {
			remaining = j.recordCount() - p.Done
		}
	})
	if err == nil {
		err = batch.Run(ctx, b, func(context.Context, []*listener.Raw) error { return errors.New("the record has no checkpoint") })
	}
	if remaining < 0 {
		return 0, err
	}
	return remaining, nil
}
