package factory_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// buildRetryRecord returns the first retry that group writes to retryTopic.
func (f *failureFixture) buildRetryRecord(retryTopic, group, value string, due time.Time) *kgo.Record {
	origin := deadletter.Origin{Topic: f.topic, Timestamp: time.Now(), Group: group}
	record := &kgo.Record{Topic: retryTopic, Value: []byte(value)}
	for _, header := range deadletter.BuildRetryHeaders(deadletter.AddRetryOrigin(nil, origin), deadletter.Retry{Attempt: 2, Due: due, Group: group}, deadletter.Failure{}) {
		record.Headers = append(record.Headers, header)
	}
	return record
}

// recordAttempts adds "<value>#<attempt>" to attempts, and fails first attempts.
func recordAttempts(attempts *recorder[string]) listener.Handler {
	return newTextHandler(func(r *textRecord) error {
		attempts.add(fmt.Sprintf("%s#%d", r.Value, r.Attempt))
		if r.Attempt == 1 {
			return errDownstream
		}
		return nil
	})
}

func TestPendingRetriesAreDrainedAfterRedeployment(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]listener.Option{
		"second delay": {listener.RetryTopics(2*time.Second, time.Minute)},
		"removed":      nil,
	} {
		t.Run(name, func(t *testing.T) {
			runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
				f.sendValues("pending")
				_, stop := f.startListener(failText, listener.RetryTopics(2*time.Second, 2*time.Second), listener.OnEvent(func(e listener.Event) {
					if e.Kind == listener.Deferred {
						e.Container.Pause()
					}
				}))
				f.waitUntilSettled()
				stop()

				var attempts recorder[string]
				f.startListener(recordAttempts(&attempts), options...)
				f.WaitCommitted(f.group+"-retry", f.topic+"-retry")
				assertSameItems(t, attempts.snapshot(), "pending#2")
			})
		})
	}
}

func TestEarlierRetriesAreFoundWithoutACommit(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		earlierTopic := f.topic + "-retry-8000"
		f.CreateTopic(earlierTopic, 2)
		for range 3 { // more than one fetch
			f.Produce(f.buildRetryRecord(earlierTopic, "other", newIncompressibleString(600_000), time.Now()))
		}
		f.Produce(f.buildRetryRecord(earlierTopic, f.group, "own", time.Now()))
		if f.groupType == "consumer" {
			f.instanceID = "pod-0"
		}

		var attempts recorder[string]
		container, _ := f.startListener(recordAttempts(&attempts), listener.RetryTopics(time.Millisecond))
		f.WaitCommittedAt(f.group+"-retry", earlierTopic, 0, 4)
		assertSameItems(t, attempts.snapshot(), "own#2")

		f.DeleteTopic(earlierTopic)
		f.sendValues("new")
		waitForValue(t, &attempts, "new#2")
		waitForNoProblems(t, container)
	})
}

func TestRetriesWrittenDuringARollingDeploymentAreDrained(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		// The old member reads the retry topic too, but never handles a retry.
		oldMember, stopOldMember := f.startListener(failText, listener.RetryTopics(time.Hour))
		oldMember.Pause()
		var attempts recorder[string]
		f.CreateTopic(f.topic+"-dlt", 1, "retention.ms=1000000")
		newMember, _ := f.startListener(recordAttempts(&attempts))
		waitForProblem(t, newMember, listener.RetentionTooShort, f.topic+"-dlt") // its first search has begun

		f.Produce(f.buildRetryRecord(f.topic+"-retry", f.group, "late", time.Now()))
		stopOldMember()
		waitForValue(t, &attempts, "late#2")
	})
}

func TestFailedEarlierRetryIsDeadLetteredWithOriginalTopic(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		f.CreateTopic(f.topic+"-retry", 1)
		f.Produce(f.buildRetryRecord(f.topic+"-retry", f.group, "bad", time.Now()))
		f.startListener(failText)
		if origin, _, _ := deadletter.ReadHeaders(convertHeaders(f.Read(f.topic+"-dlt", 1)[0])); origin.Topic != f.topic {
			t.Errorf("the dead letter's origin is %q, expected %q", origin.Topic, f.topic)
		}
	})
}

func TestOnlyRetryTopicsWithOwnRecordsAreConsumed(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		foreignTopic, plainTopic, ownTopic := f.topic+"-retry", f.topic+"-retry-1", f.topic+"-retry-2"
		for _, topic := range []string{foreignTopic, plainTopic, ownTopic} {
			f.CreateTopic(topic, 1)
		}
		f.Produce(f.buildRetryRecord(foreignTopic, "other", "foreign", time.Now()), &kgo.Record{Topic: plainTopic, Value: []byte("plain")},
			f.buildRetryRecord(ownTopic, f.group, "own", time.Now()))

		var attempts, assignedTopics recorder[string]
		f.startListener(recordAttempts(&attempts), listener.OnEvent(func(e listener.Event) {
			for _, partition := range e.Partitions {
				if e.Kind == listener.Assigned && strings.Contains(partition.Topic, "-retry") {
					assignedTopics.add(partition.Topic)
				}
			}
		}))
		waitForValue(t, &assignedTopics, ownTopic)
		f.WaitCommitted(f.group+"-retry", ownTopic)
		assertSameItems(t, attempts.snapshot(), "own#2")
		assertSameItems(t, assignedTopics.snapshot(), ownTopic)
	})
}

func TestRetryIsRewrittenBeforeRetentionDeletesIt(t *testing.T) {
	runOnEachListenerType(t, func(t *testing.T, f *failureFixture) {
		retryTopic, due := f.topic+"-retry", time.Now().Add(100*24*time.Hour).Truncate(time.Millisecond)
		f.CreateTopic(retryTopic, 1)
		aging := f.buildRetryRecord(retryTopic, f.group, "long", due)
		aging.Key, aging.Timestamp = []byte("key"), time.Now().Add(-13*time.Hour)
		f.Produce(aging)

		var attempts recorder[string]
		container, _ := f.startListener(recordAttempts(&attempts), listener.RetryTopics(time.Minute))
		f.WaitCommittedAt(f.group+"-retry", retryTopic, 0, 1)
		kafkatest.WaitUntil(t, "the copy to be received", func() bool { return container.Status().Totals.Received == 2 })
		records := f.Read(retryTopic, 2)
		renewed := records[1]
		if len(records) != 2 || time.Since(renewed.Timestamp) > time.Hour || string(renewed.Key) != "key" ||
			string(renewed.Value) != "long" || fmt.Sprint(renewed.Headers) != fmt.Sprint(aging.Headers) {
			t.Errorf("%d records, the second is %+v", len(records), renewed)
		}
		assertSameItems(t, attempts.snapshot())
	})
}
