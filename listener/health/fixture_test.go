package health_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/health"
	"github.com/hark-go/hark/share"
)

// secret is in the key, value and headers of records, and must be in no probe and no log.
const secret = "4111111111111111"

// fixture is one listener, on a network that can fail.
type fixture struct {
	*kafkatest.Cluster
	t                       *testing.T
	groupType, topic, group string
	network                 *kafkatest.Network
	logs                    *observer.ObservedLogs

	container *listener.Container
	stop      func() error
}

func runOnEachGroupType(t *testing.T, cluster func(testing.TB, ...kfake.Opt) *kafkatest.Cluster, test func(*testing.T, *fixture)) {
	t.Parallel()
	for _, groupType := range []string{"share", "consumer"} {
		t.Run(groupType, func(t *testing.T) {
			t.Parallel()
			c := cluster(t)
			test(t, &fixture{Cluster: c, t: t, groupType: groupType, topic: c.NewTopic(2), group: c.NewGroup(), network: kafkatest.NewNetwork(t)})
		})
	}
}

func (r *fixture) buildContainer(h listener.Handler, opts ...listener.Option) {
	r.t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	cluster := factory.Config{Brokers: r.Brokers, Logger: zap.New(core), Options: []kgo.Opt{kgo.Dialer(r.network.Dial)}}
	var err error
	r.logs = logs
	if r.groupType == "share" {
		r.container, err = factory.NewShare(cluster).Container(share.Config{Group: r.group, Topics: []string{r.topic}}, h, opts...)
	} else {
		r.container, err = factory.NewConsumer(cluster).Container(
			consumer.Config{Group: r.group, Topics: []string{r.topic}, RefreshInterval: 200 * time.Millisecond, HeartbeatInterval: 200 * time.Millisecond}, h, opts...)
	}
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *fixture) startContainer(h listener.Handler, opts ...listener.Option) {
	r.t.Helper()
	r.buildContainer(h, opts...)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	container, logs := r.container, r.logs
	go func() { done <- container.Run(ctx) }()
	stop := sync.OnceValue(func() error {
		cancel()
		return kafkatest.ReceiveValue(r.t, "Run to return", done)
	})
	r.stop = stop
	r.t.Cleanup(func() {
		_ = stop()
		for _, entry := range logs.All() {
			if line := fmt.Sprint(entry.Message, entry.ContextMap()); strings.Contains(line, secret) {
				r.t.Errorf("the log holds a payload: %s", line)
			}
		}
	})
}

func (r *fixture) produceRecords(n int) {
	r.t.Helper()
	var records []*kgo.Record
	for range n {
		records = append(records, &kgo.Record{Topic: r.topic, Key: []byte(secret), Value: []byte(secret), Headers: []kgo.RecordHeader{{Key: "card", Value: []byte(secret)}}})
	}
	r.Produce(records...)
}

func sendProbe(t *testing.T, probe http.Handler) (ok bool, body string) {
	t.Helper()
	response := httptest.NewRecorder()
	probe.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	ok, body = response.Code == http.StatusOK, response.Body.String()
	if !ok && response.Code != http.StatusServiceUnavailable || ok != strings.Contains(body, `"ok":true`) || strings.Contains(body, secret) {
		t.Fatalf("a probe returned %d %s", response.Code, body)
	}
	return ok, body
}

// waitForReadiness waits for readiness to contain text, while liveness must pass.
func (r *fixture) waitForReadiness(text string) {
	r.t.Helper()
	var last string
	defer func() {
		if r.t.Failed() {
			r.t.Log("readiness:", last)
		}
	}()
	kafkatest.WaitUntil(r.t, "readiness to report "+text, func() bool {
		if ok, body := sendProbe(r.t, health.Liveness(r.container)); !ok {
			r.t.Fatalf("liveness failed: %s", body)
		}
		_, last = sendProbe(r.t, health.Readiness(r.container))
		return strings.Contains(last, text)
	})
}

func (r *fixture) waitUntilReady() { r.t.Helper(); r.waitForReadiness(`"ok":true`) }

func (r *fixture) waitForCause(cause listener.Cause, subject string) {
	r.t.Helper()
	text := fmt.Sprintf(`"cause":%q`, cause)
	if subject != "" {
		text += fmt.Sprintf(`,"subject":%q`, subject)
	}
	r.waitForReadiness(text)
}

func (r *fixture) waitUntilSettled(n int64) {
	r.t.Helper()
	kafkatest.WaitUntil(r.t, "records to be settled", func() bool {
		totals := r.container.Status().Totals
		return totals.Accepted+totals.Rejected >= n
	})
}

func newConstantHandler(err error) listener.Func[string] {
	return func(context.Context, *listener.Record[string]) error { return err }
}
