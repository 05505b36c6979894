//go:build unix

package main

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"

	"github.com/hark-go/hark/internal/admin/export"
	"github.com/hark-go/hark/internal/admin/recordjson"
	"github.com/hark-go/hark/internal/kafkatest"
)

func buildExportArgs(topic, directory string) []string {
	return []string{"export", "--topic", topic, "--job", "../a job", "--dir", directory}
}

func (f fixture) readExportLines(directory string) (lines []export.Line) {
	f.t.Helper()
	files, _ := filepath.Glob(filepath.Join(directory, "*.jsonl"))
	for _, file := range files {
		text, err := os.ReadFile(file)
		f.requireNoError(err)
		for line := range strings.Lines(string(text)) {
			var decoded export.Line
			f.requireNoError(json.Unmarshal([]byte(line), &decoded))
			lines = append(lines, decoded)
		}
	}
	return lines
}

func (f fixture) assertExportedOnce(directory string, recordCount int) {
	f.t.Helper()
	lines, seen := f.readExportLines(directory), map[string]int{}
	for _, line := range lines {
		seen[string(line.Value)]++
	}
	for i := range recordCount {
		if seen[strconv.Itoa(i)] != 1 || len(lines) != recordCount {
			f.t.Fatalf("%d lines for %d records; record %d occurs %d times", len(lines), recordCount, i, seen[strconv.Itoa(i)])
		}
	}
}

func TestExportIsLossless(t *testing.T) {
	f := newFixture(t)
	topic, directory, timestamp := f.NewTopic(2), filepath.Join(t.TempDir(), "new", "dir"), time.Now().Truncate(time.Millisecond)
	records := []*kgo.Record{
		{Key: nil, Value: []byte{}},
		{Key: []byte{}, Value: nil},
		{Key: []byte{0xff, 0}, Value: []byte("two\nlines \x1b[2J é"), Headers: []kgo.RecordHeader{{Key: "h"}, {Key: "h", Value: []byte{}}, {Key: "\xfe", Value: []byte{0x80}}}},
	}
	var expected []export.Line
	for i, r := range records {
		r.Topic, r.Timestamp = topic, timestamp
		expected = append(expected, export.Line{Topic: topic, Offset: int64(i), Timestamp: recordjson.FormatTimestamp(timestamp), Content: recordjson.NewContent(r.Key, r.Value, r.Headers)})
	}
	f.Produce(records...)
	f.BeginTransaction(kafkatest.NewRecords(topic, "aborted")...).Abort()

	stdout, stderr, status := f.runCommand(buildExportArgs(topic, directory)...)
	if status != 0 || stderr != "" {
		t.Fatalf("status %d, and on standard error, which is not a terminal: %q", status, stderr)
	}
	assertContains(t, stdout, "Exported 3 records")
	f.FillTopic(topic, 5)
	assertContains(t, f.requireSuccess(buildExportArgs(topic, directory)...), "finished already: 3 records")
	if actual := f.readExportLines(directory); !reflect.DeepEqual(actual, expected) {
		t.Errorf("actual   %+v\nwant %+v", actual, expected)
	}
}

func TestExportResumesAfterKills(t *testing.T) {
	f := newFixture(t)
	const recordCount = 200_000
	topic, directory := f.NewTopic(3), t.TempDir()
	f.FillTopic(topic, recordCount)
	measureFileBytes := func() (size int64) {
		files, _ := filepath.Glob(filepath.Join(directory, "*.jsonl"))
		for _, file := range files {
			if info, err := os.Stat(file); err == nil {
				size += info.Size()
			}
		}
		return size
	}
	// A line has more than 100 bytes, so the last kill precedes the end of the export.
	for round := range int64(4) {
		target := round*recordCount*25 + 1 + rand.Int64N(recordCount*25)
		process := exec.Command(os.Args[0], f.buildArgs(buildExportArgs(topic, directory))...)
		process.Env = append(os.Environ(), runAsCommandVariable+"=1")
		f.requireNoError(process.Start())
		func() {
			defer process.Wait()         //nolint:errcheck // it is killed
			defer process.Process.Kill() //nolint:errcheck // it may have ended
			kafkatest.WaitUntil(t, "more lines", func() bool { return measureFileBytes() >= target })
		}()
		t.Logf("killed at %d bytes", measureFileBytes())
	}
	f.requireSuccess(buildExportArgs(topic, directory)...)
	f.assertExportedOnce(directory, recordCount)
}

func TestExportTruncatesFilesToCheckpoint(t *testing.T) {
	f := newFixture(t)
	topic, directory := f.NewTopic(2), t.TempDir()
	f.FillTopic(topic, 10)
	f.requireSuccess(buildExportArgs(topic, directory)...)

	// As if killed before partition 1's first checkpoint, and in the middle of a line.
	var state map[string]json.RawMessage
	path := filepath.Join(directory, "hark-export.state")
	text, err := os.ReadFile(path)
	f.requireNoError(err)
	f.requireNoError(json.Unmarshal(text, &state))
	var partitions map[int32]json.RawMessage
	f.requireNoError(json.Unmarshal(state["partitions"], &partitions))
	var checkpoint struct{ Bytes int64 }
	f.requireNoError(json.Unmarshal(partitions[0], &checkpoint))
	f.requireNoError(os.Truncate(filepath.Join(directory, "partition-0.jsonl"), checkpoint.Bytes+7))
	delete(partitions, 1)
	state["partitions"], _ = json.Marshal(partitions)
	text, _ = json.Marshal(state)
	f.requireNoError(os.WriteFile(path, text, 0o600))

	f.requireSuccess(buildExportArgs(topic, directory)...)
	f.assertExportedOnce(directory, 10)
}

func TestExportRejectsInvalidOrLockedDirectory(t *testing.T) {
	f := newFixture(t)
	topic, directory := f.NewTopic(1), t.TempDir()
	f.FillTopic(topic, 10)
	args, file, state := buildExportArgs(topic, directory), filepath.Join(directory, "partition-0.jsonl"), filepath.Join(directory, "hark-export.state")
	f.assertFailure("needs --topic", "export", "--dir", directory)
	f.assertFailure("../x", buildExportArgs("../x", directory)...)
	f.requireSuccess(args...)

	f.assertFailure(`belongs to the job "../a job"`, append(args, "--job", "another")...)
	f.assertFailure("is for the topics", buildExportArgs(f.NewTopic(1), directory)...)
	lockHolder, err := os.Open(directory)
	f.requireNoError(err)
	f.requireNoError(unix.Flock(int(lockHolder.Fd()), unix.LOCK_EX|unix.LOCK_NB))
	f.assertFailure("another export", args...)
	lockHolder.Close()
	f.assertExportedOnce(directory, 10)

	f.requireNoError(os.Truncate(file, 20))
	f.assertFailure("removed or changed", args...)
	f.requireNoError(os.Remove(file))
	f.assertFailure("removed or changed", args...)
	f.requireNoError(os.WriteFile(state, []byte(`{"version":2,"job":7}`), 0o600))
	f.assertFailure("format 2", args...)
	f.requireNoError(os.WriteFile(state, nil, 0o600))
	f.assertFailure("damaged", args...)
	f.requireNoError(os.Rename(state, file))
	f.assertFailure("choose an empty directory", args...)
	f.requireNoError(os.Remove(file))
	f.requireSuccess(args...)
	f.assertExportedOnce(directory, 10)
}
