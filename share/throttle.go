package share

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/listener"
)

// After a throttled fetch a session recovers in this order, so that the records
// which that fetch acquired are not in a second throttled fetch:
//
//  1. It waits for the pacer's cooldown. The records stay locked meanwhile, which
//     keeps them from other members that are over the same quota.
//  2. It closes the share session as soon as it has no other acquisition. That is
//     the only way to release records whose offsets are unknown.
//  3. It sends a preflight, a ShareFetch for no records, until one is not throttled.
//  4. If the rate does not explain the throttle time, or a partition has not advanced
//     since the previous throttled fetch, it probes the partition's next batch with
//     a plain Fetch, which spends no delivery, until one passes. It then fetches a
//     large batch alone, once the quota has capacity for it.

// probeRetryInterval is the time between probes of a batch that the quota rejected.
const probeRetryInterval = 20 * time.Second

// throttleHook passes the throttle time of every response to deadline and to
// monitor, which can be created only after the client. It is safe for concurrent use.
type throttleHook struct {
	monitor  atomic.Pointer[kafka.ThrottleMonitor]
	deadline kafka.ThrottleDeadline
}

func (h *throttleHook) OnBrokerThrottle(broker kgo.BrokerMetadata, throttleTime time.Duration, _ bool) {
	h.deadline.Extend(throttleTime)
	h.reportThrottle(broker.NodeID, throttleTime)
}

func (h *throttleHook) reportThrottle(broker int32, throttleTime time.Duration) {
	if monitor := h.monitor.Load(); monitor != nil {
		monitor.Observe(broker, throttleTime)
	}
}

// throttleState is a session's state under the broker's quotas. It does no I/O.
// flowControl.mu guards it.
type throttleState struct {
	pacer            fetchPacer
	throttleTime     time.Duration // the latest
	mutedUntil       time.Time     // no request before this
	fetchMutedUntil  time.Time     // see selectAckBroker; only the session's goroutine uses it
	withheldExpireAt time.Time     // when the locks that a throttled fetch took expire; zero once released
	needsPreflight   bool
	probeCount       int // an upper bound of the partitions that have a batchProbe
}

// muteConnection notes a throttle time. mayHaveAcquired says that it is that of a
// fetch whose records the broker withheld.
func (t *throttleState) muteConnection(now time.Time, throttleMillis int32, mayHaveAcquired bool) {
	t.throttleTime = time.Duration(throttleMillis) * time.Millisecond
	if t.throttleTime > shortThrottleTime && (mayHaveAcquired || !t.pacer.isRequestLimited) {
		t.fetchMutedUntil = now.Add(t.throttleTime)
	} else {
		t.mutedUntil = now.Add(t.throttleTime)
	}
}

// recordThrottledRequest notes a throttled response that withheld no records.
func (t *throttleState) recordThrottledRequest(now time.Time, throttleMillis int32) {
	t.muteConnection(now, throttleMillis, false)
	if !t.needsPreflight {
		t.pacer.reduceRate(now)
	}
	t.pacer.extendCooldown(now, t.throttleTime+minCooldown)
	t.needsPreflight = true
}

func (t *throttleState) recordThrottledAck(now time.Time, throttleMillis int32) {
	t.pacer.isRequestLimited = true // no byte quota applies to an acknowledgment
	t.recordThrottledRequest(now, throttleMillis)
}

