package main

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/consumer/kafkago"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/control"
	"github.com/hark-go/hark/internal/delay"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

// groupFixture is one group of listenerType on a topic with one partition.
type groupFixture struct {
	fixture
	cluster                    factory.Config
	listenerType, group, topic string
}

func newGroupFixture(f fixture, listenerType string) groupFixture {
	g := groupFixture{f, factory.Config{Brokers: f.Brokers, Logger: zap.NewNop()}, listenerType, f.NewGroup(), f.NewTopic(1)}
	g.deleteInternalTopicsAtEnd()
	return g
}

// withNewGroup returns another group on the same topic.
func (f groupFixture) withNewGroup() groupFixture {
	f.group = f.NewGroup()
	f.deleteInternalTopicsAtEnd()
	return f
}

func (f groupFixture) deleteInternalTopicsAtEnd() {
	f.t.Cleanup(func() { // most of them do not exist
		_, _ = f.Admin.DeleteTopics(context.Background(), control.NameTopic(f.group), delay.TopicName(f.group, f.topic), f.topic+"-dlt-journal")
	})
}

func forEachListenerType(t *testing.T, test func(f groupFixture)) {
	t.Parallel()
	for _, listenerType := range []string{"share", "consumer", "kafkago"} {
		t.Run(listenerType, func(t *testing.T) { test(newGroupFixture(newFixture(t), listenerType)) })
	}
}

// startMember runs a listener until stop is called or the test ends.
func (f groupFixture) startMember(h listener.Func[string], opts ...listener.Option) (_ *listener.Container, stop func()) {
	f.t.Helper()
	config := consumer.Config{Group: f.group, Topics: []string{f.topic}, RefreshInterval: 500 * time.Millisecond}
	if f.listenerType == "kafkago" {
		config.Engine = kafkago.Engine{}
	}
	container, err := factory.NewConsumer(f.cluster).Container(config, h, opts...)
	if f.listenerType == "share" {
		container, err = factory.NewShare(f.cluster).Container(share.Config{Group: f.group, Topics: config.Topics}, h, opts...)
	}
	f.requireNoError(err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- container.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := kafkatest.ReceiveValue(f.t, "the listener to stop", done); err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(stop)
	return container, stop
}

func (f groupFixture) waitUntilSettled() {
	f.t.Helper()
	f.waitForZeroLag(f.listenerType, f.group, f.topic)
}

// waitForOutput repeats a command until its standard output has expected.
func (f fixture) waitForOutput(expected string, args ...string) (stdout string) {
	f.t.Helper()
	kafkatest.WaitUntil(f.t, "the output "+expected, func() bool {
		stdout, _, _ = f.runCommand(args...)
		return strings.Contains(strings.Join(strings.Fields(stdout), " "), expected)
	})
	return stdout
}
