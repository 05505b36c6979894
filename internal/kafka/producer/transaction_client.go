package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

const (
	coordinatorTimeout = 5 * time.Second // for one request
	markerRetryCount   = 20
)

var (
	// markerBackoff is short, since each transaction waits for the markers of the previous one.
	markerBackoff = retry.ExponentialBackoff{Initial: 2 * time.Millisecond, Max: 5 * time.Millisecond}
	// coordinatorBackoff follows markerRetryCount failures.
	coordinatorBackoff = retry.ExponentialBackoff{Initial: 10 * time.Millisecond, Max: 100 * time.Millisecond}
)

// transactionClient sends the requests of one transactional ID. It is safe for concurrent use.
type transactionClient struct {
	id          string
	router      kafka.Router
	coordinator *kafka.CoordinatorCache
}

func newTransactionClient(id string, router kafka.Router) transactionClient {
	return transactionClient{id, router, kafka.NewTransactionCoordinatorCache(id, router.Request)}
}

// initProducer returns a new epoch, once any earlier transaction has ended.
func (c *transactionClient) initProducer(ctx context.Context) (producer producerEpoch, err error) {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &c.id, int32(transactionTimeout.Milliseconds())
	err = c.sendRequest(ctx, c.coordinator, kafka.CapVersion(req, maxInitProducerIDVersion), func(raw kmsg.Response) error {
		resp := raw.(*kmsg.InitProducerIDResponse)
		producer = producerEpoch{id: resp.ProducerID, epoch: resp.ProducerEpoch, isAssigned: true, isTransactional: true}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil {
		return producerEpoch{}, fmt.Errorf("initializing transactional ID %q: %w", c.id, err)
	}
	return producer, nil
}

// addPartitions adds partitions to the transaction of producer. A coordinator adds all or none.
func (c *transactionClient) addPartitions(ctx context.Context, producer producerEpoch, partitions []record.TopicPartition) error {
	req := kmsg.NewPtrAddPartitionsToTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch = c.id, producer.id, producer.epoch
	for topic, indexes := range groupPartitions(partitions) {
		req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: indexes})
	}
	return c.sendRequest(ctx, c.coordinator, kafka.CapVersion(req, maxAddPartitionsVersion), func(raw kmsg.Response) (err error) {
		for _, topic := range raw.(*kmsg.AddPartitionsToTxnResponse).Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode != 0 && (err == nil || errors.Is(err, kerr.OperationNotAttempted)) {
					err = fmt.Errorf("adding topic %q to a transaction: %w", topic.Topic, kerr.ErrorForCode(p.ErrorCode))
				}
			}
		}
		return err
	})
}

// sendEndTxn commits the transaction of producer. The coordinator writes the markers after its
// response, and answers a repeated call once the partitions have them.
func (c *transactionClient) sendEndTxn(ctx context.Context, producer producerEpoch) error {
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = c.id, producer.id, producer.epoch, true
	return c.sendRequest(ctx, c.coordinator, kafka.CapVersion(req, maxEndTxnVersion), func(raw kmsg.Response) error {
		return kerr.ErrorForCode(raw.(*kmsg.EndTxnResponse).ErrorCode)
	})
}

func computeCoordinatorDelay(failureCount int) time.Duration {
	if failureCount <= markerRetryCount {
		return markerBackoff.ComputeDelay(failureCount)
	}
	return coordinatorBackoff.ComputeDelay(failureCount - markerRetryCount)
}

// sendRequest sends req to coordinator, again while that is moving or busy. It does not repeat a
// request that has no response. readResponse returns the error in a response.
func (c *transactionClient) sendRequest(ctx context.Context, coordinator *kafka.CoordinatorCache, req kmsg.Request, readResponse func(kmsg.Response) error) error {
	return retry.Do(ctx, retry.Policy{Backoff: computeCoordinatorDelay, IsPermanent: func(err error) bool {
		return !kafka.IsAny(err, kerr.ConcurrentTransactions, kerr.NotCoordinator, kerr.CoordinatorNotAvailable, kerr.CoordinatorLoadInProgress)
	}}, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, coordinatorTimeout)
		defer cancel()
		broker, err := coordinator.Find(ctx)
		if err != nil {
			return err
		}
		resp, err := c.router(ctx, broker, req)
		if err == nil {
			err = readResponse(resp)
		}
		if err != nil && !errors.Is(err, kerr.ConcurrentTransactions) {
			coordinator.Invalidate()
		}
		return err
	})
}
