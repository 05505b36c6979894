package share_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

const (
	childVariable = "HARK_TEST_CRASHING_MEMBER" // "<group> <topic> <brokers>"
	crashExitCode = 7
)

func newSeededRandom(seed byte) *rand.ChaCha8 { return rand.NewChaCha8([32]byte{seed}) }

// runChildProcess turns the test binary into a member that crashes in its first
// handler, or ends cleanly when it is idle.
func runChildProcess() bool {
	args := strings.Fields(os.Getenv(childVariable))
	if len(args) == 0 {
		return false
	}
	c, err := factory.NewShare(factory.Config{Brokers: args[2:], Logger: zap.NewNop()}).Container(
		share.Config{Group: args[0], Topics: args[1:2]},
		listener.Func[string](func(context.Context, *record) error {
			os.Exit(crashExitCode)
			return nil
		}),
		listener.IdleAfter(time.Second),
		listener.OnEvent(func(e listener.Event) {
			if e.Kind == listener.Idle {
				e.Container.Stop()
			}
		}))
	if err == nil {
		err = c.Run(context.Background())
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	return true
}

func TestCrashLoopArchivesNothingWithoutADeadLetter(t *testing.T) {
	r := newFixture(t, 1)
	r.SetLockDuration(r.cfg.Group, shortLockDuration)
	const n = 100
	r.FillTopic(r.topic, n)
	crashes := 0
	for runs := 0; runs < 10 || crashes < 4 && runs < 30; runs++ {
		child := exec.CommandContext(t.Context(), os.Args[0])
		child.Env = append(os.Environ(), childVariable+"="+r.cfg.Group+" "+r.topic+" "+strings.Join(r.Brokers, " "))
		out, err := child.CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == crashExitCode {
			crashes++
		} else if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}

	var handled valueCounter
	r.runMember(handled.newHandler())
	r.waitForZeroLag()
	kafkatest.WaitUntil(t, "every record to be handled, dead-lettered or in the delay queue", func() bool {
		for entry, err := range delay.ReadEntries(t.Context(), r.Client, delay.TopicName(r.cfg.Group, r.topic)) {
			if err == nil { // the topic may not exist
				handled.addValue(string(entry.Record.Value))
			}
		}
		for _, value := range kafkatest.Values(r.Read(r.topic+"-dlt", 0)) {
			handled.addValue(value)
		}
		return handled.distinctCount() == n
	})
	if crashes < 4 {
		t.Errorf("only %d crashes", crashes)
	}
}

// The broker's dead letters (KIP-1191) are best effort and drop headers, so they
// narrow the last-delivery gap without closing it. docs/guarantees.md gives the settings.
func TestBrokerDeadLettersALostLastDelivery(t *testing.T) {
	t.Parallel()
	r := newFixtureOn(t, kafkatest.NewReal(t), 1)
	r.RequireVersion("4.4")
	r.hasNoDelayQueue = true
	queue := "dlq." + r.topic
	r.CreateTopic(queue, 1, "errors.deadletterqueue.group.enable=true")
	r.cfg.GroupSettings = map[string]string{
		"errors.deadletterqueue.topic.name":         queue,
		"errors.deadletterqueue.copy.record.enable": "true",
		"share.delivery.count.limit":                "2",
	}
	network := r.injectNetwork()
	r.produceValues("unlucky")
	h, ch := newPendingHandler()
	r.runMember(h, listener.OnFailure(listener.Discard)) // so that the last delivery can be acquired when the connection closes
	for deliveryCount := int16(0); deliveryCount < 2; {  // the broker's count, which may be below the number of deliveries
		deliveryCount = kafkatest.ReceiveValue(t, "a delivery", ch).DeliveryCount
		network.CloseConnections()
	}
	if deadLetters := r.Read(queue, 1); string(deadLetters[0].Value) != "unlucky" {
		t.Errorf("the broker's dead letter has the value %q", deadLetters[0].Value)
	}
}

// The broker keeps serving the long poll of a closed connection. If that took
// the released record, one disconnect would spend two deliveries, the last one unseen.
func TestClosedConnectionSpendsOneDelivery(t *testing.T) {
	t.Parallel()
	r := newFixtureOn(t, kafkatest.NewReal(t), 1)
	r.RequireVersion("4.2")
	r.hasNoDelayQueue = true
	network := r.injectNetwork()
	r.produceValues("unlucky")
	h, ch := newPendingHandler()
	r.runMember(h)
	for expected := int16(1); expected <= 4; expected++ {
		if actual := kafkatest.ReceiveValue(t, "a delivery", ch).DeliveryCount; actual != expected {
			t.Fatalf("delivery %d followed delivery %d", actual, expected-1)
		}
		time.Sleep(time.Second) // an idle session polls for longer
		network.CloseConnections()
	}
	if deadLetters := r.Read(r.topic+"-dlt", 1); string(deadLetters[0].Value) != "unlucky" {
		t.Errorf("the dead letter has the value %q", deadLetters[0].Value)
	}
}
