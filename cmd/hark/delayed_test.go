package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/delayed"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// writeEntries writes an entry for each offset from 0, due after as many hours. Odd offsets
// are snoozed, and even ones scheduled.
func (f groupFixture) writeEntries(entryCount int) delay.Topic {
	queue, err := delay.EnsureTopic(f.t.Context(), f.Client, f.group, f.topic)
	f.requireNoError(err)
	var records []*kgo.Record
	now := time.Now()
	for offset := range int64(entryCount) {
		entry := &source.DelayEntry{
			Record:     record.Raw{Topic: f.topic, Offset: offset, Key: fmt.Append(nil, "key\x1b", offset), Value: fmt.Append(nil, offset), Timestamp: now},
			DelayState: source.DelayState{SourceTopic: f.topic, Due: now.Add(time.Duration(offset)*time.Hour - time.Minute), Reason: source.Scheduled},
		}
		if offset%2 == 1 {
			entry.Reason, entry.Progress.FailureCount = source.Snoozed, 2
		}
		m := queue.BuildEntryMessage(entry, now)
		records = append(records, &kgo.Record{Topic: m.Topic, Partition: *m.Partition, Key: m.Key, Value: m.Value})
	}
	f.Produce(records...)
	return queue
}

func (f groupFixture) assertListedOffsets(expected string, flags ...string) {
	f.t.Helper()
	var offsets []int64
	for _, entry := range runAndDecodeJSON[delayed.EntryJSON](f.fixture, append([]string{"delayed", "list", f.group}, flags...)...) {
		offsets = append(offsets, entry.Offset)
	}
	if actual := fmt.Sprint(offsets); actual != expected {
		f.t.Errorf("delayed list %q has the offsets %s, expected %s", flags, actual, expected)
	}
}

func TestDelayedListFiltersAndSortsEntries(t *testing.T) {
	f := newGroupFixture(newFixture(t), "consumer")
	_, stderr, status := f.runCommand("delayed", "list", f.group)
	assertContains(t, fmt.Sprint(stderr, status), "has no delay queue, or you may not describe it. 0")

	f.writeEntries(250)
	assertContains(t, f.requireSuccess("delayed", "list", f.group), "due scheduled 0 key\\x1b0", "snoozed 2 key\\x1b1", "250 delayed records: 125 snoozed, 125 scheduled.")
	f.assertListedOffsets("[0 1 2]", "-n", "3")
	f.assertListedOffsets("[3 5]", "--reason", "Snoozed", "--due-from", "2h", "--due-before", "6h")
	f.assertListedOffsets("[0]", "--due-before", "now", "--topic", f.topic)
	f.assertListedOffsets("[77]", "--record", f.topic+"/0@77")
	f.assertListedOffsets("[]", "--topic", "another")
	if count := len(runAndDecodeJSON[delayed.EntryJSON](f.fixture, "delayed", "list", f.group, "--all")); count != 250 {
		t.Errorf("--all lists %d entries", count)
	}
	for expected, flags := range map[string][]string{
		"--reason: \"late\" is none of snoozed":  {"--reason", "late"},
		"--record: \"7\" is not":                 {"--record", "7"},
		"--record is empty":                      {"--record", "", "--yes"},
		"--due-from must be before --due-before": {"--due-from", "2h", "--due-before", "1h"},
	} {
		f.assertFailure(expected, append([]string{"delayed", "cancel", f.group}, flags...)...)
	}
}

func TestDelayedFindsARecordAfterPartitionsWereAdded(t *testing.T) {
	f := newGroupFixture(newFixture(t), "consumer")
	queue := f.writeEntries(8)
	_, err := f.Admin.CreatePartitions(t.Context(), 1, queue.Name)
	f.requireNoError(err)
	kafkatest.WaitUntil(t, "the new partition", func() bool { return len(f.EndOffsets(queue.Name)) > queue.PartitionCount })
	for offset := range 8 {
		f.assertListedOffsets(fmt.Sprintf("[%d]", offset), "--record", fmt.Sprint(f.topic, "/0@", offset))
	}
}

func TestDelayedChangesNeedASelectionOrAConfirmation(t *testing.T) {
	f := newGroupFixture(newFixture(t), "consumer")
	f.assertFailure("has no delay queue", "delayed", "cancel", f.group, "--yes")
	f.writeEntries(6)
	assertContains(t, f.requireSuccess("delayed", "cancel", f.group), "Would cancel 6 delayed records", "includes 1 record already due", "Add --yes")
	assertContains(t, f.requireSuccess("delayed", "run-now", f.group), "Would make 5 delayed records due now", "1 record already due")
	f.assertListedOffsets("[0]", "--due-before", "10m")

	assertContains(t, f.requireSuccess("delayed", "run-now", f.group, "--record", f.topic+"/0@4"), "Made 1 delayed record due now.")
	f.assertListedOffsets("[0 4]", "--due-before", "10m")
	if report := runAndDecodeJSON[delayed.Report](f.fixture, "delayed", "cancel", f.group, "--reason", "snoozed", "--yes")[0]; report.Changed != 3 || !report.Applied {
		t.Errorf("unexpected report %+v", report)
	}
	f.assertListedOffsets("[0 4 2]")
	f.assertFailure("has no matching entry for "+f.topic+"/0@1", "delayed", "run-now", f.group, "--record", f.topic+"/0@1")
}

func TestUnreadableEntryIsCancelledOnlyByItsCoordinates(t *testing.T) {
	f := newGroupFixture(newFixture(t), "consumer")
	unreadable := &kgo.Record{Topic: f.writeEntries(2).Name, Key: []byte("unknown"), Value: []byte("x")}
	f.Produce(unreadable)
	position := fmt.Sprintf("%s/0@%d", unreadable.Topic, unreadable.Offset)
	assertContains(t, f.requireSuccess("delayed", "cancel", f.group, "--yes"), "Cancelled 2 delayed records.", "Left out 1 unreadable record")
	assertContains(t, f.requireSuccess("delayed", "list", f.group), position+" - - unreadable", "1 delayed record: 1 unreadable.")
	f.assertFailure("can only be cancelled", "delayed", "run-now", f.group, "--record", position)
	f.requireSuccess("delayed", "cancel", f.group, "--record", position)
	assertContains(t, f.requireSuccess("delayed", "list", f.group), "0 delayed records.")
}
