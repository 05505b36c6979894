package batch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/hark-go/hark/consumer"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/kafka/inspector"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

const (
	pollInterval   = 500 * time.Millisecond
	verifyInterval = 5 * time.Second // between checks that no topic was recreated
	storeTimeout   = 15 * time.Second

	claimTimeoutPerPartition = 100 * time.Millisecond // added to storeTimeout
)

var (
	errReset = fmt.Errorf("%w: it was reset while this worker ran", ErrState)
	errDone  = errors.New("the job is done")
)

// worker is one run of a job in one process: a container, and a goroutine that
// polls the job's state. Its fields do not change once the container runs.
type worker struct {
	job     *Job
	session *session
	log     *zap.Logger

	plan         Plan
	jobRange     jobRange
	leases       *leaseTable
	checkpointer *checkpointer
	progress     *progressReporter // used by startWorker, then by the poll loop

	cancel        context.CancelCauseFunc
	pollRequested chan struct{}
}

// startWorker connects, and stores the job's range unless it has one. Unless it
// fails, the caller must close the worker's session.
func startWorker(ctx context.Context, job *Job) (_ *worker, err error) {
	defer func() {
		if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %w", cause, err)
		}
	}()
	s, err := openSession(ctx, job.config, job.cluster)
	if err != nil {
		return nil, err
	}
	w := &worker{job: job, session: s, log: job.cluster.Logger.With(zap.String("job", job.config.Name)), pollRequested: make(chan struct{}, 1)}
	if err := w.loadState(ctx); err != nil {
		s.releaseResources()
		return nil, err
	}
	return w, nil
}

func (w *worker) loadState(ctx context.Context) error {
	config := &w.job.config
	stored, isNew, err := w.loadOrCreatePlan(ctx)
	if err != nil {
		return err
	}
	w.jobRange, err = parseJobRange(w.plan.Range)
	if err != nil {
		return err
	}
	if err := w.validateRange(ctx); err != nil {
		return err
	}
	w.leases = newLeaseTable(w.jobRange, config.SkipLimit)
	w.leases.updateStoredSkips(stored)
	w.checkpointer = &checkpointer{
		store: w.session.store, plan: w.plan, leases: w.leases,
		hasStaticAssignment: config.Assign != nil, sessionTimeout: config.SessionTimeout, stopWorker: w.stopContainer,
	}
	w.progress = &progressReporter{jobRange: w.jobRange, assign: config.Assign, onProgress: config.OnProgress}
	if isDone := w.progress.reportProgress(stored); isDone && !isNew {
		return ErrFinished
	}
	return nil
}

// loadOrCreatePlan sets w.plan. isNew reports whether the job had none at the call.
func (w *worker) loadOrCreatePlan(ctx context.Context) (stored Checkpoints, isNew bool, err error) {
	config, store := w.job.config, w.session.store
	err = w.session.retryWithin(ctx, startTimeout, func(ctx context.Context) (err error) {
		for {
			w.plan, stored, err = store.Load(ctx, config.Name)
			if err != nil || w.plan.ID != "" {
				return err
			}
			resolved, err := resolveJobRange(ctx, w.session.client, config, w.log)
			if err != nil {
				return kafka.ClassifyError(err)
			}
			isNew = true
			if err := store.Create(ctx, Plan{config.Name, uuid.NewString(), resolved.String()}); err != nil {
				return err
			}
		}
	})
	return stored, isNew, err
}

// validateRange checks the stored range against the Config and the cluster.
func (w *worker) validateRange(ctx context.Context) error {
	config := w.job.config
	if topics := slices.Sorted(maps.Keys(w.jobRange.Topics)); !slices.Equal(topics, config.Topics) {
		return fmt.Errorf("%w: it is for the topics %q, not %q: choose another name, or reset the job", ErrState, topics, config.Topics)
	}
	if requested := config.describeRange(); requested != w.jobRange.Requested {
		w.log.Warn("the job keeps the range of its first start: reset it to change that",
			zap.String("stored", w.jobRange.Requested), zap.String("ignored", requested))
	}
	if config.Assign != nil && len(w.jobRange.selectPartitions(config.Assign)) == 0 {
		return fmt.Errorf("%w: Assign selects none of the job's partitions", listener.ErrConfig)
	}
	return w.session.retryWithin(ctx, startTimeout, func(ctx context.Context) error { return w.jobRange.verifyTopics(ctx, w.session.client) })
}

