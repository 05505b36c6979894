package replies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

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
	maxFetchWait  = 500 * time.Millisecond
	maxFetchBytes = 1 << 20

	// metadataInterval is how soon a new partition is read. After a failure it is the backoff.
	metadataInterval = 5 * time.Second

	// warningFailureCount is the number of consecutive failures, about 3 seconds of them, that is logged.
	warningFailureCount = 8
)

// position is the state of one partition.
type position struct {
	leader int32
	offset int64 // negative if it must be looked up
	err    error // of the last fetch or lookup; while it is set, the partition is not fetched
}

// follower has one long poll outstanding for each leader, and delivers from the goroutine that made it.
type follower struct {
	client       *kgo.Client
	decompressor kgo.Decompressor
	spec         source.ReplySpec
	log          *zap.Logger

	fetchLoops sync.WaitGroup
	failed     chan struct{} // wakes followTopic

	mu          sync.Mutex // guards the fields below
	topicID     [16]byte
	positions   map[int32]*position
	isFetching  map[int32]bool // by broker
	metadataErr error
}

// seekToEnd sets the positions to the end of the topic, and checks that it can be read.
func (f *follower) seekToEnd(ctx context.Context) error {
	clear(f.positions)
	if err := f.refreshPositions(ctx, kafka.LatestTimestamp); err != nil {
		return err
	}
	leaders := map[int32]bool{}
	for _, p := range f.positions {
		leaders[p.leader] = true
	}
	for leader := range leaders {
		f.fetchOnce(ctx, leader, 0)
	}
	return f.findFailure()
}

// followTopic keeps a fetch loop running for each leader until ctx ends.
func (f *follower) followTopic(ctx context.Context) {
	defer f.fetchLoops.Wait()
	f.failed, f.isFetching = make(chan struct{}, 1), map[int32]bool{}
	for failureCount := 0; ; {
		f.startFetchLoops(ctx)
		if f.getFailure() == nil {
			select {
			case <-f.failed:
			case <-ctx.Done():
			case <-time.After(metadataInterval):
				failureCount = 0
			}
		}
		if err := f.getFailure(); err != nil && ctx.Err() == nil {
			failureCount++
			if failureCount == warningFailureCount {
				f.log.Warn("cannot read replies, and retries", zap.Error(err))
			}
			retry.Sleep(ctx, retry.Backoff(failureCount))
		}
		if ctx.Err() != nil {
			return
		}
		// A partition that is new or has been truncated may already have replies.
		err := f.refreshPositions(ctx, kafka.EarliestTimestamp)
		f.mu.Lock()
		f.metadataErr = err
		f.mu.Unlock()
	}
}

func (f *follower) getFailure() error { return describeReadError(f.spec.Topic, f.findFailure()) }

func (f *follower) findFailure() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.metadataErr
	for _, p := range f.positions {
		err = cmp.Or(err, p.err)
	}
	return err
}

// refreshPositions updates the leaders, and looks up timestamp for the partitions that have no offset.
func (f *follower) refreshPositions(ctx context.Context, timestamp int64) error {
	metadata, err := kafka.FetchMetadata(ctx, f.client, f.spec.Topic)
	if err != nil {
		return err
	}
	topic, err := metadata.FindTopic(f.spec.Topic)
	if err != nil {
		return err
	}
	if p := f.spec.Partition; p != nil && int(*p) >= len(topic.Partitions) {
		return fmt.Errorf("%w: ReplyPartition is %d, and the topic has %d partitions", record.ErrConfig, *p, len(topic.Partitions))
	}
	offsets := kafka.NewRouter(f.client).ListOffsets(ctx, metadata.Leaders(), kafka.ReadCommitted, f.applyMetadata(topic, timestamp))
	f.mu.Lock()
	defer f.mu.Unlock()
	for partition, offset := range offsets.Values {
		f.positions[partition.Partition].offset = offset
	}
	for partition, err := range offsets.Errors {
		f.positions[partition.Partition].err = err
	}
	return nil
}

// applyMetadata returns timestamp for each partition that has no offset.
func (f *follower) applyMetadata(topic kmsg.MetadataResponseTopic, timestamp int64) map[record.TopicPartition]int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if isRecreated, _ := kafka.CompareTopicIDs(f.topicID, topic.TopicID); isRecreated {
		clear(f.positions)
	}
	f.topicID = cmp.Or(topic.TopicID, f.topicID)
	lookups := map[record.TopicPartition]int64{}
	for _, described := range topic.Partitions {
		if f.spec.Partition != nil && *f.spec.Partition != described.Partition {
			continue
		}
		p := cmp.Or(f.positions[described.Partition], &position{offset: -1})
		f.positions[described.Partition], p.leader, p.err = p, described.Leader, nil
		if p.leader < 0 {
			p.err = kerr.LeaderNotAvailable
		}
		if p.offset < 0 {
			lookups[record.TopicPartition{Topic: f.spec.Topic, Partition: described.Partition}] = timestamp
		}
	}
	return lookups
}

