package consumer

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/commitmeta"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// openTimeout keeps a failed start under 15 seconds.
const openTimeout = 14 * time.Second

// settings is a validated Config, with the values derived from it and from the
// client options. It is immutable.
type settings struct {
	Config
	pattern      *regexp.Regexp // nil without Config.Pattern
	rack         string
	clientID     string
	decompressor kgo.Decompressor
	bounds       *engine.Bounds // nil when reading indefinitely

	// subscriptionTag is the metadata of commits that have no unfinished offsets.
	// It is empty unless Config.Start needs a startPlan.
	subscriptionTag string
}

// commitsOffsets reports whether offsets are read from and written to the group.
func (s *settings) commitsOffsets() bool {
	return s.Group != "" && (s.bounds == nil || !s.bounds.NoCommits)
}

// wrapError prefixes err with the group ID.
func (s *settings) wrapError(err error) error {
	if s.Group == "" {
		return fmt.Errorf("consumer: %w", err)
	}
	return fmt.Errorf("consumer group %q: %w", s.Group, err)
}

// publishingSource is a source that can write to its own cluster.
type publishingSource interface {
	source.Source

	// Publisher returns a new publisher on the source's engine.
	Publisher() source.Publisher
}

// groupSource is a consumer group as a [source.Source].
type groupSource struct {
	config   *settings
	cluster  engine.Cluster
	openFeed atomic.Pointer[feed] // nil unless the source is open
}

// NewSource is for Hark's other packages: programs call factory.NewConsumer. It
// validates config and makes no connection. bounds may be nil.
func NewSource(config Config, cluster engine.Cluster, bounds *engine.Bounds) (publishingSource, error) {
	s := &settings{Config: config.withDefaults(), bounds: bounds}
	if err := s.validate(); err != nil {
		return nil, s.wrapError(fmt.Errorf("%w: %w", listener.ErrConfig, err))
	}
	if err := s.Engine.InternalDriver().Check(cluster, s.buildEngineGroup()); err != nil {
		return nil, s.wrapError(err)
	}
	if err := cluster.InspectOptions(func(cl *kgo.Client) {
		s.rack, _ = cl.OptValue(kgo.Rack).(string)
		s.clientID, _ = cl.OptValue(kgo.ClientID).(string)
		s.decompressor = kafka.Decompressor(cl)
	}); err != nil {
		return nil, s.wrapError(err)
	}
	if s.Pattern != "" {
		s.pattern = regexp.MustCompile(s.Pattern)
		s.pattern.Longest()
	}
	if s.needsStartPlan() {
		s.subscriptionTag = commitmeta.SubscriptionTag(s.Pattern, s.listTopics())
	}
	return &groupSource{config: s, cluster: cluster}, nil
}

func (s *groupSource) Publisher() source.Publisher {
	return s.config.Engine.InternalDriver().Publisher(s.cluster)
}

// Info implements [source.Source].
func (s *groupSource) Info() source.Info {
	return source.Info{Kind: "consumer", Group: s.config.Group, Topics: s.config.listTopics(), Order: s.config.Order}
}

// Open implements [source.Source].
func (s *groupSource) Open(ctx context.Context, sink source.Sink) (source.Feed, error) {
	startCtx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	f := newFeed(context.WithoutCancel(ctx), s.config, sink)
	if err := f.connectEngine(startCtx, s.cluster); err != nil {
		return nil, s.config.wrapError(err)
	}
	f.onClosed = func() { s.openFeed.CompareAndSwap(f, nil) }
	s.openFeed.Store(f)
	if err := f.startConsuming(startCtx, s.cluster); err != nil {
		f.Stop(startCtx)
		_ = f.Close(startCtx) // err is the cause
		if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("%w: %w", listener.ErrUnreachable, err)
		}
		return nil, s.config.wrapError(kafka.ClassifyError(err))
	}
	return f, nil
}

func (s *groupSource) listAssigned() []topicPartition {
	if f := s.openFeed.Load(); f != nil {
		return f.assignment.listPartitions()
	}
	return nil
}

func (s *groupSource) seekPartitions(ctx context.Context, to Position, tps []topicPartition) error {
	err := fmt.Errorf("%w: the listener is not running", ErrNotAssigned)
	if f := s.openFeed.Load(); f != nil {
		err = f.seeker.seekPartitions(ctx, to, tps)
	}
	if err != nil {
		return s.config.wrapError(fmt.Errorf("seek to %v: %w", to, err))
	}
	return nil
}
