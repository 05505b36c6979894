package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/staging"
)

// TrackOutput registers one asynchronous write with the attempt of ctx, whose record
// is accepted only once the write is confirmed. It returns nil if ctx is not a
// handler's, or if its attempt has ended, timed out or been interrupted. Otherwise the
// caller must see that Complete is called, also if it cannot queue the write. An error
// that is marked with ack.Permanent, or that wraps ErrTooLarge or ErrRefused,
// dead-letters the record. Any other uses no attempt.
func TrackOutput(ctx context.Context) source.WriteObserver {
	c := findCallContext(ctx)
	if c == nil || c.Err() != nil {
		return nil
	}
	c.pendingCount.Add(1)
	return c
}

// WaitForOutputs waits for the writes that [TrackOutput] has registered with ctx,
// and returns the error of one that failed, or an outage if ctx ends first.
func WaitForOutputs(ctx context.Context) error {
	c := findCallContext(ctx)
	if c == nil {
		return nil
	}
	return c.waitForOutputs(ctx)
}

// FindTopicID returns the ID of the topic of r, a record that the handler of ctx
// is handling. It is zero if the ID is unknown.
func FindTopicID(ctx context.Context, r *record.Raw) (topicID [16]byte) {
	c := findCallContext(ctx)
	if c == nil {
		return topicID
	}
	c.tracker.lock.mu.Lock()
	defer c.tracker.lock.mu.Unlock()
	for range c.tasks {
		if t := c.tasks[c.searchIndex]; getPosition(t) == failure.PositionOf(r) {
			return getTopicID(t)
		}
		c.searchIndex = (c.searchIndex + 1) % len(c.tasks)
	}
	return topicID
}

// unitContext is the context of one work unit, and counts the unit's asynchronous
// writes. The container's mutex guards tasks and the fields after it.
type unitContext struct {
	context.Context
	tracker      *outputTracker
	pendingCount atomic.Int32
	buffers      []staging.Buffer // one for each call; nil without Kafka transactions
	isWatched    atomic.Bool      // the tracker must be told when pendingCount reaches zero

	tasks        []*task // nil once the unit has ended
	searchIndex  int     // where FindTopicID begins, so that a search for each task in turn is linear
	waiting      []waitingTask
	errs         map[*callContext]error
	failingTopic string        // counted in outputTracker.failingCounts; empty for none
	completed    chan struct{} // closed when pendingCount reaches zero; nil if nobody waits

	firstCall [1]callContext // saves an allocation in a unit of one call
}

// callContext is the context of one call of the handler, and the observer of its writes.
type callContext struct {
	*unitContext
	hasFailed   atomic.Bool // unitContext.errs has its error
	isCancelled atomic.Bool
	isFiltered  atomic.Bool // see MarkFiltered
	index       int32       // in unitContext.buffers
}

type callContextKey struct{}

func findCallContext(ctx context.Context) *callContext {
	c, _ := ctx.Value(callContextKey{}).(*callContext)
	return c
}

// newCallContexts returns the contexts of callCount calls that handle tasks.
func newCallContexts(parent context.Context, tracker *outputTracker, tasks []*task, callCount int) []callContext {
	unit := &unitContext{Context: parent, tracker: tracker, tasks: tasks}
	calls := unit.firstCall[:]
	if callCount > 1 {
		calls = make([]callContext, callCount)
	}
	for i := range calls {
		calls[i].unitContext = unit
	}
	return calls
}

func (c *callContext) Value(key any) any {
	switch key.(type) {
	case callContextKey:
		return c
	case staging.ContextKey:
		if c.buffers == nil {
			return nil
		}
		return c.getBuffer()
	}
	return c.Context.Value(key)
}

func (c *callContext) IsCancelled() bool { return c.isCancelled.Load() }

func (c *callContext) ObserveRetry(topic string, err error) {
	c.tracker.reportRetry(c.unitContext, topic, err)
}

func (c *callContext) Complete(err error) {
	if err != nil {
		c.tracker.recordFailure(c, markOutputError(err))
	}
	if c.pendingCount.Add(-1) == 0 && c.isWatched.Load() {
		c.tracker.completeUnit(c.unitContext)
	}
}

func markOutputError(err error) error {
	if ack.IsPermanent(err) || errors.Is(err, record.ErrTooLarge) || errors.Is(err, record.ErrRefused) {
		return ack.Permanent(err)
	}
	return ack.Outage(err)
}

func (c *callContext) waitForOutputs(ctx context.Context) error {
	if c.pendingCount.Load() > 0 {
		select {
		case <-c.tracker.watchUnit(c.unitContext):
		case <-ctx.Done():
			return ack.Outage(fmt.Errorf("waiting for the handler's messages to be written: %w", context.Cause(ctx)))
		}
	}
	return c.getOutputError()
}

func (c *callContext) getOutputError() error {
	if !c.hasFailed.Load() {
		return nil
	}
	c.tracker.lock.mu.Lock()
	defer c.tracker.lock.mu.Unlock()
	return c.errs[c]
}

// resolveResult returns the result of a call whose handler returned err, given its
// writes. A batch waits for them, since only its bisection can find the record of a
// refused message. So does a snooze, whose next attempt need not repeat them.
func (c *callContext) resolveResult(err error, isBatch bool) error {
	switch {
	case isBatch || isSnooze(err):
		return cmp.Or(c.waitForOutputs(c), err)
	case err == nil:
		return c.getOutputError()
	}
	return err
}
