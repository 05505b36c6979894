package dispatch_test

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

func TestShortJobsGetLeasesOnceTheyStallRepeatedly(t *testing.T) {
	for name, test := range map[string]struct {
		successorCount int
		isLeased       bool
	}{"full window": {2000, true}, "window with room": {1200, false}} {
		synctest.Test(t, func(t *testing.T) {
			f := startFixture(t, "share", listener.Unordered, listener.Func[string](func(_ context.Context, r *textRecord) error {
				if strings.HasPrefix(r.Value, "slow") {
					time.Sleep(250 * time.Millisecond)
				}
				return nil
			}))
			for round := range 8 {
				f.deliverValues("slow" + strconv.Itoa(round))
				f.deliverValues(generateValues(strconv.Itoa(round)+"-", test.successorCount)...)
				advanceTime(300 * time.Millisecond)
				if round == 0 {
					assertEqual(t, name+": entries after one stall", len(f.listWritten()), 0)
				}
			}
			assertEqual(t, name+": is leased", len(f.listWritten()) > 0, test.isLeased)
		})
	}
}

// bufferClaim counts the references to its buffer.
type bufferClaim struct {
	source.Claim
	referenceCount *atomic.Int32
}

func (c bufferClaim) RetainBuffer() func() {
	c.referenceCount.Add(1)
	return func() { c.referenceCount.Add(-1) }
}

func TestLeaseRetainsTheBufferOfItsRecord(t *testing.T) {
	for name, test := range map[string]struct {
		writeErr error
		expected int32
	}{"lease": {nil, 1}, "failed lease": {errFailed, 0}} {
		synctest.Test(t, func(t *testing.T) {
			f := startFixture(t, "share", listener.Unordered, newLongJobHandler(new(callLog), time.Minute))
			f.mu.Lock()
			f.writeErr = test.writeErr
			f.mu.Unlock()
			var referenceCount atomic.Int32
			chunk := f.newChunk("long")
			chunk.Claim = bufferClaim{chunk.Claim, &referenceCount}
			f.sink.Deliver(chunk)
			advanceTime(20 * time.Second)
			assertEqual(t, name+": references while the job runs", referenceCount.Load(), test.expected)
			advanceTime(time.Minute)
			assertEqual(t, name+": references after the job", referenceCount.Load(), 0)
		})
	}
}
