package golden_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// storedPrefix starts every topic and group name in testdata. A test replaces it
// with a unique prefix of the same length, so that encoded lengths stay valid.
const storedPrefix = "golden-00000000"

var (
	recordTimestamp = time.Date(2026, 1, 5, 9, 30, 0, 0, time.UTC)
	uuidPattern     = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	topicIDPattern  = regexp.MustCompile(`"(id|topicId)":"` + uuidPattern.String())
)

var commandDirectory string // set by TestMain

var buildCommand = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "build", "-o", commandDirectory, "github.com/hark-go/hark/cmd/hark").CombinedOutput()
})

func TestMain(m *testing.M) {
	var err error
	commandDirectory, err = os.MkdirTemp("", "hark-golden")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(commandDirectory)
	m.Run()
}

// fixture is a cluster with one source topic of two partitions.
type fixture struct {
	*kafkatest.Cluster
	t                    *testing.T
	config               factory.Config
	prefix, topic, group string
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{Cluster: kafkatest.New(t), t: t, prefix: "golden-" + uuid.NewString()[:8]}
	f.config = factory.Config{Brokers: f.Brokers, Logger: zap.NewNop()}
	f.topic, f.group = f.prefix+"-orders", f.prefix+"-ledger"
	f.CreateTopic(f.topic, 2, "retention.ms=-1")
	return f
}

func (f *fixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// produceOrder writes a record with a binary, a null and a repeated header to partition 1.
func (f *fixture) produceOrder(value string) *kgo.Record {
	record := f.newOrder(value)
	f.Produce(record)
	return record
}

func (f *fixture) newOrder(value string) *kgo.Record {
	return &kgo.Record{
		Topic: f.topic, Partition: 1, Key: []byte("key-7"), Value: []byte(value), Timestamp: recordTimestamp,
		Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte{0xff, 0}}, {Key: "null"}, {Key: "trace", Value: []byte("second")}},
	}
}

// produceNumbers writes the values first to end-1: even ones to partition 0 and odd ones to partition 1.
func (f *fixture) produceNumbers(first, end int) {
	var records []*kgo.Record
	for n := first; n < end; n++ {
		records = append(records, &kgo.Record{Topic: f.topic, Partition: int32(n % 2), Value: fmt.Append(nil, n), Timestamp: recordTimestamp})
	}
	f.Produce(records...)
}

// startContainer runs a container until the returned function is called or the test ends.
func (f *fixture) startContainer(container *listener.Container, buildErr error) (stop func()) {
	f.t.Helper()
	f.requireNoError(buildErr)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- container.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			f.t.Errorf("Run: %v", err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

func (f *fixture) newCommand(args ...string) *exec.Cmd {
	f.t.Helper()
	if output, err := buildCommand(); err != nil {
		f.t.Fatalf("go build: %v\n%s", err, output)
	}
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	f.t.Cleanup(cancel)
	return exec.CommandContext(ctx, filepath.Join(commandDirectory, "hark"), append(args, "--brokers", strings.Join(f.Brokers, ","))...)
}

// runCommand runs hark, requires exit status 0 and returns the standard output.
func (f *fixture) runCommand(args ...string) string {
	f.t.Helper()
	var stderr bytes.Buffer
	command := f.newCommand(args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		f.t.Fatalf("hark %q: %v\n%s%s", args, err, output, &stderr)
	}
	return string(output)
}

// readGolden returns a file of testdata with this test's names.
func (f *fixture) readGolden(name string) string {
	f.t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	f.requireNoError(err)
	return strings.ReplaceAll(string(content), storedPrefix, f.prefix)
}

// replaceTopicID puts the ID of topic in stored JSON, since a test cannot choose a topic's ID.
func (f *fixture) replaceTopicID(text, topic string) string {
	f.t.Helper()
	topics, err := f.Admin.ListTopics(f.t.Context(), topic)
	f.requireNoError(err)
	return topicIDPattern.ReplaceAllString(text, `"$1":"`+uuid.UUID(topics[topic].ID).String())
}

// assertGolden compares actual with a file of testdata. It ignores the matches of
// masks, and compares UUIDs by their order of first appearance.
func (f *fixture) assertGolden(name, actual string, masks ...*regexp.Regexp) {
	f.t.Helper()
	normalize := func(text string) string {
		for _, mask := range masks {
			text = mask.ReplaceAllString(text, "<masked>")
		}
		var ids []string
		return uuidPattern.ReplaceAllStringFunc(text, func(id string) string {
			if !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
			return fmt.Sprintf("<uuid %d>", slices.Index(ids, id))
		})
	}
	assertEqual(f.t, name, normalize(f.readGolden(name)), normalize(actual))
}

func assertEqual[T comparable](t *testing.T, description string, expected, actual T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s:\nexpected:\n%v\nactual:\n%v", description, expected, actual)
	}
}

func (f *fixture) createCompactedTopic(suffix string) string {
	topic := f.prefix + "-" + suffix
	f.CreateTopic(topic, 1, "cleanup.policy=compact")
	return topic
}

func receiveValue[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(time.Minute):
		t.Fatal("no value arrived within a minute")
	}
	return value
}
