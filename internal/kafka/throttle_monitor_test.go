package kafka_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
)

func TestThrottleMonitorRaisesOneProblemUntilThrottlingEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reports := make(chan monitor.Problem, 10)
		throttleMonitor := kafka.NewThrottleMonitor("billing", func(p monitor.Problem) { reports <- p })
		defer throttleMonitor.Close()
		start := time.Now()

		throttleMonitor.Observe(1, 0)
		throttleMonitor.Observe(2, time.Second)
		if p := <-reports; p.Cause != monitor.Throttled || !strings.Contains(p.Err.Error(), "broker 2") || !strings.Contains(p.Err.Error(), `"billing"`) {
			t.Fatalf("the first report is %v", p)
		}
		time.Sleep(10 * time.Second)
		throttleMonitor.Observe(2, 20*time.Second)
		if p := <-reports; p.Err == nil {
			t.Fatal("the problem was cleared between two throttled responses")
		}
		if p := <-reports; p.Err != nil || time.Since(start) != 45*time.Second {
			t.Fatalf("report %v came after %v, expected a cleared problem after 45s", p, time.Since(start))
		}

		throttleMonitor.Close()
		throttleMonitor.Observe(2, time.Second)
		if len(reports) != 0 {
			t.Fatal("a closed monitor reported a problem")
		}
	})
}
