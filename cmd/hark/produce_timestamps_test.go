package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/admin/recordjson"
)

func TestProduceKeepsExportedTimestamps(t *testing.T) {
	f := newFixture(t)
	source, directory := f.NewTopic(1, "retention.ms=-1"), t.TempDir()
	for _, age := range []time.Duration{time.Hour, 400 * 24 * time.Hour, 0} {
		f.Produce(&kgo.Record{Topic: source, Key: []byte("k"), Value: generateAllByteValues(), Timestamp: time.Now().Add(-age)})
	}
	originals := f.Read(source, 3)
	f.requireSuccess("export", "--topic", source, "--job", "copy", "--dir", directory)
	exported, err := os.ReadFile(filepath.Join(directory, "partition-0.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	var numeric string
	for _, r := range originals {
		numeric += fmt.Sprintf(`{"key":"k","value":1,"timestamp":%d}`+"\n", r.Timestamp.UnixMilli())
	}
	for name, input := range map[string]string{"export": string(exported), "tail": f.requireSuccess("tail", source, "--exit", "--json"), "epoch": numeric} {
		for _, config := range []string{"retention.ms=-1", "cleanup.policy=compact"} {
			target := f.NewTopic(1, config)
			f.withStdin(input).requireSuccess("produce", target, "--input", "json", "--keep-timestamps")
			for i, r := range f.Read(target, 3) {
				if !r.Timestamp.Equal(originals[i].Timestamp) {
					t.Errorf("%s, %s: timestamp %d is %v, expected %v", name, config, i, r.Timestamp, originals[i].Timestamp)
				}
			}
		}
	}

	target, startTime := f.NewTopic(1), time.Now().Truncate(time.Millisecond)
	f.withStdin(string(exported)).requireSuccess("produce", target, "--input", "json")
	if actual := f.Read(target, 3)[1].Timestamp; actual.Before(startTime) {
		t.Errorf("timestamp without the flag is %v", actual)
	}
}

func TestProduceRejectsTimestampsThatTheTopicWouldNotKeep(t *testing.T) {
	f := newFixture(t)
	formatLine := func(age time.Duration) string {
		return fmt.Sprintf(`{"key":"k","value":1,"timestamp":%q}`+"\n", recordjson.FormatTimestamp(time.Now().Add(-age)))
	}
	for _, test := range []struct {
		config, secondLine, expected string
		recordCount                  int64
	}{
		{"retention.ms=86400000", formatLine(25 * time.Hour), "retention.ms=86400000", 1},
		{"cleanup.policy=compact,delete", formatLine(8 * 24 * time.Hour), "retention.ms=", 1},
		{"message.timestamp.type=LogAppendTime", formatLine(0), "message.timestamp.type=LogAppendTime", 0},
		{"message.timestamp.before.max.ms=3600000", formatLine(2 * time.Hour), "message.timestamp.before.max.ms=3600000", 1},
		{"message.timestamp.after.max.ms=3600000", formatLine(-2 * time.Hour), "message.timestamp.after.max.ms=3600000", 1},
		{"retention.ms=-1", `{"value":1}`, `line 2: it has no "timestamp"`, 1},
		{"retention.ms=-1", `{"value":1,"time":"2h"}`, "line 2: the timestamp is neither", 1},
	} {
		topic := f.NewTopic(1, test.config)
		f.withStdin(formatLine(0)+test.secondLine).assertFailure(test.expected, "produce", topic, "--input", "json", "--keep-timestamps")
		if actual := f.EndOffsets(topic)[0]; actual != test.recordCount {
			t.Errorf("%s: %d records, expected %d", test.config, actual, test.recordCount)
		}
	}
	f.assertFailure("needs --input json", "produce", "orders", "--keep-timestamps")
}
