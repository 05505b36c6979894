package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"runtime/metrics"
	"runtime/pprof"
	"syscall"
	"time"
)

// workerVariable makes this program a worker. jvm/Worker.java implements the same
// protocol: one JSON request on stdin, one JSON reply on stdout.
const workerVariable = "HARK_BENCH_WORKER"

// job is one run of a workload: the records From up to To of each partition.
type job struct {
	workload
	Peer         string
	Seeds        []string
	Topic, Group string
	From, To     []int64
	Output       string   // the topic that the peer writes, which exists for this job only
	Requests     [][]byte // the JSON orders of taskCall
	Postgres     string   // a connection URL

	CPUProfile, MemProfile string
}

func (j job) recordCount() (n int64) {
	for p := range j.From {
		n += j.To[p] - j.From[p]
	}
	return n
}

type op string

const (
	opStart  op = "start"
	opSample op = "sample"
	opOpen   op = "open"  // the window opens
	opClose  op = "close" // it closes, and handlers stop sleeping and failing
	opStop   op = "stop"
)

type request struct {
	Op  op
	Job *job `json:",omitempty"`
}

// reply holds a worker's totals since the start of its job.
type reply struct {
	At, Busy    time.Duration // on the worker's own clock
	JITTime     time.Duration // a JVM's JIT
	Handled     int64
	Repeats     int64
	DeadLetters int64
	Allocations uint64
	Checksum    int64         // signed, as in Java
	Elapsed     time.Duration // from the first scheduled job's due time to the latest start
	FirstStart  time.Duration // from the second tenant's first send to its first start
	Latencies   []float64     `json:",omitempty"` // at opClose, those of the window
	Bitsets     [][]byte      `json:",omitempty"` // at opStop
	Err         string

	// The harness reads these.
	cpu       time.Duration
	readBytes int64 // since the process started
}

// serveStandardStreams is serveJob on stdin and stdout. A blocking read of stdin would keep
// one of Go's processors from the peer for 10 ms or more after each request.
func serveStandardStreams() error {
	if err := syscall.SetNonblock(syscall.Stdin, true); err != nil {
		return err
	}
	return serveJob(os.NewFile(uintptr(syscall.Stdin), "stdin"), os.Stdout)
}

// serveJob runs one job.
func serveJob(in io.Reader, out io.Writer) error {
	requests, replies := json.NewDecoder(in), json.NewEncoder(out)
	var req request
	if err := requests.Decode(&req); err != nil {
		return err
	}
	j := *req.Job
	h := newHandler(j)
	if j.Records > 0 { // such a job has no opOpen
		if err := writeProfile(j.CPUProfile, pprof.StartCPUProfile); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := findPeer(j.workload, j.Peer).run(ctx, j, h); err != nil && !errors.Is(err, context.Canceled) {
			h.reportError(err)
		}
	}()
	allocations := []metrics.Sample{{Name: "/gc/heap/allocs:objects"}, {Name: "/gc/heap/tiny/allocs:objects"}}
	for {
		var r reply
		var err error
		switch req.Op {
		case opOpen:
			h.takeLatencies()
			err = writeProfile(j.CPUProfile, pprof.StartCPUProfile)
		case opStop:
			cancel()
			<-done
			r.Bitsets = h.encodeBitsets()
			pprof.StopCPUProfile()
			err = writeProfile(j.MemProfile, func(w io.Writer) error { return pprof.Lookup("allocs").WriteTo(w, 0) })
		}
		if reported := h.firstErr.Load(); reported != nil {
			err = *reported
		}
		if err != nil {
			r.Err = err.Error()
		}
		metrics.Read(allocations)
		r.At, r.Busy, r.Handled = time.Since(h.startedAt), h.updateBusyTime(0), h.countHandled()
		r.Repeats, r.DeadLetters = h.repeats.Load(), h.deadLetters.Load()
		r.Checksum, r.Elapsed, r.FirstStart = int64(h.sumChecksums()), time.Duration(h.elapsed.Load()), time.Duration(h.firstStart.Load())
		r.Allocations = allocations[0].Value.Uint64() + allocations[1].Value.Uint64()
		if req.Op == opClose {
			h.isWindowClosed.Store(true)
			r.Latencies = h.takeLatencies()
		}
		if err := replies.Encode(r); err != nil || req.Op == opStop {
			return err
		}
		if req.Op == opClose {
			pprof.StopCPUProfile()
		}
		if err := requests.Decode(&req); err != nil {
			return err
		}
	}
}

// writeProfile leaves the file for the process's exit to close.
func writeProfile(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return write(f)
}
