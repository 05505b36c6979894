//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// stopTimeout is Kubernetes' default grace period between SIGTERM and SIGKILL.
const stopTimeout = 30 * time.Second

// process is a running or exited worker. One fault at a time controls it.
type process struct {
	name    string
	cmd     *exec.Cmd
	input   io.Writer
	output  *json.Decoder
	journal *journal
	exited  chan struct{}
}

func startProcess(dir string, o workerConfig) (*process, error) {
	p := &process{name: fmt.Sprintf("%s-%d.%d", o.Group, o.Slot, o.ProcessIndex), exited: make(chan struct{})}
	o.JournalPath = filepath.Join(dir, p.name+".journal")
	executable, executableErr := os.Executable()
	encoded, encodeErr := json.Marshal(o)
	if o.FirstReleasePath != "" {
		executable = o.FirstReleasePath
		encoded, encodeErr = json.Marshal(newFirstReleaseConfig(o))
	}
	log, err := os.Create(filepath.Join(dir, p.name+".log"))
	if err := errors.Join(executableErr, encodeErr, err); err != nil {
		return nil, err
	}
	defer log.Close()
	if p.journal, err = openJournal(o.JournalPath); err != nil {
		return nil, err
	}
	p.cmd = exec.Command(executable)
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), workerVariable+"="+string(encoded)), log
	// If this process dies, the kernel sends SIGHUP to a stopped worker in an orphaned process group.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, stdinErr := p.cmd.StdinPipe()
	output, err := p.cmd.StdoutPipe()
	if err := errors.Join(stdinErr, err); err != nil {
		return nil, err
	}
	p.input, p.output = input, json.NewDecoder(output)
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // terminate reads ProcessState
	}()
	return p, nil
}

func (p *process) sendCommand(command string)  { fmt.Fprintln(p.input, command) }
func (p *process) sendSignal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) requestUsage() (workerStatus, error) { return p.requestStatus(commandMeasure) }

func (p *process) requestStatus(command string) (v workerStatus, err error) {
	p.sendCommand(command)
	if err := p.output.Decode(&v); err != nil {
		return v, fmt.Errorf("worker %s did not respond: %w", p.name, err)
	}
	v.CurrentProblems += v.FirstReleaseProblems
	return v, nil
}

// terminate sends s and waits for the exit. It returns an error if the worker had crashed, or does
// not exit within stopTimeout.
func (p *process) terminate(ctx context.Context, s syscall.Signal) error {
	p.sendSignal(s)
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	select {
	case <-p.exited:
	case <-ctx.Done():
		p.sendSignal(syscall.SIGQUIT)
		p.sendSignal(syscall.SIGCONT)
		<-p.exited
		return fmt.Errorf("worker %s did not stop: %w", p.name, ctx.Err())
	}
	state := p.cmd.ProcessState
	if state.Success() || state.ExitCode() == exitNotStarted || state.ExitCode() == exitCrashed || state.Sys().(syscall.WaitStatus).Signal() == s {
		return nil
	}
	return fmt.Errorf("worker %s exited unexpectedly: %v", p.name, state)
}

const slotCount = 2

// workerGroup is the running and exited workers of one group. mu guards current, started, and
// the FirstReleasePath of configs. producer.mu guards readCounts and the fields after it.
type workerGroup struct {
	*listenerType
	dir     string
	configs [slotCount]workerConfig

	mu      sync.Mutex
	current [slotCount]*process
	started []*process

	readCounts   map[*process]int
	isFinished   []bool           // by record ID: handled or dead-lettered
	lastFinished map[int32]uint32 // by stream: the highest finished record ID
	progressAt   map[int32]check.Time
	dumpedAt     check.Time
}

func (c *workerGroup) groupID() string { return c.configs[0].Group }

func (c *workerGroup) processAt(slot int) *process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current[slot]
}

func (c *workerGroup) listProcesses() []*process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.started)
}

