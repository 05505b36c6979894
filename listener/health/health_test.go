package health_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka/producer"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/health"
)

func TestHealthyListenerIsReadyAndLogsNoWarning(t *testing.T) {
	runOnEachGroupType(t, kafkatest.New, func(t *testing.T, r *fixture) {
		idle := make(chan struct{}, 1)
		r.produceRecords(1000)
		r.startContainer(newConstantHandler(nil), listener.IdleAfter(100*time.Millisecond), listener.OnEvent(func(e listener.Event) {
			if e.Kind == listener.Idle && e.Container.Status().Totals.Accepted == 1000 && len(idle) == 0 {
				idle <- struct{}{}
			}
		}))
		kafkatest.ReceiveValue(t, "an idle event", idle)
		r.waitUntilReady()
		r.container.Pause()
		r.waitForReadiness(`"ok":true,"listeners":[{"name":"` + r.group + `","state":"paused"}]`)
		if err := r.stop(); err != nil {
			t.Fatal(err)
		}
		r.waitForCause("not running", "")
		if warnings := r.logs.Len() - r.logs.FilterLevelExact(zap.InfoLevel).Len(); warnings > 0 || r.logs.Len() > 10 {
			t.Errorf("it logged %v", r.logs.All())
		}
	})
}

func TestNotJoinedWhileStarting(t *testing.T) {
	runOnEachGroupType(t, kafkatest.New, func(_ *testing.T, r *fixture) {
		r.network.BlackHole()
		r.startContainer(newConstantHandler(nil))
		r.waitForCause(listener.NotJoined, "")
		r.network.Restore()
		r.waitUntilReady()
	})
}

func TestNotJoinedWhileGroupAuthorizationFails(t *testing.T) {
	runOnEachGroupType(t, kafkatest.NewFake, func(_ *testing.T, r *fixture) {
		r.produceRecords(1)
		r.startContainer(newConstantHandler(nil))
		r.waitUntilSettled(1)
		fault := r.Fake.Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.ShareGroupHeartbeat, kmsg.Heartbeat, kmsg.JoinGroup}, Err: kerr.GroupAuthorizationFailed, Count: -1,
		})
		r.waitForCause(listener.NotJoined, "")
		fault.Remove()
		r.waitUntilReady()
	})
}

func TestOutageFailsOnlyReadinessAndLogsAreSampled(t *testing.T) {
	runOnEachGroupType(t, kafkatest.New, func(t *testing.T, r *fixture) {
		r.produceRecords(1)
		r.startContainer(newConstantHandler(nil))
		r.waitUntilSettled(1)
		r.waitUntilReady()
		r.logs.TakeAll()
		r.network.Refuse()
		startTime := time.Now()
		r.waitForCause(listener.BrokerUnreachable, "")
		kafkatest.WaitUntil(t, "three seconds of outage", func() bool {
			r.waitForReadiness(`"ok":false`)
			return time.Since(startTime) > 3*time.Second
		})
		// Each message may come once for each of the clients and brokers, but not for each retry.
		if n, maxCount := r.logs.Len(), 30*(1+int(time.Since(startTime)/(30*time.Second))); n == 0 || n > maxCount {
			t.Errorf("%d lines in %v: %v", n, time.Since(startTime), r.logs.All())
		}
		r.network.Restore()
		r.produceRecords(1)
		r.waitUntilSettled(2)
		r.waitUntilReady()
	})
}

func TestTopicMissing(t *testing.T) {
	runOnEachGroupType(t, kafkatest.New, func(_ *testing.T, r *fixture) {
		r.topic = r.Name()
		r.startContainer(newConstantHandler(nil))
		r.waitForCause(listener.TopicMissing, r.topic)
		r.CreateTopic(r.topic, 1)
		r.waitUntilReady()
	})
}

func TestPartitionStalled(t *testing.T) {
	runOnEachGroupType(t, kafkatest.New, func(_ *testing.T, r *fixture) {
		stuck, release := context.WithCancel(r.t.Context())
		defer release()
		r.produceRecords(1)
		r.startContainer(listener.Func[string](func(context.Context, *listener.Record[string]) error {
			<-stuck.Done()
			return nil
		}), listener.StallAfter(200*time.Millisecond))
		r.waitForCause(listener.PartitionStalled, r.topic+"/0")
		release()
		r.waitUntilReady()
	})
}

func TestDeadLettersFailing(t *testing.T) {
	runOnEachGroupType(t, kafkatest.New, func(_ *testing.T, r *fixture) {
		r.CreateTopic(r.topic+"-dlt", 2, "max.message.bytes=100")
		r.produceRecords(1)
		r.startContainer(newConstantHandler(ack.Permanent(errors.New("no"))))
		r.waitForCause(listener.DeadLettersFailing, r.topic+"-dlt")
		r.SetTopicConfig(r.topic+"-dlt", "max.message.bytes=100000")
		r.waitUntilSettled(1)
		r.waitUntilReady()
	})
}

