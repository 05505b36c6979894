package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/topicname"
	"github.com/hark-go/hark/listener"
)

// Config describes a job. Name and Topics are required. The range is fixed at
// the job's first start: later runs use the stored one, and warn if they request
// another.
type Config struct {
	// Name identifies the job in its store: up to 200 bytes of text.
	Name   string
	Topics []string

	// From starts each partition at its first record with this timestamp or a later
	// one. The default is its log start offset.
	From time.Time

	// Offsets start the partitions that they name, instead of From.
	Offsets map[listener.TopicPartition]int64

	// Until ends each partition before its first record with this timestamp or a later
	// one. The default is its high watermark at the job's first start.
	Until time.Time

	// Store keeps the range and the checkpoints. The default is Kafka itself.
	Store Store

	// StateTopic is the compacted topic of the default store, which jobs may
	// share: "hark-batch-jobs" by default. It is created if it is missing.
	StateTopic string

	// SkipLimit is how many records may be dead-lettered, over all workers and
	// restarts. One more failure stops the job at that record. The default is 0.
	SkipLimit int64

	// Assign, if set, selects this worker's partitions. The worker then joins no
	// group, and ends when those partitions are done.
	Assign func(listener.TopicPartition) bool

	// OnProgress is called about twice a second, and at the start and the end.
	// Calls do not overlap. It must not block.
	OnProgress func(Progress)

	// SessionTimeout is how long the partitions of a failed worker stay unassigned:
	// 10 seconds by default.
	SessionTimeout time.Duration

	// RebalanceTimeout, Balance and MaxBufferedBytes are as in [consumer.Config].
	RebalanceTimeout time.Duration
	Balance          consumer.Balance
	MaxBufferedBytes int
}

// Job is a validated [Config] on a cluster. It holds no connection and never
// changes, so any number of workers in one process may run it.
type Job struct {
	config  Config
	cluster engine.Cluster
}

// New validates config and makes no connection. Programs call the Job method of
// factory.NewConsumer instead.
func New(config Config, cluster engine.Cluster) (*Job, error) {
	j := &Job{config, cluster}
	c := &j.config
	c.Topics, c.Offsets = slices.Compact(slices.Sorted(slices.Values(c.Topics))), maps.Clone(c.Offsets)
	c.StateTopic = cmp.Or(c.StateTopic, "hark-batch-jobs")
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 10*time.Second)

	validationErrors := []error{topicname.Validate(c.StateTopic)}
	rejectIf := func(isInvalid bool, format string, args ...any) {
		if isInvalid {
			validationErrors = append(validationErrors, fmt.Errorf(format, args...))
		}
	}
	rejectIf(c.Name == "", "no Name: name the job")
	rejectIf(len(c.Name) > 200 || !utf8.ValidString(c.Name) || strings.ContainsFunc(c.Name, unicode.IsControl),
		"Name must be up to 200 bytes of UTF-8 with no control characters")
	rejectIf(len(c.Topics) == 0, "no Topics: name at least one")
	rejectIf(c.SkipLimit < 0, "SkipLimit is negative")
	rejectIf(!c.Until.IsZero() && c.Until.Before(c.From), "Until is before From")
	rejectIf(c.Store != nil && config.StateTopic != "", "StateTopic is for the default store: remove it or Store")
	rejectIf(c.Assign != nil && c.Balance != "", "Assign joins no group: remove Balance")
	for tp, offset := range c.Offsets {
		rejectIf(offset < 0, "Offsets: the offset of %s is negative: %d", tp, offset)
		rejectIf(!slices.Contains(c.Topics, tp.Topic), "Offsets: %s is not in Topics", tp)
	}
	if err := errors.Join(validationErrors...); err != nil {
		return nil, j.wrapError(fmt.Errorf("%w: %w", listener.ErrConfig, err))
	}
	if _, err := consumer.NewSource(c.buildGroupConfig(""), cluster, nil); err != nil {
		return nil, j.wrapError(err)
	}
	return j, nil
}

// buildGroupConfig returns the consumer group of one plan. Jobs of one name in different stores
// have different plans, so they take no partitions from each other.
func (c *Config) buildGroupConfig(planID string) consumer.Config {
	return consumer.Config{
		Group: fmt.Sprintf("hark-batch-%s-%.8s", c.Name, planID), Topics: c.Topics,
		SessionTimeout: c.SessionTimeout, RebalanceTimeout: c.RebalanceTimeout,
		Balance: c.Balance, MaxBufferedBytes: c.MaxBufferedBytes,
	}
}

// Reset deletes the job's range and checkpoints, so that its next run starts from
// the beginning. Running workers stop with [ErrState]. It does not undo what
// handlers have written.
func (j *Job) Reset(ctx context.Context) error {
	s, err := openSession(ctx, j.config, j.cluster)
	if err != nil {
		return j.wrapError(err)
	}
	defer s.releaseResources()
	return j.wrapError(s.retryWithin(ctx, startTimeout, func(ctx context.Context) error { return s.store.Reset(ctx, j.config.Name) }))
}

// wrapError prefixes err with the name of the job. It returns nil for nil.
func (j *Job) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("job %q: %w", j.config.Name, err)
}
