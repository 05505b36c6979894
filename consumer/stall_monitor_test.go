package consumer

import (
	"strings"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

func TestIdlePartitionBelowLogEndBecomesAProblem(t *testing.T) {
	tp := listener.TopicPartition{Topic: "orders"}
	for name, test := range map[string]struct {
		stableOffset, highWatermark int64
		isThrottled, isAdvancing    bool
		expected                    string
	}{
		"caught up":           {stableOffset: 5, highWatermark: 5},
		"empty fetches":       {stableOffset: 99, highWatermark: 99, expected: "no records at offset 5"},
		"advancing":           {stableOffset: 99, highWatermark: 99, isAdvancing: true},
		"throttled":           {stableOffset: 99, highWatermark: 99, isThrottled: true},
		"hanging transaction": {stableOffset: 5, highWatermark: 99, expected: "open transaction at offset 5"},
	} {
		metadata := &metadataCache{current: topicMetadata{leaders: map[topicPartition]kafka.Leader{tp: {}}}}
		m := &stallMonitor{environment: &environment{config: &settings{}}, metadata: metadata, throttle: &throttleObserver{}}
		if test.isThrottled {
			m.throttle.endTime.Store(new(time.Now().Add(time.Hour)))
		}
		p := newPartition(tp).newSuccessor(5)
		p.isAnnounced, p.logEndOffset, p.highWatermark = true, test.stableOffset, test.highWatermark

		tracker := conditionTracker{}
		var problem string
		for minute := range 20 {
			if test.isAdvancing {
				p.nextOffset++
			}
			sample := map[listener.TopicPartition]unreadCondition{}
			if condition := m.findStallCondition(p); condition.reason != "" {
				sample[tp] = condition
			}
			tracker.addSample(time.Unix(0, 0).Add(time.Duration(minute)*time.Minute), sample, func(_ listener.TopicPartition, err error) { problem = err.Error() })
		}
		if !strings.Contains(problem, test.expected) || test.expected == "" && problem != "" {
			t.Errorf("%s: problem %q, expected %q", name, problem, test.expected)
		}
	}
}
