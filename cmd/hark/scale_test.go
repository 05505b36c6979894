//go:build unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/console"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

const scalePartitionCount, scaleValueBytes = 6, 200

// scaleFixture is a group and a topic of recordCount records.
type scaleFixture struct {
	*kafkatest.Cluster
	b            *testing.B
	config       factory.Config
	group, topic string
	recordCount  int
}

// runAtEachScale runs steps, each of which changes the cluster, so it needs -benchtime 1x.
func runAtEachScale(b *testing.B, steps func(scaleFixture)) {
	for _, recordCount := range []int{1000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint("records=", recordCount), func(b *testing.B) {
			c := kafkatest.NewReal(b)
			f := scaleFixture{c, b, factory.Config{Brokers: c.Brokers, Logger: zap.NewNop()}, c.NewGroup(), c.NewTopic(scalePartitionCount), recordCount}
			b.Cleanup(func() { _, _ = c.Admin.DeleteTopics(context.Background(), delay.TopicName(f.group, f.topic)) }) // it may not exist
			steps(f)
		})
	}
}

// BenchmarkDelayedAtScale snoozes every record for up to a day, and then times the commands and pages on that queue.
func BenchmarkDelayedAtScale(b *testing.B) {
	runAtEachScale(b, func(f scaleFixture) {
		f.produceRecords(f.topic, nil)
		f.timeSnoozes(func(h listener.Handler) (*listener.Container, error) {
			return factory.NewConsumer(f.config).Container(consumer.Config{Group: f.group, Topics: []string{f.topic}}, h)
		})
		f.timeCommand("list", fmt.Sprint(f.recordCount, " snoozed"), "delayed", "list", f.group)
		f.timePage("page", "delayed?group="+f.group, "snoozed")
		f.timeCommand("run-now-one", "Made 1 ", "delayed", "run-now", f.group, "--record", f.topic+"/1@7")
		f.timeCommand("cancel-one", "Cancelled 1 ", "delayed", "cancel", f.group, "--record", f.topic+"/1@8")
		f.timeCommand("describe", f.topic, "groups", "describe", f.group)
		f.timeCommand("skip", "marked as skipped", "groups", "skip", f.group, f.topic+"/1@9")
		f.timeCommand("run-now-all", "Made ", "delayed", "run-now", f.group, "--yes")
		f.timeCommand("cancel-all", "Cancelled ", "delayed", "cancel", f.group, "--yes")
	})
}

// BenchmarkShareSnoozeAtScale is the first step of BenchmarkDelayedAtScale in a share group.
func BenchmarkShareSnoozeAtScale(b *testing.B) {
	runAtEachScale(b, func(f scaleFixture) {
		f.produceRecords(f.topic, nil)
		f.SetGroupConfig(f.group, "share.auto.offset.reset=earliest")
		f.timeSnoozes(func(h listener.Handler) (*listener.Container, error) {
			return factory.NewShare(f.config).Container(share.Config{Group: f.group, Topics: []string{f.topic}}, h)
		})
	})
}

// BenchmarkDeadLettersAtScale times the page of a dead-letter topic, and its replay into the group's delay queue.
func BenchmarkDeadLettersAtScale(b *testing.B) {
	runAtEachScale(b, func(f scaleFixture) {
		topic := f.topic + "-dlt"
		f.CreateTopic(topic, scalePartitionCount)
		f.produceRecords(topic, func(offset int) []deadletter.Header {
			origin := deadletter.Origin{Topic: f.topic, Offset: int64(offset), Timestamp: time.Now(), Group: f.group}
			return deadletter.BuildHeaders(nil, origin, deadletter.Failure{Type: "hark.HandlerError", Message: fmt.Sprintf("order %d: timeout", offset)})
		})
		if _, err := delay.EnsureTopic(f.b.Context(), f.Client, f.group, f.topic); err != nil {
			f.b.Fatal(err)
		}
		f.timePage("page", "dead-letters?topic="+topic, "timeout")
		f.timeCommand("replay", fmt.Sprint("Replayed ", f.recordCount), "dlt", "replay", topic, "--journal", f.Name())
	})
}

// produceRecords writes incompressible values. buildHeaders may be nil.
func (f scaleFixture) produceRecords(topic string, buildHeaders func(index int) []deadletter.Header) {
	random := rand.NewChaCha8([32]byte{})
	var records []*kgo.Record
	for index := range f.recordCount {
		r := &kgo.Record{Topic: topic, Partition: int32(index % scalePartitionCount), Value: make([]byte, scaleValueBytes)}
		_, _ = random.Read(r.Value) // it never fails
		if buildHeaders != nil {
			for _, header := range buildHeaders(index) {
				r.Headers = append(r.Headers, header)
			}
		}
		records = append(records, r)
		if len(records) == 10_000 || index == f.recordCount-1 {
			f.Produce(records...)
			records = nil
		}
	}
}

// timeStep reports the elapsed time of step, and the CPU time of this process.
func (f scaleFixture) timeStep(name string, step func(*testing.B)) {
	f.b.Run(name, func(b *testing.B) {
		cpuTime := kafkatest.ReadCPUTime()
		step(b)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(b.Elapsed().Seconds(), "s")
		b.ReportMetric((kafkatest.ReadCPUTime() - cpuTime).Seconds(), "cpu-s")
	})
}

// timeSnoozes times a listener from its first entry to its last.
func (f scaleFixture) timeSnoozes(build func(listener.Handler) (*listener.Container, error)) {
	c, err := build(listener.Func[[]byte](func(context.Context, *listener.Record[[]byte]) error {
		return ack.Snooze(time.Hour + rand.N(23*time.Hour))
	}))
	if err != nil {
		f.b.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- c.Run(f.b.Context()) }()
	kafkatest.WaitUntil(f.b, "the first entry", func() bool { return c.Status().Totals.Delayed > 0 })
	f.timeStep("snooze", func(b *testing.B) {
		kafkatest.WaitUntil(b, "the last entry", func() bool { return c.Status().Totals.Delayed >= int64(f.recordCount) })
	})
	c.Stop()
	if err := <-result; err != nil {
		f.b.Fatal(err)
	}
}

func (f scaleFixture) timeCommand(name, expected string, args ...string) {
	f.timeStep(name, func(b *testing.B) {
		var output bytes.Buffer
		status := runCommandLine(b.Context(), append(args, "--brokers", strings.Join(f.Brokers, ",")), nil, &output, &output)
		if status != 0 || !strings.Contains(output.String(), expected) {
			b.Fatalf("hark %q: status %d, expected 0 and %q in:\n%.2000s", args, status, expected, &output)
		}
	})
}

// timePage polls a page of a new console until it is complete.
func (f scaleFixture) timePage(name, path, expected string) {
	f.timeStep(name, func(b *testing.B) {
		handler, err := console.New(console.Config{Cluster: f.config})
		if err != nil {
			b.Fatal(err)
		}
		defer handler.Close()
		kafkatest.WaitUntil(b, "the page "+path, func() bool {
			request, response := httptest.NewRequest(http.MethodGet, "http://127.0.0.1/"+path, nil), httptest.NewRecorder()
			request.RemoteAddr = "127.0.0.1:50000"
			handler.ServeHTTP(response, request)
			return strings.Contains(response.Body.String(), expected) && !strings.Contains(response.Body.String(), "data-loading")
		})
	})
}
