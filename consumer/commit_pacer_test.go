package consumer_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestBusyMemberCommitsBeforeTheInterval(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		topic := f.NewTopic(1)
		config := f.newConfig(topic)
		config.CommitInterval = kafkatest.WaitTimeout + 10*time.Second
		f.startMember(config, nil)
		kafkatest.WaitUntil(t, "a commit of finished records", func() bool {
			f.fillPartition(topic, 0, 10, nil)
			return f.CommittedOffsets(f.group, topic)[0] > 0
		})
	})
}

// A member that was evicted without knowing it would otherwise repeat the new owner's whole backlog.
func TestMemberWhoseCommitsFailHandlesOneWindow(t *testing.T) {
	runOnEnginesWith(t, kafkatest.NewFake, func(t *testing.T, f *fixture) {
		const recordCount, windowSize = 5000, 256
		topic := f.NewTopic(1)
		f.fillPartition(topic, 0, recordCount, nil)
		fault := f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.RequestTimedOut, Count: -1})
		m := f.startMember(f.newConfig(topic), nil)
		m.waitForRecords(windowSize)
		m.waitForProblem(listener.CommitsFailing)
		errorCount := m.Status().Totals.CommitErrors
		kafkatest.WaitUntil(t, "another failed commit", func() bool { return m.Status().Totals.CommitErrors > errorCount })
		if actual := len(m.handledRecords()); actual != windowSize {
			t.Errorf("%d records were handled with no commit, expected %d", actual, windowSize)
		}
		fault.Remove()
		m.waitForRecords(recordCount)
		assertHandledOnce(t, recordCount, m)
	})
}
