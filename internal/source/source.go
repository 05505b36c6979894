// Package source has the interfaces between a container and Kafka: a [Source] of
// records, the [Sink] that takes them, and a [Publisher].
package source

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
)

// Source fetches records from Kafka and settles them. Packages share and consumer
// implement it, one for each group type.
type Source interface {
	// Info describes the source. It does no I/O and its result never changes.
	Info() Info

	// Open connects, joins and starts feeding sink. ctx bounds only the start.
	// A source can be opened again after its Feed is closed.
	Open(ctx context.Context, sink Sink) (Feed, error)
}

// Info describes a [Source].
type Info struct {
	Kind   string // "share" or "consumer"
	Group  string
	Topics []string // nil when the topics are not known in advance
	Order  Order
}

// Order says which records must be handled sequentially.
type Order uint8

// The orders. Records of different partitions never wait for each other.
const (
	ByPartition Order = iota // all records of a partition
	ByKey                    // those with equal keys; a record with a null key waits for none
	Unordered                // none
)

// Feed is an open [Source].
type Feed interface {
	// Wake signals that Sink.Demand has risen above zero. It is called under the
	// container's mutex, so it must neither block nor call the Sink.
	Wake()

	// Stop ends acquisition, and waits until ctx ends for fetches in flight.
	// Membership, renewals and settlements continue until Close.
	Stop(ctx context.Context)

	// Close sends the last settlements, leaves the group and waits for the
	// feed's goroutines. When ctx ends it stops waiting for the broker.
	Close(ctx context.Context) error
}

// Chunk is a sequence of records from one partition, in offset order, with
// DeliveryCount set. The feed does not change it after Sink.Deliver.
type Chunk struct {
	Records []record.Raw
	Claim   Claim

	TopicID [16]byte // of the partition's topic; zero if the cluster reports none

	// Window, when positive, is about how many offsets the feed can deliver beyond
	// an unsettled record of this partition before it stalls.
	Window int

	// Queue is set on the chunks of a [DelayFeed].
	Queue *QueueChunk

	// DeliveryLimit, when positive, says that the broker delivers a released
	// record again, up to this many deliveries, and then drops it. When zero,
	// the container redelivers a released record itself, and settles with
	// ack.Release only what it leaves unfinished at a revocation or a shutdown.
	DeliveryLimit int

	// RoundTrip, when positive, is how long the records took to fetch. Sink.Demand
	// then allows for several such trips.
	RoundTrip time.Duration

	// Err, when set, says that Records are placeholders for unreadable data.
	// They are rejected without reaching a handler.
	Err error
}

// Claim settles the records of one [Chunk].
type Claim interface {
	// Settle gives Records[from:to] their outcome, at most once each. It is
	// called under the container's mutex, so it must neither block nor call the
	// Sink.
	Settle(from, to int, outcome ack.Outcome)

	// Confirm waits until the broker has stored the outcome that Records[i] was
	// given, and returns the reason if it will not.
	Confirm(ctx context.Context, i int) error
}

// ShortQueueLength is the threshold of [Sink.HasShortQueue].
const ShortQueueLength = 256

// Sink is the container as a [Feed] sees it. A feed must not call it while
// holding a lock that its Wake or Settle takes; only Demand, RecordsPerCall,
// HasShortQueue, HasWaitingRecords, CountIdleHandlers and Logger are exempt.
type Sink interface {
	// TopicWatcher is to be served by each metadata refresh, the first included.
	TopicWatcher

	// Deliver queues records for the handlers. It does not block: the feed
	// bounds the records and bytes that it has delivered and not seen settled.
	Deliver(chunks ...*Chunk)

	// Demand is the number of further records that would keep the handlers busy
	// for a fraction of a second. It is zero while the container accepts no work.
	// A feed whose records no other member could handle may ignore it.
	Demand() int

	// RecordsPerCall is the most records that one call of the handler, or one poll, takes.
	// It never changes.
	RecordsPerCall() int

	// HasShortQueue reports whether fewer records wait for a handler than
	// [ShortQueueLength], or than a batch. Any other unsettled record is running, or
	// waits for a write or a due time. Feed.Wake is called when it becomes true.
	HasShortQueue() bool

	// HasWaitingRecords reports whether any record waits for a write or a due time.
	// Feed.Wake is called when it becomes true while the queue is not short.
	HasWaitingRecords() bool

	// CountIdleHandlers is the number of handlers that could start a record and have
	// none that is ready. It is zero while the container accepts no work.
	CountIdleHandlers() int

	// Revoke drains partitions. It releases their waiting records, lets
	// running handlers, pending acknowledgments and dead letters finish until
	// ctx ends or the drain timeout passes, and interrupts the rest. On return
	// each record delivered for these partitions is settled. The feed delivers
	// nothing for them meanwhile.
	Revoke(ctx context.Context, partitions ...record.TopicPartition)

	// Abandon is Revoke without the wait, for partitions that are lost already.
	Abandon(cause error, partitions ...record.TopicPartition)

	// Lose withdraws chunk.Records[from:to], whose locks are lost, cancelling
	// their handlers. They may or may not get a Settle still. It is for
	// Unordered sources only.
	Lose(chunk *Chunk, from, to int, cause error)

	// SelectTopics returns those of topics that a feed with a subscription
	// pattern may consume. topics are all the existing topics that match, and
	// matchesPattern is the pattern. It omits the topics that the listener writes
	// to. It also omits a topic whose dead-letter topic name is invalid, which
	// fails a start with ErrConfig and is a problem afterwards.
	SelectTopics(topics []string, matchesPattern func(topic string) bool) []string

	// Emit logs an event and passes it to the user.
	Emit(monitor.Event)

	// Report raises a problem in the container's Status, or clears the one with
	// the same Cause and Subject when Err is nil. Only changes are logged.
	Report(monitor.Problem)

	// Count adds to the totals in the container's Status.
	Count(monitor.Totals)

	// SetLag records how many records of a partition the group has yet to
	// finish. A negative lag removes the partition.
	SetLag(partition record.TopicPartition, lag int64)

	// Fail stops the container, whose Run returns err.
	Fail(err error)

	// Logger is the container's logger.
	Logger() *zap.Logger
}
