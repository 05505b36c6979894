package dashboard

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/admin/cache"
	"github.com/hark-go/hark/internal/admin/dltsummary"
	"github.com/hark-go/hark/internal/admin/replayjob"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
)

// deadLetterSuffix matches the default names of Hark and of Spring for Apache Kafka.
var deadLetterSuffix = regexp.MustCompile(`(-dlt|\.DLT)$`)

func (c *cluster) isDeadLetterTopic(name string) bool {
	return deadLetterSuffix.MatchString(name) || slices.Contains(c.config.DeadLetterTopics, name)
}

// DeadLetters reads and replays dead letters.
type DeadLetters struct {
	*replayjob.Runner

	cluster   *cluster
	delayed   *Delayed
	total     *cache.Cache[dltsummary.Query, *dltsummary.Summary] // the zero query, which filters must not evict or delay
	summaries *cache.Cache[dltsummary.Query, *dltsummary.Summary]
	records   *cache.Cache[record.Position, *dltsummary.DeadLetter]
	previews  *cache.Cache[string, ReplayPreview]
}

func newDeadLetters(c *cluster, delayed *Delayed) *DeadLetters {
	return &DeadLetters{
		Runner:    replayjob.NewRunner(c.scope, c.config.Journal, c.config.Options),
		cluster:   c,
		delayed:   delayed,
		total:     cache.New[dltsummary.Query, *dltsummary.Summary](c.scope, buildLiveOptions(1, time.Hour)),
		summaries: cache.New[dltsummary.Query, *dltsummary.Summary](c.scope, buildLiveOptions(24, 10*time.Minute)),
		records:   cache.New[record.Position, *dltsummary.DeadLetter](c.scope, buildQueryOptions(maxCachedRecords)),
		previews:  cache.New[string, ReplayPreview](c.scope, buildQueryOptions(16)),
	}
}

// ReadSummary summarizes the dead letters that match query, in its topic or else in all dead-letter topics.
func (d *DeadLetters) ReadSummary(ctx context.Context, query dltsummary.Query) cache.Result[*dltsummary.Summary] {
	summaries := d.summaries
	if query == (dltsummary.Query{}) {
		summaries = d.total
	}
	return getProgressive(ctx, d.cluster, summaries, query,
		func(ctx context.Context, conn *connection, previous *dltsummary.Summary, publish func(*dltsummary.Summary)) (*dltsummary.Summary, error) {
			topics, err := d.selectTopics(ctx, conn, query.Topic)
			if err != nil {
				return nil, err
			}
			return conn.deadLetterReader.UpdateSummary(ctx, query, topics, previous, publish)
		})
}

func (d *DeadLetters) selectTopics(ctx context.Context, conn *connection, name string) ([]kmsg.MetadataResponseTopic, error) {
	if name != "" {
		topic, err := scan.FetchTopicMetadata(ctx, conn.Kafka, name)
		return []kmsg.MetadataResponseTopic{topic}, err
	}
	topics, err := d.cluster.readTopics(ctx).Unwrap(ctx)
	return slices.DeleteFunc(slices.Clone(topics), func(t kmsg.MetadataResponseTopic) bool { return !d.cluster.isDeadLetterTopic(*t.Topic) }), err
}

// ReadDeadLetter returns the dead letter at position.
func (d *DeadLetters) ReadDeadLetter(ctx context.Context, position record.Position) cache.Result[*dltsummary.DeadLetter] {
	return getConnected(ctx, d.cluster, d.records, position, func(ctx context.Context, conn *connection) (*dltsummary.DeadLetter, error) {
		return conn.deadLetterReader.ReadDeadLetter(ctx, position)
	})
}

// ReplayPreview is what a replay would do.
type ReplayPreview struct {
	replayjob.Result
	TopicErrors []error // about topics that were left out

	// Request covers only what the preview has counted: it has end offsets, and no relative times.
	Request replayjob.Request
}

// PreviewReplay runs request without writing. Without a selection it covers the dead
// letters that match request.Filter now, in topic or else in all dead-letter topics.
func (d *DeadLetters) PreviewReplay(ctx context.Context, topic string, request replayjob.Request) cache.Result[ReplayPreview] {
	return d.previews.Get(ctx, fmt.Sprintf("%q %#v", topic, request), func(ctx context.Context, _ ReplayPreview, publish func(ReplayPreview)) (preview ReplayPreview, err error) {
		if len(request.Selection) == 0 {
			summary, err := d.waitForSummary(ctx, dltsummary.Query{FilterText: request.Filter, Topic: topic}, publish)
			if err != nil {
				return preview, err
			}
			request.End, preview.TopicErrors = listEndPositions(summary), summary.Errors
		}
		filter, err := request.Filter.Parse(time.Now())
		if err != nil {
			return preview, err
		}
		request.Filter.Since, request.Filter.Until = formatOptionalTime(filter.Since), formatOptionalTime(filter.Until)
		preview.Request = request
		preview.Result, err = d.Preview(ctx, request, func(partial replayjob.Result) { publish(ReplayPreview{Result: partial}) })
		return preview, err
	})
}

// waitForSummary returns the complete summary, and publishes the progress of its scan meanwhile.
func (d *DeadLetters) waitForSummary(ctx context.Context, query dltsummary.Query, publish func(ReplayPreview)) (*dltsummary.Summary, error) {
	const progressInterval = 250 * time.Millisecond
	for {
		pollCtx, cancel := context.WithTimeout(ctx, progressInterval)
		result := d.ReadSummary(pollCtx, query)
		cancel()
		if result.LoadingSince.IsZero() && (result.IsComplete() || result.Err != nil) || ctx.Err() != nil {
			return result.Unwrap(ctx)
		}
		if result.HasValue {
			publish(ReplayPreview{Result: replayjob.Result{Progress: result.Value.Progress}})
		}
	}
}

func formatOptionalTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

func listEndPositions(summary *dltsummary.Summary) (positions []record.Position) {
	for _, topic := range summary.ListMatchedTopics() {
		next := summary.Topics[topic].Next
		for _, partition := range slices.Sorted(maps.Keys(next)) {
			if next[partition] > 0 {
				positions = append(positions, record.Position{Topic: topic, Partition: partition, Offset: next[partition]})
			}
		}
	}
	return positions
}

// StartReplay is [replayjob.Runner.Start] that discards what the replay outdates.
func (d *DeadLetters) StartReplay(request replayjob.Request, onFinish func(replayjob.Job)) (id string, err error) {
	return d.Start(request, func(job replayjob.Job) {
		d.total.Clear()
		d.summaries.Clear()
		d.records.Clear()
		d.previews.Clear()
		d.delayed.expireEntries()
		onFinish(job)
	})
}
