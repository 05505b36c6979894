package kafkago

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	kafkaclient "github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/engine"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/listener"
)

const (
	heartbeatTimeout = 10 * time.Second

	// failureReportThreshold is how many consecutive retriable join failures go
	// unreported, as when the coordinator has just moved or started.
	failureReportThreshold = 3
)

// member is an engine.Conn that uses the classic group protocol with eager
// rebalancing: every rebalance revokes all its partitions. mu guards the fields
// below it.
type member struct {
	*connectionPool
	group          engine.Group
	balancers      []kafka.GroupBalancer
	owner          engine.RebalanceListener
	coordinator    groupCoordinator
	verifier       *engine.AssignmentVerifier
	rejoinRequests chan struct{} // the member must join again
	cancelLoops    context.CancelFunc
	goroutines     sync.WaitGroup

	markerProtocol atomic.Pointer[string]          // see ForceRebalance
	assignedCounts atomic.Pointer[partitionCounts] // nil unless it leads this generation

	mu         sync.Mutex
	topics     map[string]engine.Topic
	id         string
	generation int32
}

func newMember(ctx context.Context, pool *connectionPool, group engine.Group, balancers []kafka.GroupBalancer, owner engine.RebalanceListener) *member {
	m := &member{
		connectionPool: pool, group: group, balancers: balancers, owner: owner,
		coordinator: groupCoordinator{pool, group.ID}, rejoinRequests: make(chan struct{}, 1), generation: -1,
	}
	m.verifier = engine.NewAssignmentVerifier(group, m, m.coordinator)
	ctx, m.cancelLoops = context.WithCancel(ctx)
	if owner != nil {
		m.goroutines.Go(func() { m.runJoinLoop(ctx) })
		m.goroutines.Go(func() { m.verifier.Run(ctx) })
		m.goroutines.Go(func() { m.runMetadataLoop(ctx) })
	}
	return m
}

// groupCoordinator is a kmsg.Requestor that looks up a group's coordinator for each request.
type groupCoordinator struct {
	pool  *connectionPool
	group string
}

func (c groupCoordinator) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	broker, err := kafkaclient.NewCoordinatorCache(c.group, c.pool.router.Request).Find(ctx)
	if err != nil {
		return nil, err
	}
	return c.pool.Request(ctx, broker, req)
}

func (m *member) instanceID() *string {
	if m.group.InstanceID == "" {
		return nil
	}
	return &m.group.InstanceID
}

// Subscribe joins again if the names or IDs of the topics have changed. A follower
// leaves new partitions to the verifier: its unchanged join would start no rebalance.
func (m *member) Subscribe(topics map[string]engine.Topic) {
	defer m.verifier.Subscribe(topics)
	m.mu.Lock()
	defer m.mu.Unlock()
	mustRejoin := !maps.EqualFunc(m.topics, topics, func(a, b engine.Topic) bool { return !a.IsRecreatedAs(b) })
	if assigned := m.assignedCounts.Load(); assigned != nil {
		for name, topic := range topics {
			mustRejoin = mustRejoin || topic.PartitionCount > (*assigned)[name]
		}
	}
	if mustRejoin {
		m.requestRejoin()
	}
	m.topics = maps.Clone(topics)
}

// ForceRebalance implements engine.ClassicMember. The user data belongs to the
// balancers, so the member instead lists one more protocol, under a name that no
// other member has and that the group therefore never chooses.
func (m *member) ForceRebalance() {
	m.markerProtocol.Store(new("rebalance-" + uuid.NewString()))
	m.requestRejoin()
}

func (m *member) requestRejoin() {
	select {
	case m.rejoinRequests <- struct{}{}:
	default:
	}
}

// takeSubscription returns the topics to join with, and clears a pending rejoin
// request.
func (m *member) takeSubscription() map[string]engine.Topic {
	m.mu.Lock()
	defer m.mu.Unlock()
	select {
	case <-m.rejoinRequests:
	default:
	}
	return m.topics
}

func (m *member) Member() (string, int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.id, m.generation
}

func (m *member) setIdentity(id string, generation int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.id, m.generation = id, generation
}

