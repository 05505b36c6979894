package listener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/dispatch"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

// Container runs one [Handler] on the records of one group. Its methods may be
// called from any goroutine, handlers and observers included.
type Container struct {
	name   string
	source source.Source
	info   source.Info
	core   *dispatch.Container

	publishHooks []func(context.Context, *Message)
}

// New builds a container without connecting. Applications use package factory,
// which calls it. Its error wraps [ErrConfig] and names every invalid setting.
func New(w source.Wiring, h Handler, opts ...Option) (*Container, error) {
	s := newSettings(opts)
	s.applyWiring(w)
	b := binding{settings: s, publisher: w.Publisher, transactor: w.Transactor, isOrdered: w.Source != nil && w.Source.Info().Order != Unordered}
	s.Handle = b.buildChain(h)
	s.validationErrors = append(s.validationErrors, b.validationErrors...)
	s.validateFairness(b.isOrdered)
	return s.buildContainer()
}

// applyWiring completes s from w, and validates the names of the topics that it writes to.
func (s *settings) applyWiring(w source.Wiring) {
	if w.Source == nil || w.Publisher == nil || w.Logger == nil {
		s.require(false, "the wiring needs a Source, a Publisher and a Logger")
		return
	}
	info, topics := w.Source.Info(), &s.Topics
	s.Name, topics.Group, topics.Sources = cmp.Or(s.Name, info.Group), info.Group, info.Topics
	s.Wiring = w
	s.Wiring.Logger = w.Logger.WithOptions(zap.WrapCore(monitor.NewLogSampler)).With(zap.String("listener", s.Name), zap.String("group", info.Group))

	for _, topic := range info.Topics {
		if topicname.Validate(topic) == nil { // the source reports its own invalid names
			s.validationErrors = append(s.validationErrors, topics.ValidateNames(topic))
		}
	}
	if len(topics.RetryDelays) > 0 {
		s.buildRetrySource()
	}
}

func (s *settings) buildRetrySource() {
	retryTopics := s.Topics.MapRetryTopics()
	s.require(s.Topics.Group != "" && len(s.Topics.Sources) > 0, "RetryTopics needs a group, and topics that are named in advance")
	s.require(s.Wiring.RetrySource != nil, "RetryTopics needs a RetrySource in the wiring")
	for _, topic := range s.Topics.Sources {
		s.require(retryTopics[topic].Source == "", "topic %q is a retry topic of this listener: do not subscribe to it", topic)
	}
	if errors.Join(s.validationErrors...) == nil {
		retrySource, err := s.Wiring.RetrySource(s.Topics.RetryGroup(), slices.Sorted(maps.Keys(retryTopics)))
		s.RetrySource, s.validationErrors = retrySource, append(s.validationErrors, err)
	}
}

func (s *settings) buildContainer() (*Container, error) {
	if err := newConfigError(s.Name, s.validationErrors...); err != nil {
		return nil, err
	}
	c := &Container{name: s.Name, source: s.Wiring.Source, info: s.Wiring.Source.Info(), publishHooks: s.publishHooks}
	for _, observer := range s.observers {
		s.Observers = append(s.Observers, func(e monitor.Event) { observer(newEvent(c, e)) })
	}
	c.core = dispatch.NewContainer(s.Config)
	return c, nil
}

// newConfigError returns nil if all of validationErrors are nil.
func newConfigError(name string, validationErrors ...error) error {
	if err := errors.Join(validationErrors...); err != nil {
		return fmt.Errorf("listener %q: %w:\n%w", name, ErrConfig, err)
	}
	return nil
}

// Run joins the group and handles records until ctx is cancelled or Stop is
// called. It then waits for running handlers, settles their records, releases
// the other records, leaves the group and returns nil.
//
// It returns an error if it cannot start (see [ErrUnreachable] and the errors
// beside it) or if the [StopContainer] policy ends it. Outages after the start are
// retried indefinitely. A container that has stopped can be run again. Handlers
// see the values of ctx.
func (c *Container) Run(ctx context.Context) error {
	return c.core.Run(context.WithValue(ctx, containerKey{}, c))
}

// Stop makes Run begin its shutdown, and does not wait for that. It also ends a
// Run that is about to begin, as in "go c.Run(ctx); c.Stop()". For that, a Stop
// before the first Run makes that Run return at once, and a Stop between two
// runs waits up to 250 ms for the next.
func (c *Container) Stop() { c.core.Stop() }

// Pause starts no more handlers until Resume. Running handlers finish and the
// container stays in its group. After five seconds, prefetched share records are
// released for other members.
func (c *Container) Pause() { c.core.SetPaused(true) }

// Resume undoes Pause.
func (c *Container) Resume() { c.core.SetPaused(false) }

// PausePartitions starts no more handlers for these partitions, also across
// rebalances, until ResumePartitions. A member of a share group owns no
// partitions: there the error wraps [ErrUnsupported].
func (c *Container) PausePartitions(partitions ...TopicPartition) error {
	return c.setPartitionsPaused(true, partitions)
}

// ResumePartitions undoes PausePartitions.
func (c *Container) ResumePartitions(partitions ...TopicPartition) error {
	return c.setPartitionsPaused(false, partitions)
}

func (c *Container) setPartitionsPaused(isPaused bool, partitions []TopicPartition) error {
	if c.info.Kind == "share" {
		return fmt.Errorf("share group %q: pausing a partition is %w: pause the container", c.info.Group, ErrUnsupported)
	}
	c.core.SetPartitionsPaused(isPaused, partitions)
	return nil
}

// SetConcurrency changes how many handlers may run at once. Lowering it
// interrupts none. The error wraps [ErrConfig] unless n is from 1 to 100,000.
func (c *Container) SetConcurrency(n int) error {
	if err := newConfigError(c.name, validateConcurrency(n)); err != nil {
		return err
	}
	c.core.SetConcurrency(n)
	return nil
}

type containerKey struct{}

// FromContext returns the container that gave a handler or a middleware its
// context, or nil for any other context.
func FromContext(ctx context.Context) *Container {
	c, _ := ctx.Value(containerKey{}).(*Container)
	return c
}

// Name returns the name set with the [Name] option, or else the group.
func (c *Container) Name() string { return c.name }

// Source returns the source that the container was built on, for Hark's other packages.
func (c *Container) Source() source.Source { return c.source }

// Status returns a snapshot of the container.
func (c *Container) Status() Status {
	snapshot := c.core.Status()
	status := Status{
		Name: c.name, Kind: c.info.Kind, Group: c.info.Group, State: State(snapshot.State), Err: snapshot.Err,
		Concurrency: snapshot.Concurrency, Busy: snapshot.Busy, InFlight: snapshot.InFlight,
		Lag: snapshot.Lag, DelayQueue: DelayQueueStatus(snapshot.DelayQueue), Outage: OutageStatus(snapshot.Outage), Totals: Totals(snapshot.Totals),
	}
	if r := snapshot.Oldest; r != nil {
		status.Oldest = &UnsettledRecord{r.Topic, r.Partition, r.Offset, r.Age, r.Attempts, string(r.State), r.IsStuck}
	}
	for _, problem := range snapshot.Problems {
		status.Problems = append(status.Problems, Problem(problem))
	}
	return status
}
