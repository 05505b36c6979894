//go:build unix

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/outbox"
	"github.com/hark-go/hark/scripts/chaosrun/check"
)

const (
	longDuration = 2500 * time.Millisecond

	workerVariable = "HARK_CHAOS_WORKER"
	exitNotStarted = 3
	exitCrashed    = 4
)

// workerConfig configures a worker process. It is passed as JSON in workerVariable.
type workerConfig struct {
	Profile       profile
	ListenerType  string
	Group         string
	Topics        []string
	Routes        map[string]string // from each broker's address to the one to dial
	UseSASL       bool
	JournalPath   string
	Slot          uint8
	ProcessIndex  uint16
	OutputTopic   string // for replies; empty for none
	HasDependency bool   // its handlers fail while outageFile exists
	AckFirst      bool
	Blocked       bool // handlers block until commandProceed

	FirstReleasePath string // if set, the executable to run in place of this program

	// Only for the stages of a pipeline.
	DatabaseURL       string
	DisabledMechanism string
	Rate              int // messages per second from this source
}

// The commands that a worker reads from stdin, one per line. The first four affect the next handler call.
const (
	commandHang          = "hang"
	commandIgnoreTimeout = "ignore-timeout"
	commandPanic         = "panic"
	commandExceedLock    = "exceed-lock"
	commandProceed       = "proceed"
	commandMeasure       = "measure"
	commandHealth        = "health"
	commandDump          = "dump"
)

// workerStatus is a worker's response to commandMeasure or commandHealth.
type workerStatus struct {
	check.Usage
	LastProblem     string
	CurrentProblems string // only for commandHealth
	PendingCount    int    // only for commandHealth: records in flight, and entries in the delay queue
	HandlerCalled   bool   // only with workerConfig.Blocked

	FirstReleaseProblems string `json:"Ailing,omitempty"` // CurrentProblems, from a worker of firstReleaseCommit
}

// worker is a process with one listener.
type worker struct {
	workerConfig
	journal          *journal
	handlerFaults    chan string
	proceed          chan struct{}
	container        atomic.Pointer[listener.Container]
	relay            atomic.Pointer[outbox.Relay]
	handlerCalled    atomic.Bool
	isDependencyDown atomic.Bool
	lastProblem      atomic.Value // a string
}

func runWorkerProcess(encoded string) int {
	w := &worker{handlerFaults: make(chan string, 16), proceed: make(chan struct{})}
	err := json.Unmarshal([]byte(encoded), &w.workerConfig)
	if err == nil {
		err = w.runListener()
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, check.Now(), "exit:", err)
	if w.container.Load() == nil && ignoreErrors(err, listener.ErrUnreachable, context.DeadlineExceeded) == nil {
		return exitNotStarted
	}
	return 1
}

func (w *worker) runListener() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if w.journal, err = openJournal(w.JournalPath); err != nil {
		return err
	}
	go w.runCommandLoop()
	if w.HasDependency {
		w.watchDependency()
	}

	encoderConfig := zap.NewDevelopmentEncoderConfig()
	encoderConfig.EncodeTime = zapcore.TimeEncoderOfLayout("15:04:05.000")
	cluster := factory.Config{
		ClientID: w.Group,
		Logger:   zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(encoderConfig), zapcore.Lock(os.Stderr), zap.WarnLevel)),
		Options:  []kgo.Opt{kgo.Dialer(w.dialBroker)},
	}
	for broker := range w.Routes {
		cluster.Brokers = append(cluster.Brokers, broker)
	}
	if w.UseSASL {
		cluster.SASL = factory.SASLPlain(workerUser, workerPassword)
	}
	options := listener.OnEvent(w.logEvent)
	if !w.Profile.UsesDefaults {
		options = listener.Options(options, listener.Backoff(10*time.Millisecond, 50*time.Millisecond))
		if !w.Blocked {
			options = listener.Options(options, listener.TimeLimit(w.Profile.AttemptTimeout))
		}
	}
	return findListenerType(slices.Concat(listenerTypes, pipelineStages), w.ListenerType).run(ctx, w, cluster, options)
}

func (w *worker) dialBroker(ctx context.Context, network, broker string) (net.Conn, error) {
	route, ok := w.Routes[broker]
	if !ok {
		return nil, fmt.Errorf("%s is not a broker of this run", broker)
	}
	return new(net.Dialer).DialContext(ctx, network, route)
}

// logEvent logs every event except retries, without sampling, for diagnosis.
func (w *worker) logEvent(e listener.Event) {
	switch e.Kind {
	case listener.Retrying:
		return
	case listener.Started:
		w.container.Store(e.Container)
	case listener.ProblemRaised:
		w.lastProblem.Store(e.Problem.String())
	}
	var subject any = e.Partitions
	if e.Record != nil {
		subject = fmt.Sprintf("%v+%d delivery %d", e.Record, e.Count, e.Record.DeliveryCount)
	} else if e.Problem.Cause != "" {
		subject = e.Problem
	}
	fmt.Fprintf(os.Stderr, "%v\tEVENT\t%s: %v: %v\n", check.Now(), e.Kind, subject, e.Err)
}

