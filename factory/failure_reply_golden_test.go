package factory_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafkatest"
	"github.com/hark-go/hark/listener"
)

// These tests have version 1 of failure replies as literals. Never edit one: a new format gets a new version.

func formatWireHeaders(r *kgo.Record) (headers []string) {
	for _, h := range r.Headers {
		headers = append(headers, h.Key+"="+string(h.Value))
	}
	return headers
}

func TestResponderWritesGoldenFailureReplies(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	replyTopic := s.NewTopic(1)
	s.startWatchedListener(listener.Reply[string, string]{AllowedTopics: []string{replyTopic}, Handle: func(_ context.Context, r *listener.Record[string]) (string, error) {
		if r.Value == "exposed" {
			return "", ack.Permanent(listener.ExposeError(errors.New("no route to Zürich")))
		}
		return "", ack.Permanent(errors.New("secret"))
	}})
	expected := map[string][]string{
		"id-hidden":  {"kafka_correlationId=id-hidden", "hark_failure-type=hark.HandlerError"},
		"id-exposed": {"kafka_correlationId=id-exposed", "hark_failure-type=hark.HandlerError", "hark_failure-message=no route to Z\xc3\xbcrich"},
	}
	for _, value := range []string{"hidden", "exposed"} {
		s.sendRecords(newRecord(value, "kafka_replyTopic", replyTopic, "kafka_correlationId", "id-"+value, "hark_accept-failure", "1"))
	}
	for _, r := range s.Read(replyTopic, len(expected)) {
		key := string(r.Key)
		if actual := formatWireHeaders(r); r.Value != nil || expected[key] == nil || !slices.Equal(actual, expected[key]) {
			t.Errorf("the reply with key %q has the value %#v and the headers %q, expected null and %q", key, r.Value, actual, expected[key])
		}
		delete(expected, key)
	}
}

func TestRequesterReadsGoldenFailureReply(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	requester, result := newTextRequester(s), make(chan error, 1)
	go func() {
		_, err := requester.Call(t.Context(), "request")
		result <- err
	}()
	request := s.Read(s.topic, 1)[0]
	if actual := formatWireHeaders(request); !slices.Contains(actual, "hark_accept-failure=1") {
		t.Errorf("the request has the headers %q", actual)
	}
	index := slices.IndexFunc(request.Headers, func(h kgo.RecordHeader) bool { return h.Key == "kafka_correlationId" })
	id := request.Headers[index].Value
	reply := newRecord("", "kafka_correlationId", string(id), "hark_failure-type", "hark.HandlerError", "hark_failure-message", "no route to Z\xc3\xbcrich")
	reply.Topic, reply.Key, reply.Value = s.topic+"-replies", id, nil
	s.requireNoError(s.Client.ProduceSync(t.Context(), reply).FirstErr())
	err := kafkatest.ReceiveValue(t, "the result of Call", result)
	if actual, ok := errors.AsType[*listener.CallError](err); !ok || *actual != (listener.CallError{Type: "hark.HandlerError", Message: "no route to Zürich"}) {
		t.Errorf("Call returned %v", err)
	}
}
