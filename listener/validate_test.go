package listener_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

func rejectValue(invalid string) listener.Option {
	return listener.Validate(func(v string) error {
		if v == invalid {
			return fmt.Errorf("%s is not allowed", v)
		}
		return nil
	})
}

func TestValidationFailureIsDecodeError(t *testing.T) {
	t.Parallel()
	for form := range newRecordingHandlers(nil) {
		runWithFakeClock(t, form, func(t *testing.T) {
			handled := new(recorder)
			s := newShareFixture(t).startContainer(newRecordingHandlers(handled)[form], rejectValue("secret1"), rejectValue("secret2"))
			s.deliverRecords("a", "secret1", "b", "secret2")
			advanceTime(time.Second)
			assertHandledOnce(t, handled, []string{"a", "b"})
			s.assertDeadLetters("secret1", "secret2")
			assertEqual(t, "retries", s.Status().Totals.Retries, 0)
			for _, e := range s.eventsOfKind(listener.DeadLettered) {
				if !errors.Is(e.Err, listener.ErrDecode) || strings.Contains(e.Err.Error(), "secret") {
					t.Errorf("the event's error is %v", e.Err)
				}
			}
			assertEqual(t, "events", len(s.eventsOfKind(listener.DeadLettered)), 2)
			for _, m := range s.deadLetters() {
				if headers := fmt.Sprintf("%s", m.Headers); !strings.Contains(headers, string(m.Value)+" is not allowed") {
					t.Errorf("the dead letter's headers are %q", headers)
				}
			}
		})
	}
}

func TestValidatorSkipsTombstonesAndUndecodableValues(t *testing.T) {
	t.Parallel()
	runWithFakeClock(t, "int", func(t *testing.T) {
		checked := new(recorder)
		s := newShareFixture(t).startContainer(listener.Func[int](func(context.Context, *listener.Record[int]) error { return nil }),
			listener.Validate(func(v int) error { checked.add(fmt.Sprint(v)); return nil }))
		chunk := s.newChunk(0, "1", "text", "tombstone")
		chunk.Records[2].Tombstone = true
		s.sink.Deliver(chunk)
		advanceTime(time.Second)
		s.assertOutcome(ack.Accept, "1", "tombstone")
		assertHandledOnce(t, checked, []string{"1"})
	})
}

func TestUnusableValidatorIsConfigError(t *testing.T) {
	t.Parallel()
	s := newShareFixture(t)
	for expected, option := range map[string]listener.Option{
		"a validator is given for *string": listener.Validate(func(*string) error { return nil }),
		"Validate: the function is nil":    listener.Validate[string](nil),
	} {
		_, err := listener.New(source.Wiring{Source: s, Publisher: memoryPublisher{s}, Logger: zap.NewNop()}, newRecordingHandlers(nil)["func"], option)
		if !errors.Is(err, listener.ErrConfig) || !strings.Contains(err.Error(), expected) {
			t.Errorf("%v, expected %q", err, expected)
		}
	}
}
