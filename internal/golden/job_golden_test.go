package golden_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

// newJob returns a job on f.topic that joins no group.
func (f *fixture) newJob(config batch.Config) *batch.Job {
	f.t.Helper()
	config.Name, config.Topics = "load orders", []string{f.topic}
	config.Assign = func(listener.TopicPartition) bool { return true }
	job, err := factory.NewConsumer(f.config).Job(config)
	f.requireNoError(err)
	return job
}

// newRangeJob sets every field of config that the stored range records.
func (f *fixture) newRangeJob(config batch.Config) *batch.Job {
	config.From, config.Until = recordTimestamp, recordTimestamp.Add(time.Hour)
	config.Offsets = map[listener.TopicPartition]int64{{Topic: f.topic, Partition: 0}: 1}
	config.SkipLimit = 1
	return f.newJob(config)
}

// writeUnfinishedJob resets a job on the values 0 to 11, and runs it until it has
// finished partition 0, skipped the value 3 and stopped at the value 7.
func (f *fixture) writeUnfinishedJob(config batch.Config) {
	f.t.Helper()
	f.produceNumbers(0, 12)
	partitionDone := make(chan struct{}, 1)
	config.OnProgress = func(p batch.Progress) {
		if p.Done == 8 && len(partitionDone) == 0 {
			partitionDone <- struct{}{}
		}
	}
	job := f.newRangeJob(config)
	f.requireNoError(job.Reset(f.t.Context()))
	err := batch.Run(f.t.Context(), job, func(_ context.Context, rs []*listener.Record[int]) error {
		switch rs[0].Value {
		case 3:
			return errNoStock
		case 7:
			if len(partitionDone) == 0 {
				return ack.Outage(errNoStock)
			}
			return errNoStock
		}
		return nil
	}, listener.Attempts(1), listener.BatchLimits(1, 0, 0))
	if !errors.Is(err, batch.ErrSkipLimit) {
		f.t.Fatalf("expected ErrSkipLimit, actual %v", err)
	}
}

// assertJobResumes runs a job whose store holds the state of writeUnfinishedJob.
func (f *fixture) assertJobResumes(config batch.Config) {
	f.t.Helper()
	f.produceNumbers(0, 14) // 12 and 13 are beyond the stored range
	var handled []int
	var progress batch.Progress
	config.OnProgress = func(p batch.Progress) { progress = p }
	f.requireNoError(batch.Run(f.t.Context(), f.newRangeJob(config), func(_ context.Context, rs []*listener.Record[int]) error {
		for _, r := range rs {
			handled = append(handled, r.Value)
		}
		return nil
	}, listener.Concurrency(1)))
	assertEqual(f.t, "handled values", "[7 9 11]", fmt.Sprint(handled))
	assertEqual(f.t, "done, total and skipped", "11 11 1", fmt.Sprint(progress.Done, progress.Total, progress.Skipped))
}

func TestWriteStateTopic(t *testing.T) {
	f := newFixture(t)
	stateTopic := f.createCompactedTopic("state")
	f.writeUnfinishedJob(batch.Config{StateTopic: stateTopic})

	// Keep what compaction keeps: the reset, the plan and each partition's last checkpoint.
	var compacted []*kgo.Record
	for _, record := range f.Read(stateTopic, 4) {
		compacted = slices.DeleteFunc(compacted, func(r *kgo.Record) bool { return string(r.Key) == string(record.Key) })
		compacted = append(compacted, record)
	}
	slices.SortFunc(compacted[2:], func(a, b *kgo.Record) int { return slices.Compare(a.Key, b.Key) })
	f.assertGolden("state_topic.records", formatRecords(compacted...))
}

func TestReadStateTopic(t *testing.T) {
	f := newFixture(t)
	stateTopic := f.createCompactedTopic("state")
	for _, record := range f.readGoldenRecords("state_topic.records", stateTopic) {
		record.Value = []byte(f.replaceTopicID(string(record.Value), f.topic))
		f.Produce(record)
	}
	f.assertJobResumes(batch.Config{StateTopic: stateTopic})
}

var exportFiles = []string{"hark-export.state", "partition-0.jsonl", "partition-1.jsonl"}

func (f *fixture) produceExportRecords() {
	f.produceNumbers(0, 4)
	f.produceOrder("caf\u00e9")
	f.Produce(&kgo.Record{Topic: f.topic, Key: []byte{}, Timestamp: recordTimestamp})
}

func (f *fixture) assertExport(directory string) {
	f.t.Helper()
	f.runCommand("export", "--topic", f.topic, "--job", "january", "--dir", directory)
	for _, name := range exportFiles {
		content, err := os.ReadFile(filepath.Join(directory, name))
		f.requireNoError(err)
		f.assertGolden("export/"+name, string(content))
	}
}

func TestWriteExport(t *testing.T) {
	f := newFixture(t)
	f.produceExportRecords()
	f.assertExport(t.TempDir())
}

func TestReadExport(t *testing.T) {
	f, directory := newFixture(t), t.TempDir()
	f.produceExportRecords()
	f.produceNumbers(4, 6) // beyond the stored range
	for _, name := range exportFiles {
		content := f.replaceTopicID(f.readGolden("export/"+name), f.topic)
		if strings.HasSuffix(name, ".jsonl") {
			content += `{"topic":"an unfinished chunk`
		}
		f.requireNoError(os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600))
	}
	f.assertExport(directory)
}
