package consumer

import (
	"cmp"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
)

// throttleObserver reports the throttle times in a feed's responses. The engine
// delays requests by them. It is safe for concurrent use.
type throttleObserver struct {
	monitor *kafka.ThrottleMonitor
	endTime atomic.Pointer[time.Time] // of the last throttled fetch
}

// observeResponse reports the throttle time of resp, from broker.
func (o *throttleObserver) observeResponse(broker int32, resp kmsg.Response) {
	throttled, ok := resp.(kmsg.ThrottleResponse)
	if !ok {
		return
	}
	millis, _ := throttled.Throttle()
	if millis <= 0 {
		return
	}
	throttleTime := time.Duration(millis) * time.Millisecond
	o.monitor.Observe(broker, throttleTime)
	if endTime := o.endTime.Load(); resp.Key() == kmsg.Fetch.Int16() && (endTime == nil || time.Until(*endTime) < throttleTime) {
		o.endTime.Store(new(time.Now().Add(throttleTime)))
	}
}

// isRecent reports whether a throttle time explains why fetches bring neither
// records nor log ends: it is running, or the fetch after it may be in flight.
func (o *throttleObserver) isRecent() bool {
	endTime := o.endTime.Load()
	return endTime != nil && time.Since(*endTime) < requestTimeout
}

// minThrottledFetchBytes is the smallest limit of a throttledFetchSizer.
const minThrottledFetchBytes = 16 << 10

// throttledFetchSizer limits fetches under a quota. A broker empties a response
// that would exceed the quota, so one that fills most of the quota's window
// passes only after an idle window, which halves the throughput. The zero value
// sets no limit.
type throttledFetchSizer struct {
	limit        int // in bytes; zero for none
	lastReceived int // bytes in the last response that had records
}

// observeResponse adjusts the limit after a response with receivedBytes of records.
// isThrottled is whether it has a throttle time.
func (s *throttledFetchSizer) observeResponse(receivedBytes int, isThrottled bool) {
	switch {
	case isThrottled:
		s.limit = max(min(s.maxBytes(), s.lastReceived)/2, minThrottledFetchBytes)
	case receivedBytes > 0:
		s.lastReceived = receivedBytes
		s.limit += s.limit / 8
		if s.limit > math.MaxInt32/2 {
			s.limit = 0
		}
	}
}

// maxBytes is the most that the next fetch should request.
func (s *throttledFetchSizer) maxBytes() int { return cmp.Or(s.limit, unlimited) }
