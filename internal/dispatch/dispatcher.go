package dispatch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/failure"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
)

// With the default DrainTimeout these keep a shutdown inside Kubernetes' 30 seconds.
const (
	startTimeout = 14 * time.Second
	stopTimeout  = 3 * time.Second // the minimum for a fetch in flight, and for its final deliveries
	closeTimeout = 5 * time.Second
)

// dispatcher is one run of a container. It connects the parts, starts and stops
// them, and has no mutable state of its own.
type dispatcher struct {
	config       *Config
	writer       *deadletter.Writer
	controls     *controls
	lock         *runLock
	lifecycle    *lifecycle
	scheduler    *taskScheduler
	prefetch     *scheduler.PrefetchSizer
	timers       *timerQueue
	monitor      *monitor.Monitor
	topicMonitor *deadletter.TopicMonitor
	settler      *settler
	circuit      *circuit
	writes       *writeQueue
	mover        *delayMover
	fairness     *fairness
	sweeper      *delaySweeper
	keys         *keyBacklog
	deliveries   *deliveryGuard
	outcomes     *outcomeHandler
	crashes      *crashGuard
	acks         *ackTracker
	flow         *flowControl
	workers      *workerPool
	admission    *admission
	drainer      *drainer
	skipper      *skipper
}

// newDispatcher builds the parts in dependency order. A part refers to a later
// one only through runLock.applyChanges, busyCount, circuit.onOpen and the functions
// of the topic monitor.
func newDispatcher(ctx context.Context, config *Config, mu *sync.Mutex, controls *controls, totals *monitor.Totals, writer *deadletter.Writer) *dispatcher {
	d := &dispatcher{
		config: config, writer: writer, controls: controls, lock: &runLock{mu: mu}, lifecycle: newLifecycle(ctx, config.Name),
		scheduler: new(taskScheduler), prefetch: new(scheduler.PrefetchSizer), timers: newTimerQueue(),
		monitor: monitor.New(config.Wiring.Logger, config.Observers, totals),
	}
	d.topicMonitor = d.newTopicMonitor()
	d.settler = &settler{
		lock: d.lock, scheduler: d.scheduler, prefetch: d.prefetch, timers: d.timers, monitor: d.monitor, emitsSettled: config.EmitsSettled,
		stager: newStager(config.Wiring.Transactions, d.lock),
	}
	detector, busyCount := failure.NewDetector(&config.Policy), func() int { return d.workers.busyCount() }
	d.circuit = &circuit{
		policy: &config.Policy, lock: d.lock, scheduler: d.scheduler, timers: d.timers, monitor: d.monitor,
		busyCount: busyCount, detector: detector, outage: detector.Outage(), sourceDueAt: time.Now().Add(maxJoinTime),
	}
	d.writes = &writeQueue{
		lock: d.lock, lifecycle: d.lifecycle, scheduler: d.scheduler, timers: d.timers, settler: d.settler, monitor: d.monitor,
		topics: &config.Topics, writer: writer, topicMonitor: d.topicMonitor, isPipelined: !config.isJob() && d.settler.stager == nil,
		failingCounts: map[string]int{}, isPrepared: map[string]bool{},
	}
	d.mover = &delayMover{log: config.Wiring.Logger, lock: d.lock, scheduler: d.scheduler, timers: d.timers, settler: d.settler, monitor: d.monitor}
	d.fairness = &fairness{config: config, lock: d.lock, controls: controls, scheduler: d.scheduler, prefetch: d.prefetch, mover: d.mover}
	if config.FairKey != nil {
		d.scheduler.EnableFairness(config.MaxPerTenant, config.IsBatch)
		d.fairness.updateTenantLimit()
	}
	d.deliveries = &deliveryGuard{
		policy: &config.Policy, lock: d.lock, timers: d.timers, writes: d.writes, mover: d.mover, startedAt: time.Now(),
	}
	outcomes := &outcomeHandler{
		policy: &config.Policy, lifecycle: d.lifecycle, scheduler: d.scheduler, settler: d.settler,
		circuit: d.circuit, writes: d.writes, mover: d.mover, isJob: config.isJob(), monitor: d.monitor,
		deliveries: d.deliveries, retryTopicCount: len(config.Topics.RetryDelays),
	}
	d.outcomes, d.crashes = outcomes, &crashGuard{
		isPuller: config.isPuller(), lock: d.lock, lifecycle: d.lifecycle, scheduler: d.scheduler, settler: d.settler,
		mover: d.mover, outcomes: outcomes, busyCount: busyCount, startedAt: time.Now(),
	}
	outputs := &outputTracker{
		lock: d.lock, lifecycle: d.lifecycle, settler: d.settler, outcomes: outcomes, monitor: d.monitor,
		waitingUnits: map[*unitContext]struct{}{}, failingCounts: map[string]int{},
	}
	d.acks = &ackTracker{
		config: config, lock: d.lock, timers: d.timers, circuit: d.circuit, outcomes: outcomes, outputs: outputs, monitor: d.monitor,
	}
	d.flow = &flowControl{
		config: config, lock: d.lock, controls: controls, lifecycle: d.lifecycle, scheduler: d.scheduler, prefetch: d.prefetch,
		settler: d.settler, circuit: d.circuit, writes: d.writes, monitor: d.monitor, fairness: d.fairness,
		crashes: d.crashes, deliveries: d.deliveries, mover: d.mover,
	}
	d.workers = &workerPool{
		config: config, handlerCtx: d.lifecycle.handlerCtx, lock: d.lock, controls: controls, scheduler: d.scheduler, timers: d.timers,
		settler: d.settler, circuit: d.circuit, outcomes: outcomes, acks: d.acks, outputs: outputs, flow: d.flow, crashes: d.crashes,
		batcher:      batcher{config: config, lock: d.lock, scheduler: d.scheduler, timers: d.timers},
		workUnitSize: 1, hasWork: sync.Cond{L: mu},
	}
	d.sweeper = &delaySweeper{
		policy: &config.Policy, lock: d.lock, scheduler: d.scheduler, timers: d.timers, circuit: d.circuit, mover: d.mover,
		outcomes: outcomes, workers: d.workers, flow: d.flow, fairness: d.fairness,
	}
	d.keys = &keyBacklog{
		isEnabled: config.Wiring.Source.Info().Order == source.ByKey && !config.isPuller(),
		lock:      d.lock, controls: controls, scheduler: d.scheduler, timers: d.timers, monitor: d.monitor,
	}
	d.admission = &admission{
		config: config, lock: d.lock, controls: controls, lifecycle: d.lifecycle, scheduler: d.scheduler, prefetch: d.prefetch,
		settler: d.settler, outage: d.circuit.outage, writes: d.writes, outcomes: outcomes, workers: d.workers, monitor: d.monitor,
		mover: d.mover, sweeper: d.sweeper, keys: d.keys, fairness: d.fairness, crashes: d.crashes, deliveries: d.deliveries,
	}
	d.drainer = &drainer{
		isPuller: config.isPuller(), lock: d.lock, lifecycle: d.lifecycle, scheduler: d.scheduler,
		settler: d.settler, workers: d.workers, outputs: outputs, mover: d.mover, crashes: d.crashes, monitor: d.monitor,
	}
	d.skipper = newSkipper(d, outcomes)
	d.lock.applyChanges, d.circuit.onOpen = d.workers.applyChanges, d.workers.truncateAll
	return d
}

