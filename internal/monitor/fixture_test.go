package monitor

import (
	"errors"
	"reflect"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

var (
	errFirst  = errors.New("first failure")
	errSecond = errors.New("second failure")
)

// fixture is a Monitor whose log entries and events are recorded. A test may use the
// Monitor without mu until the event loop starts.
type fixture struct {
	*Monitor
	mu        sync.Mutex
	logs      *observer.ObservedLogs
	delivered []Event // written by the event loop
}

// newFixture returns a fixture that records each event after observers have received it.
func newFixture(observers ...func(Event)) *fixture {
	core, logs := observer.New(zap.DebugLevel)
	f := &fixture{logs: logs}
	f.Monitor = New(zap.New(core), append(observers, func(e Event) { f.delivered = append(f.delivered, e) }), &Totals{})
	return f
}

// drainEvents stops the Monitor, and returns the events that it delivered before Stopped.
func (f *fixture) drainEvents() []Event {
	f.Emit(Event{Kind: Stopped})
	f.RunEventLoop(&f.mu)
	return f.delivered[:len(f.delivered)-1]
}

func (f *fixture) emitWithLock(e Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.Emit(e)
}

func assertEqual[T any](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("%s = %v, expected %v", description, actual, expected)
	}
}
