package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/listener"
)

// Each peer gives an invoice the time at which its handler returns. A read_committed reader in
// the peer's process takes the latency from that. jvm/SlowReplier.java is the Java equivalent.
var _ = addPeers(
	peer{name: "hark", kind: consumerGroup, tasks: slowReplyTasks, run: runHarkSlowReplies},
	peer{name: "parallel consumer", kind: consumerGroup, tasks: slowReplyTasks, jvm: &jvmPeer{"parallel", "ParallelTransactions", parallelDefaultFlags}},
	peer{name: "parallel consumer tuned", kind: consumerGroup, tasks: slowReplyTasks, jvm: &jvmPeer{"parallel", "ParallelTransactions", parallelTunedFlags}},
	peer{name: "kafka streams", kind: consumerGroup, tasks: slowReplyTasks, jvm: &jvmPeer{"streams", "StreamsTransactions", func(workload) string { return "" }}},
)

var slowReplyTasks = []task{taskSlowReply}

func runHarkSlowReplies(ctx context.Context, j job, h *handler) error {
	reply := listener.Reply[salesOrder, invoice]{
		To: listener.Output[invoice]{Topic: j.Output},
		Handle: func(_ context.Context, r *listener.Record[salesOrder]) (invoice, error) {
			if !h.isWindowClosed.Load() {
				h.updateBusyTime(+1)
				time.Sleep(j.HandlerTime)
				h.updateBusyTime(-1)
			}
			h.addDigest(r.Partition, r.Offset, digestOrder(&r.Value))
			return buildInvoice(&r.Value, encodePosition(r.Partition, r.Offset)), nil
		},
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return timeOutput(ctx, j, h) })
	group.Go(func() error {
		return harkPeer{}.runContainer(ctx, j, reply, listener.OnPublish(func(_ context.Context, m *listener.Message) { m.Timestamp = time.Now() }))
	})
	return group.Wait()
}

// timeOutput adds the age of each committed record of j.Output to h, until the window closes or ctx ends.
func timeOutput(ctx context.Context, j job, h *handler) error {
	cl, err := kgo.NewClient(kgo.SeedBrokers(j.Seeds...), kgo.ConsumeTopics(j.Output), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer cl.Close()
	for !h.isWindowClosed.Load() && ctx.Err() == nil {
		fetches, now := cl.PollFetches(ctx), time.Now()
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			return err
		}
		fetches.EachRecord(func(r *kgo.Record) { h.addLatency(now.Sub(r.Timestamp)) })
	}
	return nil
}
