//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// databasePortOffset selects the first port after the cluster's.
const databasePortOffset = 12

// No constraint of effects could hide a duplicate.
var pipelineSchema = fmt.Sprintf(`
	CREATE TABLE key_ranges AS SELECT n * %d AS first_key FROM generate_series(1, %d) n;
	CREATE TABLE source_rows (id bigserial PRIMARY KEY, key int NOT NULL, amount int NOT NULL);
	CREATE TABLE effects (id bigint NOT NULL, key int NOT NULL, amount int NOT NULL);
	CREATE INDEX ON effects (id)`, keysPerRange, keyRangeCount)

// pipelineRun is a chaosRun whose groups are the pipelineStages. The main goroutine owns it.
type pipelineRun struct {
	*chaosRun
	pool                    *pgxpool.Pool // it bypasses the proxies
	inputTopic, outputTopic string

	firstPendingID  int64 // where waitForEffects begins
	longestRecovery time.Duration
}

// runPipeline starts a database and the stages, injects faults, and verifies the result.
func runPipeline(ctx context.Context, o options, c *cluster) (err error) {
	p := &pipelineRun{chaosRun: &chaosRun{options: o, cluster: c}, inputTopic: o.name + "-input", outputTopic: o.name + "-output"}
	p.waitAfterRound = p.waitForNewEffects
	if p.database, err = openPostgres(ctx, o.port+databasePortOffset, o.dir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.database.close()) }()
	if p.pool, err = openPool(ctx, formatDatabaseURL(p.database.formatAddress())); err != nil {
		return err
	}
	defer p.pool.Close()
	defer p.tearDown()
	if err := p.startStages(ctx); err != nil {
		return err
	}
	if err := p.waitForNewEffects(ctx); err != nil {
		return err
	}
	p.longestRecovery = 0
	injectErr := p.injectPipelineFaults(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.Join(injectErr, p.drainStages(ctx), p.verifyPipeline(ctx))
}

func (p *pipelineRun) startStages(ctx context.Context) error {
	if _, err := p.pool.Exec(ctx, pipelineSchema); err != nil {
		return err
	}
	for _, topic := range []string{p.inputTopic, p.outputTopic} {
		if _, err := p.createTopic(ctx, topic, partitionCount, nil); err != nil {
			return err
		}
	}
	databaseAddress := p.database.formatAddress()
	routes, err := p.startProxies(append(slices.Clone(p.workerAddresses), databaseAddress))
	if err != nil {
		return err
	}
	var databaseURLs [slotCount]string
	for slot := range slotCount {
		databaseURLs[slot] = formatDatabaseURL(routes[slot][databaseAddress])
		delete(routes[slot], databaseAddress) // the others are the brokers
	}
	for stage, config := range []workerConfig{
		sourceStage:    {OutputTopic: p.inputTopic, Rate: p.rate / slotCount},
		relayStage:     {},
		transformStage: {Topics: []string{p.inputTopic}, OutputTopic: p.outputTopic, HasDependency: true},
		sinkStage:      {Topics: []string{p.outputTopic}, HasDependency: true},
	} {
		c := &workerGroup{listenerType: &pipelineStages[stage], dir: p.dir}
		p.groups = append(p.groups, c)
		config.ListenerType, config.Group, config.UseSASL, config.DisabledMechanism = c.name, p.name+"-"+c.name, true, p.disabledMechanism
		for slot := range slotCount {
			config.Profile, config.Slot, config.Routes, config.DatabaseURL = p.profile, uint8(slot), routes[slot], databaseURLs[slot]
			c.configs[slot] = config
			if err := c.startWorker(slot); err != nil {
				return err
			}
		}
	}
	return nil
}