// buildContainer returns a container that runs each attempt of h in a transaction of policy.
func (w *worker) buildContainer(policy checkpointPolicy, h listener.Handler, opts ...listener.Option) (*listener.Container, error) {
	config, cluster := w.job.config, w.job.cluster
	group := config.buildGroupConfig(w.plan.ID)
	if config.Assign != nil {
		group.Group, group.Topics, group.Partitions = "", nil, w.jobRange.selectPartitions(config.Assign)
	}
	revokePartitions := func(isLost bool) func(context.Context, []listener.TopicPartition) {
		return func(ctx context.Context, partitions []listener.TopicPartition) {
			leases := w.leases.unassignPartitions(partitions)
			policy.onRevoke(ctx, leases, isLost)
			w.leases.removeLeases(leases)
		}
	}
	group.OnAssigned = func(_ context.Context, partitions []listener.TopicPartition) { w.leases.assignPartitions(partitions) }
	group.StartAt, group.OnRevoked, group.OnLost = w.claimPartitions, revokePartitions(false), revokePartitions(true)

	tracker := &settlementTracker{leases: w.leases, stopWorker: w.stopContainer, requestPoll: w.requestPoll}
	src, err := consumer.NewSource(group, cluster, &engine.Bounds{
		End:      func(tp listener.TopicPartition) int64 { return w.jobRange.findOffsets(tp).End },
		Finished: tracker.finishPartition, NoCommits: true,
	})
	if err != nil {
		return nil, err
	}
	defaults := []listener.Option{listener.Name(config.Name)}
	if config.SkipLimit == 0 {
		defaults = append(defaults, listener.OnFailure(listener.StopContainer), listener.DeadLetterTopic(nameUnusedDeadLetterTopic))
	}
	return listener.New(source.Wiring{
		Source:           trackedSource{src, tracker},
		Publisher:        skipLimitPublisher{src.Publisher(), w.checkpointer, w.leases, w.stopContainer},
		Transactor:       transactor{policy, w.leases, w.stopContainer},
		Logger:           cluster.Logger,
		ConnectInspector: inspector.NewConnector(group.Engine, cluster),
		RetrySource: func(string, []string) (source.Source, error) {
			return nil, errors.New("a batch job retries in place: remove RetryTopics")
		},
	}, h, append(defaults, opts...)...)
}

// nameUnusedDeadLetterTopic is for a job that writes no dead letters, which must not
// fail validation because a topic's name is too long for the suffix.
func nameUnusedDeadLetterTopic(topic string) string {
	const suffix, maxNameBytes = "-dlt", 249
	return topic[:min(len(topic), maxNameBytes-len(suffix))] + suffix
}

// claimPartitions claims partitions in the store, and returns the position of each one's checkpoint.
func (w *worker) claimPartitions(ctx context.Context, partitions []listener.TopicPartition) (map[listener.TopicPartition]consumer.Position, error) {
	ctx, cancel := w.session.throttle.WithTimeout(ctx, storeTimeout+time.Duration(len(partitions))*claimTimeoutPerPartition)
	defer cancel()
	var claimed Checkpoints
	err := w.jobRange.verifyTopics(ctx, w.session.client)
	if err == nil {
		isEmpty := func(tp listener.TopicPartition) bool { return w.jobRange.findOffsets(tp).countOffsets() == 0 }
		claimed, err = w.session.store.Claim(ctx, w.plan, slices.DeleteFunc(slices.Clone(partitions), isEmpty))
	}
	if err != nil {
		if isFatal(err) {
			w.stopContainer(err)
		}
		return nil, err
	}
	positions := map[listener.TopicPartition]consumer.Position{}
	for _, tp := range partitions {
		positions[tp] = consumer.AtOffset(w.jobRange.findOffsets(tp).resumeOffset(claimed[tp]))
		w.leases.addLease(tp, claimed[tp])
	}
	return positions, nil
}

// runContainer runs container until the job is done, fails or ctx ends.
func (w *worker) runContainer(ctx context.Context, policy checkpointPolicy, container *listener.Container) error {
	ctx, w.cancel = context.WithCancelCause(ctx)
	defer w.stopContainer(nil)
	var pollLoop sync.WaitGroup
	w.requestPoll()
	pollLoop.Go(func() { w.runPollLoop(ctx, policy) })
	err := container.Run(ctx)
	w.stopContainer(fmt.Errorf("its container was stopped: %w", context.Canceled))
	pollLoop.Wait()
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errDone):
		return nil
	case err != nil:
		return err
	default:
		return cause
	}
}

// stopContainer makes runContainer drain and return. cause is errDone or a failure; the first one counts.
func (w *worker) stopContainer(cause error) { w.cancel(cause) }

// requestPoll makes the poll loop run before its next tick. It does not block.
func (w *worker) requestPoll() { trySignal(w.pollRequested) }

// trySignal sends on signal unless that would block.
func trySignal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// runPollLoop stops the worker once the store shows its partitions done, by any worker.
func (w *worker) runPollLoop(ctx context.Context, policy checkpointPolicy) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	verifiedAt, failureCount := time.Now(), 0
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-w.pollRequested:
		}
		verifyTopics := time.Since(verifiedAt) >= verifyInterval
		if verifyTopics {
			verifiedAt = time.Now()
		}
		switch err := w.pollJobState(ctx, policy, verifyTopics); {
		case err == nil:
			failureCount = 0
		case errors.Is(err, errDone), isFatal(err):
			w.stopContainer(err)
		case ctx.Err() == nil:
			failureCount++
			if failureCount%20 == 3 {
				w.log.Warn("cannot reach the job's state; retrying", zap.Error(err))
			}
		}
	}
}

// pollJobState reports progress, and returns errDone if the worker may stop.
func (w *worker) pollJobState(ctx context.Context, policy checkpointPolicy, verifyTopics bool) error {
	ctx, cancel := w.session.throttle.WithTimeout(ctx, storeTimeout)
	defer cancel()
	saveErr := policy.onPoll(ctx)
	stored, err := w.checkpointer.loadCheckpoints(ctx)
	if err == nil && w.progress.reportProgress(stored) {
		return errDone
	}
	if err == nil && verifyTopics {
		err = w.jobRange.verifyTopics(ctx, w.session.client)
	}
	return errors.Join(saveErr, err)
}
