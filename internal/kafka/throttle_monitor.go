package kafka

import (
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/monitor"
)

// throttleClearDelay is how long after the end of the last throttle time the
// problem is cleared. It spans the unthrottled part of a broker's quota window,
// 11 seconds by default, so that a steady quota is one problem.
const throttleClearDelay = 15 * time.Second

// ThrottleMonitor reports a [monitor.Throttled] problem while brokers throttle
// a client. Call Observe with each response's throttle time, or give the monitor
// to kgo.WithHooks. It is safe for concurrent use.
type ThrottleMonitor struct {
	clientID string
	report   func(monitor.Problem)

	mu       sync.Mutex // guards the fields below, and orders the calls of report
	deadline ThrottleDeadline
	timer    *time.Timer // nil while no problem is raised
	closed   bool
}

// NewThrottleMonitor returns a monitor that the caller must Close. clientID is
// named in the problem unless it is empty. report must not call the monitor.
func NewThrottleMonitor(clientID string, report func(monitor.Problem)) *ThrottleMonitor {
	return &ThrottleMonitor{clientID: clientID, report: report}
}

// OnBrokerThrottle implements kgo.HookBrokerThrottle.
func (m *ThrottleMonitor) OnBrokerThrottle(broker kgo.BrokerMetadata, throttleTime time.Duration, _ bool) {
	m.Observe(broker.NodeID, throttleTime)
}

// Observe raises the problem, or extends it, if throttleTime is positive.
func (m *ThrottleMonitor) Observe(brokerID int32, throttleTime time.Duration) {
	if throttleTime <= 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return
	}
	m.deadline.Extend(throttleTime)
	if m.timer == nil {
		m.timer = time.AfterFunc(throttleTime+throttleClearDelay, m.clearIfExpired)
	}
	entity := "this client ID"
	if m.clientID != "" {
		entity = fmt.Sprintf("client ID %q", m.clientID)
	}
	broker := "a broker"
	if brokerID >= 0 {
		broker = fmt.Sprint("broker ", brokerID)
	}
	m.report(monitor.Problem{Cause: monitor.Throttled, Err: fmt.Errorf(
		"%s delays requests by %v to enforce a quota: raise consumer_byte_rate or request_percentage for %s or its user",
		broker, throttleTime, entity)})
}

func (m *ThrottleMonitor) clearIfExpired() {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch remaining := time.Until(m.deadline.ThrottledUntil()) + throttleClearDelay; {
	case m.closed:
	case remaining > 0:
		m.timer.Reset(remaining)
	default:
		m.timer = nil
		m.report(monitor.Problem{Cause: monitor.Throttled})
	}
}

// Close stops the monitor. report is not called after Close has returned.
func (m *ThrottleMonitor) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	if m.timer != nil {
		m.timer.Stop()
	}
}
