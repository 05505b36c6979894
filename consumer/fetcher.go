package consumer

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
)

const (
	// A fetch waits for records as long as its broker has been idle, within these bounds.
	// A record ends the wait at once.
	maxFetchWait     = 500 * time.Millisecond
	maxIdleFetchWait = 5 * time.Second

	// preferredReplicaTTL is how long a replica is used before the leader is asked again.
	preferredReplicaTTL = 5 * time.Minute
)

// fetchState is the part of a partition that the fetchers own.
type fetchState struct {
	lastEpoch     int32 // the leader epoch of the last batch decoded, or -1
	logEndOffset  int64 // under the isolation level, or -1
	highWatermark int64 // above logEndOffset while a transaction is open
	isOutOfRange  bool  // the leader's log does not have the fetch position
	fetchedAt     time.Time
	failureCount  int // consecutive
	retryAt       time.Time

	preferredReplica int32 // a follower in this member's rack
	replicaExpiry    time.Time
}

// fetcherPool has a fetcher for each broker that a partition has been fetched from.
type fetcherPool struct {
	*environment
	client         *groupClient
	metadata       *metadataCache
	assignment     *assignment
	buffer         *fetchBuffer
	delivery       *deliveryQueue
	onLogTruncated func(p, successor *partition, cause error) // called without mu

	byBroker map[int32]*fetcher
}

func newFetcherPool(env *environment, client *groupClient, metadata *metadataCache, assignment *assignment, buffer *fetchBuffer, delivery *deliveryQueue) *fetcherPool {
	return &fetcherPool{
		environment: env, client: client, metadata: metadata, assignment: assignment, buffer: buffer, delivery: delivery,
		byBroker: map[int32]*fetcher{},
	}
}

// startFetchers makes sure that every fetchable partition is fetched, a new one
// without waiting for a long poll to end. The caller holds mu.
func (fp *fetcherPool) startFetchers() {
	if fp.assignment.isClosing {
		return
	}
	now := time.Now()
	for _, p := range fp.assignment.partitions {
		target, ok := fp.metadata.current.findFetchBroker(p, now)
		if !ok || !p.isFetchable() {
			continue
		}
		f := fp.byBroker[target.Broker]
		if f == nil {
			f = &fetcher{
				environment: fp.environment, client: fp.client, metadata: fp.metadata, assignment: fp.assignment, buffer: fp.buffer,
				applyResult: fp.applyResult, broker: target.Broker, planner: fp.buffer.newPlanner(), activeAt: now,
			}
			fp.byBroker[target.Broker] = f
			fp.readers.Go(f.runFetchLoop)
		}
		if _, isRequested := f.requested[p]; !isRequested && f.cancelFetch != nil && (f.isIdleFetch || p.fetchedAt.IsZero() && p.failureCount == 0) {
			f.cancelFetch()
		}
	}
	fp.buffer.wakeFetchers()
}

// fetchResult is one partition's part of a fetch response.
type fetchResult struct {
	broker    int32
	cursor    fetchCursor // as requested
	resp      *kmsg.FetchResponseTopicPartition
	decoded   decodeResult      // its err includes the response's error code
	undecoded *undecodedBatches // what follows decoded, or nil

	// For the planner, as they were before any record was dropped.
	planner                       *fetchPlanner
	sizes                         recordbatch.Sizes
	consumedBytes, allocatedBytes int // what was decoded, and the memory that this took
}

