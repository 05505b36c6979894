package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

const (
	// transactionTimeout bounds how long a dead producer blocks read_committed readers. A
	// broker looks for expired transactions every 10 seconds, so that is under maxTransactionAge.
	transactionTimeout = 4 * time.Second
	maxTransactionAge  = 15 * time.Second

	abortTimeout = 2 * time.Second
)

// The last versions in which a client adds the partitions to a transaction itself. Brokers
// accept them with any transaction.version. Version 3 of TxnOffsetCommit has the generation.
const (
	maxInitProducerIDVersion, maxAddPartitionsVersion, maxAddOffsetsVersion     = 4, 3, 3
	maxTransactionalProduceVersion, maxTxnOffsetCommitVersion, maxEndTxnVersion = 11, 3, 3
	maxOffsetFetchVersion                                                       = 7
)

// rewriteBackoff limits the aborted records that a lasting failure leaves in the other partitions.
var rewriteBackoff = retry.ExponentialBackoff{Initial: 100 * time.Millisecond, Max: 3 * time.Second}

// Transactor commits messages together with the offsets of one group member. The member's
// generation fences it (KIP-447), so its ID need not outlive it. One goroutine at a time may use it.
//
// After any request with an unknown result it raises its epoch before the next transaction.
// That aborts what is open, and fences the request if it arrives late.
type Transactor struct {
	transactionClient
	group            string
	conn             Connection
	groupCoordinator *kafka.CoordinatorCache
	runs             *runLimiter

	epoch        *transactionalEpoch // nil if the next transaction needs a new one
	mayBeOpen    bool
	failureCount int // consecutive transactions whose messages were not written
	retryAt      time.Time
}

// NewTransactionalID returns "hark-<group>-<instanceID>", with a UUID if instanceID is empty.
// A static member that restarts thus aborts its predecessor's transaction at once.
func NewTransactionalID(group, instanceID string) string {
	return "hark-" + group + "-" + cmp.Or(instanceID, uuid.NewString())
}

// NewTransactor returns a Transactor for a member of group. It does no I/O.
func NewTransactor(log *zap.Logger, opts []kgo.Opt, id, group string) (*Transactor, error) {
	client, settings, err := NewClient(log, opts)
	if err != nil {
		return nil, err
	}
	router := kafka.NewRouter(client)
	return &Transactor{
		transactionClient: newTransactionClient(id, router), conn: Connection{Router: router, Close: client.Close, Settings: settings},
		group: group, groupCoordinator: kafka.NewCoordinatorCache(group, router.Request),
		runs: &runLimiter{client: newTransactionClient(id+"/markers", router), runLengths: map[record.TopicPartition]int{}},
	}, nil
}

// EnsureEpoch obtains an epoch if t has none, once any earlier transaction has ended.
func (t *Transactor) EnsureEpoch(ctx context.Context) error {
	if t.epoch != nil {
		return nil
	}
	producer, err := t.initProducer(ctx)
	if errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		return fmt.Errorf("%w (grant Write on the transactional ID prefix %q)", kafka.ClassifyError(err), "hark-"+t.group+"-")
	}
	if err != nil {
		return err
	}
	t.epoch, t.mayBeOpen = newTransactionalEpoch(t, producer), false
	return nil
}

// CommitTransaction commits outputs and offsets, which has the member's identity and at least
// one partition. After a [*source.DiscardError], only a fetch of the stable offsets shows
// whether it has. After any other error it has not, and the call may be repeated.
//
// validate, unless it is nil, is called once the offsets are sent. Its error aborts the transaction.
func (t *Transactor) CommitTransaction(ctx context.Context, offsets *kmsg.TxnOffsetCommitRequest, outputs []source.Output, validate func() error) error {
	if offsets.MemberID == "" || offsets.Generation < 0 { // which a broker would accept unchecked
		return kerr.RebalanceInProgress
	}
	if !retry.Sleep(ctx, time.Until(t.retryAt)) {
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, maxTransactionAge)
	defer cancel()
	if err := t.EnsureEpoch(ctx); err != nil {
		return err
	}
	t.mayBeOpen = true
	t.runs.resetRuns()
	startedAt := time.Now()
	// The offsets come first. A zombie then writes nothing, and a new owner of the
	// partitions waits for the end of the transaction.
	write, err := t.epoch.beginWrite(ctx, outputs, func() error {
		if err := t.sendOffsets(ctx, offsets); err != nil || validate == nil {
			return err
		}
		return validate()
	})
	defer write.cancel(nil)
	if err == nil {
		err = t.finishTransaction(ctx, write, startedAt)
	}
	if err != nil {
		t.abortTransaction(ctx)
	}
	return err
}

