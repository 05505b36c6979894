package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hark-go/hark/internal/admin/cache"
	"github.com/hark-go/hark/internal/admin/dltsummary"
	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/admin/overview"
	"github.com/hark-go/hark/internal/admin/stuck"
	"github.com/hark-go/hark/internal/control"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

// samplerPollInterval is below RefreshInterval, so that the sampler misses no time slot.
const samplerPollInterval = time.Second

// Groups reads and changes groups. It samples them from the first read until
// [overview.HistoryLength] after the last.
type Groups struct {
	cluster     *cluster
	deadLetters *DeadLetters
	delayed     *Delayed

	snapshots *cache.Cache[struct{}, *overview.Snapshot]
	settings  *cache.Cache[string, []groups.Setting]
	unsettled *cache.Cache[string, []stuck.Record]
	reports   *cache.Cache[struct{}, map[string]*stuck.Record]
	resets    *cache.Cache[ResetQuery, *groups.Reset]

	mu         sync.Mutex // guards the fields below
	viewedAt   time.Time
	isSampling bool
}

func newGroups(c *cluster, deadLetters *DeadLetters, delayed *Delayed) *Groups {
	return &Groups{
		cluster: c, deadLetters: deadLetters, delayed: delayed,
		snapshots: cache.New[struct{}, *overview.Snapshot](c.scope, buildLiveOptions(1, time.Minute)),
		settings:  cache.New[string, []groups.Setting](c.scope, cache.Options{Interval: 30 * time.Second, Retention: time.Minute, MaxEntries: 64}),
		unsettled: cache.New[string, []stuck.Record](c.scope, buildLiveOptions(64, 15*time.Second)),
		reports:   cache.New[struct{}, map[string]*stuck.Record](c.scope, buildLiveOptions(1, 15*time.Second)),
		resets:    cache.New[ResetQuery, *groups.Reset](c.scope, buildQueryOptions(16)),
	}
}

func (g *Groups) readSnapshot(ctx context.Context) cache.Result[*overview.Snapshot] {
	return getProgressive(ctx, g.cluster, g.snapshots, struct{}{},
		func(ctx context.Context, conn *connection, previous *overview.Snapshot, _ func(*overview.Snapshot)) (*overview.Snapshot, error) {
			listed, err := conn.List(ctx)
			if err != nil {
				return nil, err
			}
			return previous.Advance(omitQueueGroups(listed), time.Now()), nil
		})
}

// omitQueueGroups drops the consumer groups through which the members of another group share its delay queue.
func omitQueueGroups(listed []groups.Group) []groups.Group {
	owners := map[string]string{}
	for _, group := range listed {
		owners[delay.GroupID(group.Name)] = group.Name
	}
	return slices.DeleteFunc(listed, func(group groups.Group) bool {
		owner, ok := owners[group.Name]
		return ok && !slices.ContainsFunc(group.Topics, func(topic string) bool { return !delay.IsQueueTopic(owner, topic) })
	})
}

// ReadSnapshot returns the groups with their histories.
func (g *Groups) ReadSnapshot(ctx context.Context) cache.Result[*overview.Snapshot] {
	g.mu.Lock()
	g.viewedAt = time.Now()
	if !g.isSampling {
		_, err := g.cluster.scope.Go(g.runSamplerLoop)
		g.isSampling = err == nil
	}
	g.mu.Unlock()
	return g.readSnapshot(ctx)
}

func (g *Groups) runSamplerLoop(ctx context.Context) {
	for isSampling := true; isSampling && retry.Sleep(ctx, samplerPollInterval); {
		g.readSnapshot(ctx)
		g.mu.Lock()
		g.isSampling = time.Since(g.viewedAt) < overview.HistoryLength
		isSampling = g.isSampling
		g.mu.Unlock()
	}
}

// Overview is every group with its health.
type Overview struct {
	Groups []overview.Assessment // the most urgent first
	overview.Totals

	// The sources of the groups' backlogs, which may be partial or missing.
	DeadLetters cache.Result[*dltsummary.Summary]
	Delayed     cache.Result[DelayedTotals]
}

// ReadOverview returns all groups. The status is that of their snapshot.
func (g *Groups) ReadOverview(ctx context.Context) cache.Result[Overview] {
	var all Overview
	var reads sync.WaitGroup
	reads.Go(func() { all.DeadLetters = g.deadLetters.ReadSummary(ctx, dltsummary.Query{}) })
	reads.Go(func() { all.Delayed = g.delayed.readTotals(ctx, g.readSnapshot) })
	var stuckRecords map[string]*stuck.Record
	reads.Go(func() { stuckRecords = g.readStuckRecords(ctx).Value })
	snapshot := g.ReadSnapshot(ctx)
	reads.Wait()
	if !snapshot.HasValue {
		return cache.Result[Overview]{Status: snapshot.Status}
	}
	for _, group := range snapshot.Value.Groups {
		backlog := all.Delayed.Value.ByGroup[group.Name]
		backlog.StuckRecord = stuckRecords[group.Name]
		if all.DeadLetters.HasValue {
			counts := all.DeadLetters.Value.Groups[group.Name]
			backlog.DeadLetterCount, backlog.LastDeadLetter = counts.PendingCount, counts.LastPending
		}
		all.Groups = append(all.Groups, overview.AssessGroup(group, backlog))
	}
	overview.SortByUrgency(all.Groups)
	all.Totals = overview.SumTotals(all.Groups)
	if all.DeadLetters.HasValue {
		all.DeadLetterCount = all.DeadLetters.Value.PendingCount // also those of groups that no longer exist
	}
	return cache.Result[Overview]{Value: all, Status: snapshot.Status}
}