// applyResult updates p and delivers its decoded records. It ignores a result
// for another position than p's. It takes mu.
func (fp *fetcherPool) applyResult(p *partition, result fetchResult) {
	resp, from, err := result.resp, result.cursor.offset, result.decoded.err
	hasAdvanced := result.decoded.nextOffset > from
	fp.mu.Lock()
	if offset, _ := p.fetchPosition(); p.isHalted || offset != from || hasAdvanced && !p.backlog.isEmpty() {
		fp.mu.Unlock()
		return
	}
	if end := resp.DivergingEpoch.EndOffset; err == nil && end >= 0 && result.cursor.lastEpoch >= 0 {
		successor := p.newSuccessor(min(end, p.commitOffset()))
		p.retryAt = time.Now().Add(maxFetchWait)
		fp.mu.Unlock()
		fp.onLogTruncated(p, successor, fmt.Errorf("%w: a new leader truncated the log from offset %d to %d", ErrOutOfRange, from, end))
		return
	}
	if replica := resp.PreferredReadReplica; err == nil && replica >= 0 && replica != result.broker {
		p.preferredReplica, p.replicaExpiry = replica, time.Now().Add(preferredReplicaTTL)
		fp.startFetchers()
	}
	result.planner.observeResult(p, &result)
	if hasAdvanced {
		fp.buffer.addDecoded(p, result.decoded)
	}
	if result.undecoded != nil {
		fp.buffer.addUndecoded(p, result.undecoded)
	}
	if offset, _ := p.fetchPosition(); offset > from || p.fetchedAt.IsZero() && resp.PreferredReadReplica < 0 {
		p.fetchedAt = time.Now()
	}
	previousFailureCount, hasProblems := p.failureCount, len(fp.activeProblems) > 0
	if err == nil {
		p.failureCount, p.logEndOffset, p.highWatermark = 0, resp.HighWatermark, resp.HighWatermark
		if !fp.config.ReadUncommitted && resp.LastStableOffset >= 0 {
			p.logEndOffset = resp.LastStableOffset
		}
	} else {
		p.failureCount++
		p.retryAt, p.replicaExpiry = time.Now().Add(retry.Backoff(p.failureCount)), time.Time{}
		// A follower may only be lagging. The next fetch goes to the leader.
		p.isOutOfRange = errors.Is(err, kerr.OffsetOutOfRange) && fp.metadata.current.leaders[p.TopicPartition].Broker == result.broker
		fp.metadata.invalidateLocked()
	}
	fp.mu.Unlock()

	if hasAdvanced {
		fp.delivery.deliverPending()
	}
	if err == nil && hasProblems {
		fp.reportFetchProblem(p.TopicPartition, nil)
	} else if err != nil && previousFailureCount >= failureReportThreshold {
		fp.reportFetchProblem(p.TopicPartition, fmt.Errorf("at offset %d: %w", result.decoded.nextOffset, kafka.ClassifyError(err)))
	}
}

// fetcher keeps one fetch in flight to one broker.
type fetcher struct {
	*environment
	client      *groupClient
	metadata    *metadataCache
	assignment  *assignment
	buffer      *fetchBuffer
	applyResult func(*partition, fetchResult)
	broker      int32
	planner     *fetchPlanner // guarded by mu, except its wakeLoop

	// Owned by the goroutine of runFetchLoop.
	session    fetchSession
	ceiling    recordbatch.FetchLimit
	quotaSizer throttledFetchSizer
	candidates []fetchCandidate // reused by each plan
	activeAt   time.Time        // of the last fetch that failed, or had records, an error or a throttle time

	// Guarded by mu, and zero between fetches.
	requested   map[*partition]fetchCursor
	cancelFetch context.CancelFunc
	isIdleFetch bool // it may wait for longer than maxFetchWait
}

func (f *fetcher) runFetchLoop() {
	subject := "broker " + strconv.Itoa(int(f.broker))
	var cursors map[*partition]fetchCursor
	for failureCount := 0; f.fetchCtx.Err() == nil; {
		clear(cursors)
		if cursors == nil {
			cursors = map[*partition]fetchCursor{}
		}
		// Waiting here keeps the throttle time out of the measured transfer time.
		if f.client.conn.WaitForThrottle(f.fetchCtx, f.broker, (*kmsg.FetchRequest)(nil)) != nil {
			return
		}
		ctx, cancel := context.WithCancel(f.fetchCtx)
		plan := f.planFetch(cursors, cancel)
		if len(cursors) == 0 {
			cancel()
			if failureCount > 0 && plan.maxWait >= maxFetchWait { // its partitions have other leaders now
				f.reportProblem(monitor.BrokerUnreachable, subject, nil)
			}
			f.planner.wakeLoop.waitWithTimeout(f.fetchCtx, plan.maxWait)
			continue
		}
		var req *kmsg.FetchRequest
		req, cursors = f.session.buildRequest(cursors)
		sentAt := time.Now()
		resp, err := f.sendFetch(ctx, req, plan)
		wasCancelled := ctx.Err() != nil
		cancel()
		if err != nil {
			f.activeAt = time.Now()
		}

		switch {
		case err == nil:
			if failureCount > 0 {
				f.reportProblem(monitor.BrokerUnreachable, subject, nil)
			}
			failureCount = 0
			f.session.advanceEpoch(resp.SessionID)
			f.processResponse(resp, time.Since(sentAt)-plan.maxWait)
		case wasCancelled:
			f.session.resetEpoch()
		default:
			f.resetAfterFailure()
			failureCount++
			if failureCount >= failureReportThreshold || errors.Is(err, context.DeadlineExceeded) {
				f.reportProblem(monitor.BrokerUnreachable, subject, kafka.ClassifyError(err))
			}
			retry.Sleep(f.fetchCtx, retry.Backoff(failureCount-1))
		}
	}
}

