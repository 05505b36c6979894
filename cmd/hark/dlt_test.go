package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/admin/replay"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// deadLetterFixture is a topic, its dead-letter topic and a journal for replays.
type deadLetterFixture struct {
	fixture
	topic, deadLetterTopic, journal string
}

func newDeadLetterFixture(t *testing.T, configs ...string) deadLetterFixture {
	f := deadLetterFixture{fixture: newFixture(t)}
	f.topic = f.NewTopic(2, configs...)
	f.deadLetterTopic, f.journal = f.topic+"-dlt", f.topic+"-dlt-journal"
	f.CreateTopic(f.deadLetterTopic, 1)
	return f
}

func (f deadLetterFixture) buildDeadLetter(value, group, message string) deadletter.DeadLetter {
	origin := deadletter.Origin{Topic: f.topic, Partition: 1, Offset: 42, Timestamp: time.Now(), Group: group}
	return deadletter.DeadLetter{Value: []byte(value), Headers: deadletter.BuildHeaders(nil, origin, deadletter.Failure{Type: "hark.HandlerError", Message: message})}
}

func (f deadLetterFixture) writeDeadLetters(timestamp time.Time, deadLetters ...deadletter.DeadLetter) {
	f.t.Helper()
	var records []*kgo.Record
	for _, deadLetter := range deadLetters {
		r := &kgo.Record{Topic: f.deadLetterTopic, Key: deadLetter.Key, Value: deadLetter.Value, Timestamp: timestamp}
		for _, h := range deadLetter.Headers {
			r.Headers = append(r.Headers, h)
		}
		records = append(records, r)
	}
	f.Produce(records...)
}

// buildReplayArgs returns the arguments of a replay to the source topic.
func (f deadLetterFixture) buildReplayArgs(args ...string) []string {
	return append([]string{"dlt", "replay", f.deadLetterTopic, "--journal", f.journal, "--to-topic"}, args...)
}

// assertReplayWrites runs a replay, and checks which values it adds to the topic.
func (f deadLetterFixture) assertReplayWrites(expected []string, args ...string) replay.Report {
	f.t.Helper()
	previousCount := f.CountRecords(f.topic)
	report := runAndDecodeJSON[replay.Report](f.fixture, f.buildReplayArgs(args...)...)[0]
	if actual := kafkatest.Values(f.Read(f.topic, 0)[previousCount:]); !slices.Equal(actual, expected) || !report.DryRun && report.Replayed != len(expected) {
		f.t.Fatalf("replay %q wrote %.40q and reports %+v, expected %.40q", args, actual, report, expected)
	}
	return report
}

