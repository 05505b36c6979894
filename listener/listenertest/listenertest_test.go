package listenertest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
	"github.com/hark-go/hark/share"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

// scriptedHandler performs the action that the record's value names.
var scriptedHandler = listener.Explicit[string](func(_ context.Context, r *listener.Record[string], a ack.Acknowledgment) error {
	switch {
	case r.Value == "release", r.Value == "release once" && r.DeliveryCount == 1:
		return a.Release()
	case r.Value == "reject":
		return a.Reject()
	case r.Value == "fail", r.Value == "fail once" && r.Attempt == 1:
		return errBoom
	case r.Value == "outage":
		return ack.Outage(errBoom)
	}
	return a.Accept()
})

func newTextMessage(s string) listener.Message { return listener.Message{Value: []byte(s)} }

func ExampleJSON() {
	m := listenertest.JSON(map[string]int{"cents": 100}, listenertest.Type("order"))
	fmt.Printf("%s %s\n", m.Value, m.Headers)
	// Output: {"cents":100} [{__TypeId__ order}]
}

func TestHandle(t *testing.T) {
	for _, c := range []struct {
		value        string
		option       listener.Option
		outcome      ack.Outcome
		retries      int
		deadLettered bool
		err          error
	}{
		{"accept", listener.Options(), ack.Accept, 0, false, nil},
		{"release", listener.Options(), ack.Release, 0, false, nil},
		{"reject", listener.Options(), ack.Reject, 0, true, listener.ErrRejected},
		{"fail once", listener.Options(), ack.Accept, 1, false, errBoom},
		{"fail", listener.Options(), ack.Reject, 4, true, errBoom},
		{"fail", listener.OnFailure(listener.Discard), ack.Reject, 4, false, errBoom},
		{"fail", listener.OnFailure(listener.StopContainer), 0, 4, false, errBoom},
		{"fail", listener.RetryTopics(time.Hour), ack.Accept, 1, false, errBoom},
	} {
		r := listenertest.Handle(t, scriptedHandler, newTextMessage(c.value), c.option)
		if r.Outcome != c.outcome || r.Retries != c.retries || r.DeadLettered != c.deadLettered || !errors.Is(r.Err, c.err) {
			t.Errorf("expected %+v, unexpected result: %v", c, r)
		}
	}
	if r := listenertest.Handle(t, scriptedHandler, newTextMessage("outage")); r.Outcome != 0 || !ack.IsOutage(r.Err) {
		t.Errorf("an outage returned %v", r)
	}
}

func TestBroker(t *testing.T) {
	topics, retries := []string{"jobs"}, listener.RetryTopics(time.Millisecond)
	for listenerType, listen := range map[string]func(*listenertest.Broker) *listenertest.Watcher{
		"share": func(b *listenertest.Broker) *listenertest.Watcher {
			return b.Share(share.Config{Group: "g", Topics: topics}, scriptedHandler, retries).Watcher
		},
		"consumer": func(b *listenertest.Broker) *listenertest.Watcher {
			return b.Consumer(consumer.Config{Group: "g", Topics: topics}, scriptedHandler, retries).Watcher
		},
		"tags": func(b *listenertest.Broker) *listenertest.Watcher {
			_, w := b.Register(struct {
				Jobs listener.Handler `group:"g" topics:"jobs" retry-topics:"1ms"`
			}{scriptedHandler})
			return w
		},
	} {
		t.Run(listenerType, func(t *testing.T) {
			t.Parallel()
			b := listenertest.NewBroker(t)
			w := listen(b)
			if r := w.WaitAccept(b.Send("jobs", newTextMessage("release once"))); r.Releases != 1 {
				t.Errorf("unexpected result: %v", r)
			}
			if r := w.WaitAccept(b.Send("jobs", newTextMessage("fail once"))); !r.Deferred {
				t.Errorf("unexpected result: %v", r)
			}
			w.WaitDeadLetter(b.Send("jobs", newTextMessage("fail")))
			w.WaitReject(b.Send("jobs", newTextMessage("reject")))
			if ms := b.Read("jobs-dlt", 2); string(ms[0].Value) != "fail" || string(ms[1].Value) != "reject" {
				t.Errorf("dead letters: %v", ms)
			}
		})
	}
}

// fatalRecorder captures the message of Fatalf.
type fatalRecorder struct {
	testing.TB
	message chan string
}

func (f fatalRecorder) Fatalf(format string, args ...any) {
	f.message <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestUnexpectedOutcomeFailsTest(t *testing.T) {
	f := fatalRecorder{t, make(chan string, 1)}
	b := listenertest.NewBroker(f)
	l := b.Share(share.Config{Group: "g", Topics: []string{"jobs"}}, scriptedHandler)
	sent := b.Send("jobs", newTextMessage("fail"))
	go func() {
		l.WaitAccept(sent)
		f.message <- "it passed"
	}()
	if actual := <-f.message; !strings.Contains(actual, "expected an accept, actual jobs/0@0: reject") || !strings.Contains(actual, "boom") {
		t.Error(actual)
	}
}
