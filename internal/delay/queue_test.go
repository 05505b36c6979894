package delay

import (
	"bytes"
	"crypto/rand"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestUnusedFeedStartsNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	feed := NewQueue(Config{Group: "g"}).Open(nil) // any use of the sink or the publisher panics
	feed.ListWatchedTopics([]string{"orders"})
	feed.ObserveWatchedTopics(nil)
	feed.Wake()
	if status := feed.Status(); status != (source.DelayStatus{}) {
		t.Errorf("Status() = %+v", status)
	}
	goleak.VerifyNone(t, goleak.IgnoreCurrent())
	if err := feed.Close(t.Context()); err != nil {
		t.Error(err)
	}
	result := make(chan error, 1)
	feed.Put(&source.DelayEntry{}, func(err error) { result <- err })
	if err := <-result; !errors.Is(err, record.ErrClosed) {
		t.Errorf("Put after Close: %v", err)
	}
}

func TestEntryIsDeliveredWhenDueAndThenDeleted(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		m := f.openMember()
		m.putEntries(f.newEntry(1, time.Hour))
		m.waitForLoaded(minPartitionCount)
		expected := newFullEntry()
		expected.SourceTopic, expected.Due = f.sourceTopic, time.UnixMilli(time.Now().UnixMilli()+500)
		m.putEntries(expected)

		actual := m.receiveEntry()
		if !reflect.DeepEqual(&actual.DelayEntry, expected) || actual.receivedAt.Before(expected.Due) {
			t.Errorf("received at %v:\n%+v\nexpected:\n%+v", actual.receivedAt, actual.DelayEntry, *expected)
		}
		m.acceptEntry(actual)
		stored, status := f.listEntries(), m.Status()
		if len(stored) != 1 || stored[0].Record.Offset != 1 {
			t.Fatalf("the topic has %+v", stored)
		}
		if !status.IsActive || status.PendingCount != 1 || !status.NextDue.Equal(stored[0].Due) {
			t.Errorf("Status() = %+v, expected one entry due at %v", status, stored[0].Due)
		}
		if err := errors.Join(m.joinProblems(monitor.DelayQueueFailing), m.closeMember()); err != nil {
			t.Error(err)
		}
	})
}

func TestNewTopicHasTheSettingsOfAQueue(t *testing.T) {
	t.Parallel()
	f := newFixture(t, kafkatest.New(t), engine.Franz{})
	f.AddPartitions(f.sourceTopic, 13)
	f.SetTopicConfig(f.sourceTopic, "max.message.bytes=2000000")
	m := f.openMember()
	large := f.newEntry(1, 0)
	large.Record.Value = make([]byte, 1_999_000)
	_, _ = rand.Read(large.Record.Value) // it never fails
	m.putEntries(large)
	if !bytes.Equal(m.receiveEntry().Record.Value, large.Record.Value) {
		t.Error("the value has changed")
	}
	tooLarge := f.newEntry(2, 0)
	tooLarge.Record.Value = make([]byte, 2_100_000)
	_, _ = rand.Read(tooLarge.Record.Value)
	if err := m.tryPut(tooLarge); !errors.Is(err, record.ErrTooLarge) || m.joinProblems(monitor.DelayQueueFailing) != nil {
		t.Errorf("Put: %v; problems: %v", err, m.joinProblems(monitor.DelayQueueFailing))
	}

	configs, err := kafka.FetchTopicConfigs(t.Context(), f.Client, f.queueTopic)
	if err != nil {
		t.Fatal(err)
	}
	for key, expected := range map[string]string{
		"cleanup.policy": "compact", "message.timestamp.type": "LogAppendTime", "segment.ms": "600000", "segment.bytes": "67108864", "delete.retention.ms": "900000",
	} {
		if actual := configs.Value(key); actual != expected {
			t.Errorf("%s = %q, expected %q", key, actual, expected)
		}
	}
	if count := len(f.EndOffsets(f.queueTopic)); count != 14 {
		t.Errorf("%d partitions, expected the source's 14", count)
	}
	if topics, err := FindTopics(t.Context(), f.Client, f.group); err != nil || !reflect.DeepEqual(topics, []string{f.queueTopic}) {
		t.Errorf("FindTopics() = %v, %v", topics, err)
	}
}

func TestEntriesSurviveARestartAndCompaction(t *testing.T) {
	runOnEngines(t, func(t *testing.T, f *fixture) {
		const count = 600
		writer := f.openMember()
		writer.Stop(t.Context()) // it writes, and owns nothing
		var entries []*source.DelayEntry
		for offset := range int64(count) {
			entry := f.newEntry(offset, 0)
			entry.Record.Key = bytes.Repeat([]byte{byte(offset)}, 1000)
			later := *entry
			later.Generation = 1
			entries = append(entries, entry, &later)
		}
		writer.putEntries(entries...)
		writer.putEntries(entries...)
		if err := writer.closeMember(); err != nil {
			t.Fatal(err)
		}
		f.CompactTopic(f.queueTopic)

		m := f.openMember()
		m.index.schedule.cacheLimit = 100_000 // most payloads are read again
		m.ObserveWatchedTopics(m.ListWatchedTopics([]string{f.sourceTopic}))
		seen := map[int64]bool{}
		for range count {
			entry := m.receiveEntry()
			if seen[entry.Record.Offset] || entry.Generation != 1 || entry.Record.Key[999] != byte(entry.Record.Offset) {
				t.Fatalf("offset %d, generation %d is repeated, superseded or has another's payload", entry.Record.Offset, entry.Generation)
			}
			seen[entry.Record.Offset] = true
			entry.settleEntry(ack.Accept)
		}
		kafkatest.WaitUntil(t, "a tombstone for every generation", func() bool { return f.countLiveKeys() == 0 })
	})
}

