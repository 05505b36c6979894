package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestDescribeAndReset(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"share", "consumer", "server-side"} {
		t.Run(protocol, func(t *testing.T) {
			f, groupType := newFixture(t), strings.Replace(protocol, "server-side", "consumer", 1)
			topic, group := f.NewTopic(2), f.NewGroup()
			f.FillTopic(topic, 10)
			stop := f.startListener(protocol, group, topic, acceptRecord)
			f.waitForZeroLag(groupType, group, topic)

			described := f.requireSuccess("groups", "describe", group)
			assertContains(t, described, group+" "+groupType+" Stable 1", "billing")
			if protocol != "server-side" || f.Fake == nil { // the embedded broker does not name the topics
				assertContains(t, described, topic+":0-1")
			}
			if groupType == "share" {
				assertContains(t, described, "share.auto.offset.reset earliest group")
			} else {
				assertContains(t, described, topic+" 1 5 5 0")
			}
			f.assertFailure(fmt.Sprintf("group %q has members (billing on ", group), "groups", "reset", group, "--to", "earliest", "--yes")
			stop()
			f.waitForNoMembers(group)
			if groupType == "share" && !f.IsVersionAtLeast("4.2") {
				f.assertFailure("needs Kafka 4.2", "groups", "reset", group, "--to", "earliest", "--yes")
				return
			}

			fetchOffsets := func() (offsets []string) {
				for _, p := range runAndDecodeJSON[groups.Group](f, "groups", "describe", group)[0].Partitions {
					offsets = append(offsets, formatOptional(p.Offset, "-"))
				}
				return offsets
			}
			f.requireSuccess("groups", "reset", group, "--to", "99", "--yes") // past the end
			assertContains(t, f.requireSuccess("groups", "reset", group, "--to", "1h"), topic+" 0 5 0 repeats 5", "Add --yes")
			if actual := fetchOffsets(); !slices.Equal(actual, []string{"5", "5"}) {
				t.Fatalf("offsets after a reset without --yes: %v", actual)
			}
			f.assertFailure("has no partition 2", "groups", "reset", group, "--to", "3", "--topic", topic+":2", "--yes")
			f.requireSuccess("groups", "reset", group, "--to", "3", "--topic", topic+":1", "--yes")
			if actual := fetchOffsets(); !slices.Equal(actual, []string{"5", "3"}) {
				t.Fatalf("offsets after a reset: %v", actual)
			}

			redelivered := make(chan string, 10)
			f.startListener(protocol, group, topic, func(_ context.Context, r *listener.Record[string]) error {
				redelivered <- r.Value
				return nil
			})
			actual := []string{kafkatest.ReceiveValue(t, "a record", redelivered), kafkatest.ReceiveValue(t, "a record", redelivered)}
			f.waitForZeroLag(groupType, group, topic)
			if slices.Sort(actual); !slices.Equal(actual, []string{"7", "9"}) || len(redelivered) > 0 {
				t.Errorf("after the reset the listener received %v and %d more", actual, len(redelivered))
			}
		})
	}
}

func (f fixture) commitOffset(group, topic string, partition int32, offset int64) {
	f.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, offset, -1)
	if err := f.Admin.CommitAllOffsets(f.t.Context(), group, offsets); err != nil {
		f.t.Fatal(err)
	}
}

func TestResetToATime(t *testing.T) {
	f := newFixture(t)
	topic, group := f.NewTopic(1), f.NewGroup()
	for _, age := range []time.Duration{3 * time.Hour, 2 * time.Hour, time.Hour} {
		f.Produce(&kgo.Record{Topic: topic, Timestamp: time.Now().Add(-age)})
	}
	f.commitOffset(group, topic, 0, 0)
	for position, expected := range map[string]int64{"90m": 2, "1s": 3, "latest": 3, "earliest": 0, time.Now().Add(-150 * time.Minute).Format(time.RFC3339): 1} {
		if actual := runAndDecodeJSON[groups.Reset](f, "groups", "reset", group, "--to", position)[0]; actual.Applied || actual.Moves[0].To != expected {
			t.Errorf("--to %s gives %+v, expected offset %d", position, actual, expected)
		}
	}
}

