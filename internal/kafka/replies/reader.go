// Package replies follows the end of a reply topic without joining a group.
//
//	reader := replies.NewReader(log, options, source.ReplySpec{Topic: "quotes", RequestTopic: "parcels", Deliver: deliverReply})
//	defer reader.Close()
//	err := reader.Start(ctx)
package replies

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/topicadmin"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

const (
	// replyRetention is that of a topic that Start creates. No call waits as long.
	replyRetention = 24 * time.Hour

	// maxStartAttempts allows about 2 seconds for a new topic, or for a leader election.
	maxStartAttempts = 7
)

var errReaderClosed = fmt.Errorf("the requester is %w", record.ErrClosed)

// reader is a [source.ReplyReader].
type reader struct {
	log     *zap.Logger
	options []kgo.Opt
	spec    source.ReplySpec

	ctx       context.Context // canceled by Close
	cancel    context.CancelFunc
	startLock *semaphore.Weighted // held during Start, and briefly by Close
	follower  atomic.Pointer[follower]
	goroutine sync.WaitGroup
}

// NewReader returns a reader that connects with options in Start.
func NewReader(log *zap.Logger, options []kgo.Opt, spec source.ReplySpec) source.ReplyReader {
	r := &reader{log: log, options: options, spec: spec, startLock: semaphore.NewWeighted(1)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

func (r *reader) Start(ctx context.Context) error {
	if r.follower.Load() != nil && r.ctx.Err() == nil {
		return nil
	}
	if err := r.startLock.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("waiting to read topic %q: %w", r.spec.Topic, err)
	}
	defer r.startLock.Release(1)
	if r.follower.Load() == nil && r.ctx.Err() == nil {
		if err := r.startFollower(ctx); err != nil && r.ctx.Err() == nil {
			return err
		}
	}
	if r.ctx.Err() != nil {
		return errReaderClosed
	}
	return nil
}

func (r *reader) startFollower(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	client, err := kafka.NewClient(r.log, r.options...)
	if err != nil {
		return err
	}
	f := &follower{client: client, decompressor: kafka.Decompressor(client), spec: r.spec, log: r.log, positions: map[int32]*position{}}
	err = kafka.CheckConnectivity(ctx, client)
	if err == nil {
		policy := retry.Policy{MaxAttempts: maxStartAttempts, IsPermanent: func(err error) bool { return !kerr.IsRetriable(err) }}
		err = retry.Do(ctx, policy, func(ctx context.Context) error {
			if err := r.prepareTopics(ctx, client); err != nil {
				return err
			}
			return describeReadError(r.spec.Topic, f.seekToEnd(ctx))
		})
	}
	if err != nil {
		client.Close()
		return kafka.ClassifyError(err)
	}
	r.follower.Store(f)
	r.goroutine.Go(func() {
		defer client.Close()
		f.followTopic(r.ctx)
	})
	return nil
}

// prepareTopics checks the request topic first, so that a mistyped name creates nothing.
func (r *reader) prepareTopics(ctx context.Context, client *kgo.Client) error {
	if _, err := kafka.FetchTopics(ctx, client, r.spec.RequestTopic); err != nil || !r.spec.CreateIfMissing {
		return err
	}
	_, err := new(topicadmin.Ensurer).Ensure(ctx, client, source.TopicSpec{Name: r.spec.Topic, Source: r.spec.RequestTopic, Retention: replyRetention})
	return err
}

func describeReadError(topic string, err error) error {
	switch err = kafka.ClassifyError(err); {
	case err == nil:
		return nil
	case errors.Is(err, record.ErrAuthorization):
		return fmt.Errorf("reading replies from topic %q: %w (grant Read on the topic)", topic, err)
	}
	return fmt.Errorf("reading replies from topic %q: %w", topic, err)
}

func (r *reader) Err() error {
	if f := r.follower.Load(); f != nil {
		return f.getFailure()
	}
	return nil
}

func (r *reader) Close() {
	r.cancel()
	_ = r.startLock.Acquire(context.Background(), 1) // cannot fail
	defer r.startLock.Release(1)
	r.goroutine.Wait()
}