// recordFetch notes the response to a fetch of size. It returns the throttle time
// to report, so that the problem lasts through a cooldown and through pacing.
func (t *throttleState) recordFetch(now time.Time, partitions partitionMap, size fetchSize, throttleMillis int32, responseBytes int, lockDuration time.Duration) time.Duration {
	switch {
	case throttleMillis > 0 && size.records > 0 && responseBytes == 0:
		t.muteConnection(now, throttleMillis, true)
		t.withheldExpireAt, t.needsPreflight = now.Add(lockDuration+time.Second), true
		t.startProbes(partitions, t.pacer.recordThrottledFetch(now, t.throttleTime))
		return t.reportedTime(now)
	case throttleMillis > 0:
		if responseBytes > 0 { // implementations other than Apache Kafka do not withhold records
			t.pacer.recordResponse(now, responseBytes)
		}
		t.recordThrottledRequest(now, throttleMillis)
		return t.reportedTime(now)
	case size.records == 0:
		t.needsPreflight = false
		return 0
	}
	t.pacer.recordResponse(now, responseBytes)
	if responseBytes == 0 {
		return 0
	}
	t.pacer.throttleCount = 0
	if t.pacer.isActive() && t.pacer.rateFactor() < 2 {
		return t.reportedTime(now)
	}
	return 0
}

// recordRelease notes that the session has closed, which releases withheld records.
func (t *throttleState) recordRelease(now time.Time) {
	if !t.withheldExpireAt.IsZero() {
		t.withheldExpireAt = time.Time{}
		t.pacer.extendCooldown(now, lateResponseMargin) // the broker may respond before it has released them
	}
}

// reportedTime is long enough for the problem to last until the next fetch.
func (t *throttleState) reportedTime(now time.Time) time.Duration {
	return max(t.throttleTime, t.pacer.nextFetchAt().Sub(now).Round(time.Second)-quotaWindow)
}

// startProbes starts a probe for each partition of a throttled fetch that may have an oversized batch.
func (t *throttleState) startProbes(partitions partitionMap, isExplained bool) {
	for _, p := range partitions {
		needsProbe := p.isInSession && p.trigger.recordThrottledFetch(t.pacer.isRequestLimited)
		if (needsProbe || !isExplained) && (p.probe == nil || p.probe.isComplete) {
			p.probe = &batchProbe{isRepeated: p.trigger.throttleCount > 1}
			t.probeCount++
		}
	}
}

// planRecovery returns the next request of a recovery if one is due, and otherwise
// whether an ordinary fetch may be sent. mayClose says that a session is open and
// has no acquisitions.
func (t *throttleState) planRecovery(partitions partitionMap, deadlines *schedule, hasDemand, mayClose bool) (next step, mayFetch bool) {
	if t.throttleTime == 0 {
		return step{}, hasDemand
	}
	if !deadlines.checkDue(t.pacer.resumeAt) {
		return step{}, false
	}
	isWithheldLocked := !deadlines.checkDue(t.withheldExpireAt)
	switch {
	case isWithheldLocked && mayClose:
		return step{kind: stepCloseSession}, false
	case !hasDemand || isWithheldLocked && t.probeCount > 0:
		return step{}, false
	case t.needsPreflight:
		return step{kind: stepFetch, size: fetchSize{bytes: 1}}, false
	case !deadlines.checkDue(t.pacer.nextFetchAt()):
		return step{}, false
	case t.probeCount == 0:
		return step{}, true
	}
	return t.planProbe(partitions, deadlines)
}

func (t *throttleState) planProbe(partitions partitionMap, deadlines *schedule) (next step, mayFetch bool) {
	var selected *batchProbe
	t.probeCount = 0
	for id, p := range partitions {
		if p.probe == nil {
			continue
		}
		t.probeCount++
		if p.isAssigned && deadlines.checkDue(p.probe.retryAt) && (selected == nil || p.probe.hasPriorityOver(selected)) {
			selected, next.only = p.probe, &id
		}
	}
	switch {
	case selected == nil:
		return step{}, true
	case selected.isComplete:
		if deadlines.checkDue(t.pacer.usageBelowAt(t.pacer.bytesIn(quotaWindow) - selected.batchBytes)) {
			partitions[*next.only].probe = nil
			next.kind, next.size = stepFetch, fetchSize{records: 1, bytes: 1}
		}
	case selected.failureCount == 0 || deadlines.checkDue(t.pacer.usageBelowAt(0)):
		next.kind = stepProbe
	}
	return next, false
}

// probeResult is one read of a batchProbe. It is empty if the partition has no backlog.
type probeResult struct {
	logRead
	window   offsetRange
	isShared bool
}