func generateRandomBytes(byteCount int) []byte {
	b := make([]byte, byteCount)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func TestReplaysWithOverlappingFiltersWriteEachDeadLetterOnce(t *testing.T) {
	f := newDeadLetterFixture(t)
	f.writeDeadLetters(time.Now().Add(-3*time.Hour), f.buildDeadLetter("a", "ledger", "Timeout"), f.buildDeadLetter("b", "mail", "timeout"))
	f.writeDeadLetters(time.Now().Add(-time.Hour), f.buildDeadLetter("c", "ledger", "bad input"), f.buildDeadLetter("d", "mail", "bad input"), f.buildDeadLetter("e", "audit", "full"))
	reader := f.NewGroup()
	f.commitOffset(reader, f.topic, 0, 0)

	dryRunReport := f.assertReplayWrites(nil, "--dry-run", "--until", "2h")
	if dryRunReport.Replayed != 2 || !slices.Equal(dryRunReport.Destinations[0].Groups, []string{reader}) || f.TopicExists(f.journal) {
		t.Errorf("the dry run reports %+v; journal created: %v", dryRunReport, f.TopicExists(f.journal))
	}
	f.assertReplayWrites([]string{"d"}, "--group", "mail", "--since", "2h")
	f.assertReplayWrites([]string{"a", "b"}, "--error", "TIMEOUT")
	f.assertReplayWrites([]string{"c"}, "--group", "ledger")
	f.assertReplayWrites([]string{"e"})
	f.assertReplayWrites(nil, "--group", "mail")
	f.writeDeadLetters(time.Now(), f.buildDeadLetter("f", "mail", "timeout"))
	if report := f.assertReplayWrites([]string{"f"}); report.ReplayedEarlier != 5 {
		t.Errorf("unexpected report %+v", report)
	}
	f.assertReplayWrites([]string{"a", "c"}, "--group", "ledger", "--again")
	f.assertReplayWrites([]string{"a", "c"}, "--group", "ledger", "--again")
	f.assertReplayWrites(nil)

	f.DeleteTopic(f.deadLetterTopic)
	f.CreateTopic(f.deadLetterTopic, 1)
	f.writeDeadLetters(time.Now(), f.buildDeadLetter("in a new topic", "mail", "timeout"))
	f.assertReplayWrites([]string{"in a new topic"})
}

func TestSpringDeadLettersWithAndWithoutRetryTopics(t *testing.T) {
	f := newDeadLetterFixture(t)
	for i, flow := range []string{"kafka_dlt-", "kafka_"} {
		f.writeDeadLetters(time.Now(), deadletter.DeadLetter{Key: []byte("k"), Headers: []deadletter.Header{
			{Key: "traceparent", Value: []byte("kept")},
			{Key: flow + "original-topic", Value: []byte(f.topic)},
			{Key: flow + "original-partition", Value: binary.BigEndian.AppendUint32(nil, 1)},
			{Key: flow + "original-offset", Value: binary.BigEndian.AppendUint64(nil, 7)},
			{Key: flow + "original-timestamp", Value: binary.BigEndian.AppendUint64(nil, uint64(i))},
			{Key: "kafka_dlt-original-consumer-group", Value: []byte("java\x1b[0m")},
			{Key: flow + "exception-fqcn", Value: []byte("ListenerExecutionFailedException")},
			{Key: flow + "exception-message", Value: []byte("failed\r\n\x07")},
			{Key: flow + "exception-stacktrace", Value: []byte("java.lang.Error\n\tat Shop.post(Shop.java:1)\n")},
			{Key: flow + "key-exception-message", Value: []byte("bad key")},
			{Key: "retry_topic-attempts", Value: binary.BigEndian.AppendUint32(nil, 4)},
		}})
	}
	listed := strings.Join(strings.Fields(f.requireSuccess("dlt", "list", f.deadLetterTopic, "--full")), " ")
	for _, expected := range []string{
		fmt.Sprintf(`origin %s/1@7 group java\x1b[0m error ListenerExecutionFailedException: failed\r\n\a key k value (null)`, f.topic),
		"at Shop.post(Shop.java:1)",
	} {
		if strings.Count(listed, expected) != 2 {
			t.Errorf("expected %q twice in %s", expected, listed)
		}
	}
	f.assertReplayWrites([]string{"", ""})
	for _, r := range f.Read(f.topic, 2) {
		if r.Partition != 1 || r.Value != nil || string(r.Key) != "k" || len(r.Headers) != 1 || r.Headers[0].Key != "traceparent" {
			t.Errorf("replayed %+v", r)
		}
	}
}

func TestReplayAfterRetryTopicsWritesToOriginalTopic(t *testing.T) {
	f := newDeadLetterFixture(t)
	f.Produce(&kgo.Record{Topic: f.topic, Partition: 1, Value: []byte("v")})
	stop := f.startListener("consumer", f.NewGroup(), f.topic, func(context.Context, *listener.Record[string]) error { return errors.New("no") },
		listener.RetryTopics(time.Millisecond, 2*time.Millisecond))
	f.Read(f.deadLetterTopic, 1)
	stop()
	f.assertReplayWrites([]string{"v"})
	if r := f.Read(f.topic, 2)[1]; r.Partition != 1 || len(r.Headers) != 1 || r.Headers[0].Key != deadletter.ReplayHeader {
		t.Errorf("replayed %+v", r)
	}
}

func TestSplitAndDefectiveDeadLetters(t *testing.T) {
	f := newDeadLetterFixture(t)
	large := f.buildDeadLetter(string(generateRandomBytes(5000)), "g", "big")
	partialParts, completeParts, lateParts := deadletter.Split(large, 2000), deadletter.Split(large, 2000), deadletter.Split(f.buildDeadLetter("late", "other", "late"), 200)
	corrupt := f.buildDeadLetter("raw batch", "g", "corrupt")
	corrupt.Headers = append(corrupt.Headers, deadletter.Header{Key: "hark_unreadable-offsets", Value: []byte("5-9")})
	f.writeDeadLetters(time.Now(), partialParts[0], completeParts[0], lateParts[0], completeParts[0], f.buildDeadLetter("between", "g", "x"), completeParts[2], partialParts[1], completeParts[1], completeParts[2],
		corrupt, deadletter.DeadLetter{Value: []byte("no origin")})

	assertContains(t, f.requireSuccess("dlt", "list", f.deadLetterTopic), "put together from 3 parts", "only 2 of its 3 parts", "corrupt batch of offsets 5-9", "name no origin", "6 dead letters.")
	if actual := runAndDecodeJSON[dlt.RecordJSON](f.fixture, "dlt", "list", f.deadLetterTopic, "--error", "big", "-n", "1"); len(actual) != 1 || !bytes.Equal(actual[0].Value, large.Value) {
		t.Errorf("JSON does not hold the split dead letter's value")
	}
	stdout, stderr, status := f.runCommand(f.buildReplayArgs()...)
	if actual := kafkatest.Values(f.Read(f.topic, 2)); status != 1 || !slices.Equal(actual, []string{"between", string(large.Value)}) {
		t.Errorf("the replay has status %d, and wrote %.40q", status, actual)
	}
	assertContains(t, stdout+stderr, "Left out 4 letters that cannot be replayed", "1 incomplete letter")
	f.writeDeadLetters(time.Now(), lateParts[1:]...)
	f.assertReplayWrites([]string{"late"})
}

func TestRejectedDeadLetterIsSkippedAndRetriedByNextReplay(t *testing.T) {
	f := newDeadLetterFixture(t, "max.message.bytes=2000")
	missingOrigin := f
	missingOrigin.topic += "-retry"
	f.writeDeadLetters(time.Now(), f.buildDeadLetter("a", "g", "x"), f.buildDeadLetter(string(generateRandomBytes(5000)), "g", "x"), missingOrigin.buildDeadLetter("orphan", "g", "x"), f.buildDeadLetter("b", "g", "x"))
	f.assertFailure("2 letters could not be written", f.buildReplayArgs()...)
	if actual := kafkatest.Values(f.Read(f.topic, 2)); !slices.Equal(actual, []string{"a", "b"}) || f.TopicExists(missingOrigin.topic) {
		t.Fatalf("the topic has %.20q; the missing one was created: %v", actual, f.TopicExists(missingOrigin.topic))
	}
	f.SetTopicConfig(f.topic, "max.message.bytes=20000")
	f.assertFailure("1 letter could not be written", f.buildReplayArgs()...)
	f.CreateTopic(missingOrigin.topic, 1) // without the dead letter's partition
	f.requireSuccess(f.buildReplayArgs()...)
	f.assertReplayWrites(nil)
	if a, b := f.CountRecords(f.topic), f.CountRecords(missingOrigin.topic); a != 3 || b != 1 {
		t.Errorf("the topics have %d and %d records", a, b)
	}
}

func TestReplayResumesAfterAKill(t *testing.T) {
	f := newDeadLetterFixture(t)
	const totalCount, writableCount = 3000, 1250
	var deadLetters []deadletter.DeadLetter
	for i := range totalCount {
		deadLetters = append(deadLetters, f.buildDeadLetter(strconv.Itoa(i), "g", "x"))
	}
	// The warnings about these fill an unread pipe, which blocks the replay after writableCount dead letters.
	withoutOrigin := slices.Repeat([]deadletter.DeadLetter{{}}, 5000)
	f.writeDeadLetters(time.Now(), slices.Concat(deadLetters[:writableCount], withoutOrigin, deadLetters[writableCount:])...)

	cmd := exec.CommandContext(t.Context(), os.Args[0], f.buildArgs(f.buildReplayArgs("--since", "1h"))...)
	cmd.Env = append(os.Environ(), runAsCommandVariable+"=1")
	if _, err := cmd.StderrPipe(); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	f.Read(f.topic, 1000)
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	if n := f.CountRecords(f.topic); n > writableCount {
		t.Fatalf("the replay wrote %d records before the kill", n)
	}

	f.writeDeadLetters(time.Now(), f.buildDeadLetter("later", "g", "x"))
	if report := runAndDecodeJSON[replay.Report](f.fixture, f.buildReplayArgs("--since", "1h")...)[0]; !report.Resumed {
		t.Errorf("unexpected report %+v", report)
	}
	values := kafkatest.Values(f.Read(f.topic, totalCount))
	distinct := slices.Compact(slices.Sorted(slices.Values(values)))
	if len(distinct) != totalCount || slices.Contains(values, "later") || len(values) > totalCount+500 {
		t.Fatalf("the topic has %d records, %d of them distinct", len(values), len(distinct))
	}
	f.assertReplayWrites([]string{"later"}, "--since", "1h")
}

func TestReplayRejectsUnknownJournalFormat(t *testing.T) {
	f := newDeadLetterFixture(t)
	f.writeDeadLetters(time.Now(), f.buildDeadLetter("a", "g", "x"))
	f.CreateTopic(f.journal, 1, "cleanup.policy=compact")
	f.Produce(&kgo.Record{Topic: f.journal, Key: []byte(f.deadLetterTopic), Value: []byte(`{"format":2}`)})
	f.assertFailure("not in format 1", f.buildReplayArgs()...)
	f.journal = f.topic // a mistake that would write the journal among the user's records
	f.assertFailure("is not compacted", f.buildReplayArgs()...)
	if n := f.CountRecords(f.topic); n != 0 {
		t.Errorf("the topic has %d records", n)
	}
}

func TestRecordThatFailedInTwoGroupsIsReplayedOnce(t *testing.T) {
	f := newDeadLetterFixture(t)
	buildFailure := func(group string, offset int64) deadletter.DeadLetter {
		origin := deadletter.Origin{Topic: f.topic, Offset: offset, Timestamp: time.UnixMilli(1), Group: group}
		return deadletter.DeadLetter{Value: []byte("same"), Headers: deadletter.BuildHeaders(nil, origin, deadletter.Failure{})}
	}
	f.writeDeadLetters(time.Now(), buildFailure("ledger", 5), buildFailure("ledger", 6), buildFailure("mail", 5))
	if report := f.assertReplayWrites([]string{"same", "same"}); report.Duplicates != 1 {
		t.Errorf("unexpected report %+v", report)
	}
	f.assertReplayWrites(nil, "--group", "mail")
}

func TestReplayKeepsOrderWhereBatchesAreTooLarge(t *testing.T) {
	f := newDeadLetterFixture(t, "max.message.bytes=5000")
	var deadLetters []deadletter.DeadLetter
	var values []string
	for range 1200 {
		values = append(values, f.Name())
		deadLetters = append(deadLetters, f.buildDeadLetter(values[len(values)-1], "g", "x"))
	}
	f.writeDeadLetters(time.Now(), deadLetters...)
	f.assertReplayWrites(values)
}

func TestDuplicateOfRejectedDeadLetterIsNotMarkedReplayed(t *testing.T) {
	f := newDeadLetterFixture(t, "max.message.bytes=2000")
	value := generateRandomBytes(5000)
	buildFailure := func(group string) deadletter.DeadLetter {
		origin := deadletter.Origin{Topic: f.topic, Timestamp: time.UnixMilli(1), Group: group}
		return deadletter.DeadLetter{Value: value, Headers: deadletter.BuildHeaders(nil, origin, deadletter.Failure{})}
	}
	f.writeDeadLetters(time.Now(), buildFailure("ledger"), buildFailure("mail"))
	f.assertFailure("1 letter could not be written", f.buildReplayArgs()...)
	f.SetTopicConfig(f.topic, "max.message.bytes=20000")
	f.assertReplayWrites([]string{string(value)}, "--group", "mail")
}

func TestConcurrentReplayCommandsWriteEachDeadLetterOnce(t *testing.T) {
	f := newDeadLetterFixture(t)
	const deadLetterCount = 5000
	var deadLetters []deadletter.DeadLetter
	for i := range deadLetterCount {
		deadLetters = append(deadLetters, f.buildDeadLetter(strconv.Itoa(i), "g", "x"))
	}
	f.writeDeadLetters(time.Now(), deadLetters...)
	var replays sync.WaitGroup
	for range 2 {
		replays.Go(func() {
			if _, stderr, status := f.runCommand(f.buildReplayArgs()...); status != 0 {
				t.Errorf("status %d: %s", status, stderr)
			}
		})
	}
	replays.Wait()
	if actual := f.CountRecords(f.topic); actual != deadLetterCount {
		t.Errorf("the topic has %d records, expected %d", actual, deadLetterCount)
	}
}
