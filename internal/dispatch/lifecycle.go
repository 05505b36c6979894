package dispatch

import (
	"context"
	"fmt"
	"sync"

	"github.com/hark-go/hark/internal/source"
)

// State is the lifecycle state of a container.
type State string

// The states. Only [Status] uses StatePaused: a paused run is StateRunning.
const (
	StateStopped  State = "stopped"
	StateStarting State = "starting"
	StateRunning  State = "running"
	StatePaused   State = "paused"
	StateStopping State = "stopping"
)

// lifecycle is the state of one run. The container's mutex guards state and the
// fields after it.
type lifecycle struct {
	name        string
	handlerCtx  context.Context // never cancelled; the parent of the contexts of handlers and writes
	runCtx      context.Context // ends when the shutdown is to begin
	requestStop context.CancelFunc
	background  sync.WaitGroup // the timer loop and the writes

	state     State
	isDrained bool // records that are still delivered are released at once
	runErr    error
	closeErr  error
	feeds     []source.Feed
}

func newLifecycle(ctx context.Context, name string) *lifecycle {
	l := &lifecycle{name: name, handlerCtx: context.WithoutCancel(ctx), state: StateStarting}
	l.runCtx, l.requestStop = context.WithCancel(ctx)
	return l
}

func (l *lifecycle) isStopRequested() bool { return l.runCtx.Err() != nil }

// failRun stops the run, which returns the first such err.
func (l *lifecycle) failRun(err error) {
	if l.runErr == nil && l.state != StateStopped {
		l.runErr = fmt.Errorf("listener %q: %w", l.name, err)
	}
	l.requestStop()
}
