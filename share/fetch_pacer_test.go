package share

import (
	"testing"
	"time"
)

// modelQuota is a broker's byte quota: it throttles a response that would exceed
// byteRate over the last ten seconds, and does not count it.
type modelQuota struct {
	byteRate int
	samples  []usageSample
}

func (q *modelQuota) admitResponse(now time.Time, responseBytes int) (throttleTime time.Duration) {
	for len(q.samples) > 0 && now.Sub(q.samples[0].end) >= quotaWindow {
		q.samples = q.samples[1:]
	}
	usedBytes := responseBytes
	for _, sample := range q.samples {
		usedBytes += sample.bytes
	}
	if excess := usedBytes - 10*q.byteRate; excess > 0 {
		return time.Duration(excess)*time.Second/time.Duration(q.byteRate) + time.Millisecond
	}
	q.samples = append(q.samples, usageSample{end: now, bytes: responseBytes})
	return 0
}

type pacerResult struct{ totalBytes, fetchCount, throttleCount, maxConsecutive int }

// simulateFetches fetches whole batches from an endless backlog for duration.
func simulateFetches(pacer *fetchPacer, quota *modelQuota, batchBytes int, start time.Time, duration time.Duration) (result pacerResult) {
	for now := start; now.Sub(start) < duration; now = latestTime(now.Add(10*time.Millisecond), pacer.nextFetchAt()) {
		maxBytes := 2 * quota.byteRate
		if pacer.isActive() {
			maxBytes = pacer.bytesIn(pacer.fetchPeriod())
		}
		responseBytes := max(maxBytes/batchBytes, 1) * batchBytes
		result.fetchCount++
		if throttleTime := quota.admitResponse(now, responseBytes); throttleTime > 0 {
			pacer.recordThrottledFetch(now, throttleTime)
			result.throttleCount++
			result.maxConsecutive = max(result.maxConsecutive, pacer.throttleCount)
			continue
		}
		pacer.recordResponse(now, responseBytes)
		pacer.throttleCount = 0
		result.totalBytes += responseBytes
	}
	return result
}

func TestPacerUsesMostOfAQuotaAndIsRarelyThrottled(t *testing.T) {
	t.Parallel()
	const duration = 20 * time.Minute
	for _, test := range []struct{ byteRate, batchBytes int }{{10_000, 1000}, {100_000, 16_000}, {100_000, 900_000}, {50_000_000, 1_000_000}} {
		result := simulateFetches(new(fetchPacer), &modelQuota{byteRate: test.byteRate}, test.batchBytes, time.Unix(1, 0), duration)
		usage := float64(result.totalBytes) / float64(test.byteRate) / duration.Seconds()
		if usage < 0.55 || result.maxConsecutive > 1 || result.throttleCount > int(duration/(25*time.Second)) {
			t.Errorf("%+v: used %.2f of the quota, %+v", test, usage, result)
		}
	}
}

func TestPacingEndsAfterTheQuotaIsRemoved(t *testing.T) {
	t.Parallel()
	pacer, quota, start := new(fetchPacer), &modelQuota{byteRate: 100_000}, time.Unix(1, 0)
	simulateFetches(pacer, quota, 16_000, start, 2*time.Minute)
	if !pacer.isActive() {
		t.Fatal("fetches are not paced under the quota")
	}
	quota.byteRate = 1 << 30
	for now := start.Add(2 * time.Minute); pacer.isActive(); now = pacer.nextFetchAt() {
		if now.Sub(start) > 4*time.Minute {
			t.Fatalf("still paced at %.0f bytes per second after two minutes", pacer.byteRate())
		}
		pacer.recordResponse(now, 16_000)
	}
}

func TestLowEstimateRecoversWithLargeBatchesAfterTheQuotaIsRemoved(t *testing.T) {
	t.Parallel()
	pacer, start := &fetchPacer{estimatedRate: minByteRate, baseInterval: maxFetchInterval, rampScale: steadyRampScale}, time.Unix(1, 0)
	for now := start; pacer.isActive(); now = pacer.nextFetchAt() {
		if now.Sub(start) > 7*time.Minute {
			t.Fatalf("still paced at %.0f bytes per second after seven minutes", pacer.byteRate())
		}
		pacer.recordResponse(now, 1_000_000)
	}
}
