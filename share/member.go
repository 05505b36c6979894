package share

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/listener"
)

const (
	heartbeatTimeout = 10 * time.Second
	leaveEpoch       = -1

	// joinGracePeriod is how long a joining heartbeat outlasts its context. If it
	// were cancelled, the coordinator could apply it after the leave.
	joinGracePeriod = 2 * time.Second

	// throttledHeartbeatInterval keeps frequent heartbeats from using up
	// request_percentage. Kafka's default interval is longer.
	throttledHeartbeatInterval = 3 * time.Second
)

// member is the heartbeat protocol with the group's coordinator. Record locks
// belong to share sessions, so they survive leaving and rejoining.
type member struct {
	group        *groupClient
	coordinator  *kafka.CoordinatorCache
	report       func(monitor.Problem)
	onAssignment func() // called under mu after the assignment has changed
	onThrottle   func() // called under mu after a throttled heartbeat

	assignment atomic.Pointer[map[partitionID]bool] // replaced under mu

	// mu guards the fields below, and is held during each heartbeat. It is taken
	// before flowControl.mu.
	mu          sync.Mutex
	epoch       int32 // 0 until the member has joined
	hasSentJoin bool
	interval    time.Duration
	throttledAt time.Time // when a heartbeat was last throttled
}

// newMemberID returns a UUID in the base64 form that brokers parse.
func newMemberID() string {
	id := uuid.New()
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// loadAssignment returns the assigned partitions, which the caller must not modify.
func (m *member) loadAssignment() map[partitionID]bool {
	if assigned := m.assignment.Load(); assigned != nil {
		return *assigned
	}
	return nil
}

func (m *member) newHeartbeatRequest(epoch int32) *kmsg.ShareGroupHeartbeatRequest {
	req := kmsg.NewPtrShareGroupHeartbeatRequest()
	req.GroupID, req.MemberID, req.MemberEpoch = m.group.id, m.group.memberID, epoch
	return req
}

// sendHeartbeat joins or stays in the group. Every heartbeat has the whole
// subscription, so a lost one needs no recovery.
func (m *member) sendHeartbeat(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sendHeartbeatLocked(ctx)
}

func (m *member) sendHeartbeatLocked(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	resp, err := m.requestHeartbeatLocked(ctx)
	if m.epoch != 0 && kafka.IsAny(err, kerr.FencedMemberEpoch, kerr.UnknownMemberID, kerr.GroupIDNotFound) {
		m.epoch = 0
		resp, err = m.requestHeartbeatLocked(ctx)
	}
	if err != nil {
		m.coordinator.Invalidate()
		return classifyGroupError(err)
	}

	if resp.ThrottleMillis > 0 {
		m.throttledAt = time.Now()
		m.onThrottle()
	}
	m.epoch = max(resp.MemberEpoch, 0)
	m.interval = min(max(time.Duration(resp.HeartbeatIntervalMillis)*time.Millisecond, 50*time.Millisecond), time.Minute)
	if resp.Assignment == nil {
		return nil
	}
	assigned := map[partitionID]bool{}
	for _, t := range resp.Assignment.TopicPartitions {
		for _, p := range t.Partitions {
			assigned[partitionID{t.TopicID, p}] = true
		}
	}
	if !maps.Equal(assigned, m.loadAssignment()) {
		m.assignment.Store(&assigned)
		m.onAssignment()
	}
	return nil
}

// requestHeartbeatLocked sends one request. The error includes the response's error code.
func (m *member) requestHeartbeatLocked(ctx context.Context) (*kmsg.ShareGroupHeartbeatResponse, error) {
	req := m.newHeartbeatRequest(m.epoch)
	req.SubscribedTopicNames = m.group.topics
	if rack, _ := m.group.client.OptValue(kgo.Rack).(string); rack != "" {
		req.RackID = &rack
	}
	broker, err := m.coordinator.Find(ctx)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	requestCtx := ctx
	if m.epoch == 0 {
		m.hasSentJoin = true
		var cancel context.CancelFunc
		requestCtx, cancel = withGracePeriod(ctx, joinGracePeriod)
		defer cancel()
	}
	resp, err := req.RequestWith(requestCtx, m.group.client.Broker(int(broker)))
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return resp, kafka.ResponseError(resp.ErrorCode, resp.ErrorMessage)
}

// withGracePeriod returns a context that is cancelled gracePeriod after parent
// is cancelled, or at parent's deadline.
func withGracePeriod(parent context.Context, gracePeriod time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		if errors.Is(parent.Err(), context.Canceled) {
			retry.Sleep(ctx, gracePeriod)
		}
		cancel()
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

// classifyGroupError adds a sentinel and a remedy to an error from the coordinator.
func classifyGroupError(err error) error {
	switch {
	case errors.Is(err, kerr.GroupIDNotFound):
		return fmt.Errorf("%w: choose another ID, or delete that group: %w", listener.ErrGroupKind, err)
	case errors.Is(err, kerr.UnsupportedVersion):
		return fmt.Errorf("%w: %w", errNoShareGroups, err)
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		return fmt.Errorf("%w: grant Read on the group: %w", listener.ErrAuthorization, err)
	case errors.Is(err, kerr.GroupMaxSizeReached):
		return fmt.Errorf("the group is full: run fewer members with more concurrency, or raise group.share.max.size: %w", err)
	}
	return kafka.ClassifyError(err)
}

// runHeartbeatLoop sends heartbeats until ctx is done. A new group's partitions are
// assigned shortly after the first one, so the interval starts short and grows.
func (m *member) runHeartbeatLoop(ctx context.Context) {
	var failures failureFilter
	for delay := 25 * time.Millisecond; retry.Sleep(ctx, shortenRandomly(delay)); {
		err := m.sendHeartbeat(ctx)
		if ctx.Err() != nil {
			return
		}
		m.report(monitor.Problem{Cause: monitor.NotJoined, Err: failures.filterError(err)})
		m.mu.Lock()
		delay = min(delay*3/2, m.interval)
		if time.Since(m.throttledAt) < time.Minute {
			delay = max(delay, throttledHeartbeatInterval)
		}
		m.mu.Unlock()
		if err != nil {
			delay = min(delay, time.Second)
		}
	}
}

// shortenRandomly takes up to a tenth off period. Listeners that start together would
// otherwise send their requests in bursts, each of which needs a socket.
func shortenRandomly(period time.Duration) time.Duration { return period - rand.N(period/10+1) }

// runOutsideGroup leaves the group, calls action and joins again.
func (m *member) runOutsideGroup(ctx context.Context, action func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.leaveGroup(ctx)
	if err == nil {
		err = action()
	}
	m.epoch = 0
	_ = m.sendHeartbeatLocked(ctx) // runHeartbeatLoop repeats it and reports a failure
	return err
}

// abortJoin leaves the group after a failed or cancelled start, if the member may have joined.
func (m *member) abortJoin(ctx context.Context) {
	if m.hasSentJoin {
		timeout := joinGracePeriod
		if ctx.Err() == nil {
			timeout = 500 * time.Millisecond // a failed start takes under 15 s
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		_ = m.leaveGroup(ctx) // the session timeout removes the member otherwise
	}
}

// leaveGroup must not run concurrently with a heartbeat. kgo retries its request.
func (m *member) leaveGroup(ctx context.Context) error {
	resp, err := m.newHeartbeatRequest(leaveEpoch).RequestWith(ctx, m.group.client)
	if err == nil {
		err = kafka.ResponseError(resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil && !kafka.IsAny(err, kerr.UnknownMemberID, kerr.GroupIDNotFound) {
		return fmt.Errorf("leaving share group %q: %w", m.group.id, err)
	}
	return nil
}

// failureFilter suppresses a single failure, which is routine: a connection
// closes, or a coordinator moves.
type failureFilter struct{ hasFailed bool }

// filterError returns err if the previous attempt failed too, and otherwise nil.
func (f *failureFilter) filterError(err error) error {
	isRepeated := f.hasFailed
	f.hasFailed = err != nil
	if !isRepeated {
		return nil
	}
	return err
}
