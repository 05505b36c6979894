package factory_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// failureFixture is a fixture whose listeners can be stopped, on any group type and engine.
type failureFixture struct {
	*fixture
	pattern    string // replaces the topic in a consumer group, if set
	instanceID string
}

func runOnEachListenerType(t *testing.T, test func(*testing.T, *failureFixture)) {
	runOnListenerTypes(t, []string{"share", "consumer", "kafkago"}, test)
}

func runOnEachEngine(t *testing.T, test func(*testing.T, *failureFixture)) {
	runOnListenerTypes(t, []string{"consumer", "kafkago"}, test)
}

func runOnListenerTypes(t *testing.T, listenerTypes []string, test func(*testing.T, *failureFixture)) {
	t.Parallel()
	for _, listenerType := range listenerTypes {
		t.Run(listenerType, func(t *testing.T) {
			t.Parallel()
			test(t, &failureFixture{fixture: newFixture(t, listenerType)})
		})
	}
}

func (f *failureFixture) buildListener(h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
	if f.groupType == "share" {
		return f.buildContainer(h, opts...)
	}
	config := consumer.Config{
		Group: f.group, Pattern: f.pattern, InstanceID: f.instanceID,
		CommitInterval: 20 * time.Millisecond, HeartbeatInterval: 100 * time.Millisecond, RefreshInterval: 200 * time.Millisecond,
	}
	if f.pattern == "" {
		config.Topics = []string{f.topic}
	}
	if f.groupType == "kafkago" {
		config.Engine = kafkago.Engine{}
	}
	return factory.NewConsumer(f.cluster).Container(config, h, opts...)
}

// startListener returns once the listener runs. stop waits for its shutdown.
func (f *failureFixture) startListener(h listener.Handler, opts ...listener.Option) (container *listener.Container, stop func()) {
	f.t.Helper()
	container, err := f.buildListener(h, listener.Backoff(time.Millisecond, 20*time.Millisecond), listener.Options(opts...))
	if err != nil {
		f.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(f.t.Context())
	result := make(chan error, 1)
	go func() { result <- container.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(stop)
	kafkatest.WaitUntil(f.t, "the start", func() bool {
		state := container.Status().State
		return state == listener.StateRunning || state == listener.StatePaused
	})
	return container, stop
}

func (f *failureFixture) fetchTopicConfig(topic, name string) string {
	f.t.Helper()
	var value string
	kafkatest.WaitUntil(f.t, "the configs of "+topic, func() bool {
		described, _ := f.Admin.DescribeTopicConfigs(f.t.Context(), topic)
		for _, resource := range described {
			for _, config := range resource.Configs {
				if config.Key == name {
					value = config.MaybeValue()
				}
			}
		}
		return value != ""
	})
	return value
}

func waitForProblem(t *testing.T, container *listener.Container, cause listener.Cause, subject string) (problem listener.Problem) {
	t.Helper()
	kafkatest.WaitUntil(t, string(cause)+": "+subject, func() bool {
		expectedTexts := container.Status().Problems
		index := slices.IndexFunc(expectedTexts, func(p listener.Problem) bool { return p.Cause == cause && p.Subject == subject })
		if index >= 0 {
			problem = expectedTexts[index]
		}
		return index >= 0
	})
	return problem
}

func waitForNoProblems(t *testing.T, container *listener.Container) {
	t.Helper()
	kafkatest.WaitUntil(t, "the problems to clear", func() bool { return len(container.Status().Problems) == 0 })
}

func waitForValue(t *testing.T, values *recorder[string], expected string) {
	t.Helper()
	kafkatest.WaitUntil(t, "the handler to get "+expected, func() bool { return slices.Contains(values.snapshot(), expected) })
}
