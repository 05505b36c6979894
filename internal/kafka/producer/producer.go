// Package producer writes records to Kafka. Its three writers share one delivery
// timeout and one classification of errors:
//
//   - [NewPublisher] and [NewEnginePublisher] return the concurrent publisher of
//     senders, replies, dead letters and retries. It builds its own batches, so that
//     a failed batch keeps its position, on either engine's connections.
//   - [OrderedWriter] writes slices of records in order, for bulk commands.
//   - [Sequencer] makes raw Produce requests idempotent, for a writer that needs
//     the offset of each batch.
//
// For example:
//
//	publisher := producer.NewPublisher(log, kgo.SeedBrokers(address))
//	defer publisher.Close()
//	err := publisher.Publish(ctx, record.Message{Topic: "orders-dlt", Value: value})
package producer

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// DeliveryTimeout fails a write that no broker accepts, so that its cause is reported.
const DeliveryTimeout = 30 * time.Second

// metadataMinAge lets kgo find a new topic or leader sooner than its default of 5 seconds.
const metadataMinAge = 100 * time.Millisecond

var (
	errPublisherClosed = fmt.Errorf("the publisher is %w", record.ErrClosed)
	errNoResponse      = fmt.Errorf("%w: no response in time", record.ErrUnreachable)
)

// IsRecordRejected reports whether err is caused by the size or content of a
// record in the batch, so that the other records could be written without it.
func IsRecordRejected(err error) bool {
	return kafka.IsAny(err, record.ErrTooLarge, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp)
}

func isTopicMissing(err error) bool {
	return kafka.IsAny(err, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.InvalidTopicException)
}

// isSequenceError reports whether the broker has lost the producer's state, and has not written the batch.
func isSequenceError(err error) bool {
	return kafka.IsAny(err, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerEpoch)
}

// isPersistentError reports whether err is likely to last until someone changes a setting or creates a topic.
func isPersistentError(err error) bool {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return !code.Retriable && !isSequenceError(err) || code == kerr.CorruptMessage || isTopicMissing(err)
	}
	return kafka.IsAny(kafka.ClassifyError(err), record.ErrTLS, record.ErrAuthentication, record.ErrUnsupported)
}

// isErrorBeforeAppend reports whether err shows that no broker has appended the
// batch. NOT_LEADER_OR_FOLLOWER does not: a leader may step down during replication.
// Nor does a TLS error, which may occur while the response is read.
func isErrorBeforeAppend(err error) bool {
	return errors.Is(err, kerr.NotEnoughReplicas) ||
		isPersistentError(err) && !kafka.IsAny(kafka.ClassifyError(err), kerr.UnknownServerError, record.ErrTLS)
}

func markUnknownOutcome(err error) error { return fmt.Errorf("%w: %w", record.ErrOutcomeUnknown, err) }

// describeWriteError adds the topic, a sentinel and a remedy to err, which may be nil.
func describeWriteError(topic string, err error) error {
	if err == nil {
		return nil
	}
	var remedy string
	switch err = kafka.ClassifyError(err); {
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		remedy = " (grant Write on the topic, and before Kafka 2.8 IdempotentWrite on the cluster)"
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		remedy = " (grant Write on the transactional ID prefix hark-<group>-)"
	case errors.Is(err, record.ErrAuthorization):
		remedy = " (grant Write on the topic)"
	case errors.Is(err, record.ErrTooLarge):
		remedy = " (raise the topic's max.message.bytes)"
	case errors.Is(err, kerr.InvalidTimestamp):
		err = fmt.Errorf("%w: %w", record.ErrRefused, err)
		remedy = " (see the topic's message.timestamp.before.max.ms and message.timestamp.after.max.ms)"
	case isTopicMissing(err):
		err = fmt.Errorf("%w: %w", source.ErrTopicMissing, err)
	}
	return fmt.Errorf("writing to topic %q: %w%s", topic, err, remedy)
}
