package listener_test

import (
	"strings"
	"testing"

	"github.com/hark-go/hark/listener"
)

func TestSelectTopicsExcludesOnlyDeadLetterTopics(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		buildName        func(string) string
		topics, expected string
	}{
		"suffix":                  {func(topic string) string { return topic + ".dead" }, "app.a app.a.dead app.a.dead.dead app.b", "app.a app.b"},
		"suffix, deleted source":  {func(topic string) string { return topic + ".dead" }, "app.a.dead app.b", "app.b"},
		"suffix of a non-match":   {func(topic string) string { return topic + ".dead" }, "app.dead", "app.dead"},
		"prefix":                  {func(topic string) string { return "app.dead." + topic }, "app.a app.dead.app.a app.dead.app.b", "app.a"},
		"replacement":             {func(topic string) string { return strings.Replace(topic, ".in", ".failed", 1) }, "app.in.a app.failed.a", "app.in.a"},
		"constant":                {func(string) string { return "app.dead" }, "app.a app.b app.dead", "app.a app.b"},
		"constant, no source yet": {func(string) string { return "app.dead" }, "app.dead", ""},
		"identity":                {func(topic string) string { return topic }, "app.a app.b", "app.a app.b"},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			s := newConsumerFixture(t, listener.ByPartition).startContainer(listener.Func[string](acceptRecord), listener.DeadLetterTopic(testCase.buildName))
			selected := s.sink.SelectTopics(strings.Fields(testCase.topics), func(topic string) bool { return strings.HasPrefix(topic, "app.") })
			assertEqual(t, "selected topics", strings.Join(selected, " "), testCase.expected)
		})
	}
}
