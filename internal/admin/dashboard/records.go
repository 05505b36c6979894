package dashboard

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/browse"
	"github.com/hark-go/hark/internal/admin/cache"
	"github.com/hark-go/hark/internal/record"
)

// maxCachedRecords is low, since a record keeps its whole batch in memory.
const maxCachedRecords = 4

// Records reads topics and their records.
type Records struct {
	cluster *cluster
	pages   *cache.Cache[browse.Query, *browse.Page]
	records *cache.Cache[record.Position, *kgo.Record]
}

func newRecords(c *cluster) *Records {
	return &Records{
		cluster: c,
		pages:   cache.New[browse.Query, *browse.Page](c.scope, buildQueryOptions(32)),
		records: cache.New[record.Position, *kgo.Record](c.scope, buildQueryOptions(maxCachedRecords)),
	}
}

// Topic describes a topic.
type Topic struct {
	Name             string
	PartitionCount   int
	HoldsDeadLetters bool
}

// ListTopics returns the topics that the user may describe, sorted by name.
func (r *Records) ListTopics(ctx context.Context) cache.Result[[]Topic] {
	described := r.cluster.readTopics(ctx)
	result := cache.Result[[]Topic]{Status: described.Status}
	for _, topic := range described.Value {
		result.Value = append(result.Value, Topic{*topic.Topic, len(topic.Partitions), r.cluster.isDeadLetterTopic(*topic.Topic)})
	}
	return result
}

// ReadPage returns the records that query selects.
func (r *Records) ReadPage(ctx context.Context, query browse.Query) cache.Result[*browse.Page] {
	return getProgressive(ctx, r.cluster, r.pages, query, func(ctx context.Context, conn *connection, _ *browse.Page, publish func(*browse.Page)) (*browse.Page, error) {
		return browse.ReadPage(ctx, conn.Kafka, query, publish)
	})
}

// ReadRecord returns the record at position, which the caller must not change.
func (r *Records) ReadRecord(ctx context.Context, position record.Position) cache.Result[*kgo.Record] {
	return getConnected(ctx, r.cluster, r.records, position, func(ctx context.Context, conn *connection) (*kgo.Record, error) {
		return browse.ReadRecord(ctx, conn.Kafka, position)
	})
}
