package factory_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func runProgram(t *testing.T, name string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*kafkatest.WaitTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

// resolveSpringClassPath returns the class path of Spring Kafka, which Maven downloads once.
func resolveSpringClassPath(s *fixture) string {
	const pom = "testdata/spring/pom.xml"
	text, err := os.ReadFile(pom)
	s.requireNoError(err)
	cache, err := os.UserCacheDir()
	s.requireNoError(err)
	jars := filepath.Join(cache, "hark", "spring", fmt.Sprintf("%.8x", sha256.Sum256(text)))
	if _, err := os.Stat(jars); err != nil {
		if _, err := exec.LookPath("mvn"); err != nil {
			s.t.Skip("needs Maven, to download Spring Kafka")
		}
		s.requireNoError(os.MkdirAll(filepath.Dir(jars), 0o755))
		download, err := os.MkdirTemp(filepath.Dir(jars), ".download")
		s.requireNoError(err)
		defer os.RemoveAll(download)
		runProgram(s.t, "mvn", "-B", "-q", "-f", pom, "-DoutputDirectory="+download, "dependency:copy-dependencies")
		if err := os.Rename(download, jars); !os.IsExist(err) {
			s.requireNoError(err)
		}
	}
	return filepath.Join(jars, "*")
}

// newSpringFixture skips the test unless it has Apache Kafka and a JDK.
func newSpringFixture(t *testing.T) *fixture {
	kafkatest.NewReal(t)
	if _, err := exec.LookPath("javac"); err != nil {
		t.Skip("needs a JDK")
	}
	return newFixture(t, "consumer")
}

// Both sides share one reply topic.
func TestSpringAndHarkCallEachOther(t *testing.T) {
	t.Parallel()
	s := newSpringFixture(t)
	jars, harkRequests, replies := resolveSpringClassPath(s), s.topic, s.NewTopic(3)
	s.startWatchedListener(listener.Reply[string, string]{AllowedTopics: []string{replies}, Handle: func(ctx context.Context, r *textRecord) (string, error) {
		if r.Value == "invalid" {
			return "", ack.Permanent(errDownstream)
		}
		return replyInUpperCase(ctx, r)
	}})
	s.topic = s.NewTopic(1)
	requester := newTextRequester(s, listener.ReplyTopic(replies), listener.ReplyPartition(2), listener.CallTimeout(3*kafkatest.WaitTimeout))
	var call sync.WaitGroup
	t.Cleanup(call.Wait)
	call.Go(func() { assertUpperCaseReply(t, requester, "from hark") })

	out := runProgram(t, "java", "-XX:TieredStopAtLevel=1", "-Xmx256m", "-cp", jars, "-Dbrokers="+strings.Join(s.Brokers, ","), "-Dgroup="+s.NewGroup(),
		"-Dhark.requests="+harkRequests, "-Dspring.requests="+s.topic, "-Dreplies="+replies, "testdata/spring/RequestReply.java")
	call.Wait()
	if !strings.Contains(out, "reply PING\n") || !strings.Contains(out, "failure hark.HandlerError\n") {
		t.Errorf("Spring printed:\n%s", out)
	}
}

// failRecord has Hark fail a record, and stops once it is written elsewhere.
func (s *fixture) failRecord(r *kgo.Record, policy listener.Option) {
	s.sendRecords(r)
	c, err := s.buildContainer(failText, policy, listener.OnEvent(func(e listener.Event) {
		if e.Kind == listener.Deferred || e.Kind == listener.DeadLettered {
			e.Container.Stop()
		}
	}))
	s.requireNoError(err)
	ctx, cancel := context.WithTimeout(s.t.Context(), kafkatest.WaitTimeout)
	defer cancel()
	s.requireNoError(c.Run(ctx))
}

// Hark and then Spring run as the same groups, and each fails one record.
func TestSpringAndHarkReadEachOthersHeaders(t *testing.T) {
	t.Parallel()
	direct := newSpringFixture(t)
	retried, jars := direct.newSibling(), resolveSpringClassPath(direct)
	direct.topic = direct.NewTopic(2)
	direct.CreateTopic(direct.topic+"-dlt", 2)
	retried.CreateTopic(retried.topic+"-dlt", 1)
	timestamp := time.Now().Truncate(time.Millisecond)
	record := func(value string, partition int32) *kgo.Record {
		return &kgo.Record{Value: []byte(value), Partition: partition, Timestamp: timestamp}
	}
	delays := listener.RetryTopics(time.Second, 2*time.Second)
	first, second := retried.topic+"-retry-1000", retried.topic+"-retry-2000"
	direct.failRecord(record("hark", 1), listener.Attempts(1))
	retried.failRecord(record("hark", 0), delays)
	due := deadletter.ReadRetry(convertHeaders(retried.Read(first, 1)[0])).Due
	direct.sendRecords(record("spring", 1))
	retried.sendRecords(record("spring", 0))

	out := runProgram(t, "java", "-XX:TieredStopAtLevel=1", "-Xmx256m", "-cp", jars, "-Dbrokers="+strings.Join(direct.Brokers, ","),
		"-Ddirect="+direct.topic, "-Ddirect.group="+direct.group, "-Dretried="+retried.topic, "-Dretried.group="+retried.group,
		"testdata/spring/Interop.java")
	for _, expected := range []string{
		fmt.Sprintf("dead hark %s/1@0 CreateTime %d %s hark.HandlerError: %v\n", direct.topic, timestamp.UnixMilli(), direct.group, errDownstream),
		fmt.Sprintf("retry hark %s attempt 2 due %d\n", first, due.UnixMilli()),
		fmt.Sprintf("retry hark %s attempt 3 due ", second),
		fmt.Sprintf("spent hark %s@0 %d\n", retried.topic, timestamp.UnixMilli()),
	} {
		if !strings.Contains(out, expected) {
			t.Errorf("Spring did not print %q:\n%s", expected, filterSpringOutput(out))
		}
	}

	readSpringHeaders := func(topic string) []listener.Header {
		rs := direct.Read(topic, 2)
		return convertHeaders(rs[slices.Index(kafkatest.Values(rs), "spring")])
	}
	for s, partition := range map[*fixture]int32{direct: 1, retried: 0} {
		origin, failure, _ := deadletter.ReadHeaders(readSpringHeaders(s.topic + "-dlt"))
		expected := deadletter.Origin{Topic: s.topic, Partition: partition, Offset: 1, Timestamp: time.UnixMilli(timestamp.UnixMilli()), Group: s.group}
		if origin != expected || failure.Cause != "java.lang.IllegalStateException" || !strings.Contains(failure.Message, "spring says no") || failure.Stack == "" {
			t.Errorf("Hark read %+v and %.200v, expected %+v", origin, failure, expected)
		}
	}
	for i, topic := range []string{first, second} {
		r := deadletter.ReadRetry(readSpringHeaders(topic))
		if expected := fmt.Sprintf("retry spring %s attempt %d due %d\n", topic, i+2, r.Due.UnixMilli()); r.Attempt != i+2 || r.Group != retried.group || !strings.Contains(out, expected) {
			t.Errorf("Hark read %+v on %s, and Spring:\n%s", r, topic, filterSpringOutput(out))
		}
	}

	// Hark takes over again, and handles the retries that Spring wrote.
	var seen recorder[string]
	retried.startWatchedListener(newTextHandler(func(r *textRecord) error { seen.add(fmt.Sprint(r.Value, r.Attempt)); return nil }), delays)
	retried.WaitCommitted(retried.group+"-retry", first)
	retried.WaitCommitted(retried.group+"-retry", second)
	assertSameItems(t, seen.snapshot(), "hark2", "hark3", "spring2", "spring3")
}

// filterSpringOutput removes log lines.
func filterSpringOutput(out string) string {
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(out)), func(line string) bool {
		word, _, _ := strings.Cut(line, " ")
		return word != "dead" && word != "retry" && word != "spent"
	}), "")
}