// planFetch fills cursors with those of this broker's partitions that the planner
// chooses. It takes mu.
func (f *fetcher) planFetch(cursors map[*partition]fetchCursor, cancel context.CancelFunc) fetchPlan {
	now := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if pause := f.planner.beginPlan(now); pause > 0 {
		return fetchPlan{maxWait: pause}
	}
	plan := fetchPlan{cursors: cursors, maxBytes: min(f.ceiling.Bytes(), f.quotaSizer.maxBytes())}
	plan.maxWait = min(max(now.Sub(f.activeAt), maxFetchWait), maxIdleFetchWait)
	f.candidates = f.candidates[:0]
	for _, p := range f.assignment.partitions {
		target, ok := f.metadata.current.findFetchBroker(p, now)
		if now.Before(p.replicaExpiry) { // it returns to its leader then
			plan.maxWait = min(plan.maxWait, max(p.replicaExpiry.Sub(now), maxFetchWait))
		}
		switch {
		case !ok || target.Broker != f.broker:
		case !p.isFetchable():
			plan.maxWait = min(plan.maxWait, maxFetchWait)
		case now.Before(p.retryAt):
			plan.maxWait = min(plan.maxWait, maxFetchWait, p.retryAt.Sub(now))
		default:
			offset, lastEpoch := p.fetchPosition()
			cursor := fetchCursor{topicID: f.metadata.current.topics[p.Topic].ID, offset: offset, leaderEpoch: target.Epoch, lastEpoch: lastEpoch}
			f.candidates = append(f.candidates, fetchCandidate{p, cursor})
		}
	}
	f.planner.planFetch(&plan, f.candidates)
	clear(f.candidates)
	if len(cursors) > 0 {
		f.requested, f.cancelFetch, f.isIdleFetch = cursors, cancel, plan.maxWait > maxFetchWait
	}
	plan.maxWait = max(plan.maxWait, 2*time.Millisecond)
	return plan
}

// sendFetch completes and sends req. The error includes the response's top-level error code.
func (f *fetcher) sendFetch(ctx context.Context, req *kmsg.FetchRequest, plan fetchPlan) (*kmsg.FetchResponse, error) {
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes = int32(plan.maxWait.Milliseconds()), 1, int32(plan.maxBytes)
	req.IsolationLevel, req.Rack = f.config.isolationLevel(), f.config.rack
	resp, err := sendRequest[*kmsg.FetchResponse](ctx, f.client, f.broker, capVersionIf(f.session.byName, req, kafka.MaxFetchVersionByName))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requested, f.cancelFetch, f.isIdleFetch = nil, nil, false
	if err != nil {
		f.planner.endFetch()
		return nil, err
	}
	return resp, nil
}

// resetAfterFailure starts a new session, and sends its partitions back to their
// leaders. It takes mu.
func (f *fetcher) resetAfterFailure() {
	f.session.resetEpoch()
	f.ceiling = recordbatch.FetchLimit{}
	f.mu.Lock()
	defer f.mu.Unlock()
	for p := range f.session.cursors {
		p.replicaExpiry = time.Time{}
	}
	f.metadata.invalidateLocked()
}