// countLiveKeys returns how many keys of the queue topic compaction would keep.
func (f *fixture) countLiveKeys() int {
	live := map[string]bool{}
	for _, r := range f.Read(f.queueTopic, 0) {
		if r.Value == nil {
			delete(live, string(r.Key))
		} else {
			live[string(r.Key)] = true
		}
	}
	return len(live)
}

func TestRunNowAndCancelReachTheOwner(t *testing.T) {
	t.Parallel()
	f := newFixture(t, kafkatest.New(t), engine.Franz{})
	topic, err := EnsureTopic(t.Context(), f.Client, f.group, f.sourceTopic)
	if err != nil {
		t.Fatal(err)
	}
	m := f.joinMember()
	for offset := range int64(2) {
		f.produceMessage(topic.BuildEntryMessage(f.newEntry(offset, record.MaxDelay), time.Now()))
	}
	kafkatest.WaitUntil(t, "two pending entries", func() bool { return m.Status().PendingCount == 2 })
	stored := f.listEntries()
	f.produceMessage(stored[0].BuildTombstone())
	f.produceMessage(stored[0].BuildRunNow(time.Now())) // it must not restore the entry
	f.produceMessage(stored[1].BuildRunNow(time.Now()))
	entry := m.receiveEntry()
	if entry.Record.Offset != stored[1].Record.Offset {
		t.Errorf("received offset %d, which was cancelled", entry.Record.Offset)
	}
	m.acceptEntry(entry)
	kafkatest.WaitUntil(t, "the overrides to be deleted", func() bool { return f.countLiveKeys() == 0 })
	if len(m.entries) > 0 {
		t.Error("the cancelled entry was delivered")
	}
}

func TestUnreadableEntryIsReportedAndKept(t *testing.T) {
	t.Parallel()
	f := newFixture(t, kafkatest.New(t), engine.Franz{})
	topic, err := EnsureTopic(t.Context(), f.Client, f.group, f.sourceTopic)
	if err != nil {
		t.Fatal(err)
	}
	laterVersion := topic.BuildEntryMessage(f.newEntry(1, 0), time.Now())
	laterVersion.Value[0]++
	f.Produce(&kgo.Record{Topic: f.queueTopic, Partition: *laterVersion.Partition, Key: []byte("secret"), Value: []byte("secret")})
	f.produceMessage(laterVersion)
	m := f.joinMember()
	m.putEntries(f.newEntry(2, 0))
	m.acceptEntry(m.receiveEntry())
	kafkatest.WaitUntil(t, "a problem", func() bool { return m.joinProblems(monitor.EntryUnreadable) != nil })
	if text := m.joinProblems(monitor.EntryUnreadable).Error(); !strings.Contains(text, "2 records") || !strings.Contains(text, "version 2") || strings.Contains(text, "secret") {
		t.Errorf("the problem is %q", text)
	}
	stored := f.listEntries()
	if len(stored) != 2 || stored[0].Err == nil || stored[1].Err == nil {
		t.Fatalf("the topic has %+v", stored)
	}
	for _, entry := range stored {
		f.produceMessage(entry.BuildTombstone())
	}
	kafkatest.WaitUntil(t, "the problem to clear", func() bool { return m.joinProblems(monitor.EntryUnreadable) == nil })
}

func TestClockSkewMakesNoEntryEarly(t *testing.T) {
	t.Parallel()
	f := newFixture(t, kafkatest.NewReal(t), engine.Franz{}) // kfake ignores message.timestamp.type
	f.config.readClock = func() time.Time { return time.Now().Add(-time.Hour) }
	writer := f.openMember()
	writer.Stop(t.Context())
	writer.putEntries(f.newEntry(0, time.Hour))
	f.config.readClock = func() time.Time { return time.Now().Add(time.Hour) }
	owner := f.joinMember()
	owner.waitForLoaded(minPartitionCount)

	due := time.Now().Add(time.Second)
	snoozed, scheduled := f.newEntry(1, 0), f.newEntry(2, 0)
	snoozed.Due = due.Add(-time.Hour) // on the writer's clock
	scheduled.Due, scheduled.Reason = due, source.Scheduled
	writer.putEntries(snoozed, scheduled)
	for range 2 {
		if entry := owner.receiveEntry(); entry.Record.Offset == 0 || entry.receivedAt.Before(due) {
			t.Errorf("offset %d arrived %v early", entry.Record.Offset, due.Sub(entry.receivedAt))
		}
	}
}