func (p *position) isFetchableFrom(broker int32) bool {
	return p.leader == broker && p.err == nil && p.offset >= 0
}

func (f *follower) startFetchLoops(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.positions {
		if leader := p.leader; p.isFetchableFrom(leader) && !f.isFetching[leader] {
			f.isFetching[leader] = true
			f.fetchLoops.Go(func() {
				for f.fetchOnce(ctx, leader, maxFetchWait) {
				}
			})
		}
	}
}

// takePositions returns those that broker leads, with the request for them. If there are none, its fetch loop must end.
func (f *follower) takePositions(broker int32) (map[int32]*position, []kmsg.FetchRequestTopicPartition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	positions := maps.Clone(f.positions)
	maps.DeleteFunc(positions, func(_ int32, p *position) bool { return !p.isFetchableFrom(broker) })
	requested := make([]kmsg.FetchRequestTopicPartition, 0, len(positions))
	for partition, p := range positions {
		entry := kmsg.NewFetchRequestTopicPartition()
		entry.Partition, entry.FetchOffset, entry.PartitionMaxBytes = partition, p.offset, maxFetchBytes
		requested = append(requested, entry)
	}
	if len(requested) == 0 {
		delete(f.isFetching, broker)
	}
	// A broker fills the response in this order, so that no partition is always last.
	rand.Shuffle(len(requested), func(i, j int) { requested[i], requested[j] = requested[j], requested[i] })
	return positions, requested
}

// fetchOnce fetches and delivers from broker, and reports whether it has led any partition.
func (f *follower) fetchOnce(ctx context.Context, broker int32, maxWait time.Duration) bool {
	positions, requested := f.takePositions(broker)
	if len(requested) == 0 {
		return false
	}
	req := kmsg.NewPtrFetchRequest()
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes = int32(maxWait.Milliseconds()), 1, maxFetchBytes
	req.IsolationLevel, req.SessionEpoch = kafka.ReadCommitted, -1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: f.spec.Topic, Partitions: requested}}
	raw, err := f.client.Broker(int(broker)).Request(ctx, kafka.CapVersion(req, kafka.MaxFetchVersionByName))
	resp, _ := raw.(*kmsg.FetchResponse)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		for _, entry := range requested {
			f.updatePosition(positions[entry.Partition], broker, entry.FetchOffset, err)
		}
		return true
	}
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			fetched := &topic.Partitions[i]
			if len(fetched.RecordBatches) == 0 && fetched.ErrorCode == 0 {
				continue
			}
			if j := slices.IndexFunc(requested, func(p kmsg.FetchRequestTopicPartition) bool { return p.Partition == fetched.Partition }); j >= 0 {
				nextOffset, err := f.deliverRecords(fetched, requested[j].FetchOffset)
				f.updatePosition(positions[fetched.Partition], broker, nextOffset, err)
			}
		}
	}
	return true
}

func (f *follower) deliverRecords(fetched *kmsg.FetchResponseTopicPartition, offset int64) (nextOffset int64, err error) {
	options := kgo.ProcessFetchPartitionOpts{Topic: f.spec.Topic, Partition: fetched.Partition, Offset: offset, IsolationLevel: kgo.ReadCommitted()}
	decoded, nextOffset := kgo.ProcessFetchPartition(options, fetched, f.decompressor, nil)
	for _, r := range decoded.Records {
		reply := &record.Raw{
			Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value, Tombstone: r.Value == nil,
			Timestamp: r.Timestamp, Headers: make([]record.Header, len(r.Headers)), DeliveryCount: 1, Attempt: 1,
		}
		for i, header := range r.Headers {
			reply.Headers[i] = header
		}
		f.spec.Deliver(reply)
	}
	if decoded.Err != nil && fetched.ErrorCode == 0 { // an unreadable batch must not block all later replies
		f.log.Warn("skips a reply that cannot be read", zap.String("topic", f.spec.Topic), zap.Int32("partition", fetched.Partition), zap.Int64("offset", nextOffset))
		return nextOffset + 1, nil
	}
	return nextOffset, decoded.Err
}

// updatePosition takes the result of a fetch from broker, unless another has become the leader.
func (f *follower) updatePosition(p *position, broker int32, nextOffset int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p.leader != broker {
		return
	}
	p.offset, p.err = nextOffset, err
	if errors.Is(err, kerr.OffsetOutOfRange) {
		p.offset = -1
	}
	if err != nil {
		select {
		case f.failed <- struct{}{}:
		default:
		}
	}
}
