package main

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// The test binary is the worker too, so it has these peers in both roles.
var _ = addPeers(
	peer{name: "skips a record", kind: consumerGroup, supports: matchesNone, run: newFaultyPeer(true, true)},
	peer{name: "commits nothing", kind: consumerGroup, supports: matchesNone, run: newFaultyPeer(false, false)},
)

func newFaultyPeer(skip, commit bool) func(context.Context, job, *handler) error {
	return func(ctx context.Context, j job, h *handler) error {
		cl, err := kgo.NewClient(kgo.SeedBrokers(j.Seeds...), kgo.ConsumeTopics(j.Topic), kgo.ConsumerGroup(j.Group), kgo.DisableAutoCommit())
		if err != nil {
			return err
		}
		defer cl.Close()
		for ctx.Err() == nil {
			cl.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
				if !skip || r.Offset != j.To[0]-2 {
					_ = h.handleRecord(r.Partition, r.Offset, r.Value)
				}
			})
		}
		if !commit {
			return nil
		}
		return cl.CommitUncommittedOffsets(context.Background())
	}
}

func TestMain(m *testing.M) {
	if os.Getenv(workerVariable) != "" {
		main()
		return
	}
	stallTimeout = 8 * time.Second
	os.Exit(m.Run())
}

// newFakeRunners returns a runner for each of peerNames, on one topic of a kfake cluster.
func newFakeRunners(t *testing.T, peerNames ...string) (runners []*peerRunner) {
	t.Helper()
	fake, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(fake.Close)
	o := options{brokers: fake.ListenAddrs()[0], window: 2 * minWindow}
	c, err := openCluster(t.Context(), o, 1)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.close)
	w := workload{Name: "consumer-empty", Kind: consumerGroup, Handlers: 1, HandlerTime: 10 * ms, TopicSpec: topicSpec{Partitions: 1}}
	topic, err := c.prepareTopic(t.Context(), w, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range peerNames {
		runners = append(runners, &peerRunner{peer: findPeer(w, name), workload: w, cluster: c, topic: topic, options: o, rate: 3000})
	}
	return runners
}

func TestOnlyVerifiedRunsHaveMetrics(t *testing.T) {
	for name, failure := range map[string]string{
		"hark":            "",
		"skips a record":  "1 records were never handled, the first at partition 0, offset ",
		"commits nothing": "the broker has no acknowledgment or commit for ",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newFakeRunners(t, name)[0].runTimed(t.Context())
			if (r.Failure == "") != (failure == "") || !strings.HasPrefix(r.Failure, failure) {
				t.Fatalf("the failure is %q, expected %q", r.Failure, failure)
			}
			if (r.Rate > 0) != (failure == "") || r.Busy > 1 {
				t.Errorf("the metrics are %+v", r)
			}
		})
	}
}

func TestEveryRecordMustBeHandledBySomeWorker(t *testing.T) {
	j := job{From: []int64{100, 5}, To: []int64{230, 5}}
	even, odd := newHandler(j), newHandler(j)
	for offset := int64(100); offset < 230; offset += 2 {
		_, _ = even.handleRecord(0, offset, nil), odd.handleRecord(0, offset+1, nil)
	}
	if err := verifyAllHandled(j, []reply{{Bitsets: even.encodeBitsets()}, {Bitsets: odd.encodeBitsets()}}); err != nil {
		t.Error(err)
	}
	err := verifyAllHandled(j, []reply{{Bitsets: even.encodeBitsets()}, {Bitsets: even.encodeBitsets()}})
	if expected := "65 records were never handled, the first at partition 0, offset 101"; err == nil || err.Error() != expected {
		t.Errorf("error = %v, expected %q", err, expected)
	}
}
