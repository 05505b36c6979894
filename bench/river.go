package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// riverWorkers is River's MaxWorkers, which has no default. It also bounds the jobs of one fetch.
const riverWorkers = 2000

var _ = addPeers(
	newRiverPeer("river", shareGroup, river.Config{}),
	newRiverPeer("river", consumerGroup, river.Config{}),
	newRiverPeer("river tuned", shareGroup, riverTunedConfig),
	newRiverPeer("river tuned", consumerGroup, riverTunedConfig),
)

var riverTunedConfig = river.Config{FetchCooldown: 2 * ms, FetchPollInterval: 20 * ms}

func newRiverPeer(name string, k workloadType, cfg river.Config) peer {
	return peer{
		name: name, kind: k, tasks: []task{taskSchedule}, needsPostgres: true,
		run:            func(ctx context.Context, j job, h *handler) error { return runRiver(ctx, j, h, cfg) },
		countUnsettled: func(context.Context, *cluster, job) (int64, error) { return 0, nil }, // runRiver counts them
	}
}

type riverArgs invoice

func (riverArgs) Kind() string { return "invoice" }

// runRiver works in a schema of its own, which it drops. It returns an error unless every job is stored as completed.
func runRiver(ctx context.Context, j job, h *handler, cfg river.Config) (err error) {
	pool, err := pgxpool.New(ctx, j.Postgres)
	if err != nil {
		return err
	}
	defer pool.Close()
	cfg.Schema = strings.ReplaceAll(j.Group, "-", "_")
	schema := pgx.Identifier{cfg.Schema}.Sanitize()
	if _, err := pool.Exec(ctx, "CREATE SCHEMA "+schema); err != nil {
		return err
	}
	defer func() {
		_, dropErr := pool.Exec(context.Background(), "DROP SCHEMA "+schema+" CASCADE")
		err = errors.Join(err, dropErr)
	}()
	cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Schema: cfg.Schema, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}

	s := newSchedule(h)
	cfg.Queues, cfg.Workers = map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: riverWorkers}}, river.NewWorkers()
	river.AddWorker(cfg.Workers, river.WorkFunc(func(_ context.Context, riverJob *river.Job[riverArgs]) error {
		s.handleJob((*invoice)(&riverJob.Args))
		return nil
	}))
	client, err := river.NewClient(riverpgxv5.New(pool), &cfg)
	if err != nil {
		return err
	}
	if err := insertRiverJobs(ctx, client, j, s); err != nil {
		return err
	}
	// Autovacuum would have analyzed a table that is in use.
	_, err = pool.Exec(ctx, "ANALYZE "+schema+".river_job")
	if err := errors.Join(err, s.checkEnqueueTime()); err != nil {
		return err
	}
	if err := client.Start(context.Background()); err != nil {
		return err
	}
	<-ctx.Done()
	if err := client.Stop(context.Background()); err != nil {
		return err
	}
	var completedCount int64
	err = pool.QueryRow(context.Background(), "SELECT count(*) FROM "+schema+".river_job WHERE state = 'completed'").Scan(&completedCount)
	if err == nil && completedCount != j.Records {
		err = fmt.Errorf("%d of %d jobs are stored as completed", completedCount, j.Records)
	}
	return err
}

func insertRiverJobs(ctx context.Context, client *river.Client[pgx.Tx], j job, s schedule) error {
	const batchSize = 5000
	generateInvoice := j.TopicSpec.newInvoiceGenerator()
	for from := int64(0); from < j.Records; from += batchSize {
		var batch []river.InsertManyParams
		for offset := from; offset < min(from+batchSize, j.Records); offset++ {
			batch = append(batch, river.InsertManyParams{Args: riverArgs(generateInvoice(offset)), InsertOpts: &river.InsertOpts{ScheduledAt: s.computeDueTime(offset)}})
		}
		if _, err := client.InsertManyFast(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}
