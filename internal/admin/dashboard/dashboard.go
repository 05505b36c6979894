// Package dashboard is the state behind the web console: one connection to a cluster, and
// a cache for each kind of read, so that many viewers load the brokers like one.
//
// A method that returns a [cache.Result] returns by the deadline of its ctx, with the
// partial or earlier value that there is then.
//
//	board := dashboard.New(dashboard.Config{Options: opts, Journal: replay.DefaultJournal})
//	defer board.Close()
//	result := board.Groups.ReadOverview(ctx)
package dashboard

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/admin/cache"
	"github.com/hark-go/hark/internal/admin/dltsummary"
	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/kafka"
)

// RefreshInterval is the shortest time between two reads of the same thing.
const RefreshInterval = 3 * time.Second

// buildLiveOptions returns the options for what a page updates while it is open.
func buildLiveOptions(maxEntries int, retention time.Duration) cache.Options {
	return cache.Options{Interval: RefreshInterval, Retention: retention, MaxEntries: maxEntries, MaxPause: 10 * time.Second}
}

// buildQueryOptions returns the options for what a page reads once.
func buildQueryOptions(maxEntries int) cache.Options {
	return cache.Options{Interval: RefreshInterval, Retention: 15 * time.Second, MaxEntries: maxEntries, MaxPause: time.Minute}
}

// Config describes a dashboard.
type Config struct {
	Options          []kgo.Opt
	Journal          string   // the replay journal
	DeadLetterTopics []string // beside those that have a usual suffix
}

// Dashboard reads and changes one cluster. It and its parts are safe for concurrent use.
type Dashboard struct {
	Groups      *Groups
	DeadLetters *DeadLetters
	Delayed     *Delayed
	Records     *Records

	cluster *cluster
}

// New does no I/O and starts no goroutine. The caller must close the result.
func New(config Config) *Dashboard {
	c := &cluster{config: config, scope: cache.NewScope()}
	c.connections = cache.New[struct{}, *connection](c.scope, buildLiveOptions(1, time.Minute))
	c.topics = cache.New[struct{}, []kmsg.MetadataResponseTopic](c.scope, buildLiveOptions(1, time.Minute))
	d := &Dashboard{Delayed: newDelayed(c), Records: newRecords(c), cluster: c}
	d.DeadLetters = newDeadLetters(c, d.Delayed)
	d.Groups = newGroups(c, d.DeadLetters, d.Delayed)
	return d
}

// Close interrupts reads and replays, waits for them, and closes the connection.
func (d *Dashboard) Close() {
	d.cluster.scope.Close()
	if established := d.cluster.established.Load(); established != nil {
		established.Close()
	}
}

// cluster is what the parts of a dashboard share.
type cluster struct {
	config      Config
	scope       *cache.Scope
	connections *cache.Cache[struct{}, *connection] // shares an attempt to connect, and its error
	established atomic.Pointer[connection]
	topics      *cache.Cache[struct{}, []kmsg.MetadataResponseTopic]
}

type connection struct {
	*groups.Client
	deadLetterReader *dltsummary.Reader
}

// connect returns the connection, which the first call establishes.
func (c *cluster) connect(ctx context.Context) (*connection, error) {
	if established := c.established.Load(); established != nil {
		return established, nil
	}
	return c.connections.Get(ctx, struct{}{}, func(ctx context.Context, _ *connection, _ func(*connection)) (*connection, error) {
		client, err := groups.Connect(ctx, c.config.Options...)
		if err != nil {
			return nil, err
		}
		if !c.established.CompareAndSwap(nil, &connection{client, dltsummary.NewReader(client.Kafka, c.config.Journal)}) {
			client.Close()
		}
		return c.established.Load(), nil
	}).Unwrap(ctx)
}

// readTopics returns the topics that the user may describe, sorted by name.
func (c *cluster) readTopics(ctx context.Context) cache.Result[[]kmsg.MetadataResponseTopic] {
	return getConnected(ctx, c, c.topics, struct{}{}, func(ctx context.Context, conn *connection) ([]kmsg.MetadataResponseTopic, error) {
		metadata, err := kafka.FetchAllMetadata(ctx, conn.Kafka)
		if err != nil {
			return nil, fmt.Errorf("listing topics: %w", kafka.ClassifyError(err))
		}
		topics := slices.DeleteFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.ErrorCode != 0 })
		slices.SortFunc(topics, func(a, b kmsg.MetadataResponseTopic) int { return strings.Compare(*a.Topic, *b.Topic) })
		return topics, nil
	})
}

// searchTopics is a binary search in the result of readTopics.
func searchTopics(topics []kmsg.MetadataResponseTopic, name string) (index int, isFound bool) {
	return slices.BinarySearchFunc(topics, name, func(t kmsg.MetadataResponseTopic, name string) int { return strings.Compare(*t.Topic, name) })
}

// getProgressive is [cache.Cache.Get] for a loader that needs the connection.
func getProgressive[K comparable, V any](ctx context.Context, c *cluster, values *cache.Cache[K, V], key K,
	load func(ctx context.Context, conn *connection, previous V, publish func(V)) (V, error),
) cache.Result[V] {
	return values.Get(ctx, key, func(ctx context.Context, previous V, publish func(V)) (V, error) {
		conn, err := c.connect(ctx)
		if err != nil {
			return previous, err
		}
		return load(ctx, conn, previous, publish)
	})
}

// getConnected is getProgressive for a loader that has no partial results.
func getConnected[K comparable, V any](ctx context.Context, c *cluster, values *cache.Cache[K, V], key K, load func(context.Context, *connection) (V, error)) cache.Result[V] {
	return getProgressive(ctx, c, values, key, func(ctx context.Context, conn *connection, _ V, _ func(V)) (V, error) { return load(ctx, conn) })
}
