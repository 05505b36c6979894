package listener_test

import (
	"context"
	"testing"
	"testing/synctest"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

func acceptRecord(context.Context, *textRecord) error { return nil }

func buildStoppedContainer(t *testing.T) *listener.Container {
	s := newConsumerFixture(t, listener.ByPartition)
	container, err := listener.New(source.Wiring{Source: s, Publisher: memoryPublisher{s}, Logger: zap.NewNop()}, listener.Func[string](acceptRecord))
	if err != nil {
		t.Fatal(err)
	}
	return container
}

func startRun(t *testing.T, container *listener.Container) <-chan error {
	result := make(chan error, 1)
	go func() { result <- container.Run(t.Context()) }()
	return result
}

func assertState(t *testing.T, container *listener.Container, expected listener.State) {
	t.Helper()
	synctest.Wait()
	if actual := container.Status().State; actual != expected {
		t.Fatalf("state is %s, expected %s", actual, expected)
	}
}

func TestStopRacingWithRunIsNotLost(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		container := buildStoppedContainer(t)
		for range 100 {
			result := startRun(t, container)
			container.Stop()
			assertState(t, container, listener.StateStopped)
			assertEqual(t, "Run", <-result, nil)
		}
	})
}

func TestRedundantStopDoesNotEndTheNextRun(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		container := buildStoppedContainer(t)
		for range 3 {
			result := startRun(t, container)
			assertState(t, container, listener.StateRunning)
			container.Stop()
			container.Stop()
			assertEqual(t, "Run", <-result, nil)
			container.Stop()
		}
	})
}

// slowStartSource emits an event from Open, which then waits for the stop.
type slowStartSource struct{ *memoryFixture }

func (slowStartSource) Open(ctx context.Context, sink source.Sink) (source.Feed, error) {
	sink.Emit(monitor.Event{Kind: listener.Assigned})
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestStopDuringPullerStartReturnsErrClosed(t *testing.T) {
	t.Parallel()
	s := newConsumerFixture(t, listener.ByPartition)
	_, err := listener.NewPuller(t.Context(), source.Wiring{Source: slowStartSource{s}, Publisher: memoryPublisher{s}, Logger: zap.NewNop()},
		listener.OnEvent(func(e listener.Event) { e.Container.Stop() }))
	assertEqual(t, "NewPuller", err, listener.ErrClosed)
}