func (d *dispatcher) newTopicMonitor() *deadletter.TopicMonitor {
	wiring, topics := &d.config.Wiring, &d.config.Topics
	reportProblem := func(cause monitor.Cause, subject string, err error) {
		d.lock.Lock()
		defer d.lock.Unlock()
		d.monitor.Report(monitor.Problem{Cause: cause, Subject: subject, Err: err})
	}
	config := &deadletter.TopicMonitorConfig{
		Topics: topics, Log: wiring.Logger, ConnectInspector: wiring.ConnectInspector,
		ReportRetention:  func(topic string, err error) { reportProblem(monitor.RetentionTooShort, topic, err) },
		ReportRetryGroup: func(err error) { reportProblem(monitor.NotJoined, topics.RetryGroup(), err) },
	}
	if wiring.EarlierRetrySource != nil {
		config.ConsumeRetryTopics = func(retryTopics map[string]deadletter.RetryTopic) error {
			src, err := wiring.EarlierRetrySource(topics.RetryGroup(), slices.Sorted(maps.Keys(retryTopics)))
			if err != nil {
				return err
			}
			return d.openFeed(src, feedInfo{retryTopics: retryTopics, isEarlierRetries: true})
		}
	}
	return deadletter.NewTopicMonitor(config)
}

// runUntilStopped is the whole run, and returns its error.
func (d *dispatcher) runUntilStopped() error {
	d.config.Wiring.Publisher.Reopen()
	go d.monitor.RunEventLoop(d.lock)
	timerCtx, stopTimerLoop := context.WithCancel(context.Background())
	d.lifecycle.background.Go(func() { d.runTimerLoop(timerCtx) })

	if err := d.startFeeds(); err != nil && !d.lifecycle.isStopRequested() {
		d.lock.Lock()
		d.lifecycle.failRun(err)
		d.lock.Unlock()
	}
	<-d.lifecycle.runCtx.Done()
	d.shutDown()

	stopTimerLoop()
	d.lifecycle.background.Wait()
	d.config.Wiring.Publisher.Close()

	d.lock.Lock()
	err := d.lifecycle.runErr
	d.lifecycle.state = StateStopped
	d.monitor.Emit(monitor.Event{Kind: monitor.Stopped, Err: err})
	d.lock.Unlock()
	d.monitor.WaitForEventLoop()
	return err
}

