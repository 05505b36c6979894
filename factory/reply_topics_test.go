package factory_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/listener/listenertest"
)

func TestReplyIsWrittenOnlyToAnAllowedTopic(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		exact, other := s.NewTopic(1), s.NewTopic(1)
		matching, lookalike := s.topic+".reply.a", s.topic+"-reply-a"
		s.CreateTopic(matching, 1)
		s.CreateTopic(lookalike, 1)
		to := listener.ReplyTopicHeader
		sent := s.sendRecords(newRecord("exact", to, exact), newRecord("matching", to, matching),
			newRecord("other", to, other), newRecord("lookalike", to, lookalike), newRecord("illegal", to, matching+"\nsecret"))
		l := s.startWatchedListener(listener.Reply[string, string]{Handle: replyInUpperCase, AllowedTopics: []string{exact, s.topic + ".reply.*"}})

		for _, refused := range sent[2:] {
			r := l.WaitDeadLetter(refused)
			if !errors.Is(r.Err, listener.ErrRefused) || r.Retries > 0 || strings.Contains(r.Err.Error(), "secret") || strings.Contains(r.Err.Error(), other) {
				t.Errorf("the result is %v", r)
			}
		}
		s.waitUntilSettled("other", "lookalike", "illegal")
		assertTopicValues(t, s.Cluster, exact, "EXACT")
		assertTopicValues(t, s.Cluster, matching, "MATCHING")
		if count := s.CountRecords(other) + s.CountRecords(lookalike); count > 0 {
			t.Errorf("%d replies went to topics that are not allowed", count)
		}
	})
}

func TestReplyRequiresEitherTopicOrAllowedTopics(t *testing.T) {
	s := fixture{groupType: "share", group: "g", topic: "t", cluster: factory.Config{Brokers: []string{"localhost:9092"}}}
	for message, reply := range map[string]listener.Reply[string, string]{
		"AllowedTopics, such as": {Handle: replyInUpperCase},
		"remove one":             {Handle: replyInUpperCase, To: listener.Output[string]{Topic: "a"}, AllowedTopics: []string{"a"}},
		`reply topic "a b*"`:     {Handle: replyInUpperCase, AllowedTopics: []string{"a b*"}},
		`reply topic "a*"`:       {Handle: replyInUpperCase, To: listener.Output[string]{Topic: "a*"}},
	} {
		_, err := s.buildContainer(reply)
		assertConfigError(t, err, message)
	}
}

func TestPatternExcludesTheReplyTopic(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	replies := s.topic + ".replies"
	s.CreateTopic(replies, 1)
	watcher := listenertest.NewWatcher(t)
	container, err := factory.NewConsumer(s.cluster).Container(consumer.Config{Group: s.group, Pattern: s.topic + ".*"},
		listener.Reply[string, string]{Handle: replyInUpperCase, To: listener.Output[string]{Topic: replies}}, watcher.Option())
	s.requireNoError(err)
	s.runInBackground(container.Run)
	watcher.WaitAccept(s.sendValues("ping")[0])
	s.WaitCommitted(s.group, s.topic)
	assertSameItems(t, kafkatest.Values(s.Read(replies, 1)), "PING")
}
