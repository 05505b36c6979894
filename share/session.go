package share

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
)

// sessionServices is what the sessions of one member share.
type sessionServices struct {
	group          *groupClient
	config         *groupConfig
	flow           *flowControl
	delivery       *deliverer
	sink           source.Sink
	throttling     *throttleHook
	requestRefresh func() // of the partition leaders
}

// session is the goroutine of the share session with one broker. It takes a step
// from its planner, sends it through its transport, and gives the planner the
// response. Requests are sequential, as the protocol requires.
type session struct {
	sessionServices
	transport transport
	planner   *planner
	codecs    kgo.Decompressor
}

func newSession(services sessionServices, broker int32) *session {
	group := services.group
	idleTimeout, _ := group.client.OptValue(kgo.ConnIdleTimeout).(time.Duration)
	return &session{
		sessionServices: services,
		transport:       transport{client: group.client, broker: broker, group: group.id, memberID: group.memberID},
		planner:         newPlanner(broker, min(idleTimeout/3, 3*time.Second)),
		codecs:          kafka.Decompressor(group.client),
	}
}

// runRequestLoop returns after flowControl.closeSessions, or once ctx is cancelled.
// Cancelling ctx closes the connection, which releases every lock.
func (s *session) runRequestLoop(ctx context.Context) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	defer s.transport.closeSecondClient()
	for {
		now := time.Now()
		next := s.planStep(ctx, now)
		next.acks = s.interceptFinalReleases(ctx, next.acks)
		switch next.kind {
		case stepExit:
			s.delivery.applyUpdate(func() {}) // reports the last losses
			return
		case stepWait:
			timer.Reset(next.wakeAt.Sub(now))
			select {
			case <-s.planner.wake:
			case <-timer.C:
			case <-ctx.Done():
			}
		case stepFetch:
			s.fetchRecords(ctx, next)
			s.flow.fetches.Done()
		case stepProbe:
			s.probeBatch(ctx, *next.only)
		default:
			s.sendAcks(ctx, next)
		}
	}
}

func (s *session) planStep(ctx context.Context, now time.Time) step {
	s.flow.mu.Lock()
	cleared := s.planner.prunePartitions()
	if len(s.planner.partitions) == 0 && s.transport.forgetFailures() {
		cleared = append(cleared, s.newProblem(nil))
	}
	in := planInput{
		transportState: s.transport.transportState, now: now, window: s.config.window.Load(),
		isClosing: s.flow.isClosing, isCancelled: ctx.Err() != nil,
	}
	in.records, in.bytes = s.flow.allocateDemandLocked(s.planner, s.sink.Demand())
	in.surplusRecords, in.capacity = s.flow.allocateSurplusLocked(s.planner, now)
	next := s.planner.planStep(in)
	if next.kind == stepFetch {
		s.flow.fetches.Add(1)
	}
	s.flow.mu.Unlock()
	for _, problem := range cleared {
		s.sink.Report(problem)
	}
	return next
}

func (s *session) fetchRecords(ctx context.Context, next step) {
	outcomes := mergeRanges(next.acks)
	s.flow.mu.Lock()
	changes := s.planner.partitions.selectForFetch(time.Now(), outcomes, next.only)
	s.flow.mu.Unlock()

	result := fetchResult{sentAt: time.Now(), requested: changes.requested}
	resp, err := s.transport.sendFetch(ctx, next, changes)
	if err != nil {
		s.handleFailure(ctx, next.acks, err)
		s.transport.delayNextRequest(time.Now(), next.maxWait)
		return
	}
	result.transferTime = time.Since(result.sentAt) - next.maxWait
	err = kafka.ResponseError(resp.ErrorCode, resp.ErrorMessage)
	if errors.Is(err, kerr.UnknownServerError) && s.transport.recordServerError(time.Now()) {
		s.delivery.applyUpdate(func() { s.planner.recordServerError(time.Now(), next.acks, s.transport.serverErrorCount) })
		s.requestRefresh()
		return
	}
	if err == nil {
		err = result.decodeResponse(resp, s.codecs)
	}
	if err != nil {
		s.handleFailure(ctx, next.acks, err)
		return
	}
	result.buildChunks(&s.flow.buffers)
	if result.hasRedelivery {
		s.config.refreshIfOlder(ctx, s.transport.broker, maxLimitAge)
	}

	hasRecovered := s.transport.recordSuccess(time.Now())
	s.transport.serverErrorCount = 0
	var effects fetchEffects
	s.delivery.deliverChunks(func() []*source.Chunk {
		effects = s.planner.recordFetch(time.Now(), next, &result, int(s.config.deliveryLimit.Load()))
		return s.attachClaims(effects.acquisitions, effects.roundTrip)
	})
	if effects.hasLockLoss {
		s.requestRefresh()
	}
	s.throttling.reportThrottle(s.transport.broker, effects.throttleTime)
	for _, problem := range effects.problems {
		s.sink.Report(problem)
	}
	if hasRecovered {
		s.sink.Report(s.newProblem(nil))
	}
}

