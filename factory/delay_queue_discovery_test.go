package factory_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// writeDueEntry creates the queue topic as another process would, and writes an entry with value.
func (f *failureFixture) writeDueEntry(value string) {
	f.t.Helper()
	topic, err := delay.EnsureTopic(f.t.Context(), f.Client, f.group, f.topic)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _, _ = f.Admin.DeleteTopics(context.Background(), topic.Name) }) // a leftover is harmless
	m := topic.BuildEntryMessage(&source.DelayEntry{
		Record:     listener.Raw{Topic: f.topic, Offset: 1000, Value: []byte(value), DeliveryCount: 1},
		DelayState: source.DelayState{SourceTopic: f.topic, Due: time.Now(), Reason: source.Replayed},
	}, time.Now())
	f.Produce(&kgo.Record{Topic: m.Topic, Partition: *m.Partition, Key: m.Key, Value: m.Value})
}

func (f *failureFixture) startRecordingListener() (*listener.Container, *recorder[string]) {
	values := new(recorder[string])
	container, _ := f.startListener(newTextHandler(func(r *textRecord) error {
		values.add(r.Value)
		return nil
	}))
	return container, values
}

func TestListenerFindsAnExistingDelayQueue(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		f.writeDueEntry("delayed")
		_, values := f.startRecordingListener()
		waitForValue(t, values, "delayed")
	})
}

func TestListenerCreatesNoDelayQueueButNoticesANewOne(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		if f.groupType == "kafkago" {
			f.pattern = f.topic + "(-x)?"
		}
		container, values := f.startRecordingListener()
		f.sendValues("plain")
		waitForValue(t, values, "plain")
		if status := container.Status(); status.DelayQueue.IsActive || len(status.Problems) > 0 || f.TopicExists(delay.TopicName(f.group, f.topic)) {
			t.Errorf("an unused queue has a topic, or the status %+v", status)
		}
		f.writeDueEntry("delayed")
		waitForValue(t, values, "delayed")
	})
}

func TestSnoozeThatTheQueueRefusesSurvivesARestart(t *testing.T) {
	runOnEachEngine(t, func(t *testing.T, f *failureFixture) {
		f.CreateTopic(delay.TopicName(f.group, f.topic), 1, "cleanup.policy=delete")
		values := new(recorder[string])
		handler := newTextHandler(func(r *textRecord) error {
			values.add(r.Value)
			if r.Value == "snoozed" {
				return ack.Snooze(time.Hour)
			}
			return nil
		})
		f.sendValues("snoozed")
		var container *listener.Container
		stop := func() {}
		for _, value := range []string{"first", "second", "third"} {
			stop()
			f.sendValues(value)
			container, stop = f.startListener(handler, listener.Concurrency(1))
			waitForValue(t, values, value)
		}
		if expected := []string{"snoozed", "first", "second", "third"}; !slices.Equal(values.snapshot(), expected) {
			t.Errorf("handled %q, expected %q", values.snapshot(), expected)
		}
		kafkatest.WaitUntil(t, "only the snoozed record to be in flight", func() bool { return container.Status().InFlight == 1 })
	})
}
