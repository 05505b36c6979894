package factory_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/hark-go/hark/listener"
)

func TestStreamOfJSONValuesIsWrittenWholeAndInOrder(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	topic, expected := s.NewTopic(1), make([]string, 100_000)
	sender := newTypedSender(s, listener.Output[int]{Topic: topic})
	for i := range expected {
		expected[i] = strconv.Itoa(i)
		sender.SendAsync(t.Context(), i)
	}
	s.requireNoError(sender.Flush(t.Context()))
	assertTopicValues(t, s.Cluster, topic, expected...)
}

func TestConcurrentFlushesEachWaitForTheirEarlierMessages(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	sender := newTypedSender(s, listener.Output[int]{Topic: s.NewTopic(3)})
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for i := range 50 {
				result := sender.SendAsync(t.Context(), i)
				// Wait returns the error of its context unless the message has a result.
				if err := errors.Join(sender.Flush(t.Context()), result.Wait(cancelledCtx)); err != nil {
					t.Errorf("message %d after Flush: %v", i, err)
					return
				}
			}
		})
	}
	callers.Wait()
}

func TestSendOptionMayKeepTheValue(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	sender := newTypedSender(s, listener.Output[int]{Topic: s.NewTopic(1)})
	var retained [][]byte
	for i := range 10 {
		sender.SendAsync(t.Context(), i, func(m *listener.Message) { retained = append(retained, m.Value) })
		sender.SendAsync(t.Context(), -1)
	}
	s.requireNoError(sender.Flush(t.Context()))
	for i := range 10 {
		if string(retained[i]) != strconv.Itoa(i) {
			t.Errorf("value %d has become %q", i, retained[i])
		}
	}
}

func TestHeadersOfAKeyEncoderAreValidated(t *testing.T) {
	t.Parallel()
	s := newFixture(t, "consumer")
	topic := s.NewTopic(1)
	sender := newTypedSender(s, listener.Output[int]{Topic: topic, Key: func(_ context.Context, m *listener.Message, v int) ([]byte, error) {
		if v < 0 {
			m.Headers = append(m.Headers, listener.Header{Key: listener.NotBeforeHeader, Value: []byte("tomorrow")})
		}
		return []byte("key"), nil
	}})
	if err := sender.Send(t.Context(), -1); !errors.Is(err, listener.ErrRefused) {
		t.Errorf("Send returned %v, expected ErrRefused", err)
	}
	s.requireNoError(sender.Send(t.Context(), 1))
	assertTopicValues(t, s.Cluster, topic, "1")
}
