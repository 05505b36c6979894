package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/listener"
)

const (
	refreshInterval    = 10 * time.Second // of leaders, lag and the delivery limit
	minRefreshInterval = 100 * time.Millisecond

	// unroutedTimeout covers a leader election, and the heartbeat that revokes a deleted topic.
	unroutedTimeout = 10 * time.Second
)

var errLeaderMoved = errors.New("the partition's leader moved")

// route is the name and the leader of an assigned partition.
type route struct {
	name   listener.TopicPartition
	leader int32 // -1 if it has none
	epoch  int32
}

// router gives each assigned partition to the session with its leader, which it
// starts on demand. runMetadataLoop owns the routes.
type router struct {
	group          *groupClient
	flow           *flowControl
	delivery       *deliverer
	sink           source.Sink
	refresh        <-chan struct{}
	loadAssignment func() map[partitionID]bool
	newSession     func(broker int32) (p *planner, run func())

	sessions sync.WaitGroup // incremented under flow.mu, and not after flow.isStopping
}

func (r *router) runMetadataLoop(ctx context.Context) {
	var routes map[partitionID]route
	var failures failureFilter
	routedAt := time.Now() // when every assigned partition last had a leader
	for incompleteCount := 0; ; {
		next, isComplete, err := r.fetchRoutes(ctx, routes)
		if ctx.Err() != nil {
			return
		}
		r.sink.Report(monitor.Problem{Cause: monitor.BrokerUnreachable, Err: failures.filterError(kafka.ClassifyError(err))})
		r.delivery.applyUpdate(func() { r.applyRoutesLocked(next) })
		r.emitRebalance(routes, next)
		routes = next

		unroutedErr := checkRoutes(r.loadAssignment(), routes)
		if unroutedErr == nil || err != nil || incompleteCount == 0 {
			routedAt = time.Now()
		}
		if time.Since(routedAt) < unroutedTimeout {
			unroutedErr = nil
		}
		r.sink.Report(monitor.Problem{Cause: monitor.PartitionStalled, Subject: "routing", Err: unroutedErr})

		delay := refreshInterval
		if isComplete {
			incompleteCount = 0
		} else {
			incompleteCount++
			delay = retry.Backoff(incompleteCount)
		}
		if incompleteCount > 0 || len(routes) > 0 {
			retry.Sleep(ctx, minRefreshInterval)
		}
		select {
		case <-ctx.Done():
		case <-r.refresh:
		case <-time.After(delay):
		}
	}
}

// fetchRoutes returns the routes of the assigned partitions. It keeps a known route
// unless the metadata has a leader of at least its epoch. isComplete is false if
// the metadata is to be requested again soon.
func (r *router) fetchRoutes(ctx context.Context, known map[partitionID]route) (routes map[partitionID]route, isComplete bool, err error) {
	topics, err := r.group.fetchTopics(ctx, r.sink)
	assigned := r.loadAssignment()
	routes = map[partitionID]route{}
	for id, current := range known {
		if assigned[id] {
			routes[id] = current
		}
	}
	if err != nil {
		return routes, false, err
	}
	isComplete = true
	for _, t := range topics {
		err := kafka.ClassifyError(kerr.ErrorForCode(t.ErrorCode))
		r.sink.Report(monitor.Problem{Cause: monitor.TopicMissing, Subject: *t.Topic, Err: err})
		isComplete = isComplete && err == nil
		for _, p := range t.Partitions {
			id := partitionID{t.TopicID, p.Partition}
			if !assigned[id] || id.topic == [16]byte{} {
				continue
			}
			current, ok := routes[id]
			if !ok {
				current = route{name: listener.TopicPartition{Topic: *t.Topic, Partition: p.Partition}, leader: -1, epoch: -1}
			}
			if p.Leader >= 0 && p.LeaderEpoch >= current.epoch {
				current.leader, current.epoch = p.Leader, p.LeaderEpoch
			}
			routes[id] = current
			isComplete = isComplete && p.Leader >= 0
		}
	}
	return routes, isComplete && len(routes) == len(assigned), nil
}

// applyRoutesLocked requires flow.mu.
func (r *router) applyRoutesLocked(routes map[partitionID]route) {
	for _, p := range r.flow.planners {
		p.revokeMoved(routes)
	}
	for id, current := range routes {
		if current.leader >= 0 && !r.flow.isStopping {
			r.ensureSessionLocked(current.leader).assignPartition(id, current.name)
		}
	}
	r.flow.wakeSessionsLocked()
}

// ensureSessionLocked returns the planner of the session with broker, and starts
// that session if there is none. It requires flow.mu.
func (r *router) ensureSessionLocked(broker int32) *planner {
	for _, p := range r.flow.planners {
		if p.broker == broker {
			return p
		}
	}
	p, run := r.newSession(broker)
	r.flow.planners = append(r.flow.planners, p)
	r.sessions.Go(run)
	return p
}

// emitRebalance emits the difference between two assignments.
func (r *router) emitRebalance(previous, current map[partitionID]route) {
	revoked, assigned := subtractRoutes(previous, current), subtractRoutes(current, previous)
	if len(revoked) > 0 {
		r.sink.Emit(monitor.Event{Kind: monitor.Revoked, Partitions: revoked})
	}
	if len(assigned) > 0 {
		r.sink.Emit(monitor.Event{Kind: monitor.Assigned, Partitions: assigned})
	}
	if len(revoked)+len(assigned) > 0 {
		r.sink.Count(monitor.Totals{Rebalances: 1})
	}
}

// subtractRoutes returns the sorted names of the partitions in a that are not in b.
func subtractRoutes(a, b map[partitionID]route) (names []listener.TopicPartition) {
	for id, r := range a {
		if _, ok := b[id]; !ok {
			names = append(names, r.name)
		}
	}
	slices.SortFunc(names, comparePartitions)
	return names
}

func comparePartitions(a, b listener.TopicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// checkRoutes returns why some assigned partition cannot be fetched, or nil.
func checkRoutes(assigned map[partitionID]bool, routes map[partitionID]route) error {
	for id := range assigned {
		r, ok := routes[id]
		switch {
		case !ok:
			return fmt.Errorf("partition %d of topic ID %x is assigned, but the metadata of the subscribed topics lacks it: "+
				"share groups need topic IDs, so the cluster and any proxy must report them", id.index, id.topic)
		case r.leader < 0:
			return fmt.Errorf("partition %s has no leader", r.name)
		}
	}
	return nil
}