// FindGroup returns the group called name. The error wraps [groups.ErrNoGroup].
func (o Overview) FindGroup(name string) (overview.Assessment, error) {
	for _, group := range o.Groups {
		if group.Name == name {
			return group, nil
		}
	}
	return overview.Assessment{}, fmt.Errorf("group %q %w", name, groups.ErrNoGroup)
}

// ReadSettings returns the settings of a share group.
func (g *Groups) ReadSettings(ctx context.Context, name string) cache.Result[[]groups.Setting] {
	return getConnected(ctx, g.cluster, g.settings, name, func(ctx context.Context, conn *connection) ([]groups.Setting, error) {
		return conn.Configure(ctx, name, nil)
	})
}

// readStuckRecords returns, by group, the oldest record that a member reports as stuck.
// It omits a group whose reports cannot be read, since ListUnsettled gives that error.
func (g *Groups) readStuckRecords(ctx context.Context) cache.Result[map[string]*stuck.Record] {
	return getConnected(ctx, g.cluster, g.reports, struct{}{}, func(ctx context.Context, conn *connection) (map[string]*stuck.Record, error) {
		snapshot, snapshotErr := g.readSnapshot(ctx).Unwrap(ctx)
		topics, err := g.cluster.readTopics(ctx).Unwrap(ctx)
		if err := cmp.Or(snapshotErr, err); err != nil {
			return nil, err
		}
		byGroup := map[string]*stuck.Record{}
		for _, group := range snapshot.Groups {
			if _, hasControlTopic := searchTopics(topics, control.NameTopic(group.Name)); !hasControlTopic || len(group.Members) == 0 {
				continue
			}
			// For a group without partitions and members, only the reports are read.
			records, _ := stuck.ListRecords(ctx, conn.Kafka, &groups.Group{Name: group.Name, Type: group.Type})
			if i := slices.IndexFunc(records, func(r stuck.Record) bool { return r.IsStuck }); i >= 0 {
				byGroup[group.Name] = &records[i]
			}
		}
		return byGroup, ctx.Err()
	})
}

// ListUnsettled returns the oldest unsettled records of group, the oldest first.
func (g *Groups) ListUnsettled(ctx context.Context, group *groups.Group) cache.Result[[]stuck.Record] {
	return getConnected(ctx, g.cluster, g.unsettled, group.Name, func(ctx context.Context, conn *connection) ([]stuck.Record, error) {
		return stuck.ListRecords(ctx, conn.Kafka, group)
	})
}

// SkipRecord has a member of group dead-letter the record at position, and waits for the result.
func (g *Groups) SkipRecord(ctx context.Context, group string, position record.Position) (stuck.SkipResult, error) {
	defer g.unsettled.Clear()
	defer g.reports.Clear()
	defer g.snapshots.Expire()
	return stuck.Skip(ctx, stuck.SkipRequest{Group: group, Record: position}, g.cluster.config.Options...)
}

// ResetQuery is a reset as the user entered it. Without Topic it covers all of the group's topics.
type ResetQuery struct{ Group, Position, Topic, Partitions string }

// Parse returns the request for q, which applies nothing.
func (q ResetQuery) Parse(now time.Time) (groups.ResetRequest, error) {
	request := groups.ResetRequest{Group: q.Group}
	var err error
	request.Position, err = scan.ParsePosition(q.Position, now)
	if err != nil {
		return request, fmt.Errorf("position: %w", err)
	}
	partitions, err := parsePartitions(q.Partitions)
	switch {
	case q.Topic != "":
		request.Partitions = map[string][]int32{q.Topic: partitions}
	case q.Partitions != "":
		err = errors.New("partitions: choose their topic")
	}
	return request, err
}

// parsePartitions reads numbers that are separated by commas or spaces. It returns nil if there are none.
func parsePartitions(text string) (partitions []int32, err error) {
	for item := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		partition, err := strconv.ParseUint(item, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("partitions: %q is not a partition's number", item)
		}
		partitions = append(partitions, int32(partition))
	}
	if text != "" && partitions == nil {
		return nil, fmt.Errorf("partitions: %q has no partition's number", text)
	}
	return partitions, nil
}

// PreviewReset returns the effect that query would have.
func (g *Groups) PreviewReset(ctx context.Context, query ResetQuery) cache.Result[*groups.Reset] {
	return getConnected(ctx, g.cluster, g.resets, query, func(ctx context.Context, conn *connection) (*groups.Reset, error) {
		request, err := query.Parse(time.Now())
		if err != nil {
			return nil, err
		}
		return conn.Reset(ctx, request)
	})
}

// ApplyReset stores the offsets that query selects.
func (g *Groups) ApplyReset(ctx context.Context, query ResetQuery) error {
	request, err := query.Parse(time.Now())
	if err != nil {
		return err
	}
	conn, err := g.cluster.connect(ctx)
	if err != nil {
		return err
	}
	defer g.snapshots.Expire()
	defer g.resets.Clear()
	request.Apply = true
	_, err = conn.Reset(ctx, request)
	return err
}
