package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// waitForNoMembers allows for a member whose leave an overloaded broker did not get in time.
func (f fixture) waitForNoMembers(group string) {
	f.t.Helper()
	kafkatest.WaitUntil(f.t, "an empty group", func() bool {
		return len(runAndDecodeJSON[groups.Group](f, "groups", "describe", group)[0].Members) == 0
	})
}

func TestResetRejectsAmbiguousAndOutOfRangePositions(t *testing.T) {
	forEachGroupType(t, func(f fixture, groupType string) {
		f.RequireVersion("4.2")
		topic, group := f.NewTopic(1), f.NewGroup()
		f.FillTopic(topic, 1)
		stop := f.startListener(groupType, group, topic, acceptRecord)
		f.waitForZeroLag(groupType, group, topic)
		stop()
		f.waitForNoMembers(group)
		f.requireSuccess("groups", "reset", group, "--to", "1", "--yes")
		f.FillTopic(topic, 9)

		tomorrow := time.Now().Add(48 * time.Hour)
		for position, expected := range map[string]string{
			"1767225600000":                      "is ambiguous",
			"1767225600":                         "is ambiguous",
			"20260101":                           "is ambiguous",
			"1M":                                 "is ambiguous",
			"11":                                 "past the end of " + topic + "/0 (10)",
			"99991231":                           "past the end",
			"offset:1767225600000":               "past the end",
			tomorrow.Format(time.RFC3339):        "in the future",
			tomorrow.Format(time.DateOnly):       "in the future",
			fmt.Sprint("time:", tomorrow.Unix()): "in the future",
		} {
			f.assertFailure(expected, "groups", "reset", group, "--to", position, "--yes")
		}
		assertContains(f.t, f.requireSuccess("groups", "reset", group, "--to", "10"), topic+" 0 1 10 skips 9")
	})
}

func TestResetPreviewShowsResolvedTime(t *testing.T) {
	f := newFixture(t)
	topic, group := f.NewTopic(1, "retention.ms=-1"), f.NewGroup()
	midnight := time.Date(2025, 3, 1, 0, 0, 0, 0, time.UTC)
	for _, recordTime := range []time.Time{midnight.Add(-time.Second), midnight, midnight.Add(10 * time.Hour), time.Now().Add(-6 * 24 * time.Hour)} {
		f.Produce(&kgo.Record{Topic: topic, Timestamp: recordTime})
	}
	f.commitOffset(group, topic, 0, 4)
	for position, expected := range map[string][]string{
		"2025-03-01":             {"2025-03-01T00:00:00.000Z (UTC)", "repeats 3"},
		"2025-03-01 10:00":       {"2025-03-01T10:00:00.000Z (UTC)", "repeats 2"},
		"2025-03-01 01:00+01:00": {"2025-03-01T00:00:00.000Z (UTC)", "repeats 3"},
		"time:1740787200000":     {"2025-03-01T00:00:00.000Z (UTC)", "repeats 3"},
		"7d":                     {"Z (UTC)", "repeats 1"},
		"1W":                     {"Z (UTC)", "repeats 1"},
		"Earliest":               {"repeats 4"},
	} {
		assertContains(t, f.requireSuccess("groups", "reset", group, "--to", position), expected...)
	}
	assertContains(t, f.requireSuccess("groups", "reset", group, "--to", "2025-03-01", "--json"), `"time":"2025-03-01T00:00:00Z"`)

	// The other flags have the same syntax.
	if actual := len(runAndDecodeJSON[recordjson.Record](f, "tail", topic, "--exit", "--from", "2025-03-01")); actual != 3 {
		t.Errorf("tail printed %d records, expected 3", actual)
	}
	assertContains(t, f.requireSuccess("dlt", "list", topic, "--since", "1740787200000", "--until", "1w"), "2 dead letters")
	f.requireSuccess("groups", "describe", group, "--interval", "1 Minute")
}

