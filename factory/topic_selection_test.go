package factory_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestPatternExcludesCustomDeadLetterTopics(t *testing.T) {
	t.Parallel()
	for name, buildName := range map[string]func(firstTopic, topic string) string{
		"suffix":   func(_, topic string) string { return topic + "-dlt.v2" },
		"constant": func(firstTopic, _ string) string { return firstTopic + "-dlt.all" },
	} {
		t.Run(name, func(t *testing.T) {
			runOnEachEngine(t, func(t *testing.T, f *failureFixture) {
				f.pattern = f.topic + ".*"
				f.sendValues("bad")
				var values, assignedTopics recorder[string]
				f.startListener(newTextHandler(func(r *textRecord) error {
					values.add(r.Value)
					if r.Value == "bad" {
						return errDownstream
					}
					return nil
				}), listener.Attempts(1), listener.DeadLetterTopic(func(topic string) string { return buildName(f.topic, topic) }),
					listener.OnEvent(func(e listener.Event) {
						for _, partition := range e.Partitions {
							assignedTopics.add(partition.Topic)
						}
					}))
				f.Read(buildName(f.topic, f.topic), 1)

				// The refresh that finds this topic also sees the dead-letter topic.
				laterTopic := f.topic + ".later"
				f.CreateTopic(laterTopic, 1)
				f.Produce(kafkatest.NewRecords(laterTopic, "later")...)
				waitForValue(t, &values, "later")
				waitForValue(t, &assignedTopics, laterTopic)
				assertSameItems(t, values.snapshot(), "bad", "later")
				if assigned := strings.Join(assignedTopics.snapshot(), " "); strings.Contains(assigned, "-dlt") {
					t.Errorf("assigned topics: %s", assigned)
				}
			})
		})
	}
}

func TestInvalidDerivedTopicNameFailsTheBuild(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		for _, testCase := range []struct {
			topic    string
			option   listener.Option
			expected string
		}{
			{"orders", listener.DeadLetterTopic(func(topic string) string { return topic + ":dead" }), `"orders:dead" contains ':'`},
			{"orders", listener.DeadLetterTopic(func(string) string { return "" }), "is empty"},
			{strings.Repeat("a", 246), listener.Attempts(1), "has 250 bytes"},
			{strings.Repeat("a", 240), listener.RetryTopics(time.Millisecond, time.Minute), "a retry topic"},
		} {
			f.topic = testCase.topic
			_, err := f.buildListener(acceptText, testCase.option)
			if !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), testCase.expected) {
				t.Errorf("error is %v, expected ErrConfig with %q", err, testCase.expected)
			}
		}
		f.topic = strings.Repeat("a", 249)
		if _, err := f.buildListener(acceptText, listener.OnFailure(listener.Discard)); err != nil {
			t.Errorf("a listener that writes no dead letters: %v", err)
		}
	})
}

func TestPatternReportsAnInvalidDeadLetterName(t *testing.T) {
	runOnEachEngine(t, func(t *testing.T, f *failureFixture) {
		f.pattern = f.topic + ".*"
		container, stop := f.startListener(acceptText)
		longTopic := f.topic + strings.Repeat("x", 247-len(f.topic))
		f.CreateTopic(longTopic, 1)
		if problem := waitForProblem(t, container, listener.DeadLettersFailing, longTopic); !errors.Is(problem.Err, listener.ErrConfig) {
			t.Errorf("problem is %v, expected ErrConfig", problem)
		}
		f.sendValues("good")
		f.waitUntilSettled()

		stop()
		ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
		defer cancel()
		if err := container.Run(ctx); !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), longTopic) {
			t.Errorf("Run returned %v, expected ErrConfig that names the topic", err)
		}
	})
}
