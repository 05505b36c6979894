package consumer

import (
	"context"
	"sync"
	"time"

	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/source"
)

// environment is what all components of one feed share.
type environment struct {
	config *settings
	sink   source.Sink

	openCtx  context.Context // cancelled at the end of feed.Close
	fetchCtx context.Context // cancelled by feed.Stop
	readers  sync.WaitGroup  // the goroutines that return when fetchCtx is done

	// mu guards every partition, and the mutable state of each component unless
	// its comment names another guard. Settle takes it under the container's mutex,
	// so it is never held across I/O or a call to the sink other than a getter.
	mu             sync.Mutex
	activeProblems map[monitor.Problem]bool // keyed with a nil Err
}

// reportProblem raises a problem, or clears it if err is nil. It takes mu.
func (e *environment) reportProblem(cause monitor.Cause, subject string, err error) {
	problem := monitor.Problem{Cause: cause, Subject: subject}
	e.mu.Lock()
	wasActive := e.activeProblems[problem]
	if err != nil {
		e.activeProblems[problem] = true
	} else {
		delete(e.activeProblems, problem)
	}
	e.mu.Unlock()
	if wasActive || err != nil {
		problem.Err = err
		e.sink.Report(problem)
	}
}

// reportFetchProblem is reportProblem for the fetches of tp. The container uses
// tp's plain name as the subject for its handlers.
func (e *environment) reportFetchProblem(tp topicPartition, err error) {
	e.reportProblem(monitor.PartitionStalled, "fetching "+tp.String(), err)
}

// signal wakes one goroutine. Notifications that are not yet received coalesce.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

// notify never blocks.
func (s signal) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// waitWithTimeout blocks until a notification, timeout or the end of ctx, and
// reports whether ctx.Err is nil.
func (s signal) waitWithTimeout(ctx context.Context, timeout time.Duration) bool {
	select {
	case <-s:
	case <-time.After(timeout):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// callbackGracePeriod is how long a callback has to return after its context is done.
const callbackGracePeriod = 500 * time.Millisecond

// runCallback runs a user's callback and reports whether it returned. One that
// ignores ctx is abandoned, like a blocked handler, so that shutdown ends in time.
func runCallback(ctx context.Context, callback func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		callback()
	}()
	select {
	case <-done:
		return true
	case <-ctx.Done():
	}
	select {
	case <-done:
		return true
	case <-time.After(callbackGracePeriod):
		return false
	}
}