func TestDecodeErrorLogsAreSampledAndOmitPayload(t *testing.T) {
	runOnEachGroupType(t, kafkatest.New, func(t *testing.T, r *fixture) {
		r.produceRecords(200)
		startTime := time.Now()
		// The decoder's error quotes a number that does not fit.
		r.startContainer(listener.Func[int8](func(context.Context, *listener.Record[int8]) error { return nil }))
		r.waitUntilSettled(200)
		_ = r.stop()
		if n := r.logs.FilterMessage(string(listener.DeadLettered)).Len(); n == 0 || n > 10*(1+int(time.Since(startTime)/(10*time.Second))) {
			t.Errorf("%d lines in %v", n, time.Since(startTime))
		}
		if quoted := fmt.Sprintf("%s", r.Read(r.topic+"-dlt", 200)[0].Headers); strings.Count(quoted, secret) < 2 {
			t.Errorf("the error does not quote the payload, so this test shows nothing: %s", quoted)
		}
	})
}

func TestLivenessFailsForAContainerThatFailed(t *testing.T) {
	runOnEachGroupType(t, kafkatest.New, func(t *testing.T, r *fixture) {
		r.produceRecords(1)
		r.buildContainer(newConstantHandler(ack.Permanent(errors.New(secret))), listener.OnFailure(listener.StopContainer))
		if err := r.container.Run(t.Context()); err == nil {
			t.Fatal("Run returned nil")
		}
		for _, probe := range []http.Handler{health.Liveness(r.container), health.Readiness(r.container)} {
			if ok, body := sendProbe(t, probe); ok || !strings.Contains(body, "stopped unexpectedly") {
				t.Errorf("a probe returned %s", body)
			}
		}
	})
}

func TestLivenessFailsForAStuckObserver(t *testing.T) {
	runOnEachGroupType(t, kafkatest.NewFake, func(t *testing.T, r *fixture) {
		r.FillTopic(r.topic, 10_000)
		r.startContainer(newConstantHandler(nil), listener.SettledEvents(), listener.StallAfter(200*time.Millisecond),
			listener.OnEvent(func(listener.Event) { <-t.Context().Done() }))
		kafkatest.WaitUntil(t, "liveness to fail", func() bool {
			ok, body := sendProbe(t, health.Liveness(r.container))
			return !ok && strings.Contains(body, string(listener.ObserversStuck))
		})
	})
}

// blockingSource is a source that breaks its contract: it blocks under the container's lock.
type blockingSource struct {
	source.Claim
	blocked chan struct{}
	until   <-chan struct{}
}

func (blockingSource) Info() source.Info {
	return source.Info{Kind: "consumer", Group: "blocked"}
}
func (blockingSource) Wake()                       {}
func (blockingSource) Stop(context.Context)        {}
func (blockingSource) Close(context.Context) error { return nil }

func (j blockingSource) Open(_ context.Context, sink source.Sink) (source.Feed, error) {
	sink.Deliver(&source.Chunk{Records: []listener.Raw{{Topic: "t"}}, Claim: j})
	return j, nil
}

func (j blockingSource) Settle(int, int, ack.Outcome) {
	close(j.blocked)
	<-j.until
}

func TestLivenessFailsForADeadlock(t *testing.T) {
	t.Parallel()
	src := blockingSource{blocked: make(chan struct{}), until: t.Context().Done()}
	c, err := listener.New(source.Wiring{Source: src, Publisher: producer.NewPublisher(nil), Logger: zap.NewNop()}, newConstantHandler(nil))
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error, 1)
	go func() { done <- c.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	kafkatest.ReceiveValue(t, "the blocked Settle call", src.blocked)
	if ok, body := sendProbe(t, health.Liveness(c)); ok || !strings.Contains(body, `"name":"blocked","problems":[{"cause":"wedged"`) {
		t.Errorf("liveness returned %s", body)
	}
}

func TestReadinessOfDynamicSet(t *testing.T) {
	runOnEachGroupType(t, kafkatest.NewFake, func(t *testing.T, r *fixture) {
		var set []*listener.Container
		probe := health.ReadinessOf(func() []*listener.Container { return set })
		assertReady := func(expected bool, after string) {
			t.Helper()
			if ok, body := sendProbe(t, probe); ok != expected {
				t.Errorf("%s: %s", after, body)
			}
		}
		assertReady(false, "an empty set")
		r.startContainer(newConstantHandler(nil))
		r.waitUntilReady()
		set = append(set, r.container)
		assertReady(true, "one that runs")

		r.topic, r.group = r.Name(), r.NewGroup()
		r.startContainer(newConstantHandler(nil))
		r.waitForCause(listener.TopicMissing, r.topic)
		set = append(set, r.container)
		assertReady(false, "one more, with a problem")
		_ = r.stop()
		assertReady(true, "that one stopped on purpose")
	})
}
