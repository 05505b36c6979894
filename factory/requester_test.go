package factory_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

type textRequester = listener.Requester[string, string]

func newTextRequester(s *fixture, opts ...listener.RequesterOption) *textRequester {
	s.t.Helper()
	requester, err := factory.NewRequester[string, string](s.cluster, listener.Output[string]{Topic: s.topic}, opts...)
	s.requireNoError(err)
	s.t.Cleanup(requester.Close)
	return requester
}

func assertUpperCaseReply(t *testing.T, requester *textRequester, request string) {
	t.Helper()
	if actual, err := requester.Call(t.Context(), request); err != nil || actual != strings.ToUpper(request) {
		t.Errorf("the reply to %q is %q, %v", request, actual, err)
	}
}

var upperCaseResponder = listener.Reply[string, string]{Handle: replyInUpperCase, AllowedTopics: []string{"*"}}

func TestRequestersShareAReplyTopic(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		s.topic = s.NewTopic(3)
		s.startWatchedListener(upperCaseResponder)
		var calls sync.WaitGroup
		for i, requester := range []*textRequester{
			newTextRequester(s), newTextRequester(s, listener.MaxPendingCalls(2)), newTextRequester(s, listener.ReplyPartition(1)),
		} {
			for j := range 20 { // none has connected, and the reply topic does not exist
				calls.Go(func() { assertUpperCaseReply(t, requester, fmt.Sprintf("request %d of %d", j, i)) })
			}
		}
		calls.Wait()
		if count := s.CountRecords(s.topic + "-replies"); count != 60 {
			t.Errorf("%d replies, expected 60", count)
		}
	})
}

func TestCallReturnsOnlyTheExposedPartOfAFinalFailure(t *testing.T) {
	runOnEachGroupType(t, func(t *testing.T, s *fixture) {
		s.startWatchedListener(listener.Reply[int, int]{AllowedTopics: []string{s.topic + "-replies"}, Handle: func(_ context.Context, r *listener.Record[int]) (int, error) {
			switch {
			case r.Value == 1:
				return 0, ack.Permanent(errors.New("secret"))
			case r.Value == 2:
				return 0, ack.Permanent(fmt.Errorf("secret: %w", listener.ExposeError(errors.New("unknown postcode"))))
			case r.Value == 3:
				panic("secret")
			case r.Attempt == 1:
				return 0, errDownstream
			}
			return r.Value, nil
		}}, listener.Attempts(2))
		requester := newTextRequester(s)
		// A sender that has not asked for failures gets none.
		s.requireNoError(requester.Connect(t.Context()))
		s.sendRecords(newRecord("1", listener.ReplyTopicHeader, s.topic+"-replies"))
		for request, expected := range map[string]listener.CallError{
			"1": {Type: "hark.HandlerError"}, "2": {Type: "hark.HandlerError", Message: "unknown postcode"},
			"3": {Type: "hark.Panic"}, "secret": {Type: "hark.DecodeError"},
		} {
			_, err := requester.Call(t.Context(), request)
			if actual, ok := errors.AsType[*listener.CallError](err); !ok || *actual != expected {
				t.Errorf("request %s returned %v, expected %v", request, err, expected)
			}
		}
		assertUpperCaseReply(t, requester, "4") // its first attempt fails
		s.waitUntilSettled("1", "1", "2", "3", "secret")
		if count := s.CountRecords(s.topic + "-replies"); count != 5 {
			t.Errorf("%d replies, expected 5", count)
		}
	})
}

