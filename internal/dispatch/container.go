// Package dispatch runs a handler on the records of a source: the lifecycle, the
// worker pool, timers, acknowledgments and the sink. Package listener is its typed API.
//
//	c := dispatch.NewContainer(dispatch.Config{Wiring: wiring, Handle: handle /* ... */})
//	err := c.Run(ctx)
//
// One mutex, that of the [Container], guards the state of every part.
package dispatch

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// Config is the validated configuration of a [Container]. The options of package
// listener document the settings.
type Config struct {
	Wiring      source.Wiring
	RetrySource source.Source // of the retry topics; nil if there are none

	// Handle is the handler with its middleware, or nil for a [Puller].
	Handle     func(context.Context, []*record.Raw) error
	IsExplicit bool // some record may reach a manual acknowledgment handler
	IsBatch    bool

	Name               string
	InitialConcurrency int
	AttemptTimeout     time.Duration
	WarnUnsettledAfter time.Duration
	DrainTimeout       time.Duration
	IdleAfter          time.Duration // zero for no Idle events
	StallAfter         time.Duration
	BatchRecords       int
	BatchBytes         int
	BatchWait          time.Duration
	FairKey            func(*record.Raw) string // nil without FairBy
	MaxPerTenant       int                      // running handlers for each FairKey; zero for no limit
	Policy             failure.Policy
	Topics             deadletter.Topics
	Observers          []func(monitor.Event)
	EmitsSettled       bool
}

func (c *Config) isPuller() bool { return c.Handle == nil }

// isJob reports whether the container runs a batch job. Its checkpoint is one offset,
// so no record may leave the order, and it reads history, so it ignores NotBefore.
func (c *Config) isJob() bool { return c.Wiring.Transactor != nil }

func (c *Config) countRecordsPerCall() int {
	if c.IsBatch {
		return c.BatchRecords
	}
	return 1
}

// controls are the settings that the user may change during a run. The
// container's mutex guards them.
type controls struct {
	concurrency      int
	isPaused         bool
	pausedAt         time.Time
	pausedPartitions map[record.TopicPartition]bool
}

// Container has the state that outlives a run. It is safe for concurrent use.
type Container struct {
	config Config
	writer *deadletter.Writer

	// mu guards the fields below, and the state of every dispatcher.
	mu          sync.Mutex
	current     *dispatcher // nil when stopped
	controls    controls
	totals      monitor.Totals
	lastErr     error
	pendingStop pendingStop
}

// NewContainer returns a stopped container. It does no I/O.
func NewContainer(config Config) *Container {
	// A job has its own limit on dead letters, and no later record to end an outage.
	config.Policy.IsStrict = config.Policy.IsStrict || config.isJob()
	c := &Container{
		config:   config,
		controls: controls{concurrency: config.InitialConcurrency, pausedPartitions: map[record.TopicPartition]bool{}},
	}
	c.writer = deadletter.NewWriter(config.Wiring.Publisher, &c.config.Topics, config.Wiring.Logger)
	return c
}

// Run handles records until ctx ends, Stop is called or the run fails. Handlers
// see the values of ctx.
func (c *Container) Run(ctx context.Context) error {
	d, err := c.beginRun(ctx)
	if err != nil {
		return err
	}
	return c.completeRun(d)
}

// beginRun makes a new dispatcher the current one. The caller must call completeRun.
func (c *Container) beginRun(ctx context.Context) (*dispatcher, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		return nil, fmt.Errorf("listener %q: %w", c.config.Name, record.ErrRunning)
	}
	d := newDispatcher(ctx, &c.config, &c.mu, &c.controls, &c.totals, c.writer)
	if c.pendingStop.takeStop() {
		d.lifecycle.requestStop()
	}
	c.current, c.lastErr = d, nil
	return d, nil
}

func (c *Container) completeRun(d *dispatcher) error {
	err := d.runUntilStopped()
	d.lock.Lock()
	defer d.lock.Unlock()
	c.current, c.lastErr = nil, err
	return err
}

// SetPaused sets whether handlers may start.
func (c *Container) SetPaused(isPaused bool) {
	c.applyChange(func(d *dispatcher) {
		if c.controls.isPaused == isPaused {
			return
		}
		c.controls.isPaused, c.controls.pausedAt = isPaused, time.Now()
		if d != nil {
			d.workers.truncateAll()
			d.monitor.Emit(newPauseEvent(isPaused, nil))
		}
	})
}

// SetPartitionsPaused sets whether handlers may start for partitions, also in
// later assignments and runs.
func (c *Container) SetPartitionsPaused(isPaused bool, partitions []record.TopicPartition) {
	c.applyChange(func(d *dispatcher) {
		for _, tp := range partitions {
			if isPaused {
				c.controls.pausedPartitions[tp] = true
			} else {
				delete(c.controls.pausedPartitions, tp)
			}
		}
		if d == nil {
			return
		}
		d.workers.truncateAll()
		for _, tp := range partitions {
			if p := d.scheduler.FindPartition(tp); p != nil {
				d.scheduler.SetPaused(p, isPaused)
			}
		}
		d.admission.delayPausedEntries()
		d.monitor.Emit(newPauseEvent(isPaused, partitions))
	})
}

func newPauseEvent(isPaused bool, partitions []record.TopicPartition) monitor.Event {
	kind := monitor.Resumed
	if isPaused {
		kind = monitor.Paused
	}
	return monitor.Event{Kind: kind, Partitions: slices.Clone(partitions)}
}

// SetConcurrency sets how many handlers may run at once, which must be positive.
func (c *Container) SetConcurrency(concurrency int) {
	c.applyChange(func(d *dispatcher) {
		c.controls.concurrency = concurrency
		if d != nil {
			d.workers.truncateAll()
			d.workers.wakeAll()
		}
	})
}

// Status is a snapshot of a container. listener.Status documents the fields.
type Status struct {
	State                       State
	Err                         error
	Concurrency, Busy, InFlight int
	Lag                         map[record.TopicPartition]int64
	Problems                    []monitor.Problem
	DelayQueue                  source.DelayStatus
	Oldest                      *source.UnsettledRecord
	Outage                      OutageStatus
	Totals                      monitor.Totals
}

// Status returns a snapshot of the container.
func (c *Container) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := Status{State: StateStopped, Err: c.lastErr, Concurrency: c.controls.concurrency}
	if d := c.current; d != nil {
		d.settler.flushRange() // see acceptUntracked
		status.State = d.lifecycle.state
		if c.controls.isPaused && status.State == StateRunning {
			status.State = StatePaused
		}
		status.Busy, status.InFlight = d.workers.busyCount(), d.scheduler.InFlight()
		status.Lag, status.Problems = d.monitor.CopyLag(), d.monitor.ListProblems()
		status.Oldest = d.skipper.describeOldest(time.Now())
		status.Outage = d.circuit.getStatus()
		if d.mover.feed != nil {
			status.DelayQueue = d.mover.feed.Status()
		}
	}
	status.Totals = c.totals
	return status
}

// applyChange calls change under the mutex, with the current dispatcher or nil.
func (c *Container) applyChange(change func(*dispatcher)) {
	c.mu.Lock()
	d := c.current
	if d == nil {
		defer c.mu.Unlock()
	} else {
		d.lock.updateTime()
		defer d.lock.Unlock()
	}
	change(d)
}
