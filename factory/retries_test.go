package factory_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

var failText = newTextHandler(func(*textRecord) error { return errDownstream })

func newIncompressibleString(n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func TestRetryTopicsHaveSpringsNamesAndHeaders(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		var seen recorder[string]
		sent := s.sendRecords(newRecord("bad", "mine", "kept"), newRecord("flaky"), newRecord("permanent"))
		l := s.startWatchedListener(newTextHandler(func(r *textRecord) error {
			seen.add(fmt.Sprint(r.Value, r.Attempt))
			if due := deadletter.ReadRetry(r.Headers).Due; time.Now().Before(due) {
				t.Errorf("%v came before it was due at %v", r, due)
			}
			switch {
			case r.Value == "permanent":
				return ack.Permanent(errDownstream)
			case r.Value == "flaky" && r.Attempt == 2:
				return nil
			}
			return errDownstream
		}), listener.RetryTopics(200*time.Millisecond, 400*time.Millisecond))
		l.WaitDeadLetter(sent[0])
		l.WaitAccept(sent[1])
		deadLettered := s.waitUntilSettled("bad", "permanent")[1]
		assertSameItems(t, seen.snapshot(), "bad1", "bad2", "bad3", "flaky1", "flaky2", "permanent1")
		assertSameItems(t, kafkatest.Values(s.Read(s.topic+"-retry-200", 2)), "bad", "flaky")

		second := s.Read(s.topic+"-retry-400", 1)[0]
		for key, expected := range map[string]string{
			"mine": "kept", "retry_topic-attempts": "\x00\x00\x00\x03", "kafka_original-topic": s.topic,
			"kafka_original-partition": "\x00\x00\x00\x00", "kafka_original-offset": "\x00\x00\x00\x00\x00\x00\x00\x00",
			"kafka_dlt-original-consumer-group": s.group, "kafka_exception-message": errDownstream.Error(),
		} {
			if actual := findHeader(second, key); actual != expected {
				t.Errorf("header %s is %q, expected %q", key, actual, expected)
			}
		}
		if actual := findHeader(deadLettered, "kafka_original-topic"); actual != s.topic {
			t.Errorf("the dead letter's origin is %q", actual)
		}
	})
}

func TestLongRetryHoldsNoLockAndBlocksNoPartition(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		var seen recorder[string]
		s.sendValues("bad", "next")
		s.startWatchedListener(newTextHandler(func(r *textRecord) error {
			seen.add(r.Value)
			if r.Value == "bad" {
				return errDownstream
			}
			return nil
		}), listener.RetryTopics(time.Hour))
		s.waitUntilSettled()
		assertSameItems(t, seen.snapshot(), "bad", "next")
		if due := deadletter.ReadRetry(convertHeaders(s.Read(s.topic+"-retry", 1)[0])).Due; time.Until(due) < 50*time.Minute {
			t.Errorf("the retry is due at %v", due)
		}
	})
}

func TestPendingRetrySurvivesRestart(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		sent := s.sendValues("bad")
		first, err := s.buildContainer(failText, listener.RetryTopics(2*time.Second), listener.OnEvent(func(e listener.Event) {
			if e.Kind == listener.Deferred {
				e.Container.Stop()
			}
		}))
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), kafkatest.WaitTimeout)
		defer cancel()
		if err := first.Run(ctx); err != nil {
			t.Fatal(err)
		}
		s.startWatchedListener(newTextHandler(func(r *textRecord) error {
			if r.Attempt != 2 {
				t.Errorf("%v came for attempt %d", r, r.Attempt)
			}
			return nil
		}), listener.RetryTopics(2*time.Second)).WaitAccept(sent[0])
	})
}

