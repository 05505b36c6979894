package share_test

import (
	"bufio"
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestJavaProducerAndKafkasOwnTool(t *testing.T) {
	t.Parallel()
	r := newFixtureOn(t, kafkatest.NewReal(t), 3)
	r.options = append(r.options, kgo.ClientID("hark-under-test"))
	const n = 5000
	var lines strings.Builder
	for i := range n {
		fmt.Fprintf(&lines, "%d\t%d\n", i, i)
	}
	r.RunToolWithInput(lines.String(), "console-producer", "--topic", r.topic, "--property", "parse.key=true", "--compression-codec", "snappy")
	var handled valueCounter
	r.runMember(handled.newHandler())
	r.waitForZeroLag()
	handled.assertEachOnce(t, n)

	if members := r.RunTool("share-groups", "--describe", "--members", "--group", r.cfg.Group); !strings.Contains(members, "hark-under-test") {
		t.Errorf("members:\n%s", members)
	}
	if !r.IsVersionAtLeast("4.2") {
		return // Kafka 4.1 reports no lag
	}
	offsets, zeroLagCount := r.RunTool("share-groups", "--describe", "--group", r.cfg.Group), 0
	for line := range strings.Lines(offsets) {
		if fields := strings.Fields(line); len(fields) > 0 && fields[0] == r.cfg.Group && fields[len(fields)-1] == "0" {
			zeroLagCount++
		}
	}
	if zeroLagCount != 3 {
		t.Errorf("offsets:\n%s", offsets)
	}
}

func TestSharesAGroupWithAJavaConsumer(t *testing.T) {
	t.Parallel()
	r := newFixtureOn(t, kafkatest.NewReal(t), 2)
	var all, byHark, byJava valueCounter
	m := r.runMember(listener.Func[string](func(_ context.Context, r *record) error {
		all.addValue(r.Value)
		byHark.addValue(r.Value)
		time.Sleep(time.Millisecond)
		return nil
	}))
	m.waitForEvent(listener.Assigned)

	java := r.ToolCommand(t.Context(), "console-share-consumer", "--topic", r.topic, "--group", r.cfg.Group)
	out, err := java.StdoutPipe()
	assertNoError(t, err)
	assertNoError(t, java.Start())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			all.addValue(lines.Text())
			byJava.addValue(lines.Text())
		}
	}()
	defer func() {
		_ = java.Process.Signal(syscall.SIGTERM)
		<-ended
		_ = java.Wait()
	}()

	// Hark must receive records after Java has joined too.
	n, before := 0, 0
	kafkatest.WaitUntil(t, "both to get records", func() bool {
		if byJava.distinctCount() == 0 {
			before = byHark.distinctCount()
		}
		for partition := range int32(2) {
			r.Produce(&kgo.Record{Topic: r.topic, Partition: partition, Value: fmt.Append(nil, n)})
			n++
		}
		return byJava.distinctCount() >= 50 && byHark.distinctCount() >= before+50
	})
	r.waitForZeroLag()
	all.waitForCount(t, n)
	all.assertEachOnce(t, n)
}
