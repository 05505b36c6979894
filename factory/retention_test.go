package factory_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hark-go/hark/listener"
)

func formatDaysAsMillis(days int) string { return strconv.Itoa(days * 24 * 60 * 60 * 1000) }

func TestNewRetryTopicRetentionExceedsDelay(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		f.startListener(acceptText, listener.RetryTopics(24*time.Hour, 10*24*time.Hour))
		for delayDays, expectedDays := range map[int]int{1: 10, 10: 37} {
			topic := f.topic + "-retry-" + formatDaysAsMillis(delayDays)
			if actual := f.fetchTopicConfig(topic, "retention.ms"); actual != formatDaysAsMillis(expectedDays) {
				t.Errorf("retention.ms of %s is %s, expected %d days", topic, actual, expectedDays)
			}
		}
	})
}

func TestNewDeadLetterTopicRetentionCoversSourceRetention(t *testing.T) {
	t.Parallel()
	for sourceConfig, expected := range map[string]string{
		"retention.ms=3600000":                   formatDaysAsMillis(30),
		"retention.ms=" + formatDaysAsMillis(90): formatDaysAsMillis(90),
		"retention.ms=-1":                        "-1",
		"cleanup.policy=compact":                 "-1",
	} {
		t.Run(sourceConfig, func(t *testing.T) {
			runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
				f.SetTopicConfig(f.topic, sourceConfig)
				record := newRecord("bad")
				record.Key = []byte("key")
				f.sendRecords(record)
				f.startListener(failText, listener.Attempts(1))
				f.Read(f.topic+"-dlt", 1)
				if actual := f.fetchTopicConfig(f.topic+"-dlt", "retention.ms"); actual != expected {
					t.Errorf("retention.ms is %s, expected %s", actual, expected)
				}
			})
		})
	}
}

func TestShortRetentionIsAProblemUntilItIsRaised(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		deadLetterTopic, retryTopic := f.topic+"-dlt", f.topic+"-retry"
		f.SetTopicConfig(f.topic, "retention.ms=-1")
		f.CreateTopic(deadLetterTopic, 1, "retention.ms="+formatDaysAsMillis(60))
		f.CreateTopic(retryTopic, 1, "retention.ms="+formatDaysAsMillis(7), "retention.bytes=1000000")
		container, _ := f.startListener(acceptText, listener.RetryTopics(10*24*time.Hour))

		for topic, remedy := range map[string][]string{
			deadLetterTopic: {"retention.ms=-1"},
			retryTopic:      {"retention.ms=" + formatDaysAsMillis(37), "retention.bytes=-1"},
		} {
			problem := waitForProblem(t, container, listener.RetentionTooShort, topic)
			if expected := "set " + strings.Join(remedy, " and "); !strings.Contains(problem.Err.Error(), expected) {
				t.Errorf("problem %q lacks %q", problem, expected)
			}
			f.SetTopicConfig(topic, remedy...)
		}
		waitForNoProblems(t, container)
	})
}
