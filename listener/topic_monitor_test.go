package listener_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

// memoryInspector is a cluster with the topics t and t-retry. The one record of
// t-retry is a retry of retryOwner.
type memoryInspector struct {
	retryOwner      atomic.Pointer[string]
	hasRetryGroup   atomic.Bool
	isUnreachable   atomic.Bool
	connectionCount atomic.Int32
	closeCount      atomic.Int32
	sourceCount     atomic.Int32 // sources built for earlier retry topics
}

func (*memoryInspector) CheckRetention(context.Context, []source.TopicSpec) (map[string]error, error) {
	return nil, nil
}

func (*memoryInspector) ListTopics(context.Context) ([]string, error) {
	return []string{"t", "t-retry"}, nil
}

func (i *memoryInspector) HasGroup(context.Context, string) (bool, error) {
	return i.hasRetryGroup.Load(), nil
}

func (i *memoryInspector) HasRecord(_ context.Context, _ string, _ map[int32]int64, match func([]listener.Header) bool) (bool, error) {
	return match(deadletter.BuildRetryHeaders(nil, deadletter.Retry{Attempt: 2, Due: time.Now(), Group: *i.retryOwner.Load()}, deadletter.Failure{})), nil
}

func (i *memoryInspector) Close() { i.closeCount.Add(1) }

// runContainer runs a listener of group g with no retry topics until the test ends.
func (i *memoryInspector) runContainer(t *testing.T) *memoryFixture {
	s := newConsumerFixture(t, listener.ByPartition)
	i.retryOwner.Store(new("other"))
	container, err := listener.New(source.Wiring{
		Source: s, Publisher: memoryPublisher{s}, Logger: zap.NewNop(),
		EarlierRetrySource: func(group string, topics []string) (source.Source, error) {
			if group != "g-retry" || !slices.Equal(topics, []string{"t-retry"}) {
				t.Errorf("a source for group %q and topics %q", group, topics)
			}
			i.sourceCount.Add(1)
			return newConsumerFixture(t, listener.Unordered), nil
		},
		ConnectInspector: func(context.Context) (source.TopicInspector, error) {
			if i.isUnreachable.Load() {
				return nil, errors.New("unreachable")
			}
			i.connectionCount.Add(1)
			return i, nil
		},
	}, listener.Func[string](acceptRecord))
	if err != nil {
		t.Fatal(err)
	}
	result := startRun(t, container)
	t.Cleanup(func() { assertEqual(t, "Run", <-result, nil) })
	advanceTime(time.Hour)
	return s
}

func TestEarlierRetrySearch(t *testing.T) {
	t.Parallel()
	runWithFakeClock(t, "ends after one round for another group's retry topic", func(t *testing.T) {
		var inspector memoryInspector
		inspector.runContainer(t)
		assertEqual(t, "connections", inspector.connectionCount.Load(), 1)
		assertEqual(t, "closed connections", inspector.closeCount.Load(), 1)
		assertEqual(t, "sources", inspector.sourceCount.Load(), 0)
	})
	runWithFakeClock(t, "continues while the retry group exists", func(t *testing.T) {
		var inspector memoryInspector
		inspector.hasRetryGroup.Store(true)
		inspector.runContainer(t)
		assertEqual(t, "sources before the retry", inspector.sourceCount.Load(), 0)
		inspector.retryOwner.Store(new("g"))
		advanceTime(time.Minute)
		assertEqual(t, "sources", inspector.sourceCount.Load(), 1)
	})
	runWithFakeClock(t, "runs again after an assignment", func(t *testing.T) {
		var inspector memoryInspector
		s := inspector.runContainer(t)
		inspector.retryOwner.Store(new("g"))
		for range 2 {
			s.sink.Emit(monitor.Event{Kind: listener.Assigned})
			advanceTime(time.Minute)
			assertEqual(t, "sources", inspector.sourceCount.Load(), 1)
		}
	})
	runWithFakeClock(t, "is retried after an outage", func(t *testing.T) {
		var inspector memoryInspector
		inspector.isUnreachable.Store(true)
		inspector.runContainer(t)
		inspector.retryOwner.Store(new("g"))
		inspector.isUnreachable.Store(false)
		advanceTime(time.Minute)
		assertEqual(t, "sources", inspector.sourceCount.Load(), 1)
	})
}
