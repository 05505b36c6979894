package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
)

// firstJoinTimeout is how long Open waits for the group. A permanent error
// arrives at once, while a join may wait for other members' handlers.
const firstJoinTimeout = 2 * time.Second

var errEvicted = errors.New("the member was evicted from the group")

// firstJoin passes the result of the first join to Open. mu guards its flags.
type firstJoin struct {
	result    chan error
	isAwaited bool // Open will still receive from result
	hasJoined bool
}

func newFirstJoin() firstJoin { return firstJoin{result: make(chan error, 1), isAwaited: true} }

// sendResult passes err to Open, and reports whether Open was waiting for it.
func (j *firstJoin) sendResult(err error) bool {
	if !j.isAwaited {
		return false
	}
	j.isAwaited = false
	j.result <- err
	return true
}

// rebalanceListener implements [engine.Owner]: it applies changes of the
// assignment, and runs the user's callbacks.
type rebalanceListener struct {
	*environment
	assignment *assignment
	lifecycle  *partitionLifecycle
	resolver   *offsetResolver
	startPlan  *startPlan
	committer  *committer

	rebalanceMu sync.Mutex // held during an assignment or a revocation, but not a loss
	firstJoin   firstJoin
}

// waitForFirstJoin returns the permanent error of the first join, if one arrives
// within firstJoinTimeout. Unless isJoining, it does not wait.
func (r *rebalanceListener) waitForFirstJoin(ctx context.Context, isJoining bool) error {
	if isJoining {
		select {
		case err := <-r.firstJoin.result:
			return err
		case <-time.After(firstJoinTimeout):
		case <-ctx.Done():
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.firstJoin.isAwaited = false
	select {
	case err := <-r.firstJoin.result:
		return err
	default:
		return nil
	}
}

// Assigned implements [engine.Owner].
func (r *rebalanceListener) Assigned(tps []topicPartition) {
	r.rebalanceMu.Lock()
	defer r.rebalanceMu.Unlock()
	r.mu.Lock()
	r.firstJoin.hasJoined = true
	r.firstJoin.sendResult(nil)
	added := r.assignment.addPartitions(tps)
	r.mu.Unlock()

	r.reportProblem(monitor.NotJoined, "", nil)
	if r.config.joinsGroup() {
		r.sink.Count(monitor.Totals{Rebalances: 1})
	}
	if len(added) == 0 {
		return
	}
	r.startPlan.prepareAssignment()
	r.resolveEndsAtAssignment(added)
	tps = collectNames(added)
	r.sink.Emit(monitor.Event{Kind: monitor.Assigned, Partitions: tps})
	r.invokeCallback(r.config.OnAssigned, tps)
	r.lifecycle.activatePartitions(tps)
}

// resolveEndsAtAssignment fixes what Latest means in a result of StartAt, before
// the assignment of added is announced.
func (r *rebalanceListener) resolveEndsAtAssignment(added []*partition) {
	if r.config.StartAt == nil || r.config.bounds != nil {
		return
	}
	ctx, cancel := context.WithTimeout(r.fetchCtx, startLookupTimeout)
	defer cancel()
	assignedAt := time.Now()
	ends := r.resolver.resolveForAll(ctx, Latest(), collectNames(added), partitionErrors{})
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range added {
		p.endAtAssignment = AtTime(assignedAt)
		if end, ok := ends[p.TopicPartition]; ok {
			p.endAtAssignment = AtOffset(end)
		}
	}
}

// Revoked implements [engine.Owner].
func (r *rebalanceListener) Revoked(tps []topicPartition) {
	_ = r.revokePartitions(tps) // the error has been emitted as an event
}

// revokePartitions drains the handlers of tps, commits and releases them. It
// returns the error of that commit.
func (r *rebalanceListener) revokePartitions(tps []topicPartition) error {
	r.rebalanceMu.Lock()
	defer r.rebalanceMu.Unlock()
	revoked := r.lifecycle.haltPartitions(tps)
	if len(revoked) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.openCtx, r.config.RebalanceTimeout)
	defer cancel()
	drainCtx, cancel := context.WithTimeout(ctx, r.config.RebalanceTimeout*3/4)
	defer cancel()
	r.sink.Revoke(drainCtx, collectNames(revoked)...)

	r.mu.Lock()
	revoked = slices.DeleteFunc(revoked, func(p *partition) bool { return p.isRemoved })
	r.mu.Unlock()
	if len(revoked) == 0 { // lost during the drain
		return nil
	}
	tps = collectNames(revoked)
	r.invokeCallback(r.config.OnRevoked, tps)
	err := r.committer.commitRevoked(ctx, revoked)
	if err != nil {
		err = fmt.Errorf("the last commit of %v failed, so finished records may be delivered again: %w", tps, err)
		r.sink.Emit(monitor.Event{Kind: monitor.AckFailed, Partitions: tps, Outcome: ack.Accept, Err: r.config.wrapError(err)})
	}
	r.lifecycle.releasePartitions(revoked)
	r.sink.Emit(monitor.Event{Kind: monitor.Revoked, Partitions: tps})
	return err
}

// Lost implements [engine.Owner].
func (r *rebalanceListener) Lost() {
	lost := r.lifecycle.haltPartitions(r.assignment.listPartitions())
	if len(lost) == 0 {
		return
	}
	tps := collectNames(lost)
	r.lifecycle.releasePartitions(lost)
	r.sink.Abandon(errEvicted, tps...)
	r.sink.Emit(monitor.Event{Kind: monitor.Lost, Partitions: tps, Err: errEvicted})
	r.invokeCallback(r.config.OnLost, tps)
}

// Failed implements [engine.Owner]. A permanent error stops a listener that has
// never joined. So does a duplicate InstanceID, or the two members would fence
// each other indefinitely.
func (r *rebalanceListener) Failed(err error) {
	permanentErr := toPermanentError(err)
	r.mu.Lock()
	isFatal := permanentErr != nil && (!r.firstJoin.hasJoined || errors.Is(err, kerr.FencedInstanceID))
	failsOpen := isFatal && r.firstJoin.sendResult(permanentErr)
	isClosing := r.assignment.isClosing
	r.mu.Unlock()
	switch {
	case failsOpen, isClosing:
	case isFatal:
		r.sink.Fail(r.config.wrapError(permanentErr))
	case permanentErr != nil:
		r.reportProblem(monitor.NotJoined, "", permanentErr)
	default:
		r.reportProblem(monitor.NotJoined, "", kafka.ClassifyError(err))
	}
}

// invokeCallback calls callback, which may be nil, with a copy of tps.
func (r *rebalanceListener) invokeCallback(callback func(context.Context, []topicPartition), tps []topicPartition) {
	if callback != nil {
		runCallback(r.openCtx, func() { callback(r.openCtx, slices.Clone(tps)) })
	}
}