func TestRetryIsHandledOnlyByOriginatingGroup(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		var seen recorder[string]
		failing := func(group, value string) listener.Handler {
			return newTextHandler(func(r *textRecord) error {
				seen.add(fmt.Sprint(group, r.Value, r.Attempt))
				if r.Value == value && r.Attempt == 1 {
					return errDownstream
				}
				return nil
			})
		}
		other := *s
		other.group = s.NewGroup()
		s.sendValues("x", "y")
		s.startWatchedListener(failing("a", "x"), listener.RetryTopics(time.Millisecond))
		other.startWatchedListener(failing("b", "y"), listener.RetryTopics(time.Millisecond))
		s.Read(s.topic+"-retry", 2)
		s.WaitCommitted(s.group+"-retry", s.topic+"-retry")
		s.WaitCommitted(other.group+"-retry", s.topic+"-retry")
		s.waitUntilSettled()
		other.waitUntilSettled()
		assertSameItems(t, seen.snapshot(), "ax1", "ay1", "ax2", "bx1", "by1", "by2")
	})
}

func TestHeadersDoNotGrowWithRetriesOrReplays(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]listener.Option{
		"in place": listener.Attempts(1), "retry topics": listener.RetryTopics(time.Millisecond, time.Millisecond),
	} {
		t.Run(name, func(t *testing.T) {
			runOnEachGroupType(t, func(t *testing.T, s *fixture) {
				l := s.startWatchedListener(failText, policy, listener.StrictAttempts())
				r, counts := newRecord("bad"), []int{}
				for round := 1; round <= 12; round++ {
					if actual := l.WaitDeadLetter(s.sendRecords(r)[0]); actual.Deferred && actual.Retries != 2 {
						t.Fatalf("round %d: %v", round, actual)
					}
					deadLettered := s.Read(s.topic+"-dlt", round)[round-1]
					r, counts = &kgo.Record{Value: deadLettered.Value, Headers: deadLettered.Headers}, append(counts, len(deadLettered.Headers))
				}
				if last := counts[len(counts)-3:]; slices.Min(last) != slices.Max(last) {
					t.Errorf("headers in each round: %v", counts)
				}
			})
		})
	}
}

func TestListenerOfOwnDeadLetterTopicDoesNotLoop(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		s.sendValues("bad")
		l := s.startWatchedListener(failText, listener.Attempts(1), listener.DeadLetterTopic(func(string) string { return s.topic }))
		kafkatest.WaitUntil(t, "two rejects", func() bool { return l.Container.Status().Totals.Rejected >= 2 })
		s.waitUntilSettled()
		if s.CountRecords(s.topic) != 2 {
			t.Errorf("the topic has %d records", s.CountRecords(s.topic))
		}
	})
}

func TestOversizedRecordIsDeadLetteredInParts(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		s.CreateTopic(s.topic+"-retry", 1, "max.message.bytes=20000")
		s.CreateTopic(s.topic+"-dlt", 1, "max.message.bytes=20000")
		value := newIncompressibleString(50_000)
		sent := s.sendRecords(&kgo.Record{Key: []byte("k"), Value: []byte(value)})
		s.startWatchedListener(failText, listener.RetryTopics(time.Millisecond)).WaitDeadLetter(sent[0])
		parts := s.Read(s.topic+"-dlt", 2)
		var values [][]byte
		for _, r := range parts {
			values = append(values, r.Value)
		}
		whole, err := deadletter.Join(values)
		if err != nil || string(whole.Key) != "k" || string(whole.Value) != value {
			t.Errorf("%d parts returned %d bytes, %v", len(parts), len(whole.Value), err)
		}
	})
}

func TestRecordAtSizeLimitIsNotSplit(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		s.topic = s.NewTopic(1, "max.message.bytes=20000")
		value := newIncompressibleString(19_850)
		sent := s.sendValues(value)
		if r := s.startWatchedListener(failText, listener.RetryTopics(time.Millisecond)).WaitDeadLetter(sent[0]); !r.Deferred {
			t.Errorf("unexpected result: %v", r)
		}
		s.waitUntilSettled(value)
	})
}
