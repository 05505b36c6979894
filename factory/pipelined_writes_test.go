package factory_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

func TestRepliesKeepOrderAfterAnOutageWithoutRunningTheHandlerAgain(t *testing.T) {
	runOnEachEngine(t, func(t *testing.T, f *failureFixture) {
		replies, values := f.Name(), formatSequence(300)
		f.sendValues(values...)
		var callCount atomic.Int32
		c, _ := f.startListener(listener.Reply[string, string]{To: listener.Output[string]{Topic: replies}, Handle: func(_ context.Context, r *textRecord) (string, error) {
			callCount.Add(1)
			return r.Value, nil
		}})
		kafkatest.WaitUntil(t, "failing writes", func() bool { return callCount.Load() == 300 && isOutputFailing(c) })
		if offset := f.CommittedOffsets(f.group, f.topic)[0]; offset > 0 {
			t.Errorf("offset %d is committed before any reply is written", offset)
		}
		f.CreateTopic(replies, 1)
		f.WaitCommitted(f.group, f.topic)
		assertTopicValues(t, f.Cluster, replies, values...)
		if callCount.Load() != 300 {
			t.Errorf("%d calls, expected 300", callCount.Load())
		}
	})
}

func TestMissingReplyTopicBlocksNoOtherReply(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		replies := s.NewTopic(1)
		sent := s.sendRecords(newRecord("missing", listener.ReplyTopicHeader, replies+"-missing"), newRecord("next", listener.ReplyTopicHeader, replies))
		l := s.startWatchedListener(listener.Reply[string, string]{Handle: replyInUpperCase, AllowedTopics: []string{replies + "*"}},
			listener.OnEvent(func(e listener.Event) {
				if e.Problem.Cause == listener.OutputFailing {
					t.Errorf("a request has raised the problem %v", e.Problem)
				}
			}))
		assertTopicValues(t, s.Cluster, replies, "NEXT")
		if r := l.WaitDeadLetter(sent[0]); !ack.IsPermanent(r.Err) || r.Retries > 0 {
			t.Errorf("the result is %v", r)
		}
		s.waitUntilSettled("missing")
	})
}

func TestDeadLettersKeepOrderWhileTheirTopicIsCreatedAgain(t *testing.T) {
	runOnEachEngine(t, func(t *testing.T, f *failureFixture) {
		values := formatSequence(500)
		f.startListener(newTextHandler(func(*textRecord) error { return ack.Permanent(errors.New("invalid")) }))
		f.sendValues("first")
		f.WaitCommitted(f.group, f.topic)
		f.DeleteTopic(f.topic + "-dlt")
		f.sendValues(values...)
		f.WaitCommitted(f.group, f.topic)
		deadLetters := f.Read(f.topic+"-dlt", len(values))
		if actual := kafkatest.Values(deadLetters); !slices.Equal(actual, values) {
			t.Errorf("the dead letters are %.5q", actual)
		}
		topics, err := f.Admin.ListTopics(t.Context(), f.topic)
		f.requireNoError(err)
		if origin, _, _ := deadletter.ReadHeaders(convertHeaders(deadLetters[0])); origin.TopicID != topics[f.topic].ID {
			t.Errorf("the origin has the topic ID %x, expected %x", origin.TopicID, [16]byte(topics[f.topic].ID))
		}
	})
}
