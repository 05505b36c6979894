package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode"
	"unicode/utf8"

	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// runAsCommandVariable makes the test binary the hark command, for tests that kill it.
const runAsCommandVariable = "HARK_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(runAsCommandVariable) != "" {
		main()
	}
	os.Exit(m.Run())
}

// fixture runs hark against one test's cluster.
type fixture struct {
	*kafkatest.Cluster
	t              *testing.T
	stdin          string
	connectionArgs []string // replaces --brokers
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return fixture{Cluster: kafkatest.New(t), t: t}
}

func (f fixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) withStdin(stdin string) fixture {
	f.stdin = stdin
	return f
}

func (f fixture) buildArgs(args []string) []string {
	if f.connectionArgs != nil {
		return slices.Concat(f.connectionArgs, args)
	}
	return append([]string{"--brokers", strings.Join(f.Brokers, ",")}, args...)
}

// runCommand also checks that nothing printed could control a terminal.
func (f fixture) runCommand(args ...string) (stdout, stderr string, status int) {
	f.t.Helper()
	var out, errorOutput bytes.Buffer
	ctx, cancel := context.WithTimeout(f.t.Context(), kafkatest.WaitTimeout)
	defer cancel()
	status = runCommandLine(ctx, f.buildArgs(args), strings.NewReader(f.stdin), &out, &errorOutput)
	all := out.String() + errorOutput.String()
	if !utf8.ValidString(all) || strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
		f.t.Errorf("hark %q printed control characters: %.2000q", args, all)
	}
	return out.String(), errorOutput.String(), status
}

func (f fixture) requireSuccess(args ...string) string {
	f.t.Helper()
	stdout, stderr, status := f.runCommand(args...)
	if status != 0 {
		f.t.Fatalf("hark %q: status %d\n%s%s", args, status, stdout, stderr)
	}
	return stdout
}

func (f fixture) assertFailure(expected string, args ...string) {
	f.t.Helper()
	if stdout, stderr, status := f.runCommand(args...); status == 0 || !strings.Contains(stderr, expected) {
		f.t.Errorf("hark %q: status %d, expected a failure with %q\n%s%s", args, status, expected, stdout, stderr)
	}
}

func runAndDecodeJSON[T any](f fixture, args ...string) (objects []T) {
	f.t.Helper()
	for line := range strings.Lines(f.requireSuccess(append(args, "--json")...)) {
		var object T
		if err := json.Unmarshal([]byte(line), &object); err != nil {
			f.t.Fatalf("hark %q printed %q: %v", args, line, err)
		}
		objects = append(objects, object)
	}
	return objects
}

// syncBuffer is what a command in the background has printed. mu guards text.
type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *syncBuffer) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *syncBuffer) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *syncBuffer) waitForText(t *testing.T, text string) {
	t.Helper()
	kafkatest.WaitUntil(t, "the output "+text, func() bool { return strings.Contains(o.String(), text) })
}

// startCommand runs a command that Ctrl-C must end with success, until the test ends.
func startCommand(t *testing.T, args ...string) *syncBuffer {
	out, status := new(syncBuffer), make(chan int)
	go func() { status <- runCommandLine(t.Context(), args, nil, out, out) }()
	t.Cleanup(func() {
		if actual := kafkatest.ReceiveValue(t, "the command to end", status); actual != 0 {
			t.Errorf("hark %q: status %d\n%s", args, actual, out)
		}
	})
	return out
}

func forEachGroupType(t *testing.T, test func(f fixture, groupType string)) {
	t.Parallel()
	for _, groupType := range []string{"share", "consumer"} {
		t.Run(groupType, func(t *testing.T) { test(newFixture(t), groupType) })
	}
}

// startListener runs a listener until stop is called or the test ends.
func (f fixture) startListener(groupType, group, topic string, h listener.Func[string], opts ...listener.Option) (stop func()) {
	f.t.Helper()
	cluster := factory.Config{Brokers: f.Brokers, ClientID: "billing", Logger: zap.NewNop()}
	var c *listener.Container
	var err error
	switch groupType {
	case "share":
		c, err = factory.NewShare(cluster).Container(share.Config{Group: group, Topics: []string{topic}}, h, opts...)
	case "consumer":
		c, err = factory.NewConsumer(cluster).Container(consumer.Config{Group: group, Topics: []string{topic}}, h, opts...)
	default:
		c, err = factory.NewConsumer(cluster).Container(consumer.Config{Group: group, Topics: []string{topic}, Balance: consumer.ServerSide}, h, opts...)
	}
	if err != nil {
		f.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := kafkatest.ReceiveValue(f.t, "the listener to stop", done); err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

func (f fixture) waitForZeroLag(groupType, group, topic string) {
	f.t.Helper()
	if groupType == "share" {
		f.WaitShareLag(group, topic, 0)
	} else {
		f.WaitCommitted(group, topic)
	}
}

func acceptRecord(context.Context, *listener.Record[string]) error { return nil }

func assertContains(t *testing.T, text string, expectedTexts ...string) {
	t.Helper()
	for _, expected := range expectedTexts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), expected) {
			t.Errorf("missing %q in:\n%s", expected, text)
		}
	}
}
