package listener_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/listener"
)

func TestSkipDuringAnOutageDeadLettersOnlyItsRecord(t *testing.T) {
	for _, order := range []listener.Order{listener.ByKey, listener.Unordered} {
		runWithFakeClock(t, fmt.Sprint(order), func(t *testing.T) {
			var isRecovered atomic.Bool
			f := startControlled(newConsumerFixture(t, order), listener.Func[string](func(context.Context, *textRecord) error {
				if isRecovered.Load() {
					return nil
				}
				return errors.New("no connection")
			}))
			var values []string
			for key := 'a'; key <= 'z'; key++ {
				values = append(values, string(key))
			}
			f.deliverRecords(values...)
			advanceTime(40 * time.Second)
			assertEqual(t, "outage", f.hasProblem(listener.Outage), true)
			assertEqual(t, "stuck", f.hasProblem(listener.RecordStuck), true)
			assertEqual(t, "outcomes", f.requestSkip(0, time.Now()), "[started dead-lettered]")

			isRecovered.Store(true)
			advanceTime(time.Minute)
			f.assertDeadLetters("a")
			f.assertOutcome(ack.Accept, values[1:]...)
			assertEqual(t, "problems", fmt.Sprint(f.Status().Problems), "[]")
		})
	}
}