func (t *Transactor) finishTransaction(ctx context.Context, write *transactionWrite, startedAt time.Time) error {
	err := write.waitForResult()
	discarded, isDiscarded := errors.AsType[*source.DiscardError](err)
	switch {
	case err == nil:
		t.failureCount = 0
		if err = t.sendCommit(ctx); err != nil {
			return &source.DiscardError{Err: err, IsTooSlow: time.Since(startedAt) > transactionTimeout}
		}
		return nil
	case isDiscarded && len(discarded.Refusals) > 0:
		return err
	}
	t.failureCount++
	t.retryAt = time.Now().Add(rewriteBackoff.ComputeDelay(t.failureCount))
	// If the progress ended early, a partition is unavailable, and less output would not help.
	if time.Since(startedAt) > transactionTimeout && t.epoch.findLastProgress().Sub(startedAt) > transactionTimeout/2 {
		return &source.DiscardError{Err: err, IsTooSlow: true}
	}
	return err
}

func (t *Transactor) sendOffsets(ctx context.Context, offsets *kmsg.TxnOffsetCommitRequest) error {
	producer, add := t.epoch.producer, kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = t.id, producer.id, producer.epoch, t.group
	err := t.sendRequest(ctx, t.coordinator, kafka.CapVersion(add, maxAddOffsetsVersion), func(raw kmsg.Response) error {
		return kerr.ErrorForCode(raw.(*kmsg.AddOffsetsToTxnResponse).ErrorCode)
	})
	if err != nil {
		return fmt.Errorf("beginning a transaction: %w", err)
	}
	offsets.TransactionalID, offsets.ProducerID, offsets.ProducerEpoch, offsets.Group = t.id, producer.id, producer.epoch, t.group
	return t.sendRequest(ctx, t.groupCoordinator, kafka.CapVersion(offsets, maxTxnOffsetCommitVersion), func(raw kmsg.Response) (err error) {
		if offsets.Version < maxTxnOffsetCommitVersion {
			return fmt.Errorf("%w: transactions need Kafka 2.5 or later", record.ErrUnsupported)
		}
		missingCount := 0
		for _, topic := range offsets.Topics {
			missingCount += len(topic.Partitions)
		}
		for _, topic := range raw.(*kmsg.TxnOffsetCommitResponse).Topics {
			for _, p := range topic.Partitions {
				err, missingCount = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode)), missingCount-1
			}
		}
		if err == nil && missingCount > 0 {
			return kafka.ErrPartitionOmitted
		}
		return err
	})
}

// sendCommit repeats EndTxn, which is idempotent, until it has a result or ctx ends.
func (t *Transactor) sendCommit(ctx context.Context) error {
	attemptCount := 0
	err := retry.Do(ctx, retry.Policy{IsPermanent: func(err error) bool {
		code, isResponse := errors.AsType[*kerr.Error](err)
		return isResponse && !code.Retriable
	}}, func(ctx context.Context) error {
		attemptCount++
		return t.sendEndTxn(ctx, t.epoch.producer)
	})
	if err != nil {
		return fmt.Errorf("committing a transaction: %w", err)
	}
	t.mayBeOpen = false
	if attemptCount > 1 { // an earlier request could still arrive, and commit a part of the next transaction
		t.closeEpoch()
	}
	return nil
}

// FetchStableMetadata returns the commit metadata of those of partitions whose offsets are in no open transaction of the group.
func (t *Transactor) FetchStableMetadata(ctx context.Context, partitions []record.TopicPartition) (map[record.TopicPartition]string, error) {
	stable := map[record.TopicPartition]string{}
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.RequireStable = t.group, true
	for topic, indexes := range groupPartitions(partitions) {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: indexes})
	}
	err := t.sendRequest(ctx, t.groupCoordinator, kafka.CapVersion(req, maxOffsetFetchVersion), func(raw kmsg.Response) error {
		resp := raw.(*kmsg.OffsetFetchResponse)
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 {
					stable[record.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = *cmp.Or(p.Metadata, new(""))
				}
			}
		}
		return nil
	})
	return stable, err
}

func groupPartitions(partitions []record.TopicPartition) map[string][]int32 {
	byTopic := map[string][]int32{}
	for _, p := range partitions {
		byTopic[p.Topic] = append(byTopic[p.Topic], p.Partition)
	}
	return byTopic
}

func (t *Transactor) closeEpoch() {
	if t.epoch != nil {
		t.epoch.session.close()
		t.epoch = nil
	}
}

// abortTransaction makes one attempt to end the open transaction, also if ctx is done.
func (t *Transactor) abortTransaction(ctx context.Context) {
	t.closeEpoch()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	_ = t.EnsureEpoch(ctx) // the next transaction repeats it, and otherwise the broker's timeout applies
}

// Close closes the connections. Unless ctx is done, it first aborts a transaction that may be open.
func (t *Transactor) Close(ctx context.Context) {
	if t.mayBeOpen && ctx.Err() == nil {
		t.abortTransaction(ctx)
	}
	t.closeEpoch()
	t.conn.Close()
}
