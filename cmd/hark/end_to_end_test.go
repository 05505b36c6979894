package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/admin/groups"
	"github.com/hark-go/hark/listener"
)

func TestDeadLettersAreListedAndReplayedEndToEnd(t *testing.T) {
	forEachGroupType(t, func(f fixture, groupType string) {
		t, topic, group := f.t, f.NewTopic(2), f.NewGroup()
		f.withStdin("1\n2,50\n3\n4,75\n5\n").requireSuccess("produce", topic, "--partition", "1")
		f.withStdin("6\n7,25\n").requireSuccess("produce", topic, "--partition", "0")

		stop := f.startListener(groupType, group, topic, func(_ context.Context, r *listener.Record[string]) error {
			if strings.Contains(r.Value, ",") {
				return ack.Permanent(errors.New("decimal comma"))
			}
			return nil
		})
		f.waitForZeroLag(groupType, group, topic)
		stop()
		assertContains(t, f.requireSuccess("dlt", "list", topic+"-dlt"),
			fmt.Sprintf("origin %s/1@3 group %s error hark.HandlerError: decimal comma value 4,75", topic, group), "3 dead letters.")

		// Records that no listener has handled count as lag.
		f.withStdin("8\n9\n").requireSuccess("produce", topic, "--partition", "0")
		f.assertLag(groupType, group, 2)

		handled := make(chan string, 100)
		stop = f.startListener(groupType, group, topic, func(_ context.Context, r *listener.Record[string]) error {
			handled <- fmt.Sprint(r.Value, " in ", r.Partition, " with ", len(r.Headers)) // a replay has hark_replay-of
			return nil
		})
		journal := f.NewTopic(1, "cleanup.policy=compact")
		assertContains(t, f.requireSuccess("dlt", "replay", topic+"-dlt", "--journal", journal, "--to-topic"), group+" ("+groupType+")", "Replayed 3 letters to "+topic)
		assertContains(t, f.requireSuccess("dlt", "replay", topic+"-dlt", "--journal", journal), "Nothing to replay.", "Left out 3 letters replayed before")
		f.waitForZeroLag(groupType, group, topic)
		f.assertLag(groupType, group, 0)
		stop()

		close(handled)
		var actual []string
		for record := range handled {
			actual = append(actual, record)
		}
		slices.Sort(actual)
		if expected := []string{"2,50 in 1 with 1", "4,75 in 1 with 1", "7,25 in 0 with 1", "8 in 0 with 0", "9 in 0 with 0"}; !slices.Equal(actual, expected) {
			t.Errorf("the fixed listener handled %q, expected %q", actual, expected)
		}
	})
}

// assertLag checks the lag in hark groups, and each partition against Kafka's own tool.
func (f fixture) assertLag(groupType, group string, lag int) {
	f.t.Helper()
	expected := strconv.Itoa(lag)
	if groupType == "share" && !f.IsVersionAtLeast("4.2") {
		expected = "unknown"
	}
	// Other tests' groups are created and deleted on a shared broker, so the status is not checked here.
	listing, _, _ := f.runCommand("groups")
	if actual := parseColumn(listing, group, "LAG"); !slices.Equal(actual, []string{expected}) {
		f.t.Errorf("hark groups shows the lag %q, expected %s", actual, expected)
	}
	if _, err := exec.LookPath("java"); err != nil || f.Fake != nil || expected == "unknown" {
		return
	}
	tool := f.RunTool(groupType+"-groups", "--describe", "--group", group)
	partitions, lags := parseColumn(tool, group, "PARTITION"), parseColumn(tool, group, "LAG")
	var kafkaLags, harkLags []string
	for i := range partitions {
		kafkaLags = append(kafkaLags, partitions[i]+":"+lags[i])
	}
	for _, p := range runAndDecodeJSON[groups.Group](f, "groups", "describe", group)[0].Partitions {
		harkLags = append(harkLags, fmt.Sprint(p.Partition, ":", formatOptional(p.Lag, "-")))
	}
	if slices.Sort(kafkaLags); len(harkLags) == 0 || !slices.Equal(harkLags, kafkaLags) {
		f.t.Errorf("lag by partition: hark shows %q, and Kafka's tool:\n%s", harkLags, tool)
	}
}

// parseColumn returns a column of a printed table, for the rows of one group.
func parseColumn(table, group, header string) (cells []string) {
	columnIndex := -1
	for line := range strings.Lines(table) {
		switch fields := strings.Fields(line); {
		case len(fields) > 0 && fields[0] == "GROUP":
			columnIndex = slices.Index(fields, header)
		case columnIndex >= 0 && len(fields) > columnIndex && fields[0] == group:
			cells = append(cells, fields[columnIndex])
		}
	}
	return cells
}
