package telemetry_test

import (
	"context"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestDelayQueueMetrics(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, r *fixture) {
		startTime := time.Now()
		r.startContainer(listener.Func[string](func(context.Context, *listener.Record[string]) error { return ack.Snooze(time.Hour) }))
		r.waitForSum("hark.listener.state", "running", 1)
		if r.sumSeries("hark.delay_queue.pending", "") != -1 {
			t.Error("a listener without a delay queue reports one")
		}
		r.FillTopic(r.topic, 2)
		r.waitForSum("hark.records.delayed", "", 2)
		r.waitForSum("hark.delay_queue.pending", "", 2)
		r.waitForSum("hark.delay_queue.lateness", "", 0)
		kafkatest.WaitUntil(t, "the next due time", func() bool { return r.sumSeries("hark.delay_queue.next_due", "") != -1 })
		if due := r.sumSeries("hark.delay_queue.next_due", ""); due < startTime.Add(time.Hour).Unix() || due > time.Now().Add(time.Hour).Unix()+1 {
			t.Errorf("the next due time is %v", time.Unix(due, 0))
		}
		if r.sumSeries("messaging.process.duration", "error.type") != -1 || r.sumSeries("hark.retries", "") != 0 {
			t.Errorf("a snooze counts as a failure: %v", r.collectSeries())
		}
	})
}
