package share

import (
	"math"
	"math/rand/v2"
	"time"
)

// A broker checks a quota after it has acquired the records of a ShareFetch. If
// the bytes of the last quotaWindow plus the response exceed the quota, it sends
// an empty response with a throttle time, and each acquired record has spent a
// delivery. It never tells the quota, so the rate is estimated from what passed.
const (
	quotaWindow = 11 * time.Second // quota.window.num × quota.window.size.seconds, by default

	// The rate restarts at initialRateFactor of the estimate and grows as
	// 2^((rampTime/rampScale)³): slowly near the estimate, then fast enough to
	// notice a removed quota. Pacing ends at maxRateFactor.
	initialRateFactor = 0.85
	maxRateFactor     = 4096
	firstRampScale    = 15 * time.Second // the estimate from an unpaced burst is too low
	steadyRampScale   = 40 * time.Second
	maxRampStep       = 3 * time.Second // per fetch, so that few of the fetches are throttled even when they are rare

	minByteRate            = 4 << 10
	requestLimitedByteRate = 256 << 10

	// The interval between fetches is what limits the use of request_percentage.
	minFetchInterval = 100 * time.Millisecond
	maxFetchInterval = 2 * time.Second
	fetchQuantum     = 250 * time.Millisecond // the least that one fetch takes of the byte rate

	// shortThrottleTime bounds the throttle time of request_percentage, and that
	// of a small response.
	shortThrottleTime = 1500 * time.Millisecond
	minCooldown       = 2 * time.Second
	maxCooldown       = time.Minute
)

// fetchPacer keeps the fetches of one session below the broker's quotas. It
// limits nothing until a request is throttled. It does no I/O.
type fetchPacer struct {
	samples []usageSample // of the last quotaWindow, oldest first

	estimatedRate float64 // bytes per second; 0 while fetches are not paced
	baseInterval  time.Duration
	rampTime      time.Duration
	rampScale     time.Duration

	// isRequestLimited says that request_percentage has throttled a request, so
	// that fetches are to be fewer and not smaller.
	isRequestLimited bool

	lastFetchAt   time.Time
	lastBytes     int
	resumeAt      time.Time // the end of the cooldown
	throttleCount int       // fetches throttled since the last one that returned records
}

// usageSample is up to a second of responses. As on the broker, it expires
// quotaWindow after the last of them.
type usageSample struct {
	start, end time.Time
	bytes      int
}

func (p *fetchPacer) isActive() bool { return p.estimatedRate > 0 }

func (p *fetchPacer) rateFactor() float64 {
	return initialRateFactor * math.Exp2(math.Pow(p.rampTime.Seconds()/p.rampScale.Seconds(), 3))
}

// byteRate and fetchInterval are defined only while isActive.
func (p *fetchPacer) byteRate() float64 { return p.estimatedRate * p.rateFactor() }

func (p *fetchPacer) fetchInterval() time.Duration {
	return time.Duration(float64(p.baseInterval) / p.rateFactor())
}

// bytesIn returns how many bytes the rate permits in duration.
func (p *fetchPacer) bytesIn(duration time.Duration) int {
	if !p.isActive() {
		return math.MaxInt32
	}
	return int(min(p.byteRate()*duration.Seconds(), math.MaxInt32))
}

// fetchPeriod is the time between two fetches that are as large as permitted.
func (p *fetchPacer) fetchPeriod() time.Duration { return max(fetchQuantum, p.fetchInterval()) }

// nextFetchAt returns the earliest time of the next fetch.
func (p *fetchPacer) nextFetchAt() time.Time {
	if !p.isActive() {
		return p.resumeAt
	}
	transferTime := time.Duration(float64(p.lastBytes) / p.byteRate() * float64(time.Second))
	return latestTime(p.resumeAt, p.lastFetchAt.Add(min(max(p.fetchInterval(), transferTime), maxCooldown)))
}

// usageBelowAt returns when the member's own usage will be at most maxBytes.
func (p *fetchPacer) usageBelowAt(maxBytes int) time.Time {
	for i := len(p.samples) - 1; i >= 0; i-- {
		maxBytes -= p.samples[i].bytes
		if maxBytes < 0 && p.samples[i].bytes > 0 {
			return p.samples[i].end.Add(quotaWindow + time.Second)
		}
	}
	return time.Time{}
}