// recordProbe applies a read, or its error, to p.probe. It returns why p is stalled, or nil.
func (t *throttleState) recordProbe(now time.Time, p *partition, result probeResult, err error) error {
	probe := p.probe
	switch {
	case err != nil:
		probe.retryAt = now.Add(retry.Backoff(maxServerErrors))
		return fmt.Errorf("after a throttled fetch, its next batch cannot be probed: %w", err)
	case result.throttleTime > 0:
		probe.failureCount++
		probe.passCount = 0
		probe.retryAt = now.Add(result.throttleTime)
		if probe.failureCount > 1 {
			probe.retryAt = now.Add(probeRetryInterval)
		}
		if probe.failureCount > 1 && !t.pacer.isRequestLimited {
			return fmt.Errorf("the quota does not admit the batch at offset %d: raise consumer_byte_rate to at least "+
				"a tenth of the largest producer batch, or reduce the other traffic that shares the quota", result.offset)
		}
		return nil
	}
	if len(result.batches) > 0 || t.pacer.isRequestLimited {
		rampTime := t.pacer.rampTime
		t.pacer.recordResponse(now, len(result.batches))
		if probe.scan.end != 0 { // the later reads of a scan do not test the rate
			t.pacer.rampTime = rampTime
		}
	}
	if result.window.end == 0 { // with no backlog, none of its records was withheld
		p.trigger = probeTrigger{}
	}
	isLast := probe.recordPass(result.logRead, result.window, result.isShared)
	if !isLast && t.pacer.isActive() { // other partitions are fetched between the reads
		probe.retryAt = t.pacer.nextFetchAt().Add(t.pacer.fetchInterval())
	}
	probe.isComplete = isLast && probe.passCount >= t.requiredPasses(len(result.batches))
	if probe.isComplete && probe.batchBytes <= t.pacer.bytesIn(time.Second) {
		p.probe = nil
	}
	return nil
}

// requiredPasses is how many consecutive probes must pass. After repeated throttling,
// other clients may be saturating the quota, and one probe may pass by chance.
func (t *throttleState) requiredPasses(batchBytes int) int {
	const maxPasses, maxProbeBytes = 8, 512 << 10
	if t.pacer.throttleCount < 2 || batchBytes == 0 {
		return 1
	}
	return min(maxPasses*(t.pacer.throttleCount-1), max(maxProbeBytes/batchBytes, t.pacer.throttleCount-1))
}

func newProbeProblem(name listener.TopicPartition, err error) monitor.Problem {
	return monitor.Problem{Cause: monitor.Throttled, Subject: name.String(), Err: err}
}

// limitSize reduces a fetch to what the pacer permits. recordWireBytes is the
// average size of a record in its batch, or 0 if that is unknown.
func (t *throttleState) limitSize(size fetchSize, recordWireBytes int) fetchSize {
	if !t.pacer.isActive() {
		return size
	}
	maxBytes := t.pacer.bytesIn(t.pacer.fetchPeriod())
	if recordWireBytes > 0 {
		// The broker divides the byte limit among the partitions and drops a batch
		// that exceeds its part, so the record limit is the precise one.
		size.records = min(size.records, max(maxBytes/recordWireBytes, 1))
		maxBytes = t.pacer.bytesIn(3 * time.Second)
	}
	// The quota is charged for a whole batch however few of its records are acquired.
	size.bytes, size.isExact = min(size.bytes, maxBytes), false
	return size
}

// idleThreshold is how long a partition's fetches must be empty before it is
// inspected, which uses the quota too.
func (t *throttleState) idleThreshold() time.Duration {
	if t.pacer.isActive() {
		return 2 * quotaWindow
	}
	return 2 * time.Second
}

// lingerTime is how long an outcome waits for a fetch to carry it.
func (t *throttleState) lingerTime() time.Duration {
	if !t.pacer.isActive() {
		return ackLinger
	}
	return min(max(t.pacer.fetchInterval(), ackLinger), time.Second)
}
