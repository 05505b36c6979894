package delay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
)

// fetchTarget is one partition of a fetch.
type fetchTarget struct {
	partition    *partition
	assignmentID uint64
	topicID      [16]byte
	leaderEpoch  int32
	offset       int64
	maxBytes     int32

	response *kmsg.FetchResponseTopicPartition // nil if the response omits it, as under a quota
}

// fetcher sends fetches of one purpose to one broker. One goroutine owns it.
type fetcher struct {
	*environment
	router       kafka.Router
	broker       int32
	subject      string // of its problem
	wakeLoop     signal
	decompressor kgo.Decompressor
	limit        recordbatch.FetchLimit
	records      []record.Raw // the storage of readBatch
}

// newFetcher returns a fetcher whose signal it adds to signals, which mu guards.
func (e *environment) newFetcher(router kafka.Router, broker int32, purpose string, signals *[]signal) fetcher {
	f := fetcher{
		environment: e, router: router, broker: broker, wakeLoop: newSignal(), decompressor: kgo.DefaultDecompressor(),
		subject: fmt.Sprintf("fetching %s from broker %d", purpose, broker),
	}
	_ = e.config.Cluster.InspectOptions(func(cl *kgo.Client) { f.decompressor = kafka.Decompressor(cl) }) // the options are valid
	e.mu.Lock()
	defer e.mu.Unlock()
	*signals = append(*signals, f.wakeLoop)
	return f
}

// runFetchLoop calls fetch until ctx ends, and waits for a signal whenever it had nothing to fetch.
func (f *fetcher) runFetchLoop(ctx context.Context, fetch func(context.Context) (isIdle bool, err error)) {
	var failingSince time.Time
	for failureCount := 0; ctx.Err() == nil; {
		isIdle, err := fetch(ctx)
		clear(f.records) // they point into the response
		if err != nil && ctx.Err() == nil {
			failureCount, failingSince = failureCount+1, cmp.Or(failingSince, time.Now())
			if time.Since(failingSince) >= failureReportDelay {
				f.reportFailure(f.subject, addGrants(f.config.Group, kafka.ClassifyError(err)))
			}
			f.wakeManager.notify()
			retry.Sleep(ctx, retry.Backoff(failureCount))
			continue
		}
		if failureCount > 0 {
			failureCount, failingSince = 0, time.Time{}
			f.reportFailure(f.subject, nil)
		}
		if isIdle {
			f.wakeLoop.waitForSignal(ctx, nil)
		}
	}
}

// isLeaderOf reports whether f's broker leads name. The caller holds mu.
func (f *fetcher) isLeaderOf(name record.TopicPartition) bool {
	leader, ok := f.leaders[name]
	return ok && leader.Broker == f.broker
}

// newTarget returns the target for p. The caller holds mu.
func (f *fetcher) newTarget(p *partition, offset int64, maxBytes int32) *fetchTarget {
	return &fetchTarget{
		partition: p, assignmentID: p.assignmentID, offset: offset, maxBytes: maxBytes,
		topicID: f.topics[p.name.Topic].metadata.ID, leaderEpoch: f.leaders[p.name].Epoch,
	}
}

// sendFetch sets the response of each of targets. It waits up to maxWait for a record.
func (f *fetcher) sendFetch(ctx context.Context, targets []*fetchTarget, maxWait time.Duration) error {
	// Only the first partition with records gets a batch that exceeds the limits.
	targets = slices.Clone(targets)
	rand.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	hasTopicIDs := !slices.ContainsFunc(targets, func(t *fetchTarget) bool { return t.topicID == [16]byte{} })

	fetch := kmsg.NewPtrFetchRequest()
	fetch.MaxWaitMillis, fetch.MinBytes, fetch.MaxBytes = int32(maxWait.Milliseconds()), 1, int32(f.limit.Bytes())
	fetch.IsolationLevel, fetch.SessionEpoch = kafka.ReadCommitted, -1
	topicIndexes, topicNames, byName := map[string]int{}, map[[16]byte]string{}, map[record.TopicPartition]*fetchTarget{}
	for _, t := range targets {
		name := t.partition.name
		if _, isListed := topicIndexes[name.Topic]; !isListed {
			topicIndexes[name.Topic], topicNames[t.topicID] = len(fetch.Topics), name.Topic
			fetch.Topics = append(fetch.Topics, kmsg.FetchRequestTopic{Topic: name.Topic, TopicID: t.topicID})
		}
		requested := kmsg.NewFetchRequestTopicPartition()
		requested.Partition, requested.FetchOffset, requested.PartitionMaxBytes, requested.CurrentLeaderEpoch = name.Partition, t.offset, t.maxBytes, t.leaderEpoch
		topic := &fetch.Topics[topicIndexes[name.Topic]]
		topic.Partitions, byName[name] = append(topic.Partitions, requested), t
	}
	req := kmsg.Request(fetch)
	if !hasTopicIDs {
		req = kafka.CapVersion(fetch, kafka.MaxFetchVersionByName)
	}

	sentAt := time.Now()
	raw, err := f.router(ctx, f.broker, req)
	if err != nil {
		f.limit = recordbatch.FetchLimit{}
		return err
	}
	resp, byteCount := raw.(*kmsg.FetchResponse), 0
	for _, topic := range resp.Topics {
		for i, p := range topic.Partitions {
			if t := byName[record.TopicPartition{Topic: cmp.Or(topic.Topic, topicNames[topic.TopicID]), Partition: p.Partition}]; t != nil {
				t.response, byteCount = &topic.Partitions[i], byteCount+len(p.RecordBatches)
			}
		}
	}
	f.limit.Observe(byteCount, time.Since(sentAt))
	if resp.ThrottleMillis > 0 {
		f.limit = recordbatch.FetchLimit{}
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// checkResponse returns the error of t's response. It has the partition read again
// from its start if the offset is not in the log.
func (f *fetcher) checkResponse(ctx context.Context, t *fetchTarget) error {
	name, err := t.partition.name, kerr.ErrorForCode(t.response.ErrorCode)
	switch {
	case errors.Is(err, kerr.OffsetOutOfRange):
		leaders := map[record.TopicPartition]kafka.Leader{name: {Broker: f.broker, Epoch: t.leaderEpoch}}
		starts := f.router.ListOffsets(ctx, leaders, kafka.ReadUncommitted, map[record.TopicPartition]int64{name: kafka.EarliestTimestamp})
		f.updateIndex(func(time.Time) {
			if offset, ok := starts.Values[name]; ok && t.isCurrent() {
				f.index.resetPartition(t.partition, offset)
				notifyAll(f.tailSignals)
			}
		})
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		f.mu.Lock()
		f.topics[name.Topic].checkAt = time.Time{}
		f.mu.Unlock()
	}
	if err != nil {
		return fmt.Errorf("%s@%d: %w", name, t.offset, err)
	}
	return nil
}

// isCurrent reports whether the assignment under which t was made continues. The caller holds mu.
func (t *fetchTarget) isCurrent() bool { return t.partition.assignmentID == t.assignmentID }

// readBatch returns the records of batch from firstOffset to lastOffset. The next call overwrites them.
func (f *fetcher) readBatch(batch *recordbatch.Batch, firstOffset, lastOffset int64) ([]record.Raw, error) {
	clear(f.records)
	reader := recordbatch.Reader{Decompressor: f.decompressor, Records: f.records[:0]}
	err := reader.Read(batch, firstOffset, lastOffset)
	f.records = reader.Records
	return f.records, err
}