func (p *fetchPacer) expireSamples(now time.Time) {
	for len(p.samples) > 0 && now.Sub(p.samples[0].end) >= quotaWindow {
		p.samples = p.samples[1:]
	}
}

// recordResponse notes a response with responseBytes of batches that was not throttled.
func (p *fetchPacer) recordResponse(now time.Time, responseBytes int) {
	p.expireSamples(now)
	if len(p.samples) == 0 || now.Sub(p.samples[len(p.samples)-1].start) >= time.Second {
		p.samples = append(p.samples, usageSample{start: now})
	}
	sample := &p.samples[len(p.samples)-1]
	sample.end, sample.bytes = now, sample.bytes+responseBytes

	if p.isActive() {
		maxStep := maxRampStep
		if p.rampScale == firstRampScale {
			maxStep *= 2
		}
		p.rampTime += min(max(now.Sub(latestTime(p.lastFetchAt, p.resumeAt)), 0), maxStep)
		// A response that passed is a lower bound of the quota. After the first ramp
		// the estimate at most doubles, since it may be low because members compete.
		provenRate := float64(responseBytes) / quotaWindow.Seconds()
		if p.rampScale != firstRampScale {
			provenRate = min(provenRate, 2*p.estimatedRate)
		}
		p.estimatedRate = max(p.estimatedRate, provenRate)
		if p.rateFactor() > maxRateFactor {
			p.estimatedRate, p.isRequestLimited = 0, false
		}
	}
	p.lastFetchAt, p.lastBytes = now, responseBytes
}

// recordThrottledFetch lowers the rate after a fetch that may have acquired
// records. It reports whether the member's rate explains throttleTime. If not,
// the next batch may be too large for the quota, however slowly it is fetched.
func (p *fetchPacer) recordThrottledFetch(now time.Time, throttleTime time.Duration) (isExplained bool) {
	p.throttleCount++
	if throttleTime > shortThrottleTime {
		p.isRequestLimited = false
	}
	expectedTime := shortThrottleTime
	if p.isActive() && p.rateFactor() >= 1 {
		expectedTime += time.Duration(float64(p.lastBytes) / p.estimatedRate * float64(time.Second))
	}
	isExplained = (p.throttleCount == 1 || p.isRequestLimited && p.throttleCount == 2) && throttleTime <= expectedTime
	if !isExplained || !p.isActive() {
		p.extendCooldown(now, min((quotaWindow+time.Second)<<min(max(p.throttleCount-2, 0), 3), maxCooldown))
	}
	p.reduceRate(now)
	p.extendCooldown(now, throttleTime+minCooldown)
	return isExplained
}

// reduceRate estimates the quota from the usage at which it was reached, and
// pauses until 30% of that usage has expired.
func (p *fetchPacer) reduceRate(now time.Time) {
	p.expireSamples(now)
	usedBytes := 0
	for _, sample := range p.samples {
		usedBytes += sample.bytes
	}
	reachedRate := float64(usedBytes) / quotaWindow.Seconds()
	interval, scale := minFetchInterval, firstRampScale
	if p.isActive() {
		interval, scale = p.fetchInterval(), steadyRampScale
		reachedRate = min(reachedRate, p.byteRate()) // one large batch overstates it
		if p.rateFactor() < 1 {                      // the quota has shrunk, or other clients use it
			interval, reachedRate = 2*p.baseInterval, 0
		}
	}
	lowestRate := max(p.estimatedRate/2, minByteRate)
	if p.isRequestLimited {
		lowestRate = max(p.estimatedRate, requestLimitedByteRate)
	}
	p.estimatedRate = max(reachedRate, lowestRate)
	p.baseInterval = min(max(interval, minFetchInterval), maxFetchInterval)
	p.rampTime, p.rampScale, p.lastBytes = 0, scale, 0
	p.resumeAt = latestTime(p.resumeAt, p.usageBelowAt(usedBytes*7/10))
}

// extendCooldown adds jitter, so that members that share a quota resume at different times.
func (p *fetchPacer) extendCooldown(now time.Time, duration time.Duration) {
	p.resumeAt = latestTime(p.resumeAt, now.Add(duration+rand.N(duration/8+1)))
}

func latestTime(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
