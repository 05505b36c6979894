package share_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestUnansweredLagRequestDelaysNeitherHeartbeatsNorTheLeave(t *testing.T) {
	t.Parallel()
	r := newFixtureOn(t, kafkatest.NewFake(t, kfake.NumBrokers(1)), 1)
	r.SetGroupConfig(r.cfg.Group, "share.heartbeat.interval.ms=100")
	r.options = append(r.options, kgo.RequestTimeoutOverhead(10*time.Minute)) // a blocked connection stays blocked
	handled := make(chan struct{}, 1)
	m := r.runMember(listener.Func[string](func(context.Context, *record) error {
		handled <- struct{}{}
		return nil
	}))
	r.produceValues("a")
	kafkatest.ReceiveValue(t, "the record", handled)

	var lagRequestCount, heartbeatCount, leaveCount atomic.Int64
	r.Fake.ControlKey(kmsg.DescribeShareGroupOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.Fake.KeepControl()
		lagRequestCount.Add(1)
		r.Fake.SleepControl(func() { <-t.Context().Done() }) // blocks the later requests of its connection
		return nil, nil, false
	})
	r.Fake.ControlKey(kmsg.ShareGroupHeartbeat.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if req.(*kmsg.ShareGroupHeartbeatRequest).MemberEpoch < 0 {
			leaveCount.Add(1)
		} else if lagRequestCount.Load() > 0 {
			heartbeatCount.Add(1)
		}
		return nil, nil, false
	})
	kafkatest.WaitUntil(t, "heartbeats after the lag request", func() bool { return heartbeatCount.Load() >= 3 })
	if count := lagRequestCount.Load(); count != 1 { // a second one follows the timeout of the first
		t.Errorf("three heartbeats took %d lag requests, expected 1", count)
	}
	m.stopAndWait()
	if count := leaveCount.Load(); count != 1 {
		t.Errorf("there were %d leaves, expected 1", count)
	}
}
