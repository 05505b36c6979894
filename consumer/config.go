package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/topicname"
	"github.com/hark-go/hark/listener"
)

// Config specifies what to consume. It needs one of Topics, Pattern and Partitions,
// and a Group for the first two.
type Config struct {
	Group string

	// Topics are consumed as soon as they exist. They are never created.
	Topics []string

	// Pattern is a regular expression that a topic's whole name must match. It
	// excludes internal topics, every topic that the listener writes to, and the
	// "-dlt" and "-retry" topics of the topics that it matches.
	Pattern string

	// Partitions are consumed without joining a group. With a Group, offsets are
	// still committed under its name. Without one, nothing is.
	Partitions []listener.TopicPartition

	// Order specifies which records wait for each other. The default is ByPartition.
	Order Order

	// Start is where a partition with no committed offset begins: Earliest by
	// default. Latest is the end of the log when the listener starts. Under Latest
	// and AtOffset, a partition that is newer than the group begins at Earliest. With
	// Partitions, that needs a commit for another listed partition of its topic.
	Start Position

	// StartAt, if set, returns the positions of newly assigned partitions, for
	// offsets stored outside Kafka. Those it omits resume at their commit. It is
	// called again after an error.
	StartAt func(ctx context.Context, partitions []listener.TopicPartition) (map[listener.TopicPartition]Position, error)

	// ReadUncommitted also delivers the records of open and aborted transactions.
	ReadUncommitted bool

	// Transactional commits what a handler sends with its context, and the dead letters,
	// retries and delay entries, in Kafka transactions with the offsets. Readers of
	// committed records then see each record's output exactly once, although a handler may
	// run again. It excludes Partitions, StartAt and the kafka-go engine.
	Transactional bool

	// OnAssigned is called before the first record of these partitions is
	// fetched. OnRevoked is called after their handlers have finished and before
	// their last commit, also at shutdown. OnLost is called instead when they may
	// have another owner already. A rebalance waits for each. Shutdown waits until
	// its deadline, cancels ctx, and abandons one that does not return.
	OnAssigned, OnRevoked, OnLost func(ctx context.Context, partitions []listener.TopicPartition)

	// CommitInterval is the time between commits: one second by default, or 100 ms
	// with Transactional, whose output becomes visible at a commit. There is
	// also a commit at each revocation and at shutdown. An unchanged offset is
	// committed again every 30 seconds or sooner, so that it does not expire.
	// Without Transactional, a busy member commits up to 20 times in an interval,
	// and one whose commits fail stops 256 records beyond each partition's last.
	CommitInterval time.Duration

	// CommitEachRecord starts a commit whenever a record finishes. In partition
	// order the next record waits for it, so a crash repeats at most one record
	// of each partition.
	CommitEachRecord bool

	// MaxInFlight bounds the records that are with the handlers or queued for
	// them: 100,000 by default. Each partition may always have one. With
	// Transactional it includes the finished records that are not committed yet.
	MaxInFlight int

	// MaxBufferedBytes is the memory for fetched records that are not finished:
	// 32 MiB by default. Lagging partitions take turns in it. Whatever the number
	// of partitions, records take at most about twice this, plus the producer
	// batches that handlers are working on. To use all of Concurrency in partition
	// order, allow one decompressed producer batch for each handler.
	MaxBufferedBytes int

	// Balance is the group's assignment strategy. The default is Cooperative,
	// or on the kafka-go engine its balancers.
	Balance Balance

	// InstanceID makes the member static: if it restarts within SessionTimeout it
	// keeps its partitions with no rebalance. It must be unique in the group.
	InstanceID string

	// SessionTimeout (45 s) is how long the group waits for an unresponsive member.
	// HeartbeatInterval (1 s) is how soon a member detects a rebalance. With
	// ServerSide, the broker sets both.
	SessionTimeout, HeartbeatInterval time.Duration

	// RebalanceTimeout (60 s) is how long the group waits for a member to revoke
	// its partitions. Handlers get at most three quarters of it.
	RebalanceTimeout time.Duration

	// RefreshInterval is how often to look for new topics and partitions: five
	// seconds by default.
	RefreshInterval time.Duration

	// Engine is the underlying Kafka client: franz-go, unless this is a
	// kafkago.Engine.
	Engine Engine
}

// Order specifies which records are handled sequentially: [ByPartition], [ByKey]
// or [Unordered].
type Order = listener.Order

// The orders. In each, concurrency is set by listener.Concurrency. [listener.ByKey] gives
// the limit on the records that may wait for a slow key.
const (
	ByPartition = listener.ByPartition // one record of a partition at a time
	ByKey       = listener.ByKey       // one record of a key at a time
	Unordered   = listener.Unordered   // any records at once
)

// Balance is a group's partition assignment strategy: [Cooperative], [Range],
// [RoundRobin] or [ServerSide]. All members must use the same one. It is a string
// type with no methods, and the empty string selects the engine's default.
type Balance = engine.Balance

// The assignment strategies.
const (
	Cooperative = engine.Cooperative // cooperative-sticky: only partitions that move are stopped
	Range       = engine.Range       // every partition stops at a rebalance
	RoundRobin  = engine.RoundRobin  // likewise
	ServerSide  = engine.ServerSide  // KIP-848: the broker assigns; Cooperative before Kafka 4.0
)

