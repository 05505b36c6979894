package factory

import (
	"context"
	"errors"
	"sync"
)

// runGroup supervises the containers of one call of [Registry.Run]. The first
// failure cancels them all. The registry's mutex, exited.L, guards its fields and
// is held by the callers of its methods.
type runGroup struct {
	ctx          context.Context
	cancel       context.CancelFunc
	runningCount int
	exited       sync.Cond // signalled when runningCount decreases
	failures     []error
}

// containerRun is one call of Container.Run. The mutex of its runGroup guards err
// and isAwaited.
type containerRun struct {
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{} // closed once err is set
	err    error

	// isAwaited is set while a caller waits to return err, which then does not
	// cancel the group.
	isAwaited bool
}

func newRunGroup(ctx context.Context, mu sync.Locker) *runGroup {
	g := &runGroup{exited: sync.Cond{L: mu}}
	g.ctx, g.cancel = context.WithCancel(ctx)
	return g
}

// startLocked calls runContainer in a new goroutine, and then onExit with the mutex
// held. If the group is cancelled, it calls neither and returns nil.
func (g *runGroup) startLocked(runContainer func(context.Context) error, onExit func()) *containerRun {
	if g.ctx.Err() != nil {
		return nil
	}
	run := &containerRun{done: make(chan struct{})}
	run.ctx, run.cancel = context.WithCancel(g.ctx)
	g.runningCount++
	go func() {
		err := runContainer(run.ctx)
		run.cancel()
		g.exited.L.Lock()
		defer g.exited.L.Unlock()
		run.err = err
		onExit()
		if err != nil && !run.isAwaited {
			g.failures = append(g.failures, err)
			g.cancel()
		}
		close(run.done)
		g.runningCount--
		g.exited.Signal()
	}()
	return run
}

// waitLocked releases the mutex until the group is cancelled and every run has
// ended, and returns the failures.
func (g *runGroup) waitLocked() error {
	g.exited.L.Unlock()
	<-g.ctx.Done()
	g.exited.L.Lock()
	for g.runningCount > 0 {
		g.exited.Wait()
	}
	return errors.Join(g.failures...)
}
