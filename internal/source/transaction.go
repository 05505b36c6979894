package source

import (
	"context"

	"github.com/hark-go/hark/internal/record"
)

// Transactions is the part of a [Wiring] whose sources commit in Kafka transactions.
// Their claims are then [TransactionalClaim], and its Publisher is from staging.WrapPublisher.
type Transactions struct {
	Brokers []string // the bootstrap addresses of the cluster
	Topics  TopicChecker
}

// TopicChecker finds the topics that would fail a whole transaction. It is safe for concurrent use.
type TopicChecker interface {
	// CheckTopic returns the error of a write to topic if that is missing or may not be
	// written. It caches a result of nil.
	CheckTopic(ctx context.Context, topic string) error
	// ClearCache does no I/O.
	ClearCache()
}

// Output is the messages that commit with the outcome of one record.
type Output struct {
	Position  record.Position
	Messages  []record.Message
	ByteCount int // the memory of Messages
	// BatchID, unless it is zero, is equal in the outputs of the records of one batch, which
	// must commit together. Only the first of them has the batch's messages.
	BatchID uint64
}

// TransactionalClaim is a [Claim] whose outcomes commit in transactions.
type TransactionalClaim interface {
	Claim
	// StageOutput is called under the container's mutex, which is not released before
	// record i has been accepted or rejected.
	StageOutput(i int, output Output)
	// RequestCommit starts the next transaction without waiting for its interval. It does not block.
	RequestCommit()
	// TransactionalID is equal for the claims of one feed.
	TransactionalID() string
}

// TransactionalSink is the container as a feed with transactions sees it.
type TransactionalSink interface {
	// RunBetweenSettlements calls action under the container's mutex, when the record of
	// every staged output has been settled.
	RunBetweenSettlements(action func())
	// ReleaseOutputs ends outputs. discarded is nil if they are committed.
	ReleaseOutputs(outputs []Output, discarded *DiscardError)
}

// DiscardError says that outputs must not be written again, because they cannot commit or
// may have committed. The feed delivers their records again unless they have.
type DiscardError struct {
	Err       error
	Refusals  []Refusal // if there are any, the other outputs may be written again
	IsTooSlow bool      // the transaction could not be written within its timeout
}

func (e *DiscardError) Error() string { return e.Err.Error() }
func (e *DiscardError) Unwrap() error { return e.Err }

// Refusal is a message that its topic has refused for its size or content.
type Refusal struct {
	OutputIndex int
	Output      Output
	Message     record.Message
	Err         error // wraps record.ErrTooLarge or record.ErrRefused
}

// TransactionalDelayFeed is a [DelayFeed] whose entries are written in the transactions of their records.
type TransactionalDelayFeed interface {
	// BuildEntryMessage is DelayFeed.Put, except that it passes done the message instead of writing it.
	BuildEntryMessage(entry *DelayEntry, done func(record.Message, error))
}
