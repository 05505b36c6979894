package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/hark-go/hark/internal/netfault"
)

// franz-go accepts, or commits, a poll's records at the next poll. For at-least-once
// delivery, each member finishes one poll before it starts another.
var _ = addPeers(
	peer{name: "franz-go", kind: shareGroup, run: runFranzDefaults},
	peer{name: "franz-go tuned", kind: shareGroup, run: runFranzShareTuned, supports: func(w workload) bool { return !w.Live && w.Fail == "" }},
	peer{name: "franz-go tuned, 3 members", kind: shareGroup, run: franzPeer{members: 3, opts: maxShareFetchOptions}.run,
		supports: func(w workload) bool { return isMaxThroughput(w) && !w.HarkAndFranzOnly }},
	peer{name: "franz-go", kind: consumerGroup, run: runFranzDefaults},
	peer{name: "franz-go tuned", kind: consumerGroup, run: runFranzConsumerTuned, supports: func(w workload) bool { return !w.Live && !w.HarkAndFranzOnly }},

	// Many small requests, for the brokers' JIT.
	peer{name: "franz-go warm-up", kind: shareGroup, supports: matchesNone, run: franzPeer{members: 4, opts: []kgo.Opt{kgo.ShareMaxRecords(50), kgo.ShareMaxRecordsStrict()}}.run},
	peer{name: "franz-go warm-up", kind: consumerGroup, supports: matchesNone, run: franzPeer{members: 1, opts: []kgo.Opt{kgo.FetchMaxPartitionBytes(16 << 10)}}.run},
)

// maxShareFetchOptions request as many records as six partitions can have locked.
var maxShareFetchOptions = []kgo.Opt{kgo.ShareMaxRecords(12_000), kgo.FetchMaxWait(50 * ms)}

// dialOptions returns the franz-go options that add j.Delay to each round trip.
func (j job) dialOptions() []kgo.Opt {
	if j.Delay == 0 {
		return nil
	}
	return []kgo.Opt{kgo.Dialer(netfault.NewLatencyDialer(j.Delay))}
}

// franzPeer is a number of group members that share the job's handlers.
type franzPeer struct {
	members     int
	opts        []kgo.Opt
	addsHeaders bool // to dead letters
}

func runFranzDefaults(ctx context.Context, j job, h *handler) error {
	return franzPeer{members: 1}.run(ctx, j, h)
}

func runFranzShareTuned(ctx context.Context, j job, h *handler) error {
	f := franzPeer{members: 1, opts: maxShareFetchOptions}
	if j.HandlerTime > 0 {
		f = franzPeer{members: j.Handlers / (1 + j.Handlers/maxShareMembers), opts: []kgo.Opt{kgo.ShareMaxRecords(10), kgo.ShareMaxRecordsStrict()}}
	}
	return f.run(ctx, j, h)
}

func runFranzConsumerTuned(ctx context.Context, j job, h *handler) error {
	return franzPeer{members: 1, opts: []kgo.Opt{kgo.FetchMaxPartitionBytes(4 << 20)}}.run(ctx, j, h)
}

func (f franzPeer) run(ctx context.Context, j job, h *handler) error {
	opts := append(j.dialOptions(), kgo.SeedBrokers(j.Seeds...), kgo.ConsumeTopics(j.Topic))
	if j.Kind == shareGroup {
		opts = append(opts, kgo.ShareGroup(j.Group))
	} else {
		opts = append(opts, kgo.ConsumerGroup(j.Group))
	}
	opts = append(opts, f.opts...)
	members, ctx := errgroup.WithContext(ctx)
	for range f.members {
		members.Go(func() error {
			cl, err := kgo.NewClient(opts...)
			if err != nil {
				return err
			}
			defer cl.Close()
			m := &franzMember{client: cl, job: j, handler: h, workers: j.Handlers / f.members, addsHeaders: f.addsHeaders}
			return m.runPollLoop(ctx)
		})
	}
	return members.Wait()
}

type franzMember struct {
	client         *kgo.Client
	job            job
	handler        *handler
	workers        int
	addsHeaders    bool
	topicID        [16]byte       // of the last poll; only with addsHeaders
	pendingRetries sync.WaitGroup // the retries of this poll
}

func (m *franzMember) runPollLoop(ctx context.Context) error {
	for ctx.Err() == nil {
		fetches := m.client.PollFetches(ctx)
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			return err
		}
		if m.addsHeaders {
			fetches.EachTopic(func(topic kgo.FetchTopic) { m.topicID = topic.TopicID })
		}
		if m.job.HandlerTime == 0 || m.workers == 1 {
			fetches.EachRecord(m.handleRecord)
		} else {
			m.handleConcurrently(fetches.Records())
		}
		if m.job.Fail == permanentFailure {
			if err := m.client.Flush(context.Background()); err != nil {
				return err
			}
		}
		m.pendingRetries.Wait()
	}
	if m.job.Kind != shareGroup {
		return m.client.CommitUncommittedOffsets(context.Background())
	}
	m.client.MarkAcks(kgo.AckAccept)
	return m.client.FlushAcks(context.Background())
}

// handleConcurrently gives each idle worker the next record, or all records of the next key.
func (m *franzMember) handleConcurrently(records []*kgo.Record) {
	var queues [][]*kgo.Record
	queueIndexByKey := map[string]int{}
	for i, r := range records {
		if m.job.Order != byKey {
			queues = append(queues, records[i:i+1])
		} else if queueIndex, ok := queueIndexByKey[string(r.Key)]; ok {
			queues[queueIndex] = append(queues[queueIndex], r)
		} else {
			queueIndexByKey[string(r.Key)] = len(queues)
			queues = append(queues, []*kgo.Record{r})
		}
	}
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(m.workers, len(queues)) {
		workers.Go(func() {
			for i := next.Add(1); i <= int64(len(queues)); i = next.Add(1) {
				for _, r := range queues[i-1] {
					m.handleRecord(r)
				}
			}
		})
	}
	workers.Wait()
}

func (m *franzMember) handleRecord(r *kgo.Record) {
	switch err := m.handler.handleRecord(r.Partition, r.Offset, r.Value); {
	case err == nil:
	case errors.Is(err, errPermanent):
		// verifyRun counts the dead letters, so a failed write fails the run.
		m.client.Produce(context.Background(), m.buildDeadLetter(r, err), nil)
	default:
		m.pendingRetries.Add(1)
		time.AfterFunc(300*ms, func() { // Hark's first backoff
			defer m.pendingRetries.Done()
			m.handleRecord(r)
		})
	}
}