func TestConfigSetsAndUnsetsShareGroupSettings(t *testing.T) {
	f := newFixture(t)
	group, consumerGroup := f.NewGroup(), f.NewGroup()
	assertContains(t, f.requireSuccess("groups", "config", group, "share.record.lock.duration.ms=45000", "share.isolation.level=read_committed"),
		"share.record.lock.duration.ms 45000 group", "share.isolation.level read_committed group")
	after := f.requireSuccess("groups", "config", group, "--unset", "share.record.lock.duration.ms")
	assertContains(t, after, "share.isolation.level read_committed group")
	if strings.Count(after, "group\n") != 1 {
		t.Errorf("the setting is still set:\n%s", after)
	}
	f.assertFailure("it has ", "groups", "config", group, "share.lock=1")
	if f.Fake == nil {
		f.assertFailure("share.isolation.level", "groups", "config", group, "share.isolation.level=sometimes")
	}
	f.commitOffset(consumerGroup, f.NewTopic(1), 0, 0)
	f.assertFailure("is a consumer group", "groups", "config", consumerGroup, "share.isolation.level=read_committed")
}

func TestWatchReportsLagChanges(t *testing.T) {
	f := newFixture(t)
	topic, group := f.NewTopic(1), f.NewGroup()
	f.commitOffset(group, topic, 0, 0)
	out := startCommand(t, f.buildArgs([]string{"groups", "describe", group, "--watch", "--interval", "100ms", "--json"})...)
	out.waitForText(t, `"lag":0`)
	f.FillTopic(topic, 7)
	out.waitForText(t, `"lag":7`)
}

func TestNamesFromTheBrokerAreEscaped(t *testing.T) {
	f := newFixture(t)
	topic, group := f.NewTopic(1), f.NewGroup()+"\x1b[2J\u009b\n"
	f.commitOffset(group, topic, 0, 0)
	t.Cleanup(func() { _, _ = f.Admin.DeleteGroup(context.Background(), group) })
	assertContains(t, f.requireSuccess("groups", "describe", group), `\x1b[2J\u009b\n consumer`)
	if actual := runAndDecodeJSON[groups.Group](f, "groups", "describe", group)[0].Name; actual != group {
		t.Errorf("JSON gives the name %q", actual)
	}
}

func TestShareLagIsUnknownBeforeKafka42(t *testing.T) {
	t.Parallel()
	old := kversion.Stable()
	old.SetMaxKeyVersion(kmsg.DescribeShareGroupOffsets.Int16(), 0)
	f := fixture{Cluster: kafkatest.NewFake(t, kfake.MaxVersions(old)), t: t}
	topic, group := f.NewTopic(1), f.NewGroup()
	f.FillTopic(topic, 3)
	stop := f.startListener("share", group, topic, acceptRecord)
	f.WaitShareLag(group, topic, 0)
	assertContains(t, f.requireSuccess("groups"), group+" share Stable 1 unknown")
	stop()
	f.assertFailure("needs Kafka 4.2", "groups", "reset", group, "--to", "earliest")
}

func TestLagIsPartialWithUncommittedPartition(t *testing.T) {
	f := newFixture(t)
	topic, group := f.NewTopic(2), f.NewGroup()
	f.FillTopic(topic, 6)
	f.commitOffset(group, topic, 0, 1)
	f.NewClient(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.FetchMaxWait(100*time.Millisecond))
	kafkatest.WaitUntil(t, "a partial lag", func() bool {
		return slices.Contains(parseColumn(f.requireSuccess("groups", "describe", group), group, "LAG"), "2+")
	})
}

func TestListOffsetsErrorDoesNotAffectOtherGroups(t *testing.T) {
	t.Parallel()
	f := fixture{Cluster: kafkatest.NewFake(t), t: t}
	topic, failing, group := f.NewTopic(1), f.NewTopic(1), f.NewGroup()
	f.FillTopic(topic, 3)
	f.commitOffset(group, topic, 0, 1)
	f.commitOffset(f.NewGroup(), failing, 0, 0)
	fault := f.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: failing, Err: kerr.NotLeaderForPartition, Count: -1})
	listing, _, _ := f.runCommand("groups")
	if lag := parseColumn(listing, group, "LAG"); !slices.Equal(lag, []string{"2"}) || fault.Hits() > 2 {
		t.Errorf("after %d requests for the failing topic:\n%s", fault.Hits(), listing)
	}
}
