package main

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/delayed"
	"github.com/hark-go/hark/internal/admin/replay"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafkatest"
)

func newGroupReplayFixture(t *testing.T) (groupFixture, deadLetterFixture) {
	f := newGroupFixture(newFixture(t), "consumer")
	f.CreateTopic(f.topic+"-dlt", 1)
	return f, deadLetterFixture{f.fixture, f.topic, f.topic + "-dlt", f.topic + "-dlt-journal"}
}

// buildReplayArgs returns the arguments of a replay with the default destination.
func (f groupFixture) buildReplayArgs(flags ...string) []string {
	return append([]string{"dlt", "replay", f.topic + "-dlt", "--journal", f.topic + "-dlt-journal"}, flags...)
}

func (f groupFixture) assertQueuedValues(expected ...string) {
	f.t.Helper()
	var actual []string
	for _, entry := range runAndDecodeJSON[delayed.EntryJSON](f.fixture, "delayed", "list", f.group, "--reason", "replayed") {
		actual = append(actual, string(entry.Value))
	}
	if slices.Sort(actual); !slices.Equal(actual, expected) {
		f.t.Errorf("the delay queue has %.20q, expected %.20q", actual, expected)
	}
}

func TestReplayToStoppedGroupsWaitsInTheirQueues(t *testing.T) {
	first, letters := newGroupReplayFixture(t)
	second := first.withNewGroup()
	first.commitOffset(first.group, first.topic, 0, 0)
	first.commitOffset(second.group, first.topic, 0, 0)
	buildFailure := func(value, group string) deadletter.DeadLetter { // all have the same coordinates, and no topic ID
		origin := deadletter.Origin{Topic: first.topic, Offset: 5, Timestamp: time.UnixMilli(1), Group: group}
		return deadletter.DeadLetter{Value: []byte(value), Headers: deadletter.BuildHeaders(nil, origin, deadletter.Failure{Type: "hark.HandlerError"})}
	}
	letters.writeDeadLetters(time.Now(), buildFailure("a", first.group), buildFailure("a", second.group), buildFailure("a", first.group), buildFailure("b", first.group))

	assertContains(t, first.requireSuccess(first.buildReplayArgs("--dry-run")...), fmt.Sprintf("Would replay 2 letters of %s to group %q", first.topic, first.group))
	if first.TopicExists(delay.TopicName(first.group, first.topic)) {
		t.Error("the dry run has created the queue")
	}
	stdout, stderr, status := first.runCommand(first.buildReplayArgs()...)
	assertContains(t, fmt.Sprint(stderr, stdout, status), "has no members. The records wait", "Left out 1 letter with the same record as another. 0")
	first.assertQueuedValues("a", "b")
	second.assertQueuedValues("a")
	assertContains(t, first.requireSuccess(first.buildReplayArgs()...), "Left out 4 letters replayed before")
	if count := first.CountRecords(first.topic); count > 0 {
		t.Errorf("the source topic has %d records", count)
	}
}

func TestReplayRefusesLettersThatNoQueueWouldDeliver(t *testing.T) {
	f, letters := newGroupReplayFixture(t)
	spring, elsewhere := f.NewGroup(), f.NewGroup()
	f.commitOffset(f.group, f.topic, 0, 0)
	f.commitOffset(spring, f.topic, 0, 0)
	f.commitOffset(elsewhere, f.NewTopic(1), 0, 0)
	springHeaders := deadletter.BuildHeaders(nil, deadletter.Origin{Topic: f.topic, Group: spring}, deadletter.Failure{Type: "ListenerExecutionFailedException"})
	letters.writeDeadLetters(time.Now(), deadletter.DeadLetter{Value: []byte("spring"), Headers: springHeaders},
		letters.buildDeadLetter("job", "hark-batch-export-1", "x"), letters.buildDeadLetter("no group", "", "x"), letters.buildDeadLetter("deleted", f.Name(), "x"),
		letters.buildDeadLetter("elsewhere", elsewhere, "x"), letters.buildDeadLetter("hark", f.group, "x"))

	for _, expected := range []string{"Replayed 1 letter", "Left out 1 letter replayed before"} {
		stdout, stderr, status := f.runCommand(f.buildReplayArgs()...)
		assertContains(t, fmt.Sprint(stdout, stderr, status), expected, "is not a Hark listener", "failed in a batch job", "has no group", "does not exist",
			"does not read "+f.topic, "would reach other groups", "With --to-topic", "again 1")
	}
	f.assertQueuedValues("hark")
	if f.TopicExists(delay.TopicName(spring, f.topic)) {
		t.Error("the replay has created a queue for a Spring group")
	}
	letters.assertReplayWrites([]string{"spring", "job", "no group", "deleted", "elsewhere"})
	assertContains(t, f.requireSuccess(f.buildReplayArgs()...), "Left out 6 letters replayed before")
}

func TestReplayWritesNoEntryForMembersThatDoNotReadTheQueue(t *testing.T) {
	f, letters := newGroupReplayFixture(t)
	f.NewClient(kgo.ConsumerGroup(f.group), kgo.ConsumeTopics(f.topic)) // as a release without the delay queue
	f.waitForOutput("consumer Stable 1", "groups", "describe", f.group)
	letters.writeDeadLetters(time.Now(), letters.buildDeadLetter("a", f.group, "x"))
	stdout, stderr, status := f.runCommand(f.buildReplayArgs("--wait", "1ms")...)
	assertContains(t, fmt.Sprint(stderr, stdout, status), "which no other group reads", "Replayed 1 letter to "+f.topic+". 0")

	f.commitOffset(f.NewGroup(), f.topic, 0, 0)
	letters.writeDeadLetters(time.Now(), letters.buildDeadLetter("b", f.group, "x"))
	f.assertFailure("upgrade members", f.buildReplayArgs("--wait", "1ms")...)
	f.assertQueuedValues()
	if actual := kafkatest.Values(f.Read(f.topic, 1)); !slices.Equal(actual, []string{"a"}) {
		t.Errorf("the source topic has %q", actual)
	}
}

func TestReplayOfASelectionOrAText(t *testing.T) {
	f := newDeadLetterFixture(t)
	large := f.buildDeadLetter(string(generateRandomBytes(5000)), "g", "x")
	parts := deadletter.Split(large, 2000)
	deadLetters := []deadletter.DeadLetter{f.buildDeadLetter("a", "g", "x"), parts[0]}
	for i := range 100 {
		deadLetters = append(deadLetters, f.buildDeadLetter(fmt.Sprint("Value ", i), "g", "x"))
	}
	f.writeDeadLetters(time.Now(), append(deadLetters, parts[1], parts[2])...)
	position := func(offset int) string { return fmt.Sprintf("--record=%s/0@%d", f.deadLetterTopic, offset) }

	f.assertReplayWrites([]string{string(large.Value)}, position(103))
	f.assertReplayWrites([]string{"a", "Value 1"}, position(103), position(3), position(0), position(0))
	f.assertReplayWrites([]string{"a"}, position(0), "--again")
	f.assertReplayWrites([]string{"Value 99"}, "--text", "vALUE 99")
	f.assertFailure("no dead letter has these coordinates", f.buildReplayArgs(position(104))...)
	f.assertFailure("not of its origin", f.buildReplayArgs("--record", f.topic+"/1@42")...)
	if report := runAndDecodeJSON[replay.Report](f.fixture, f.buildReplayArgs()...)[0]; report.Replayed != 98 || report.ReplayedEarlier != 4 {
		t.Errorf("unexpected report %+v", report)
	}
}