func TestLagAndResetAccountForCommitMetadata(t *testing.T) {
	f := newFixture(t)
	topic, group := f.NewTopic(1), f.NewGroup()
	f.FillTopic(topic, 30)
	for _, test := range []struct {
		metadata, lag string
		effects       map[string]string // by position
	}{
		// Of the offsets below 20, only 7, 8 and 12 are unfinished.
		{"hark1:7:AQQ:20", "13", map[string]string{
			"0": "repeats 17", "7": "repeats 10", "8": "skips 1, repeats 10", "13": "skips 3, repeats 7", "20": "skips 3", "latest": "skips 13",
		}},
		// A listener ignores these.
		{"hark1:7:AQQ:31", "23", map[string]string{"7": "none", "13": "skips 6"}},
		{"hark1:6:AQQ:20", "23", map[string]string{"7": "none"}},
		{"member-1", "23", map[string]string{"0": "repeats 7"}},
	} {
		var offsets kadm.Offsets
		offsets.Add(kadm.Offset{Topic: topic, At: 7, LeaderEpoch: -1, Metadata: test.metadata})
		if err := f.Admin.CommitAllOffsets(t.Context(), group, offsets); err != nil {
			t.Fatal(err)
		}
		assertContains(t, f.requireSuccess("groups", "describe", group), "Empty 0 "+test.lag+" ", topic+" 0 7 30 "+test.lag+" ")
		for position, expected := range test.effects {
			assertContains(t, f.requireSuccess("groups", "reset", group, "--to", position), " "+expected+" Nothing has changed")
		}
	}
}

func TestResetPreviewMatchesByKeyRedeliveryCount(t *testing.T) {
	f := newFixture(t)
	const recordCount, blockedOffset = 1500, 10
	topic, group := f.NewTopic(1), f.NewGroup()
	var records []*kgo.Record
	for i := range recordCount {
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(i)), Value: []byte("v")})
	}
	f.Produce(records...)

	var handledCount atomic.Int64
	runUntilLag := func(expectedLag int64) {
		config := consumer.Config{Group: group, Topics: []string{topic}, Order: consumer.ByKey}
		container, err := factory.NewConsumer(factory.Config{Brokers: f.Brokers, Logger: zap.NewNop()}).Container(config,
			listener.Func[string](func(ctx context.Context, r *listener.Record[string]) error {
				if r.Offset == blockedOffset {
					<-ctx.Done()
					return ctx.Err()
				}
				handledCount.Add(1)
				return nil
			}), listener.Concurrency(4), listener.DrainTimeout(time.Millisecond))
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		result := make(chan error, 1)
		go func() { result <- container.Run(ctx) }()
		kafkatest.WaitUntil(t, fmt.Sprint("a lag of ", expectedLag), func() bool {
			stdout, _, _ := f.runCommand("groups", "describe", group)
			return slices.Contains(parseColumn(stdout, group, "LAG"), fmt.Sprint(expectedLag))
		})
		cancel()
		_ = kafkatest.ReceiveValue(t, "the listener to stop", result) // it may report the cancelled handler
	}

	runUntilLag(1)
	assertContains(t, f.requireSuccess("groups", "reset", group, "--to", "11", "--yes"), topic+" 0 10 11 skips 1, repeats 1489")
	handledCount.Store(0)
	runUntilLag(0)
	if actual := handledCount.Load(); actual != 1489 {
		t.Errorf("the listener repeated %d records, expected 1489", actual)
	}
}

func TestShareResetPreviewAccountsForFinishedRecords(t *testing.T) {
	f := newFixture(t)
	f.RequireVersion("4.2")
	topic, group := f.NewTopic(1), f.NewGroup()
	f.FillTopic(topic, 20)
	stop := f.startListener("share", group, topic, func(ctx context.Context, r *listener.Record[string]) error {
		if r.Offset == 5 {
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	}, listener.Concurrency(4), listener.DrainTimeout(time.Millisecond))
	f.WaitShareLag(group, topic, 1)
	stop()
	f.waitForNoMembers(group)
	startOffset := *runAndDecodeJSON[groups.Group](f, "groups", "describe", group)[0].Partitions[0].Offset
	for position, expected := range map[string]string{
		"earliest": "repeats 19", fmt.Sprint(startOffset): fmt.Sprint("repeats ", 19-startOffset), "latest": "skips 1", "10": "skips up to 1, repeats up to 10",
	} {
		assertContains(t, f.requireSuccess("groups", "reset", group, "--to", position), " "+expected+" Nothing has changed")
	}
}
