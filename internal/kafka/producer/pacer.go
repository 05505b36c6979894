package producer

import "time"

const (
	// maxRequestInterval is the longest time from one request of a stream to the next.
	maxRequestInterval = 10 * time.Millisecond

	// minStreamMessages is how many messages must be pending at each response for them to be a stream.
	minStreamMessages = 32

	// streamAgeDivisor bounds the interval by a part of the stream's age, so that a caller
	// that stops to wait for its results loses at most that part of its time.
	streamAgeDivisor = 8

	// minPause is the resolution of a timer on an idle processor.
	minPause = time.Millisecond
)

// requestPacer spaces the requests of one sender while messages stream in. A broker with a short
// round trip would otherwise get thousands of small requests a second, which cost it and the client
// more than their messages do. There is no pause after a short burst, or while a request is half
// full. It does no I/O.
type requestPacer struct {
	streamStart time.Time // zero while there is no stream
}

// backlogSize is the messages that are ready for a broker's next request.
type backlogSize struct {
	messageCount, byteCount int
}

func (p *requestPacer) hasStream() bool { return !p.streamStart.IsZero() }

// computePause returns how long to wait, at now, after the response to a request of sentAt.
func (p *requestPacer) computePause(sentAt, now time.Time, pending backlogSize) time.Duration {
	if pending.messageCount < minStreamMessages {
		p.streamStart = time.Time{}
		return 0
	}
	if !p.hasStream() {
		p.streamStart = now
	}
	pause := min(now.Sub(p.streamStart)/streamAgeDivisor, maxRequestInterval) - now.Sub(sentAt)
	if pause < minPause || pending.byteCount >= maxRequestBytes/2 {
		return 0
	}
	return pause
}

func (b *brokerState) waitForPause(pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-b.pauseEnded:
	}
}

// endPause ends the current pause of a sender, or else the next.
func (b *brokerState) endPause() {
	select {
	case b.pauseEnded <- struct{}{}:
	default:
	}
}

// measureBacklog counts a queue with a second batch as a full request, since that batch waits for another.
func (b *brokerState) measureBacklog() (size backlogSize) {
	for _, q := range b.ready {
		if len(q.batches) > 1 {
			size.byteCount += maxRequestBytes
		}
		if len(q.batches) > 0 {
			size.messageCount += len(q.batches[0].entries)
			size.byteCount += len(q.batches[0].records)
		}
	}
	return size
}
