package delay

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

const (
	// requestTimeout is below the time for which a lease outlasts its next extension.
	requestTimeout = 10 * time.Second

	// failureReportDelay is how long fetches or writes fail before that is a problem.
	failureReportDelay = 5 * time.Second

	closeTimeout = 5 * time.Second
	pollInterval = 5 * time.Millisecond
)

var errClosed = fmt.Errorf("the delay queue is %w", record.ErrClosed)

// environment is what the components of one feed share.
type environment struct {
	config *Config
	sink   source.DelaySink

	transactions *transactionCommitter // nil unless Config.IsTransactional

	openCtx, fetchCtx             context.Context // cancelled by feed.Close under mu, and by feed.Stop
	cancelOpenCtx, cancelFetchCtx context.CancelFunc

	wakeManager, wakeMember, wakeDeliverer, wakeWriter signal

	// mu guards the fields below, and the state of each component. It is taken under the
	// container's mutex, so it is never held across I/O or a call to the sink.
	mu             sync.Mutex
	index          *index
	topics         map[string]*queueTopic // by name; a topic stays until the feed is closed
	topicsBySource map[string]*queueTopic
	leaders        map[record.TopicPartition]kafka.Leader
	router         kafka.Router // on the connection that is in no group; nil until it is open
	groupErr       error        // why the member cannot join, if a retry would not help
	tailSignals    []signal
	readSignals    []signal
}

// queueTopic is the state of one queue topic. name and sourceTopic are immutable.
type queueTopic struct {
	name, sourceTopic string
	cancelCount       atomic.Int64 // an increment cancels the writes in flight

	metadata     engine.Topic // zero unless it is known to exist
	missingSince time.Time    // zero unless the latest metadata lacks it

	isNeeded   bool  // an entry is to be written, so it is to be created
	isReadable bool  // this member is authorized to run and delete its entries
	isWritable bool  // it has passed every check
	err        error // why it is not writable; nil until it has been checked
	checkAt    time.Time
}

func newEnvironment(config *Config, sink source.DelaySink) *environment {
	e := &environment{
		config: config, sink: sink, index: newIndex(config.LeaseDuration),
		topics: map[string]*queueTopic{}, topicsBySource: map[string]*queueTopic{},
		wakeManager: newSignal(), wakeMember: newSignal(), wakeDeliverer: newSignal(), wakeWriter: newSignal(),
	}
	e.openCtx, e.cancelOpenCtx = context.WithCancel(context.Background())
	e.fetchCtx, e.cancelFetchCtx = context.WithCancel(e.openCtx)
	return e
}

// reportFailure raises monitor.DelayQueueFailing for subject, or clears it if err is nil.
func (e *environment) reportFailure(subject string, err error) {
	if e.openCtx.Err() == nil {
		e.sink.Report(monitor.Problem{Cause: monitor.DelayQueueFailing, Subject: subject, Err: err})
	}
}

// updateIndex calls update under mu, and wakes the goroutines that may then have work.
func (e *environment) updateIndex(update func(now time.Time)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	update(e.config.readClock())
	e.wakeDeliverer.notify()
	if len(e.index.writes) > 0 {
		e.wakeWriter.notify()
	}
}

// waitUntil polls condition under mu until it returns true or ctx ends.
func (e *environment) waitUntil(ctx context.Context, condition func() bool) (isMet bool) {
	for {
		e.mu.Lock()
		isMet = condition()
		e.mu.Unlock()
		if isMet || !retry.Sleep(ctx, pollInterval) {
			return isMet
		}
	}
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

// waitForSignal blocks until a notification, a value of timeout or the end of ctx, and
// reports whether ctx.Err is nil. timeout may be nil.
func (s signal) waitForSignal(ctx context.Context, timeout <-chan time.Time) bool {
	select {
	case <-s:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func notifyAll(signals []signal) {
	for _, s := range signals {
		s.notify()
	}
}