// runCommandLoop executes the commands on stdin. It exits the process at EOF, so that no worker
// outlives its run.
func (w *worker) runCommandLoop() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		switch command := lines.Text(); command {
		case commandMeasure:
			problem, _ := w.lastProblem.Load().(string)
			_ = json.NewEncoder(os.Stdout).Encode(workerStatus{Usage: measureUsage(), LastProblem: problem, HandlerCalled: w.handlerCalled.Load()})
		case commandHealth:
			_ = json.NewEncoder(os.Stdout).Encode(w.getHealth())
		case commandDump:
			_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		case commandProceed:
			close(w.proceed)
		default:
			w.handlerFaults <- command
		}
	}
	os.Exit(1)
}

func (w *worker) getHealth() (health workerStatus) {
	if c := w.container.Load(); c != nil {
		status := c.Status()
		health.PendingCount = status.InFlight + status.DelayQueue.PendingCount
		if len(status.Problems) > 0 {
			health.CurrentProblems = fmt.Sprint(status.Problems)
		}
	}
	if relay := w.relay.Load(); relay != nil {
		if err := relay.Status().Err; err != nil {
			health.CurrentProblems = err.Error()
		}
	}
	return health
}

func measureUsage() check.Usage {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	descriptors, _ := os.ReadDir("/dev/fd")
	return check.Usage{Heap: int(m.HeapAlloc), Peak: int(m.Sys), Goroutines: runtime.NumGoroutine(), Descriptors: len(descriptors)}
}

func (w *worker) newHandler() listener.Handler {
	switch {
	case w.AckFirst:
		return w.newAckFirstHandler()
	case w.OutputTopic == "":
		return listener.Func[[]byte](w.handleRecord)
	}
	return listener.Reply[[]byte, []byte]{
		To:     listener.Output[[]byte]{Topic: w.OutputTopic},
		Handle: func(ctx context.Context, r *listener.Raw) ([]byte, error) { return r.Value, w.handleRecord(ctx, r) },
	}
}

func (w *worker) newAckFirstHandler() listener.Func[[]byte] {
	return func(ctx context.Context, r *listener.Raw) error {
		if _, t, _ := decodePayload(r.Value); t != healthy {
			return w.handleRecord(ctx, r)
		}
		time.AfterFunc(time.Second, func() { _ = w.handleRecord(ctx, r) })
		return nil
	}
}

var errInjected = errors.New("injected failure")

func (w *worker) handleRecord(ctx context.Context, r *listener.Raw) error {
	h, t := w.beginCall(r)
	defer w.endCall(&h)
	if t == snoozing && h.Start < decodeDueTime(r.Value) {
		h.Snoozed = true
		return ack.Snooze(time.Duration(decodeDueTime(r.Value) - h.Start))
	}
	err := w.simulateHandler(ctx, t, r.Attempt)
	h.Succeeded = err == nil
	return err
}

// handleChunk handles all of a chunk or none of it.
func (w *worker) handleChunk(ctx context.Context, rs []*listener.Raw) error {
	for _, r := range rs {
		_, t, _ := decodePayload(r.Value)
		if err := w.simulateHandler(ctx, t, r.Attempt); err != nil {
			return err
		}
	}
	select {
	case <-w.proceed:
	case <-time.After(chunkDuration * time.Duration(len(rs)) / chunkRecords):
	}
	for _, r := range rs {
		h, _ := w.beginCall(r)
		h.Succeeded = true
		w.endCall(&h)
	}
	return nil
}

func (w *worker) beginCall(r *listener.Raw) (check.HandlerCall, recordBehavior) {
	id, t, intact := decodePayload(r.Value)
	return check.HandlerCall{
		Start: check.Now(), Record: id, Intact: intact, Offset: uint32(r.Offset), Partition: uint8(r.Partition),
		Delivery: uint8(r.DeliveryCount), Slot: w.Slot, Process: w.ProcessIndex,
	}, t
}

func (w *worker) endCall(h *check.HandlerCall) {
	h.End = check.Now()
	w.journal.appendCall(*h)
}

func (w *worker) simulateHandler(ctx context.Context, t recordBehavior, attempt int) error {
	if err := w.applyHandlerFault(ctx); err != nil {
		return err
	}
	switch {
	case w.isDependencyDown.Load():
		return errInjected
	case t == crashing:
		os.Exit(exitCrashed)
	case t == long && w.ListenerType == "share":
		sleepContext(ctx, longDuration)
		return ctx.Err()
	case t == slow:
		time.Sleep(3 * time.Millisecond)
	case t == invalid:
		return ack.Permanent(errInjected)
	case t == failing, t == flaky && attempt == 1:
		return errInjected
	case t == panicking:
		panic(errInjected)
	}
	return nil
}

// applyHandlerFault applies the next queued handler fault, if there is one.
func (w *worker) applyHandlerFault(ctx context.Context) error {
	if w.Blocked {
		w.handlerCalled.Store(true)
		select {
		case <-w.proceed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	select {
	case command := <-w.handlerFaults:
		switch command {
		case commandPanic:
			panic(errInjected)
		case commandIgnoreTimeout:
			time.Sleep(w.Profile.stuckDuration())
			return errInjected
		case commandHang:
			<-ctx.Done()
		case commandExceedLock:
			sleepContext(ctx, w.Profile.pastLockDuration())
		}
		return ctx.Err()
	default:
		return nil
	}
}

// sleepContext waits for d, and returns false if ctx ends first.
func sleepContext(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