// waitUntilZero polls countPending, and restarts the workers of groups that have exited at startup. It
// fails once the count has not changed for the profile's stallTimeout.
func (p *pipelineRun) waitUntilZero(ctx context.Context, groups []*workerGroup, description string, countPending func(context.Context) (int64, error)) error {
	lastCount, changedAt := int64(-1), time.Now()
	for {
		for _, c := range groups {
			if err := c.restartExited(ctx); err != nil {
				return err
			}
		}
		var count int64
		if err := retryUntilSuccess(ctx, "counting "+description, func(ctx context.Context) (err error) {
			count, err = countPending(ctx)
			return err
		}); err != nil || count == 0 {
			return err
		}
		if count != lastCount {
			lastCount, changedAt = count, time.Now()
		} else if time.Since(changedAt) > p.profile.stallTimeout() {
			for _, c := range groups {
				c.dumpStacks()
			}
			return fmt.Errorf("the pipeline is stalled with %d %s; the workers' logs have their stacks", count, description)
		}
		if !sleepContext(ctx, 400*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// waitForNewEffects waits until a source has committed another row, and all rows up to that one have effects.
func (p *pipelineRun) waitForNewEffects(ctx context.Context) error {
	startedAt := time.Now()
	defer func() { p.longestRecovery = max(p.longestRecovery, time.Since(startedAt)) }()
	initialID, lastID := int64(math.MaxInt64), int64(0)
	if err := p.waitUntilZero(ctx, p.groups, "source transaction to wait for", func(ctx context.Context) (int64, error) {
		if err := p.pool.QueryRow(ctx, `SELECT coalesce(max(id), 0) FROM source_rows`).Scan(&lastID); err != nil || lastID > initialID {
			return 0, err
		}
		initialID = lastID
		return 1, nil
	}); err != nil {
		return err
	}
	return p.waitForEffects(ctx, p.groups, lastID)
}

// waitForEffects waits until the committed rows from firstPendingID to lastID have effects, and
// advances firstPendingID. It can therefore pass a row that commits late.
func (p *pipelineRun) waitForEffects(ctx context.Context, groups []*workerGroup, lastID int64) error {
	return p.waitUntilZero(ctx, groups, "rows that have no effect", func(ctx context.Context) (rowCount int64, err error) {
		err = p.pool.QueryRow(ctx, `SELECT count(*), coalesce(min(id), $2) FROM (
			SELECT id FROM source_rows WHERE id BETWEEN $1 AND $2 EXCEPT SELECT id FROM effects WHERE id BETWEEN $1 AND $2) pending`,
			p.firstPendingID, lastID).Scan(&rowCount, &p.firstPendingID)
		return rowCount, err
	})
}

// drainStages stops each stage once it has finished all of its input. That includes repeated
// messages, which could still cause a second effect after every row has its first.
func (p *pipelineRun) drainStages(ctx context.Context) (err error) {
	for stage, countPending := range []func(context.Context) (int64, error){
		sourceStage: nil, relayStage: p.countOutboxMessages, transformStage: p.measureTransformLag, sinkStage: p.measureSinkLag,
	} {
		c := p.groups[stage]
		if countPending != nil && err == nil {
			err = p.waitUntilZero(ctx, p.groups[stage:], "records for the "+c.name, countPending)
		}
		if stage == transformStage && err == nil { // its lag excludes snoozed records
			p.firstPendingID = 0
			err = p.waitForEffects(ctx, p.groups[stage:], math.MaxInt64)
		}
		if err == nil {
			err = c.waitUntilIdle(ctx)
		}
		err = errors.Join(err, c.stopWorkers(ctx))
	}
	return err
}

func (p *pipelineRun) countOutboxMessages(ctx context.Context) (int64, error) {
	return p.countRows(ctx, "hark_outbox")
}

// countRows retries, since a connection of the pool may predate a database fault.
func (p *pipelineRun) countRows(ctx context.Context, table string) (rowCount int64, err error) {
	err = retryUntilSuccess(ctx, "reading "+table, func(ctx context.Context) error {
		return p.pool.QueryRow(ctx, "SELECT count(*) FROM "+table).Scan(&rowCount)
	})
	return rowCount, err
}

func (p *pipelineRun) measureTransformLag(ctx context.Context) (lag int64, err error) {
	commits, commitErr := p.admin.FetchOffsets(ctx, p.groups[transformStage].groupID())
	ends, err := p.admin.ListEndOffsets(ctx, p.inputTopic)
	for partition, end := range ends[p.inputTopic] {
		lag += end.Offset - commits[p.inputTopic][partition].At
	}
	return lag, errors.Join(commitErr, commits.Error(), err, ends.Error())
}

// measureSinkLag uses the broker's lag, since the stored start offset trails the last acknowledgments.
func (p *pipelineRun) measureSinkLag(ctx context.Context) (lag int64, err error) {
	group := p.groups[sinkStage].groupID()
	described, err := p.admin.DescribeShareGroupOffsets(ctx, group)
	for partition := range int32(partitionCount) {
		offset, ok := described[group].Offsets[p.outputTopic][partition]
		if !ok || offset.Lag < 0 {
			return 0, errors.Join(err, fmt.Errorf("group %s has no lag for partition %d, which needs Kafka 4.2", group, partition))
		}
		lag += offset.Lag
	}
	return lag, err
}
