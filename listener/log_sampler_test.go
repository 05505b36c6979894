package listener_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/listener"
)

func TestEveryLostRecordIsLogged(t *testing.T) {
	t.Parallel()
	runWithFakeClock(t, "skipped ranges", func(t *testing.T) {
		s := newShareFixture(t).startContainer(listener.Func[string](acceptRecord))
		for range 50 {
			s.sink.Emit(monitor.Event{Kind: listener.Skipped, Count: 1, Err: errors.New("deleted by retention")})
		}
		advanceTime(time.Millisecond)
		assertEqual(t, "line count", s.logs.FilterMessage(string(listener.Skipped)).Len(), 50)
	})
	runWithFakeClock(t, "last deliveries without a dead letter", func(t *testing.T) {
		s := newShareFixture(t).startContainer(listener.Func[string](acceptRecord))
		s.setPublishHook(func(listener.Message) error { return errFailed })
		chunk := s.newChunk(0, generateValues("v", 50)...)
		for i := range chunk.Records {
			chunk.Records[i].DeliveryCount = 5
		}
		s.sink.Deliver(chunk)
		s.Stop()
		_ = s.waitForRun()
		assertEqual(t, "line count", s.logs.FilterMessage(string(listener.Interrupted)).Len(), 50)
	})
}

func TestRepeatedPanicsAreSampled(t *testing.T) {
	t.Parallel()
	runWithFakeClock(t, "share", func(t *testing.T) {
		s := newShareFixture(t).startContainer(listener.Func[string](func(context.Context, *textRecord) error { panic("bug") }))
		s.deliverRecords(generateValues("v", 50)...)
		assertEqual(t, "line count", s.logs.FilterMessage(string(listener.Retrying)).Len(), 10)
	})
}
