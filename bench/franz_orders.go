package main

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// These loops are the limit for a client on franz-go: a goroutine for each partition of a
// poll, zero-copy decoding, and no retries, dead letters or handling of rebalances.
var _ = addPeers(
	peer{name: "franz-go", kind: shareGroup, tasks: orderTasks, run: runFranzShareOrders},
	peer{name: "franz-go", kind: consumerGroup, tasks: orderTasks, run: runFranzConsumerOrders, supports: isNotTransactional},
	peer{name: "franz-go transactional", kind: consumerGroup, tasks: orderTasks, run: runFranzTransactions, supports: isTransactional},
)

func newFranzOrderOptions(j job, opts ...kgo.Opt) []kgo.Opt {
	return append(opts, kgo.SeedBrokers(j.Seeds...), kgo.ConsumeTopics(j.Topic), kgo.MaxBufferedRecords(100_000))
}

// handleOrders handles one poll. pendingWrites counts the outputs that are not confirmed yet.
func handleOrders(cl *kgo.Client, h *handler, fetches kgo.Fetches) (pendingWrites *sync.WaitGroup, err error) {
	pendingWrites = new(sync.WaitGroup)
	if err := fetches.Err(); err != nil && !errors.Is(err, context.Canceled) {
		return pendingWrites, err
	}
	completeWrite := func(_ *kgo.Record, err error) {
		h.reportError(err)
		pendingWrites.Done()
	}
	var partitions errgroup.Group
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		partitions.Go(func() error {
			for _, r := range p.Records {
				output, err := h.handleOrder(r.Partition, r.Offset, r.Value)
				if err != nil {
					return err
				}
				if output != nil {
					pendingWrites.Add(1)
					cl.Produce(context.Background(), &kgo.Record{Topic: h.job.Output, Key: r.Key, Value: output}, completeWrite)
				}
			}
			return nil
		})
	})
	return pendingWrites, partitions.Wait()
}

// runFranzConsumerOrders handles a poll while the previous one's outputs are being written, and
// marks that one for commit once they are confirmed.
func runFranzConsumerOrders(ctx context.Context, j job, h *handler) error {
	cl, err := kgo.NewClient(newFranzOrderOptions(j, kgo.ConsumerGroup(j.Group), kgo.AutoCommitMarks())...)
	if err != nil {
		return err
	}
	defer cl.Close()
	markPreviousPoll := func() {}
	for ctx.Err() == nil {
		fetches := cl.PollFetches(ctx)
		pendingWrites, err := handleOrders(cl, h, fetches)
		if err != nil {
			return err
		}
		markPreviousPoll()
		var lastRecords []*kgo.Record
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			lastRecords = append(lastRecords, p.Records[max(len(p.Records)-1, 0):]...)
		})
		markPreviousPoll = func() {
			pendingWrites.Wait()
			cl.MarkCommitRecords(lastRecords...)
		}
	}
	markPreviousPoll()
	return cl.CommitMarkedOffsets(context.Background())
}

// runFranzShareOrders flushes before each poll, since that accepts the previous one's records.
func runFranzShareOrders(ctx context.Context, j job, h *handler) error {
	cl, err := kgo.NewClient(append(newFranzOrderOptions(j, kgo.ShareGroup(j.Group)), maxShareFetchOptions...)...)
	if err != nil {
		return err
	}
	defer cl.Close()
	for ctx.Err() == nil {
		_, err := handleOrders(cl, h, cl.PollFetches(ctx))
		if err := errors.Join(err, cl.Flush(context.Background())); err != nil {
			return err
		}
	}
	cl.MarkAcks(kgo.AckAccept)
	return cl.FlushAcks(context.Background())
}

// runFranzTransactions commits one transaction for each poll.
func runFranzTransactions(ctx context.Context, j job, h *handler) error {
	session, err := kgo.NewGroupTransactSession(newFranzOrderOptions(j, kgo.ConsumerGroup(j.Group), kgo.TransactionalID(j.Group),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxPartitionBytes(2<<20))...)
	if err != nil {
		return err
	}
	defer session.Close()
	for ctx.Err() == nil {
		fetches := session.PollFetches(ctx)
		if err := session.Begin(); err != nil {
			return err
		}
		if _, err := handleOrders(session.Client(), h, fetches); err != nil {
			return err
		}
		if _, err := session.End(context.Background(), kgo.TryCommit); err != nil {
			return err
		}
	}
	return nil
}