// Engine is the Kafka client library that provides connections, group membership
// and the publisher. Nil selects franz-go, and the only other value is a
// [github.com/hark-go/hark/consumer/kafkago.Engine]. It is an interface whose
// methods are internal to Hark: programs neither call nor implement them.
type Engine = engine.Engine

func (c Config) withDefaults() Config {
	c.Topics = slices.Compact(slices.Sorted(slices.Values(c.Topics)))
	c.Partitions = slices.Compact(slices.SortedFunc(slices.Values(c.Partitions), comparePartitions))
	if c.Transactional {
		c.CommitInterval = cmp.Or(c.CommitInterval, transactionalCommitInterval)
	}
	c.CommitInterval = cmp.Or(c.CommitInterval, time.Second)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 100_000)
	c.MaxBufferedBytes = cmp.Or(c.MaxBufferedBytes, 32<<20)
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 45*time.Second)
	c.HeartbeatInterval = cmp.Or(c.HeartbeatInterval, min(time.Second, c.SessionTimeout/3))
	c.RebalanceTimeout = cmp.Or(c.RebalanceTimeout, time.Minute)
	c.RefreshInterval = cmp.Or(c.RefreshInterval, 5*time.Second)
	if c.Engine == nil {
		c.Engine = engine.Franz{}
	}
	return c
}

// validate returns an error for each invalid field of c, which has its defaults.
func (c Config) validate() error {
	validationErrors := c.validateTransactional()
	addErrorIf := func(isInvalid bool, format string, args ...any) {
		if isInvalid {
			validationErrors = append(validationErrors, fmt.Errorf(format, args...))
		}
	}
	subscriptionCount := min(len(c.Topics), 1) + min(len(c.Pattern), 1) + min(len(c.Partitions), 1)
	addErrorIf(subscriptionCount != 1, "set exactly one of Topics, Pattern and Partitions")
	addErrorIf(c.Group == "" && c.joinsGroup(), "no Group: name the consumer group")
	addErrorIf(len(c.Group) > 1<<15-1, "Group has %d bytes, and Kafka allows 32,767", len(c.Group))
	addErrorIf(c.Group == "" && c.CommitEachRecord, "CommitEachRecord needs a Group")
	addErrorIf(!c.joinsGroup() && (c.Balance != "" || c.InstanceID != ""), "Partitions join no group: remove Balance and InstanceID")
	for _, topic := range c.listTopics() {
		validationErrors = append(validationErrors, topicname.Validate(topic))
	}
	for _, tp := range c.Partitions {
		addErrorIf(tp.Partition < 0, "partition %s is negative", tp)
	}
	_, err := regexp.Compile(c.Pattern)
	addErrorIf(err != nil, "Pattern: %w", err)
	addErrorIf(c.Order > Unordered, "Order %d is none of ByPartition, ByKey and Unordered", c.Order)
	addErrorIf(!slices.Contains([]Balance{"", Cooperative, Range, RoundRobin, ServerSide}, c.Balance),
		"Balance %q is none of %s, %s, %s and %s", c.Balance, Cooperative, Range, RoundRobin, ServerSide)
	addErrorIf(c.Start.validate() != nil, "Start: %w", c.Start.validate())
	addErrorIf(c.MaxInFlight < 0, "MaxInFlight is negative")
	addErrorIf(c.MaxBufferedBytes < 0, "MaxBufferedBytes is negative")
	addErrorIf(c.CommitInterval < time.Millisecond, "CommitInterval %v is under 1ms", c.CommitInterval)
	addErrorIf(c.RefreshInterval < time.Millisecond, "RefreshInterval %v is under 1ms", c.RefreshInterval)
	addErrorIf(c.SessionTimeout < 100*time.Millisecond, "SessionTimeout %v is under 100ms", c.SessionTimeout)
	addErrorIf(c.RebalanceTimeout < 100*time.Millisecond, "RebalanceTimeout %v is under 100ms", c.RebalanceTimeout)
	addErrorIf(c.HeartbeatInterval < time.Millisecond || c.HeartbeatInterval >= c.SessionTimeout,
		"HeartbeatInterval %v must be at least 1ms and under SessionTimeout", c.HeartbeatInterval)
	return errors.Join(validationErrors...)
}

// joinsGroup reports whether the group decides the assignment.
func (c Config) joinsGroup() bool { return len(c.Partitions) == 0 }

// listTopics returns the topics named in c, sorted, or nil for a pattern.
func (c Config) listTopics() []string {
	topics := slices.Clone(c.Topics)
	for _, tp := range c.Partitions {
		topics = append(topics, tp.Topic)
	}
	return slices.Compact(topics)
}

func (c Config) buildEngineGroup() engine.Group {
	return engine.Group{
		ID: c.Group, InstanceID: c.InstanceID, Balance: c.Balance,
		SessionTimeout: c.SessionTimeout, HeartbeatInterval: c.HeartbeatInterval, RebalanceTimeout: c.RebalanceTimeout,
		RefreshInterval: c.RefreshInterval,
	}
}

func (c Config) isolationLevel() kafka.IsolationLevel {
	if c.ReadUncommitted {
		return kafka.ReadUncommitted
	}
	return kafka.ReadCommitted
}
