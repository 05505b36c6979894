package consumer_test

import (
	"testing"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestZeroTopicIDIsNotARecreatedTopic(t *testing.T) {
	runOnProtocols(t, kafkatest.New, func(t *testing.T, f *fixture, newConfig func(...string) consumer.Config) {
		topic := f.NewTopic(2)
		mask := f.MaskTopicIDs(topic)
		container, err := f.newFactory(mask.Dial).Container(newConfig(topic), acceptAll)
		if err != nil {
			t.Fatal(err)
		}
		m := &member{Container: container, t: t}
		m.startRun()

		// An added partition shows that the member has seen the change of ID.
		for round, isZero := range []bool{true, false, true, false} {
			if isZero {
				mask.SetTopics(topic)
			} else {
				mask.SetTopics()
			}
			f.AddPartitions(topic, 1)
			m.waitForAssignment(3 + round)
			f.FillTopic(topic, 100)
			f.WaitCommitted(f.group, topic)
			if actual, expected := m.Status().Totals.Received, int64(100*(round+1)); actual != expected {
				t.Fatalf("round %d: received %d records, expected %d", round, actual, expected)
			}
		}

		f.DeleteTopic(topic)
		m.waitForProblem(listener.TopicMissing)
		f.CreateTopic(topic, 1)
		f.FillTopic(topic, 200)
		kafkatest.WaitUntil(t, "the records of the new topic", func() bool { return m.Status().Totals.Accepted == 600 })
	})
}
