package share

import (
	"errors"
	"time"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/recordbatch"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
)

var errReacquired = errors.New("the broker delivered it again, so its lock had ended")

// fetchEffects is what a session does after its planner has recorded a fetch.
type fetchEffects struct {
	acquisitions []*acquisition // to deliver
	problems     []monitor.Problem
	roundTrip    time.Duration
	throttleTime time.Duration // to report
	hasLockLoss  bool          // a leader has probably moved
}

// recordFetch applies the response to the fetch of sent.
func (p *planner) recordFetch(now time.Time, sent step, result *fetchResult, deliveryLimit int) (effects fetchEffects) {
	p.acks.setLockDuration(result.lockMillis)
	_, effects.hasLockLoss = p.recordAckResults(now, sent.acks, result.ackErrors, result.sentAt)
	decodedBytes := 0
	for i := range result.partitions {
		received := &result.partitions[i]
		part := p.partitions[received.id]
		p.acks.loseAcquisitions(errReacquired, func(a *acquisition) bool {
			return a.partition == received.id && a.overlapsUnacknowledged(received.acquired)
		})
		part.trigger.recordAcquired(received.acquired, now.Before(p.throttle.withheldExpireAt))
		part.nextOffset, part.hasBacklog = p.sizer.recordAcquired(received.acquired, part.nextOffset), true
		previousBytes := p.acks.openBytes
		for _, a := range received.buildAcquisitions(part, deliveryLimit, result.sentAt, sent.size.isExact) {
			p.acks.startLocks(a, result.sentAt, now, result.isRenewable)
			if a.openCount > 0 {
				effects.acquisitions = append(effects.acquisitions, a)
			}
		}
		decodedBytes += p.acks.openBytes - previousBytes
		for _, corrupt := range received.unreadable {
			if int(corrupt.DeliveryCount) < deliveryLimit { // a final delivery is progress
				result.fetchErrors[received.id] = corrupt.toError()
			}
		}
	}

	effects.roundTrip = result.transferTime
	effects.throttleTime = p.throttle.recordFetch(now, p.partitions, sent.size, result.throttleMillis, result.wireBytes, p.acks.lockDuration)
	isEarly := now.Sub(result.sentAt) < sent.maxWait/2
	// A throttled response and a preflight say nothing about the partitions.
	if len(result.partitions) > 0 || result.throttleMillis <= 0 && sent.size.records > 0 {
		p.sizer.recordResponse(result.partitions, decodedBytes)
		p.sizer.recordEarlyEmpty(sent.size, isEarly && len(result.partitions) == 0 && len(result.fetchErrors) == 0)
		p.sizer.ceiling.Observe(result.wireBytes, result.transferTime)
		p.recordPartitionErrors(now, result, &effects)
	}
	if p.throttle.pacer.isActive() {
		effects.roundTrip = max(effects.roundTrip, p.throttle.pacer.fetchInterval())
	}
	for id := range result.requested {
		part := p.partitions[id]
		if result.hasRecords[id] || result.throttleMillis > 0 || now.Sub(part.lastFetchAt) > refreshInterval {
			part.emptySince = now
		}
		part.lastFetchAt, part.hasBacklog = now, part.hasBacklog && len(result.partitions) > 0
	}
	switch {
	case len(result.partitions) > 0:
		p.lastBusyAt = now
	case len(sent.acks) == 0 && isEarly:
		p.fetchAt = now.Add(minFetchWait) // a broker that does not long-poll must not cause a busy loop
	}
	return effects
}

// recordPartitionErrors backs off the partitions that failed, so that the others
// continue, and adds the changes in their health to effects.
func (p *planner) recordPartitionErrors(now time.Time, result *fetchResult, effects *fetchEffects) {
	for id, name := range result.requested {
		part, err := p.partitions[id], result.fetchErrors[id]
		wasReported := part.failureCount >= failureReportThreshold
		if err == nil {
			part.failureCount = 0
		} else {
			part.failureCount++
			part.fetchAt = now.Add(retry.Backoff(part.failureCount))
		}
		if isLockLoss(err) {
			p.acks.losePartition(id, err)
			effects.hasLockLoss = true
		}
		if wasReported || part.failureCount >= failureReportThreshold {
			effects.problems = append(effects.problems, monitor.Problem{Cause: monitor.PartitionStalled, Subject: name.String(), Err: kafka.ClassifyError(err)})
		}
	}
}

// recordAckResults applies each partition's error to the acknowledgments of one request.
func (p *planner) recordAckResults(now time.Time, sent []pendingAcks, errs map[partitionID]error, sentAt time.Time) (renewedCount int, hasLockLoss bool) {
	results := p.acks.applyResults(sent, errs, sentAt, now)
	for _, id := range results.rolledBack {
		p.partitions[id].ackAt = now.Add(retry.Backoff(3))
	}
	return results.renewedCount, results.hasLockLoss
}

// recordServerError requeues the outcomes of a fetch that failed inside the
// broker. They are sent by themselves during the backoff.
func (p *planner) recordServerError(now time.Time, sent []pendingAcks, errorCount int) {
	p.fetchAt = now.Add(retry.Backoff(errorCount))
	for _, pending := range sent {
		p.acks.requeueAcks(pending)
	}
}

// recordFailure ends the session after the request that carried sent has failed.
func (p *planner) recordFailure(sent []pendingAcks, cause error) {
	for _, pending := range sent {
		if pending.acquisition.isInFlight && !pending.isRenewal() {
			p.acks.failAcks(pending, cause)
		}
		pending.acquisition.isInFlight = false
	}
	p.endSession(cause)
	p.sizer.ceiling = recordbatch.FetchLimit{}
}

// endSession gives up all acquisitions, for cause.
func (p *planner) endSession(cause error) {
	p.acks.loseAll(cause)
	p.sizer.isProductive = false
	for _, part := range p.partitions {
		part.isInSession = false
	}
}
