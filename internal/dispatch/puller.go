package dispatch

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/record"
)

// Puller is a run of a container that has no handler, and whose caller polls
// for records. It is safe for concurrent use.
type Puller struct {
	dispatcher *dispatcher
	done       chan struct{}
	err        error // set before done is closed
}

// StartPuller runs c in the background until Close, and waits for the start,
// which ctx bounds. Config.Handle must be nil.
func (c *Container) StartPuller(ctx context.Context) (*Puller, error) {
	d, err := c.beginRun(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	p := &Puller{dispatcher: d, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = c.completeRun(d)
	}()

	d.lock.Lock()
	d.lock.waitUntil(ctx, func() bool { return d.lifecycle.state != StateStarting })
	hasStarted := d.lifecycle.state == StateRunning
	d.lock.unlockUnchanged()
	if hasStarted {
		return p, nil
	}
	d.lifecycle.requestStop()
	<-p.done
	return nil, cmp.Or(p.err, ctx.Err(), record.ErrClosed) // an observer may have called Stop
}

// Delivery is the constraint for a polled record with its acknowledgment. It lets
// [Poll] build the caller's type without a copy.
type Delivery interface {
	~struct {
		record.Raw
		ack.Acknowledgment
	}
}

// Poll waits for at least one record of p, and returns up to limit, which is positive.
func Poll[D Delivery](ctx context.Context, p *Puller, limit int) ([]D, error) {
	acks, err := p.startPoll(ctx, min(limit, math.MaxInt32))
	if err != nil {
		return nil, err
	}
	deliveries := make([]D, len(acks))
	for i := range acks {
		deliveries[i] = D{*acks[i].record, &acks[i]}
	}
	return deliveries, nil
}

// startPoll returns the acknowledgments of up to limit tasks. It takes the mutex.
func (p *Puller) startPoll(ctx context.Context, limit int) ([]acknowledgment, error) {
	d := p.dispatcher
	d.lock.Lock()
	defer d.lock.Unlock()
	tasks, err := p.waitForTasks(ctx, limit)
	if err != nil {
		return nil, err
	}
	for _, t := range tasks {
		d.scheduler.EndAttempt(t)
	}
	return d.acks.beginPoll(tasks), nil
}

// waitForTasks starts and returns up to limit tasks. It releases the mutex while it waits.
func (p *Puller) waitForTasks(ctx context.Context, limit int) ([]*task, error) {
	d := p.dispatcher
	isReady := func() bool { return d.lifecycle.isStopRequested() || d.flow.canStart(0) }
	if !isReady() {
		d.flow.pollCount += limit
		d.lock.applyChanges()
		d.lock.waitUntil(ctx, isReady)
		d.flow.pollCount -= limit
	}
	switch {
	case d.lifecycle.runErr != nil:
		return nil, d.lifecycle.runErr
	case d.lifecycle.isStopRequested():
		return nil, record.ErrClosed
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	if d.circuit.isOpen() {
		d.circuit.prepareProbe()
		limit = 1
	}
	tasks, _ := d.scheduler.Peek(make([]*task, 0, min(limit, d.scheduler.QueuedCount())), limit, math.MaxInt)
	d.scheduler.Start(tasks, nil)
	return tasks, nil
}

// Close stops the run, and waits for it until ctx ends.
func (p *Puller) Close(ctx context.Context) error {
	p.dispatcher.lifecycle.requestStop()
	select {
	case <-p.done:
		return errors.Join(p.err, p.dispatcher.lifecycle.closeErr)
	case <-ctx.Done():
		return ctx.Err()
	}
}
