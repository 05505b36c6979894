package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is a running worker. The peerRunner that started it owns it.
type process struct {
	cmd      *exec.Cmd
	requests *json.Encoder
	replies  *json.Decoder
}

func startProcess(ctx context.Context, p peer, w workload) (*process, error) {
	self, err := os.Executable()
	args := []string{self}
	if p.jvm != nil {
		args, err = p.jvm.buildCommand(ctx, w)
	}
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerVariable+"=1"), os.Stderr
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true} // so that the kernel ends a stopped worker if the harness dies
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return &process{cmd, json.NewEncoder(in), json.NewDecoder(out)}, cmd.Start()
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// workerGroup is the processes of one run.
type workerGroup []*process

// sendRequest sends req to every worker, and kills any that does not respond within a minute.
func (c workerGroup) sendRequest(req request) ([]reply, error) {
	for _, p := range c {
		defer time.AfterFunc(time.Minute, func() { _ = p.cmd.Process.Kill() }).Stop()
		if err := p.requests.Encode(req); err != nil {
			return nil, fmt.Errorf("the worker died before %q: %w", req.Op, err)
		}
	}
	replies := make([]reply, len(c))
	for i, p := range c {
		if err := p.replies.Decode(&replies[i]); err != nil {
			return nil, fmt.Errorf("the worker did not respond to %q: %w", req.Op, err)
		}
		if replies[i].Err != "" {
			return nil, errors.New(replies[i].Err)
		}
		replies[i].cpu, replies[i].readBytes = readCPUTime(p.cmd.Process.Pid), p.readProcValue("io", "rchar:")
	}
	return replies, nil
}

func (c workerGroup) sendSignal(signal os.Signal) (err error) {
	for _, p := range c {
		err = errors.Join(err, p.cmd.Process.Signal(signal))
	}
	return err
}

// readPeakMemory returns the largest peak resident size of any worker, in bytes.
func (c workerGroup) readPeakMemory() (peak float64) {
	for _, p := range c {
		peak = max(peak, 1024*float64(p.readProcValue("status", "VmHWM:")))
	}
	return peak
}

// readProcValue returns the number after label in a file of the process's /proc directory, or 0.
func (p *process) readProcValue(file, label string) (value int64) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	_, rest, _ := strings.Cut(string(text), label)
	_, _ = fmt.Sscan(rest, &value)
	return value
}

// readCPUTime adds up the user and system time of processes. It reads the clock
// that Linux's clock_getcpuclockid names, and is zero on other systems.
func readCPUTime(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		var t unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|2), &t) == nil {
			total += time.Duration(t.Nano())
		}
	}
	return total
}
