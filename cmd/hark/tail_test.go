package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/kafkatest"
)

func TestTailAndProduceCopyRecordsExactly(t *testing.T) {
	f := newFixture(t)
	from, to := f.NewTopic(1), f.NewTopic(1)
	f.Produce(
		&kgo.Record{Topic: from, Key: generateAllByteValues(), Value: generateAllByteValues()[:128], Headers: []kgo.RecordHeader{{Key: "\x1b]0;x\a", Value: []byte{0xff}}, {Key: "null"}}},
		&kgo.Record{Topic: from, Key: []byte{}},
		&kgo.Record{Topic: from, Value: []byte{}},
		&kgo.Record{Topic: from, Value: []byte("naïve <b> \u009b2J \u202e \U000e0001 \ufffd")})
	f.BeginTransaction(kafkatest.NewRecords(from, "aborted")...).Abort()

	assertContains(t, f.requireSuccess("tail", from, "--exit", "--headers"), `[\x1b]0;x\a: \xff] [null: (null)]`, `naïve <b> \u009b2J \u202e`)
	f.withStdin(f.requireSuccess("tail", from, "--exit", "--json")).requireSuccess("produce", to, "--input", "json")
	originals, copies := f.Read(from, 4), f.Read(to, 4)
	for i, c := range copies {
		if o := originals[i]; !reflect.DeepEqual(recordjson.NewContent(o.Key, o.Value, o.Headers), recordjson.NewContent(c.Key, c.Value, c.Headers)) {
			t.Errorf("record %d: %+v became %+v", i, o, c)
		}
	}
	if actual := runAndDecodeJSON[recordjson.Record](f, "tail", from, "--from", "1", "-n", "2"); len(actual) != 2 || actual[0].Offset != 1 {
		t.Errorf("--from 1 -n 2 gives %+v", actual)
	}
}

func TestTailFollowsAndJoinsNoGroup(t *testing.T) {
	f := newFixture(t)
	topic := f.NewTopic(1)
	f.Produce(kafkatest.NewRecords(topic, "before")...)
	out := startCommand(t, f.buildArgs([]string{"tail", topic})...)
	out.waitForText(t, "Following")
	f.BeginTransaction(kafkatest.NewRecords(topic, "aborted")...).Abort()
	f.Produce(kafkatest.NewRecords(topic, "after")...)
	out.waitForText(t, "  after")
	f.AddPartitions(topic, 1)
	f.Produce(&kgo.Record{Topic: topic, Partition: 1, Value: []byte("new partition")})
	out.waitForText(t, "  new partition")
	if listing, _, _ := f.runCommand("groups"); strings.Contains(listing, topic) || strings.Count(out.String(), "\n") != 3 {
		t.Errorf("tail printed:\n%s\ngroups:\n%s", out, listing)
	}
}
