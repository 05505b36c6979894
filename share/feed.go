package share

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

const startTimeout = 14 * time.Second

// feed connects the parts of one share group member, and starts and stops their
// goroutines. It has no protocol state of its own.
type feed struct {
	client      *kgo.Client
	stateClient *kgo.Client // see groupClient
	throttling  *throttleHook

	setup    *groupSetup
	config   *groupConfig
	member   *member
	router   *router
	flow     *flowControl
	delivery *deliverer
	lag      *lagMonitor

	ctx       context.Context // is cancelled when Close stops waiting for the brokers
	cancel    context.CancelFunc
	stopLoops context.CancelFunc
	loops     sync.WaitGroup // every goroutine except the sessions, which router waits for
}

func newFeed(cfg Config, client, stateClient *kgo.Client, throttling *throttleHook, sink source.Sink) *feed {
	ctx, cancel := context.WithCancel(context.Background())
	group := &groupClient{client: client, stateClient: stateClient, id: cfg.Group, topics: cfg.Topics, memberID: newMemberID()}
	coordinator := kafka.NewCoordinatorCache(cfg.Group, client.Request)
	config := newGroupConfig(cfg, client, sink.Logger())
	flow := &flowControl{maxRecords: cfg.MaxInFlight, maxBytes: cfg.MaxInFlightBytes, buffers: bufferBudget{maxBytes: int64(cfg.MaxInFlightBytes)}}
	delivery := &deliverer{group: cfg.Group, sink: sink, flow: flow}
	refresh := make(chan struct{}, 1)
	requestRefresh := func() { sendSignal(refresh) }
	member := &member{group: group, coordinator: coordinator, report: sink.Report, onAssignment: requestRefresh, onThrottle: flow.markRequestLimited}
	services := sessionServices{
		group: group, config: config, flow: flow, delivery: delivery, sink: sink, throttling: throttling, requestRefresh: requestRefresh,
	}
	return &feed{
		client: client, stateClient: stateClient, throttling: throttling,
		config: config, member: member, flow: flow, delivery: delivery, ctx: ctx, cancel: cancel,
		setup: &groupSetup{cfg: cfg, client: client, coordinator: coordinator},
		router: &router{
			group: group, flow: flow, delivery: delivery, sink: sink, refresh: refresh, loadAssignment: member.loadAssignment,
			newSession: func(broker int32) (*planner, func()) {
				s := newSession(services, broker)
				return s.planner, func() { s.runRequestLoop(ctx) }
			},
		},
		lag: &lagMonitor{
			group: group, config: config, flow: flow, sink: sink,
			retention: newRetentionMonitor(group, config, sink),
			aborts:    newAbortMonitor(group, config, member, flow, sink),
			coverage:  &coverageMonitor{group: group, report: sink.Report},
		},
	}
}

// joinGroup runs the steps of a start in order, and retries each after a
// retriable error. Throttle times do not count against startTimeout.
func (f *feed) joinGroup(ctx context.Context) error {
	ctx, cancel := f.throttling.deadline.WithTimeout(ctx, startTimeout)
	defer cancel()
	for _, client := range []*kgo.Client{f.client, f.stateClient} { // each learns which seed responds
		if err := kafka.CheckConnectivity(ctx, client); err != nil {
			return err
		}
	}
	policy := retry.Policy{IsPermanent: func(err error) bool { return !isRetriable(err) }}
	for _, step := range []func(context.Context) error{
		f.setup.checkVersion, f.setup.checkTopics, f.setup.prepareGroup, f.config.refreshLimits, f.member.sendHeartbeat, f.lag.retention.checkSubscribed,
	} {
		err := retry.Do(ctx, policy, func(ctx context.Context) error { return kafka.ClassifyError(step(ctx)) })
		if interrupted, ok := errors.AsType[*retry.InterruptedError](err); ok {
			return fmt.Errorf("%w: the cluster was not ready within %v: %w", listener.ErrUnreachable, startTimeout, interrupted.LastErr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isRetriable(err error) bool {
	return kerr.IsRetriable(err) || kafka.IsAny(err, errNotPropagated, listener.ErrUnreachable, context.DeadlineExceeded)
}

func (f *feed) startLoops() {
	var ctx context.Context
	ctx, f.stopLoops = context.WithCancel(f.ctx)
	for _, runLoop := range []func(context.Context){
		f.member.runHeartbeatLoop, f.router.runMetadataLoop, f.delivery.runLockExpiryLoop,
		f.lag.runLagLoop, f.lag.aborts.runInspectionLoop,
	} {
		f.loops.Go(func() { runLoop(ctx) })
	}
}

func (f *feed) Wake() {
	f.flow.mu.Lock()
	defer f.flow.mu.Unlock()
	f.flow.wakeSessionsLocked()
}

// Stop waits for fetches in flight instead of cancelling them: that would close
// the connection, and release every lock of its session.
func (f *feed) Stop(ctx context.Context) {
	f.flow.stopFetching()
	idle := make(chan struct{})
	f.loops.Go(func() {
		f.flow.fetches.Wait()
		close(idle)
	})
	select {
	case <-idle:
	case <-ctx.Done():
	}
}

func (f *feed) Close(ctx context.Context) error {
	defer context.AfterFunc(ctx, f.cancel)()
	f.flow.closeSessions()
	f.router.sessions.Wait()

	f.stopLoops()
	f.loops.Wait()
	err := f.member.leaveGroup(ctx)
	f.closeClient()
	return errors.Join(f.delivery.unstoredErr, err)
}

func (f *feed) closeClient() {
	f.cancel()
	f.client.Close()
	f.stateClient.Close()
	f.throttling.monitor.Load().Close()
}

// sendSignal does not block. c must have a buffer of one.
func sendSignal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
