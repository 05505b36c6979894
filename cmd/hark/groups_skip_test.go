package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/admin/stuck"
	"github.com/hark-go/hark/internal/control"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func failBadRecord(_ context.Context, r *listener.Record[string]) error {
	if r.Value == "bad" {
		return ack.Outage(errors.New("no connection"))
	}
	return nil
}

var fastStuckDetection = listener.Options(listener.StallAfter(time.Second), listener.Backoff(50*time.Millisecond, 200*time.Millisecond))

func TestFailingRecordIsDescribedAndSkipped(t *testing.T) {
	forEachListenerType(t, func(f groupFixture) {
		f.Produce(kafkatest.NewRecords(f.topic, "a", "bad", "c")...)
		f.startMember(failBadRecord, fastStuckDetection)
		position := f.topic + "/0@1"
		assertContains(f.t, f.waitForOutput(", stuck", "groups", "describe", f.group), "OLDEST UNSETTLED AGE ATTEMPTS STATE HOST "+position)
		if r := runAndDecodeJSON[describedGroup](f.fixture, "groups", "describe", f.group)[0].Unsettled[0]; !r.IsReported || r.Attempts < 1 || r.AgeMillis < 1000 {
			f.t.Errorf("unexpected record %+v", r)
		}

		assertContains(f.t, f.requireSuccess("groups", "skip", f.group, position), "has dead-lettered "+position)
		assertContains(f.t, f.requireSuccess("dlt", "list", f.topic+"-dlt"), "origin "+position, "hark.Skipped", "no connection", "1 dead letter.")
		f.waitUntilSettled()
		kafkatest.WaitUntil(f.t, "the report to be withdrawn", func() bool {
			return len(runAndDecodeJSON[describedGroup](f.fixture, "groups", "describe", f.group)[0].Unsettled) == 0
		})
		expected := "no member has the record: it is settled"
		if f.listenerType == "share" && !f.IsVersionAtLeast("4.2") { // the start offset trails the last acknowledgment
			expected = "no member has the record"
		}
		f.assertFailure(expected, "groups", "skip", f.group, position, "--wait", "500ms")
	})
}

func TestRunningRecordIsSkipped(t *testing.T) {
	forEachListenerType(t, func(f groupFixture) {
		f.Produce(kafkatest.NewRecords(f.topic, "bad", "b")...)
		causes := make(chan error, 1)
		container, _ := f.startMember(func(ctx context.Context, r *listener.Record[string]) error {
			if r.Value == "bad" {
				<-ctx.Done()
				causes <- context.Cause(ctx)
			}
			return nil
		}, listener.StallAfter(2*time.Second))
		kafkatest.WaitUntil(f.t, "the oldest record", func() bool { return container.Status().Oldest != nil })
		if result := runAndDecodeJSON[stuck.SkipResult](f.fixture, "groups", "skip", f.group, f.topic+"/0@0")[0]; result.Outcome != stuck.DeadLettered {
			f.t.Errorf("unexpected result %+v", result)
		}
		if cause := kafkatest.ReceiveValue(f.t, "the cancellation", causes); !errors.Is(cause, ack.ErrLost) {
			f.t.Errorf("the handler was cancelled with %v", cause)
		}
		f.waitUntilSettled()
		if actual := kafkatest.Values(f.Read(f.topic+"-dlt", 1)); len(actual) != 1 || actual[0] != "bad" {
			f.t.Errorf("the dead letters are %q", actual)
		}
	})
}

func TestUnansweredSkipDoesNotReachALaterRecord(t *testing.T) {
	f := newGroupFixture(newFixture(t), "consumer")
	f.Produce(kafkatest.NewRecords(f.topic, "a")...)
	f.startMember(failBadRecord, fastStuckDetection)
	f.waitUntilSettled()
	if f.TopicExists(control.NameTopic(f.group)) {
		t.Error("a healthy listener has created the control topic")
	}
	kafkatest.WaitUntil(t, "a request in the control topic", func() bool {
		f.assertFailure("the partition ends at offset 1", "groups", "skip", f.group, f.topic+"/0@1", "--wait", "1s")
		return f.CountRecords(control.NameTopic(f.group)) > 0
	})

	f.Produce(kafkatest.NewRecords(f.topic, "bad", "c")...)
	f.waitForOutput(", stuck", "groups", "describe", f.group)
	f.assertFailure("waits behind an earlier record", "groups", "skip", f.group, f.topic+"/0@2")
	if count := f.CountRecords(f.topic + "-dlt"); count > 0 {
		t.Errorf("there are %d dead letters", count)
	}
}

func TestStoppedGroupIsDescribedFromItsOffsets(t *testing.T) {
	f := newGroupFixture(newFixture(t), "consumer")
	records := kafkatest.NewRecords(f.topic, "a", "b", "c")
	records[1].Timestamp = time.Now().Add(-50 * time.Hour)
	f.Produce(records...)
	f.commitOffset(f.group, f.topic, 0, 1)
	assertContains(t, f.requireSuccess("groups", "describe", f.group), f.topic+"/0@1 2d2h since its timestamp unknown")
	f.assertFailure("the group has no members", "groups", "skip", f.group, f.topic+"/0@1")
	f.assertFailure("does not exist", "groups", "skip", f.Name(), f.topic+"/0@1")
	f.assertFailure("is not TOPIC/PARTITION@OFFSET", "groups", "skip", f.group, f.topic+"/0@-1")
	if f.TopicExists(control.NameTopic(f.group)) {
		t.Error("the commands have created the control topic")
	}
}
