package admin

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka/scan"
)

// Tail reads a topic's committed records. It joins no group and commits nothing.
// It is for one goroutine, and for one call of ReadToEnd or Follow.
type Tail struct {
	client *kgo.Client
	topic  string
	ranges map[int32]scan.OffsetRange
}

// OpenTail connects with opts, and resolves from to an offset in each partition
// of topic. The caller must close the result.
func OpenTail(ctx context.Context, topic string, from scan.Position, opts ...kgo.Opt) (*Tail, error) {
	client, err := Connect(ctx, slices.Concat(opts, []kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(time.Second)})...)
	if err != nil {
		return nil, err
	}
	ranges, err := scan.ListOffsetRanges(ctx, client, topic, from)
	if err != nil {
		client.Close()
		return nil, err
	}
	return &Tail{client, topic, ranges}, nil
}

// ReadToEnd yields the records up to the end offsets at the time of [OpenTail].
// An error ends the sequence.
func (t *Tail) ReadToEnd(ctx context.Context) iter.Seq2[*kgo.Record, error] {
	return scan.ReadRecords(ctx, t.client, t.topic, t.ranges)
}

// Follow yields records as they arrive, until an error or the end of ctx.
func (t *Tail) Follow(ctx context.Context) iter.Seq2[*kgo.Record, error] {
	return scan.FollowRecords(ctx, t.client, t.topic, t.ranges)
}

// Close closes the client.
func (t *Tail) Close() { t.client.Close() }
