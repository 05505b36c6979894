package health_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/health"
)

func TestRegistryWithoutListenerIsAliveButNotReady(t *testing.T) {
	t.Parallel()
	registry := factory.NewRegistry(factory.Config{})
	if ok, body := sendProbe(t, health.ReadinessOf(registry.Containers)); ok || !strings.Contains(body, "no listener") {
		t.Errorf("readiness: %s", body)
	}
	if ok, body := sendProbe(t, health.LivenessOf(registry.Containers)); !ok {
		t.Errorf("liveness: %s", body)
	}
}

// idleSource delivers nothing, and passes its sink to the test. It is its own Feed.
type idleSource chan source.Sink

func (idleSource) Info() source.Info {
	return source.Info{Kind: "share", Group: "g"}
}
func (idleSource) Wake()                       {}
func (idleSource) Stop(context.Context)        {}
func (idleSource) Close(context.Context) error { return nil }

func (s idleSource) Open(_ context.Context, sink source.Sink) (source.Feed, error) {
	s <- sink
	return s, nil
}

type unusedPublisher struct{ source.Publisher }

func (unusedPublisher) Reopen() {}
func (unusedPublisher) Close()  {}

func TestReadinessShowsAdvisoryProblemsWithoutFailing(t *testing.T) {
	t.Parallel()
	src := make(idleSource, 1)
	c, err := listener.New(source.Wiring{Source: src, Publisher: unusedPublisher{}, Logger: zap.NewNop()}, newConstantHandler(nil))
	if err != nil {
		t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- c.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
	sink := <-src
	kafkatest.WaitUntil(t, "the start", func() bool { return c.Status().State == listener.StateRunning })

	for _, cause := range []listener.Cause{listener.Throttled, listener.RetentionTooShort, listener.PartitionUnassigned} {
		sink.Report(monitor.Problem{Cause: cause, Err: errors.New("detail")})
		if ok, body := sendProbe(t, health.Readiness(c)); ok == (cause == listener.PartitionUnassigned) || !strings.Contains(body, string(cause)) {
			t.Errorf("with problem %q: %s", cause, body)
		}
	}
}