// attachClaims completes and returns the chunks of acquisitions.
func (s *session) attachClaims(acquisitions []*acquisition, roundTrip time.Duration) []*source.Chunk {
	chunks := make([]*source.Chunk, len(acquisitions))
	for i, a := range acquisitions {
		a.chunk.Claim, a.chunk.RoundTrip = claim{s.flow, s.planner, a}, roundTrip
		a.chunk.TopicID, a.chunk.Window = a.partition.topic, int(s.config.window.Load())
		chunks[i] = a.chunk
	}
	return chunks
}

// sendAcks runs a step that is a ShareAcknowledge.
func (s *session) sendAcks(ctx context.Context, next step) {
	throttle := &s.planner.throttle
	sentAt := time.Now()
	resp, err := s.transport.sendAcknowledge(ctx, next, throttle.fetchMutedUntil)
	if err != nil {
		s.handleFailure(ctx, next.acks, err)
		return
	}
	if resp.ThrottleMillis > 0 {
		s.flow.mu.Lock()
		throttle.recordThrottledAck(time.Now(), resp.ThrottleMillis)
		s.flow.mu.Unlock()
	}
	if next.kind == stepCloseSession {
		s.transport.recordClose()
		s.delivery.applyUpdate(func() {
			s.planner.endSession(errClosed)
			throttle.recordRelease(time.Now())
		})
		return
	}
	if err := kafka.ResponseError(resp.ErrorCode, resp.ErrorMessage); err != nil {
		s.handleFailure(ctx, next.acks, err)
		return
	}

	errs := map[partitionID]error{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			errs[partitionID{t.TopicID, p.Partition}] = kafka.ResponseError(p.ErrorCode, p.ErrorMessage)
		}
	}
	hasRecovered := s.transport.recordSuccess(time.Now())
	renewedCount, hasLockLoss := 0, false
	s.delivery.applyUpdate(func() {
		s.planner.acks.setLockDuration(resp.AcquisitionLockTimeoutMillis)
		renewedCount, hasLockLoss = s.planner.recordAckResults(time.Now(), next.acks, errs, sentAt)
	})
	if hasLockLoss {
		s.requestRefresh()
	}
	if renewedCount > 0 {
		s.sink.Count(monitor.Totals{Renewals: int64(renewedCount)})
	}
	if hasRecovered {
		s.sink.Report(s.newProblem(nil))
	}
}

// handleFailure abandons the share session and its acquisitions.
func (s *session) handleFailure(ctx context.Context, sent []pendingAcks, cause error) {
	cause = fmt.Errorf("the share session with broker %d ended: %w", s.transport.broker, kafka.ClassifyError(cause))
	isPersistent := s.transport.recordFailure(time.Now(), cause) && ctx.Err() == nil
	s.delivery.applyUpdate(func() { s.planner.recordFailure(sent, cause) })
	s.requestRefresh()
	if isPersistent {
		s.sink.Report(s.newProblem(cause))
	}
}

func (s *session) newProblem(err error) monitor.Problem {
	return monitor.Problem{Cause: monitor.BrokerUnreachable, Subject: "broker " + strconv.Itoa(int(s.transport.broker)), Err: err}
}

// interceptFinalReleases removes from outcomes the releases that would make the
// broker drop a record, because the delivery limit was lowered while it was
// acquired. It delivers those records to the container again, as final deliveries.
func (s *session) interceptFinalReleases(ctx context.Context, outcomes []pendingAcks) []pendingAcks {
	if !slices.ContainsFunc(outcomes, pendingAcks.releasesRedelivery) {
		return outcomes
	}
	s.config.refreshIfOlder(ctx, s.transport.broker, 0)
	s.delivery.deliverChunks(func() []*source.Chunk {
		return s.attachClaims(s.planner.acks.reopenFinalReleases(outcomes, int(s.config.deliveryLimit.Load())), 0)
	})
	return slices.DeleteFunc(outcomes, func(p pendingAcks) bool { return len(p.ranges) == 0 })
}

// probeBatch reads one batch for a partition's batchProbe.
func (s *session) probeBatch(ctx context.Context, id partitionID) {
	s.flow.mu.Lock()
	part := s.planner.partitions[id]
	acquired, probe := s.planner.listAcquiredOffsets(id), *part.probe
	s.flow.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var result probeResult
	start, err := s.group.fetchBacklogStart(ctx, part.name, s.config.startsAtEarliest.Load())
	if err == nil && start >= 0 {
		result.window = offsetRange{start, start + s.config.window.Load()}
		result.logRead, err = s.group.readBatch(ctx, s.transport.broker, part.name, probe.selectOffset(start, acquired))
	}
	result.isShared = probe.isRepeated && len(result.batches) > 0 && s.group.isShared(ctx, part.name)

	now := time.Now()
	s.flow.mu.Lock()
	stallErr := s.planner.throttle.recordProbe(now, part, result, kafka.ClassifyError(err))
	throttleTime := s.planner.throttle.reportedTime(now)
	s.flow.mu.Unlock()
	s.throttling.reportThrottle(s.transport.broker, throttleTime)
	s.sink.Report(newProbeProblem(part.name, stallErr))
}
