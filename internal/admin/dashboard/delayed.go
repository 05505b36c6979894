package dashboard

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/admin/cache"
	"github.com/hark-go/hark/internal/admin/delayed"
	"github.com/hark-go/hark/internal/admin/overview"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/record"
)

const (
	maxListedEntries = 200 // the earliest ones
	keyPrefixBytes   = 256 // of a listed entry; more than browse.FormatPreview shows

	// The totals count a queue again after recountDelayPerEntry for each of its entries: 100 s for a million.
	recountDelayPerEntry = 100 * time.Microsecond
)

// Delayed reads and changes the entries of delay queues.
type Delayed struct {
	cluster  *cluster
	totals   *cache.Cache[struct{}, DelayedTotals]
	listings *cache.Cache[DelayedQuery, *delayed.Listing]
}

func newDelayed(c *cluster) *Delayed {
	listingOptions := buildLiveOptions(16, time.Minute)
	listingOptions.MaxPause = 30 * time.Second // each load scans a whole queue
	return &Delayed{
		cluster:  c,
		totals:   cache.New[struct{}, DelayedTotals](c.scope, buildLiveOptions(1, 5*time.Minute)),
		listings: cache.New[DelayedQuery, *delayed.Listing](c.scope, listingOptions),
	}
}

// DelayedTotals has the pending entries of each group that has a delay queue.
type DelayedTotals struct {
	ByGroup map[string]overview.Backlog
	Err     error // about the first group whose queue could not be read

	recountAt map[string]time.Time // by group
}

func (d *Delayed) readTotals(ctx context.Context, readSnapshot func(context.Context) cache.Result[*overview.Snapshot]) cache.Result[DelayedTotals] {
	return getProgressive(ctx, d.cluster, d.totals, struct{}{}, func(ctx context.Context, conn *connection, previous DelayedTotals, publish func(DelayedTotals)) (DelayedTotals, error) {
		totals := DelayedTotals{ByGroup: map[string]overview.Backlog{}, recountAt: map[string]time.Time{}}
		snapshot, snapshotErr := readSnapshot(ctx).Unwrap(ctx)
		topics, err := d.cluster.readTopics(ctx).Unwrap(ctx)
		if err := cmp.Or(snapshotErr, err); err != nil {
			return totals, err
		}
		for _, group := range snapshot.Groups {
			if !hasQueue(group.Name, topics) {
				continue
			}
			if recountAt := previous.recountAt[group.Name]; time.Now().Before(recountAt) {
				totals.ByGroup[group.Name], totals.recountAt[group.Name] = previous.ByGroup[group.Name], recountAt
				continue
			}
			listing, err := delayed.List(ctx, conn.Kafka, delayed.Query{Group: group.Name, Limit: 1, KeyPrefixBytes: keyPrefixBytes})
			if ctx.Err() != nil || errors.Is(err, record.ErrUnreachable) {
				return totals, cmp.Or(ctx.Err(), err)
			}
			if err != nil {
				totals.Err = cmp.Or(totals.Err, err)
				continue
			}
			backlog := overview.Backlog{DelayedCount: int64(listing.Count)}
			if len(listing.Entries) > 0 {
				backlog.EarliestDue = listing.Entries[0].Due
			}
			backlog.CountedAt = time.Now()
			totals.ByGroup[group.Name], totals.recountAt[group.Name] = backlog, backlog.CountedAt.Add(time.Duration(listing.Count)*recountDelayPerEntry)
			publish(DelayedTotals{maps.Clone(totals.ByGroup), totals.Err, maps.Clone(totals.recountAt)})
		}
		return totals, nil
	})
}

// hasQueue reports whether topics, which are sorted by name, include a queue topic of group.
func hasQueue(group string, topics []kmsg.MetadataResponseTopic) bool {
	prefix := delay.TopicPrefix(group)
	i, _ := searchTopics(topics, prefix)
	for ; i < len(topics) && strings.HasPrefix(*topics[i].Topic, prefix); i++ {
		if delay.IsQueueTopic(group, *topics[i].Topic) {
			return true
		}
	}
	return false
}

// DelayedQuery selects entries of one group, as the user entered it.
type DelayedQuery struct {
	Group string
	delayed.FilterText
}

// ListEntries returns the earliest entries that match query, without values and headers. A partial listing has only a count.
func (d *Delayed) ListEntries(ctx context.Context, query DelayedQuery) cache.Result[*delayed.Listing] {
	return getProgressive(ctx, d.cluster, d.listings, query, func(ctx context.Context, conn *connection, _ *delayed.Listing, publish func(*delayed.Listing)) (*delayed.Listing, error) {
		filter, err := query.Parse(time.Now())
		if err != nil {
			return nil, err
		}
		return delayed.List(ctx, conn.Kafka, delayed.Query{Group: query.Group, Filter: filter, Limit: maxListedEntries, KeyPrefixBytes: keyPrefixBytes,
			OnProgress: func(entryCount int) { publish(&delayed.Listing{Count: entryCount}) }})
	})
}

// ChangeEntry applies action to the entry of group for the record at position.
func (d *Delayed) ChangeEntry(ctx context.Context, group string, position record.Position, action delayed.Action) (delayed.Report, error) {
	defer d.expireEntries()
	return delayed.Change(ctx, delayed.Request{Group: group, Filter: delayed.SelectRecord(position), Action: action, Apply: true}, d.cluster.config.Options...)
}

func (d *Delayed) expireEntries() {
	d.totals.Expire()
	d.listings.Clear()
}
