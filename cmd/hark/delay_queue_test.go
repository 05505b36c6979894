package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/admin/delayed"
	"github.com/hark-go/hark/internal/admin/stuck"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func describeRecord(r *listener.Record[string]) string {
	return fmt.Sprintf("%s/%d@%d time=%d key=%q headers=%s attempt=%d bytes=%d", r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Headers, r.Attempt, len(r.Value))
}

func TestReplayReachesOnlyTheGroupThatFailed(t *testing.T) {
	forEachListenerType(t, func(f groupFixture) {
		f.CreateTopic(f.topic+"-dlt", 1, "max.message.bytes=3000") // the dead letter is split
		f.Produce(&kgo.Record{Topic: f.topic}, &kgo.Record{
			Topic: f.topic, Key: []byte("k"), Value: fmt.Appendf(nil, "%x", generateRandomBytes(4000)),
			Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("1")}}, Timestamp: time.Now().Add(-time.Hour),
		})
		other, _ := f.withNewGroup().startMember(acceptRecord)
		var isFixed atomic.Bool
		attempts := make(chan string, 100)
		f.startMember(func(_ context.Context, r *listener.Record[string]) error {
			if r.Offset == 0 {
				return nil
			}
			defer func() { attempts <- describeRecord(r) }()
			if isFixed.Load() {
				return nil
			}
			return ack.Permanent(errors.New("bug"))
		})
		expected := kafkatest.ReceiveValue(f.t, "the first attempt", attempts)
		f.waitUntilSettled()

		for _, isFixedNow := range []bool{false, true} { // the first replay gives a second dead letter
			isFixed.Store(isFixedNow)
			assertContains(f.t, f.requireSuccess(f.buildReplayArgs()...), fmt.Sprintf("Replayed 1 letter of %s to group %q", f.topic, f.group))
			if actual := kafkatest.ReceiveValue(f.t, "the replay", attempts); actual != expected {
				f.t.Errorf("the handler received %s, expected %s", actual, expected)
			}
			f.waitForOutput("0 delayed records.", "delayed", "list", f.group)
		}
		assertContains(f.t, f.requireSuccess("dlt", "list", f.topic+"-dlt"), "2 dead letters.")
		kafkatest.WaitUntil(f.t, "the other group", func() bool { return other.Status().Totals.Accepted >= 2 })
		if receivedCount := other.Status().Totals.Received; receivedCount != 2 || f.CountRecords(f.topic) != 2 || len(attempts) > 0 {
			f.t.Errorf("the other group has received %d records, and this one %d further attempts", receivedCount, len(attempts))
		}
	})
}

func TestReplayAfterRetryTopicsReachesAGroupThatStartsLater(t *testing.T) {
	f := newGroupFixture(newFixture(t), "consumer")
	f.Produce(kafkatest.NewRecords(f.topic, "v")...)
	attempts, retries := make(chan string, 100), listener.RetryTopics(time.Millisecond)
	_, stop := f.startMember(func(_ context.Context, r *listener.Record[string]) error {
		attempts <- describeRecord(r)
		return errors.New("bug")
	}, retries)
	f.Read(f.topic+"-dlt", 1)
	f.waitUntilSettled()
	f.WaitCommitted(f.group+"-retry", f.topic+"-retry")
	stop()
	f.requireSuccess(f.buildReplayArgs()...)
	metadata, err := scan.FetchTopicMetadata(t.Context(), f.Client, f.topic)
	f.requireNoError(err)
	listing, err := delayed.List(t.Context(), f.Client, delayed.Query{Group: f.group, Limit: 2})
	f.requireNoError(err)
	if listing.Count != 1 || listing.Entries[0].TopicID != metadata.TopicID {
		t.Errorf("expected one entry with the topic's ID, actual %+v", listing)
	}

	replayed := make(chan string, 100)
	f.startMember(func(_ context.Context, r *listener.Record[string]) error {
		replayed <- describeRecord(r)
		return nil
	}, retries)
	if expected, actual := <-attempts, kafkatest.ReceiveValue(t, "the replay", replayed); actual != expected {
		t.Errorf("the handler received %s, expected %s", actual, expected)
	}
}

