package golden_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
)

// newReplayFixture has the dead letters 0 to 5, and returns the arguments of their replay.
func newReplayFixture(t *testing.T) (f *fixture, journal string, args []string) {
	f = newFixture(t)
	f.CreateTopic(f.topic+"-dlt", 2)
	f.produceDeadLetters(0, 6)
	journal = f.createCompactedTopic("journal")
	return f, journal, []string{"dlt", "replay", f.topic + "-dlt", "--journal", journal}
}

func (f *fixture) buildFilterFlags() []string {
	return []string{"--since", "2026-01-01T00:00:00Z", "--until", "2200-01-01T00:00:00Z", "--group", f.group, "--error", "stock", "--again"}
}

// readJournal returns the keys and values of the dead-letter topic's entries, without consecutive repeats.
func (f *fixture) readJournal(journal string) []*kgo.Record {
	entries := slices.DeleteFunc(f.Read(journal, 1), func(r *kgo.Record) bool { return string(r.Key) != f.topic+"-dlt" })
	for _, entry := range entries {
		entry.Headers = nil
	}
	return slices.CompactFunc(entries, func(a, b *kgo.Record) bool { return string(a.Value) == string(b.Value) })
}

func (f *fixture) restoreJournalEntry(name, journal string, index int) {
	entry := f.readGoldenRecords(name, journal)[index]
	entry.Value = []byte(f.replaceTopicID(string(entry.Value), f.topic+"-dlt"))
	f.Produce(entry)
}

func (f *fixture) assertReplayed(expected string) {
	f.t.Helper()
	assertEqual(f.t, "replayed values", expected, fmt.Sprint(slices.Sorted(slices.Values(kafkatest.Values(f.Read(f.topic, 0))))))
}

func TestWriteJournal(t *testing.T) {
	f, journal, args := newReplayFixture(t)
	f.runCommand(append(args, f.buildFilterFlags()...)...)
	f.assertGolden("journal.records", formatRecords(f.readJournal(journal)...))
}

func TestWriteJournalWithRefusedOffset(t *testing.T) {
	f, journal, args := newReplayFixture(t)
	orphan := f.readGoldenRecords("dead_letter_error.records", f.topic+"-dlt")[0]
	for i, h := range orphan.Headers {
		if h.Key == "kafka_dlt-original-topic" {
			orphan.Headers[i].Value = []byte(f.prefix + "-deleted")
		}
	}
	f.Produce(orphan)
	output, err := f.newCommand(args...).CombinedOutput()
	if _, exited := err.(*exec.ExitError); !exited || !strings.Contains(string(output), "-deleted") { //nolint:errorlint // os/exec does not wrap it
		t.Fatalf("expected a failure that names the missing topic, actual %v: %s", err, output)
	}
	f.assertGolden("journal_refused.records", formatRecords(f.readJournal(journal)...))
}

func TestReadUnfinishedJournalEntry(t *testing.T) {
	f, journal, args := newReplayFixture(t)
	f.restoreJournalEntry("journal.records", journal, 0)
	f.produceDeadLetters(6, 8) // beyond the stored end offsets
	f.runCommand(append(args, f.buildFilterFlags()...)...)
	f.assertReplayed("[0 1 2 3 4 5]")
}

func TestReadFinishedJournalEntry(t *testing.T) {
	f, journal, args := newReplayFixture(t)
	f.restoreJournalEntry("journal.records", journal, 2)
	f.produceDeadLetters(6, 8)
	f.runCommand(args...)
	f.assertReplayed("[6 7]")
}

func TestReadJournalEntryWithRefusedOffset(t *testing.T) {
	f, journal, args := newReplayFixture(t)
	f.restoreJournalEntry("journal_refused.records", journal, 2)
	f.produceDeadLetters(7, 8) // at the refused offset
	f.runCommand(args...)
	f.assertReplayed("[7]")
}