func (m *member) Close(ctx context.Context) error {
	defer m.close()
	ctx, cancel := engine.WithLeaveGracePeriod(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, m.cancel)()
	m.cancelLoops()
	m.goroutines.Wait()
	id, _ := m.Member()
	if id == "" || m.group.InstanceID != "" {
		return nil
	}
	if err := engine.SendLeaveGroup(ctx, m.coordinator, m.group.ID, id); !errors.Is(err, kerr.UnknownMemberID) {
		return err
	}
	return nil
}

func (m *member) runJoinLoop(ctx context.Context) {
	select {
	case <-m.rejoinRequests:
	case <-ctx.Done():
	}
	for failureCount := 0; ctx.Err() == nil; {
		partitions, err := m.joinGroup(ctx, m.takeSubscription())
		if err == nil {
			failureCount = 0
			err = m.runGeneration(ctx, partitions)
		}
		if errors.Is(err, kerr.UnknownMemberID) {
			m.setIdentity("", -1)
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, kerr.MemberIDRequired) || errors.Is(err, kerr.RebalanceInProgress) {
			continue
		}
		failureCount++
		if failureCount > failureReportThreshold || !kerr.IsRetriable(err) {
			m.owner.Failed(err)
		}
		retry.Sleep(ctx, retryInterval*time.Duration(min(failureCount, 10)))
	}
}

// runGeneration owns partitions for one generation. It returns why they were lost,
// or nil if they were revoked.
func (m *member) runGeneration(ctx context.Context, partitions []listener.TopicPartition) error {
	heartbeatCtx, stop := context.WithCancel(ctx)
	defer stop()
	generationEnded := make(chan struct{})
	endGeneration := sync.OnceFunc(func() { close(generationEnded) })
	assigned := make(chan struct{})
	var lostErr error
	var heartbeatLoop sync.WaitGroup
	heartbeatLoop.Go(func() {
		defer endGeneration()
		if lostErr = m.runHeartbeatLoop(heartbeatCtx, endGeneration); lostErr != nil {
			<-assigned
			m.owner.Lost()
			stop()
		}
	})

	m.owner.Assigned(partitions)
	close(assigned)
	select {
	case <-generationEnded:
	case <-m.rejoinRequests:
	}
	if heartbeatCtx.Err() == nil {
		m.owner.Revoked(partitions)
	}
	stop()
	heartbeatLoop.Wait()
	return lostErr
}

// runHeartbeatLoop sends heartbeats until ctx is done, or returns why the member is
// no longer in the group. It continues after calling onRebalance, so a drain may
// outlast the session timeout.
func (m *member) runHeartbeatLoop(ctx context.Context, onRebalance func()) error {
	id, generation := m.Member()
	coordinator := kafkaclient.NewCoordinatorCache(m.group.ID, m.router.Request)
	for acknowledgedAt, interval := time.Now(), m.group.HeartbeatInterval; retry.Sleep(ctx, interval); {
		req := kmsg.NewPtrHeartbeatRequest()
		req.Group, req.MemberID, req.Generation, req.InstanceID = m.group.ID, id, generation, m.instanceID()
		sent := time.Now()
		attempt, cancel := context.WithTimeout(ctx, min(m.group.SessionTimeout*2/3, heartbeatTimeout))
		var resp kmsg.Response
		broker, err := coordinator.Find(attempt)
		if err == nil {
			resp, err = m.sendRequest(attempt, broker, req)
		}
		cancel()
		isPermanent := false
		if err == nil {
			heartbeat := resp.(*kmsg.HeartbeatResponse)
			// A throttle time delays the next heartbeat, but never so that the session expires.
			throttleTime := time.Duration(heartbeat.ThrottleMillis) * time.Millisecond
			interval = max(m.group.HeartbeatInterval, min(throttleTime, m.group.SessionTimeout/3))
			err = kerr.ErrorForCode(heartbeat.ErrorCode)
			isPermanent = !kerr.IsRetriable(err)
		}
		switch {
		case ctx.Err() != nil:
		case err == nil:
			acknowledgedAt = sent
		case errors.Is(err, kerr.RebalanceInProgress):
			acknowledgedAt = sent
			onRebalance()
		case isPermanent, time.Since(acknowledgedAt) >= m.group.SessionTimeout:
			return err
		default:
			coordinator.Invalidate()
		}
	}
	return nil
}
