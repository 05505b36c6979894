package console

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
)

const (
	scaleTopicCount, scalePartitionsPerTopic = 100, 20
	scaleGroupCount, scaleDeadLetterCount    = 500, 1_000_000
)

// BenchmarkPagesAtScale polls each page as a browser does until it is complete. Run it
// with -benchtime 1x, on a cluster that has no other dead letters.
func BenchmarkPagesAtScale(b *testing.B) {
	f := newFixtureOn(b, kafkatest.New(b))
	fillLargeCluster(f)
	f.startConsole()
	total := formatNumber(scaleDeadLetterCount)
	for _, page := range []struct{ name, path, expected string }{
		{"overview", "", "Dead letters " + total + " not replayed"},
		{"group", "group?name=" + f.group + "-7", "The lowest unfinished offset"},
		{"dead-letters", "dead-letters", total + " in 1 topic"},
		{"text-filter", "dead-letters?text=order-4242.", "1 matching"},
		{"key-search", "records?key=key+of+order-4242.&topic=" + f.deadLetterTopic, "1 record with this key"},
	} {
		b.Run(page.name, func(b *testing.B) {
			var slowest time.Duration
			for deadline := time.Now().Add(kafkatest.WaitTimeout); ; time.Sleep(300 * time.Millisecond) {
				startTime := time.Now()
				r := f.sendRequest(page.path, nil)
				slowest = max(slowest, time.Since(startTime))
				if strings.Contains(r.extractText(), page.expected) && !strings.Contains(r.body, "data-loading") {
					break
				}
				if time.Now().After(deadline) {
					b.Fatalf("the page lacks %q: %.1000s", page.expected, r.extractText())
				}
			}
			b.ReportMetric(float64(slowest.Milliseconds()), "ms/slowest-response")
		})
	}
}

func fillLargeCluster(f *fixture) {
	topics := make([]string, scaleTopicCount)
	for i := range topics {
		topics[i] = f.NewTopic(scalePartitionsPerTopic)
	}
	f.FillTopic(topics[7], scalePartitionsPerTopic)
	for i := range scaleGroupCount {
		var offsets kadm.Offsets
		for partition := range int32(scalePartitionsPerTopic) {
			offsets.AddOffset(topics[i%len(topics)], partition, 0, -1)
		}
		f.requireNoError(f.Admin.CommitAllOffsets(f.t.Context(), fmt.Sprint(f.group, "-", i), offsets))
	}
	f.CreateTopic(f.deadLetterTopic, scalePartitionsPerTopic)
	var batch []*kgo.Record
	for i := range int64(scaleDeadLetterCount) {
		r := f.buildDeadLetter(i, fmt.Sprintf("order-%d.", i), fmt.Sprintf("order %d: timeout", i))
		r.Partition = int32(i % scalePartitionsPerTopic)
		batch = append(batch, r)
		if len(batch) == 10_000 {
			f.Produce(batch...)
			batch = nil
		}
	}
}