func (c *workerGroup) startWorker(slot int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := c.configs[slot]
	o.ProcessIndex = uint16(len(c.started))
	p, err := startProcess(c.dir, o)
	if err == nil {
		c.current[slot], c.started = p, append(c.started, p)
	}
	return err
}

func (c *workerGroup) stopWorkers(ctx context.Context) (err error) {
	for slot := range slotCount {
		err = errors.Join(err, c.processAt(slot).terminate(ctx, syscall.SIGTERM))
	}
	return err
}

// restartExited replaces the workers that exited at a crashing record, or at startup because a
// fault made the cluster unreachable.
func (c *workerGroup) restartExited(ctx context.Context) (err error) {
	for slot := range slotCount {
		if p := c.processAt(slot); p.hasExited() {
			err = errors.Join(err, p.terminate(ctx, syscall.SIGKILL), c.startWorker(slot))
		}
	}
	return err
}

// waitUntilHealthy waits until no worker reports a problem. A member that has left its group can
// still handle records, so progress alone does not prove recovery.
func (c *workerGroup) waitUntilHealthy(ctx context.Context) error {
	deadline := time.Now().Add(c.configs[0].Profile.recoveryTimeout())
	for slot := range slotCount {
		// A worker that did not respond has exited. The next round checks its exit status.
		for p := c.processAt(slot); ; {
			v, err := p.requestStatus(commandHealth)
			if err != nil || v.CurrentProblems == "" {
				break
			}
			if time.Now().After(deadline) || !sleepContext(ctx, 100*time.Millisecond) {
				c.dumpStacks()
				return errors.Join(ctx.Err(), fmt.Errorf("worker %s stays unhealthy: %s", p.name, v.CurrentProblems))
			}
		}
	}
	return nil
}

// waitUntilIdle waits until no worker has a record in flight or an entry in the delay queue.
func (c *workerGroup) waitUntilIdle(ctx context.Context) error {
	deadline := time.Now().Add(c.configs[0].Profile.stallTimeout())
	for slot := 0; slot < slotCount; {
		v, err := c.processAt(slot).requestStatus(commandHealth)
		switch {
		case err != nil:
			return err
		case v.PendingCount == 0:
			slot++
		case time.Now().After(deadline) || !sleepContext(ctx, 200*time.Millisecond):
			c.dumpStacks()
			return errors.Join(ctx.Err(), fmt.Errorf("worker %s keeps %d records or entries", c.processAt(slot).name, v.PendingCount))
		default:
			slot = 0
		}
	}
	return nil
}

// updateProgress marks the records that new journal entries and deadLetters show to be finished.
// The caller holds producer.mu.
func (c *workerGroup) updateProgress(records []check.Record, deadLetters []*kgo.Record) {
	c.isFinished = append(c.isFinished, make([]bool, len(records)-len(c.isFinished))...)
	finish := func(id uint32, at check.Time) {
		if stream := records[id].Stream; !c.isFinished[id] {
			c.isFinished[id], c.lastFinished[stream], c.progressAt[stream] = true, max(c.lastFinished[stream], id), max(c.progressAt[stream], at)
		}
	}
	for _, p := range c.listProcesses() {
		calls := p.journal.readCalls()
		for _, h := range calls[c.readCounts[p]:] {
			if h.Succeeded && h.Intact {
				finish(h.Record, h.End)
			}
		}
		c.readCounts[p] = len(calls)
	}
	for _, l := range parseDeadLetters(c.groupID(), deadLetters) {
		if l.Intact {
			finish(l.Record, l.At)
		}
	}
}

func (c *workerGroup) consumesStream(s check.Stream) bool {
	return slices.Contains(c.configs[0].Topics, s.Topic)
}

// dumpStacks makes the workers write their goroutine stacks to their logs.
func (c *workerGroup) dumpStacks() {
	c.dumpedAt = check.Now()
	c.broadcastCommand(commandDump)
}

func (c *workerGroup) broadcastCommand(command string) {
	for slot := range slotCount {
		c.processAt(slot).sendCommand(command)
	}
}