func TestSnoozedRecordsAreRunCancelledAndSkipped(t *testing.T) {
	forEachListenerType(t, func(f groupFixture) {
		f.Produce(kafkatest.NewRecords(f.topic, "run", "cancel", "skip", "skip while stopped")...)
		var isAccepting atomic.Bool
		accepted := make(chan string, 10)
		handler := func(_ context.Context, r *listener.Record[string]) error {
			if !isAccepting.Load() {
				return ack.Snooze(time.Hour)
			}
			accepted <- r.Value
			return nil
		}
		_, stop := f.startMember(handler)
		f.waitForOutput("4 delayed records: 4 snoozed.", "delayed", "list", f.group)
		f.waitUntilSettled()
		isAccepting.Store(true)

		f.requireSuccess("delayed", "cancel", f.group, "--record", f.topic+"/0@1")
		f.requireSuccess("delayed", "run-now", f.group, "--record", f.topic+"/0@0")
		if actual := kafkatest.ReceiveValue(f.t, "the record", accepted); actual != "run" {
			f.t.Errorf("the handler received %q", actual)
		}
		if result := runAndDecodeJSON[stuck.SkipResult](f.fixture, "groups", "skip", f.group, f.topic+"/0@2")[0]; result.Outcome != stuck.Dequeued {
			f.t.Errorf("unexpected result %+v", result)
		}
		assertContains(f.t, f.requireSuccess("dlt", "list", f.topic+"-dlt"), "origin "+f.topic+"/0@2", "hark.Skipped", "1 dead letter.")

		stop()
		assertContains(f.t, f.requireSuccess("groups", "skip", f.group, f.topic+"/0@3"), "is marked as skipped")
		f.startMember(handler)
		f.waitForOutput("0 delayed records.", "delayed", "list", f.group)
		if actual := kafkatest.Values(f.Read(f.topic+"-dlt", 2)); fmt.Sprint(actual) != "[skip skip while stopped]" || len(accepted) > 0 {
			f.t.Errorf("the dead letters are %q, and the handler has accepted %d more records", actual, len(accepted))
		}
	})
}

func TestLeasedRecordIsNotRunTwiceAndCanBeSkipped(t *testing.T) {
	f := newGroupFixture(newFixture(t), "share")
	f.FillTopic(f.topic, 3000) // enough to fill the lock window behind the first record
	var runCount atomic.Int32
	f.startMember(func(ctx context.Context, r *listener.Record[string]) error {
		if r.Offset == 0 {
			runCount.Add(1)
			<-ctx.Done()
		}
		return nil
	}, listener.StallAfter(3*time.Second))
	f.waitUntilSettled()
	position := f.topic + "/0@0"
	f.waitForOutput("1 delayed record: 1 running.", "delayed", "list", f.group)
	assertContains(t, f.requireSuccess("groups", "describe", f.group), position, "1 running")
	assertContains(t, f.requireSuccess("delayed", "run-now", f.group, "--yes"), "Made 0 delayed records", "1 record that a member is running")
	f.assertFailure("a member is running", "delayed", "cancel", f.group, "--record", position)

	assertContains(t, f.requireSuccess("groups", "skip", f.group, position), "has dead-lettered")
	f.waitForOutput("0 delayed records.", "delayed", "list", f.group)
	if runCount.Load() != 1 || f.CountRecords(f.topic+"-dlt") != 1 {
		t.Errorf("the record has run %d times, and has %d dead letters", runCount.Load(), f.CountRecords(f.topic+"-dlt"))
	}
}

func TestReplayedRecordThatIsStuckIsSkippedAgain(t *testing.T) {
	f := newGroupFixture(newFixture(t), "consumer")
	f.Produce(kafkatest.NewRecords(f.topic, "a", "bad")...)
	f.startMember(failBadRecord, fastStuckDetection)
	f.waitForOutput(", stuck", "groups", "describe", f.group)
	f.requireSuccess("groups", "skip", f.group, f.topic+"/0@1")
	f.waitUntilSettled()
	f.waitForOutput(`"unsettled":[]`, "groups", "describe", f.group, "--json")

	f.requireSuccess(f.buildReplayArgs()...)
	f.waitForOutput(", stuck", "groups", "describe", f.group)
	if count := f.CountRecords(f.topic + "-dlt"); count != 1 {
		t.Fatalf("after the replay there are %d dead letters", count)
	}
	f.requireSuccess("groups", "skip", f.group, f.topic+"/0@1")
	f.Read(f.topic+"-dlt", 2)
	f.waitForOutput("0 delayed records.", "delayed", "list", f.group)
}