func TestCallHonoursContextLimitAndClose(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	requester := newTextRequester(s, listener.MaxPendingCalls(1), listener.CallTimeout(50*time.Millisecond))
	s.requireNoError(requester.Connect(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := requester.Call(ctx, "pending")
		result <- err
	}()
	s.Read(s.topic, 1)
	if _, err := requester.Call(t.Context(), "above the limit"); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "not sent") {
		t.Errorf("a call above the limit returned %v", err)
	}
	requester.Close()
	_, lateErr := requester.Call(ctx, "late")
	if err := kafkatest.ReceiveValue(t, "the pending call", result); !errors.Is(err, listener.ErrClosed) || !errors.Is(lateErr, listener.ErrClosed) {
		t.Errorf("the pending call returned %v, and a later one %v", err, lateErr)
	}
	assertTopicValues(t, s.Cluster, s.topic, "pending")

	unanswered := newTextRequester(s, listener.CallTimeout(50*time.Millisecond))
	s.requireNoError(unanswered.Connect(t.Context()))
	if _, err := unanswered.Call(t.Context(), "unanswered"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a call with no responder returned %v", err)
	}
}

func TestRequesterRecoversFromLostConnectionsAndARecreatedReplyTopic(t *testing.T) {
	t.Parallel()
	s, network := newFixture(t, "consumer"), kafkatest.NewNetwork(t)
	s.startWatchedListener(upperCaseResponder)
	replies := s.NewTopic(1)
	s.FillTopic(replies, 10)
	s.cluster.Options = []kgo.Opt{kgo.Dialer(network.Dial)}
	requester := newTextRequester(s, listener.ReplyTopic(replies))
	assertUpperCaseReply(t, requester, "first")
	network.CloseConnections()
	assertUpperCaseReply(t, requester, "after a reset")
	s.DeleteTopic(replies)
	s.CreateTopic(replies, 1)
	assertUpperCaseReply(t, requester, "on a new topic")
}

func TestRequesterReportsInvalidSettingsAndMissingTopics(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	_, err := factory.NewRequester[string, item](factory.Config{}, listener.Output[string]{Topic: "a b"},
		listener.ReplyTopic("a b"), listener.ReplyPartition(-1), listener.CallTimeout(0), listener.MaxPendingCalls(0), listener.ReplyDecoder(listener.JSON[int]))
	assertConfigError(t, err, "no Brokers", "Output.Topic", "ReplyTopic:", "must differ", "ReplyPartition", "CallTimeout", "MaxPendingCalls", "a decoder is given for int")
	if err := newTextRequester(s, listener.ReplyPartition(1)).Connect(t.Context()); !errors.Is(err, listener.ErrConfig) {
		t.Errorf("with a missing partition, Connect returned %v", err)
	}

	missing := s.Name()
	withoutReplyTopic := newTextRequester(s, listener.ReplyTopic(missing))
	s.topic = missing
	var calls sync.WaitGroup
	for _, requester := range []*textRequester{withoutReplyTopic, newTextRequester(s)} {
		calls.Go(func() {
			if _, err := requester.Call(t.Context(), "request"); !errors.Is(err, kerr.UnknownTopicOrPartition) || !strings.Contains(err.Error(), missing) {
				t.Errorf("with a missing topic, Call returned %v", err)
			}
		})
	}
	calls.Wait()
	if s.TopicExists(missing) || s.TopicExists(missing+"-replies") {
		t.Error("a topic was created")
	}
}

func TestRequesterNeedsOnlyWriteAndRead(t *testing.T) {
	t.Parallel()
	c := kafkatest.NewSecure(t)
	s := newFixture(t, "consumer")
	s.startWatchedListener(upperCaseResponder)
	replies := s.NewTopic(1)
	user, password := c.NewUser()
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, s.topic, kmsg.ACLOperationWrite)
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, replies, kmsg.ACLOperationDescribe)
	s.cluster = factory.Config{Brokers: c.SecureBrokers, TLS: c.TLS, SASL: factory.SASLScram512(user, password), Logger: zap.NewNop()}
	requester := newTextRequester(s, listener.ReplyTopic(replies))
	if err := requester.Connect(t.Context()); !errors.Is(err, listener.ErrAuthorization) || !strings.Contains(err.Error(), "grant Read") {
		t.Errorf("Connect returned %v", err)
	}
	c.GrantACLs(user, kmsg.ACLResourceTypeTopic, replies, kmsg.ACLOperationRead)
	assertUpperCaseReply(t, requester, "allowed")
}