// startFeeds opens the sources, and moves to StateRunning.
func (d *dispatcher) startFeeds() error {
	if err := d.lifecycle.runCtx.Err(); err != nil {
		return err
	}
	if prepare := d.config.Wiring.Prepare; prepare != nil {
		if err := prepare(d.lifecycle.runCtx); err != nil {
			return err
		}
	}
	src := d.config.Wiring.Source
	if err := d.openFeed(src, feedInfo{watcher: d.openDelayFeed(), isMovable: src.Info().Order == source.Unordered}); err != nil {
		return err
	}
	if d.config.RetrySource != nil {
		if err := d.openRetryFeed(); err != nil {
			return err
		}
	}
	d.lock.Lock()
	defer d.lock.Unlock()
	if d.lifecycle.runErr != nil {
		return d.lifecycle.runErr
	}
	d.lifecycle.state = StateRunning
	d.monitor.MarkActive(d.lock.now)
	d.monitor.Emit(monitor.Event{Kind: monitor.Started})
	d.topicMonitor.Start(d.lifecycle.runCtx)
	return nil
}

// openDelayFeed returns nil if the listener has no delay queue.
func (d *dispatcher) openDelayFeed() source.TopicWatcher {
	queue := d.config.Wiring.DelayQueue
	if queue == nil {
		return nil
	}
	feed := queue.Open(delaySink{d.newSink(feedInfo{order: source.Unordered, isMovable: true}), d.fairness})
	d.lock.Lock()
	defer d.lock.Unlock()
	d.mover.feed, d.lifecycle.feeds = feed, append(d.lifecycle.feeds, feed)
	return feed
}

func (d *dispatcher) newSink(info feedInfo) *sink {
	return &sink{
		feed: info, config: d.config, lock: d.lock, lifecycle: d.lifecycle, flow: d.flow, admission: d.admission,
		drainer: d.drainer, monitor: d.monitor, reporter: d.monitor.NewReporter(), topicMonitor: d.topicMonitor,
	}
}

func (d *dispatcher) openRetryFeed() error {
	ctx, cancel := context.WithTimeout(d.lifecycle.runCtx, startTimeout)
	defer cancel()
	if err := d.writer.EnsureRetryTopics(ctx); err != nil {
		return err
	}
	return d.openFeed(d.config.RetrySource, feedInfo{retryTopics: d.config.Topics.MapRetryTopics()})
}

// openFeed opens src with a new sink. It sets info.order. The caller does not hold the mutex.
func (d *dispatcher) openFeed(src source.Source, info feedInfo) error {
	info.order = src.Info().Order
	if d.config.isPuller() {
		info.order = source.Unordered
	}
	feedSink := d.newSink(info)
	feed, err := src.Open(d.lifecycle.runCtx, feedSink)
	d.lock.Lock()
	defer d.lock.Unlock()
	if err != nil {
		feedSink.reporter.ClearProblems() // there is no feed to clear them
		return err
	}
	d.lifecycle.feeds = append(d.lifecycle.feeds, feed)
	return nil
}

// shutDown stops the feeds, drains every partition, stops the workers and closes the feeds.
func (d *dispatcher) shutDown() {
	drainCtx, cancel := context.WithTimeout(context.Background(), d.config.DrainTimeout)
	defer cancel()

	d.lock.Lock()
	if d.lifecycle.state == StateRunning {
		d.monitor.Emit(monitor.Event{Kind: monitor.Stopping})
	}
	d.lifecycle.state = StateStopping
	d.workers.truncateAll()
	d.lock.Unlock()

	d.topicMonitor.Wait() // it may be opening a feed
	d.lock.Lock()
	feeds := d.lifecycle.feeds
	d.lock.Unlock()

	// Acquisition ends first, or a feed would acquire the released records again.
	callFeeds(feeds, max(stopTimeout, d.config.DrainTimeout), func(ctx context.Context, feed source.Feed) { feed.Stop(ctx) })

	d.lock.Lock()
	// However short DrainTimeout is, a final delivery gets time for its entry or its dead letter.
	d.lock.waitWithTimeout(stopTimeout, d.deliveries.hasNoUrgentMove)
	d.lock.waitWithTimeout(stopTimeout, d.writes.hasNoFinalDelivery)
	d.drainer.drainAll(drainCtx)
	d.lifecycle.isDrained = true
	d.workers.stopWorkers()
	// A lease that is confirmed later could not be deleted.
	d.lock.waitWithTimeout(stopTimeout, func() bool { return d.mover.isIdle() && d.crashes.isIdle() })
	d.lock.Unlock()

	callFeeds(feeds, closeTimeout, d.closeFeed)
}

func (d *dispatcher) closeFeed(ctx context.Context, feed source.Feed) {
	if err := feed.Close(ctx); err != nil {
		d.config.Wiring.Logger.Warn("could not leave the group cleanly; some records may be delivered again", zap.Error(err))
		d.lock.Lock()
		defer d.lock.Unlock()
		d.lifecycle.closeErr = err
	}
}

// callFeeds runs call for all feeds concurrently, with one timeout, and waits for it.
func callFeeds(feeds []source.Feed, timeout time.Duration, call func(context.Context, source.Feed)) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var calls sync.WaitGroup
	for _, feed := range feeds {
		calls.Go(func() { call(ctx, feed) })
	}
	calls.Wait()
}
