package deadletter

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/retry"
	"github.com/hark-go/hark/internal/source"
)

// minWriteCheckInterval limits the checks that writes to one topic request.
const minWriteCheckInterval = time.Minute

var monitorBackoff = retry.ExponentialBackoff{Initial: time.Second, Max: 20 * time.Second}

// TopicMonitorConfig has the collaborators of a [TopicMonitor], which calls the
// functions on its own goroutine, with no lock held.
type TopicMonitorConfig struct {
	Topics *Topics
	Log    *zap.Logger

	// ConnectInspector opens the connection of one round. Nil disables the monitor.
	ConnectInspector func(context.Context) (source.TopicInspector, error)

	// ConsumeRetryTopics adds a member for topics to the retry group, which has their
	// commits. Nil disables the search for earlier retry topics.
	ConsumeRetryTopics func(topics map[string]RetryTopic) error

	// ReportRetention and ReportRetryGroup raise a problem, or clear it if err is nil.
	ReportRetention  func(topic string, err error)
	ReportRetryGroup func(err error)
}

// topicCheck is one job of a TopicMonitor. It returns whether to repeat it.
type topicCheck func(ctx context.Context, inspector source.TopicInspector, sourceTopics []string) (repeat bool, err error)

// TopicMonitor runs the retention check and the search for earlier retry topics
// of one run. It has a goroutine only while one of them is due, and a connection
// only during a round. It is safe for concurrent use.
type TopicMonitor struct {
	config    *TopicMonitorConfig
	retention retentionCheck
	retries   earlierRetrySearch
	wake      chan struct{}
	loop      sync.WaitGroup

	mu             sync.Mutex      // guards the fields below; no other lock is taken under it
	ctx            context.Context // nil before Start
	selectedTopics []string
	isRunning      bool
	isRetentionDue bool
	isSearchDue    bool
	checkedAt      map[string]time.Time // when a write to each topic last requested a check
}

// NewTopicMonitor returns a monitor that runs no check before Start.
func NewTopicMonitor(config *TopicMonitorConfig) *TopicMonitor {
	return &TopicMonitor{
		config: config, retention: retentionCheck{topics: config.Topics, report: config.ReportRetention},
		retries: earlierRetrySearch{config: config, scanOffsets: map[string]map[int32]int64{}, isConsumed: map[string]bool{}},
		wake:    make(chan struct{}, 1), checkedAt: map[string]time.Time{},
	}
}

// Start requests the first checks. Checks run until ctx ends.
func (m *TopicMonitor) Start(ctx context.Context) {
	m.mu.Lock()
	m.ctx = ctx
	m.mu.Unlock()
	m.RequestChecks()
}

// Wait waits for the monitor's goroutine. The context of Start must have ended.
func (m *TopicMonitor) Wait() {
	m.mu.Lock()
	m.ctx = nil // so that no goroutine starts during the wait
	m.mu.Unlock()
	m.loop.Wait()
}

// SetSelectedTopics sets the topics that a subscription pattern selects.
func (m *TopicMonitor) SetSelectedTopics(topics []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.selectedTopics = slices.Clone(topics)
}

// RequestChecks is for each assignment, since a member that has left may have
// had other retry topics.
func (m *TopicMonitor) RequestChecks() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isRetentionDue = true
	m.isSearchDue = m.config.ConsumeRetryTopics != nil && m.config.Topics.Group != ""
	m.startLoop()
}

// ObserveWrite is for a write to topic, which may be new or altered, that the
// broker confirmed at now.
func (m *TopicMonitor) ObserveWrite(topic string, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now.Sub(m.checkedAt[topic]) >= minWriteCheckInterval {
		m.checkedAt[topic], m.isRetentionDue = now, true
		m.startLoop()
	}
}

// startLoop starts or wakes the goroutine. The caller holds mu.
func (m *TopicMonitor) startLoop() {
	switch ctx := m.ctx; {
	case m.config.ConnectInspector == nil || ctx == nil || ctx.Err() != nil:
	case m.isRunning:
		select {
		case m.wake <- struct{}{}:
		default:
		}
	default:
		m.isRunning = true
		m.loop.Go(func() { m.runLoop(ctx) })
	}
}

func (m *TopicMonitor) runLoop(ctx context.Context) {
	for round := 1; m.runRound(ctx); round++ {
		select {
		case <-ctx.Done():
			return
		case <-m.wake:
			round = 0
		case <-time.After(monitorBackoff.ComputeDelay(round)):
		}
	}
}

// runRound runs the checks that are due, and reports whether any is due again.
func (m *TopicMonitor) runRound(ctx context.Context) bool {
	inspector, err := m.config.ConnectInspector(ctx)
	if err == nil {
		err = errors.Join(
			m.runIfDue(ctx, inspector, &m.isRetentionDue, m.retention.checkTopics),
			m.runIfDue(ctx, inspector, &m.isSearchDue, m.retries.searchTopics))
		inspector.Close()
	}
	if err != nil && ctx.Err() == nil {
		m.config.Log.Warn("could not inspect the dead-letter and retry topics; retrying", zap.Error(err))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isRunning = m.isRetentionDue || m.isSearchDue
	return m.isRunning
}

func (m *TopicMonitor) runIfDue(ctx context.Context, inspector source.TopicInspector, isDue *bool, check topicCheck) error {
	m.mu.Lock()
	wasDue, sourceTopics := *isDue, m.config.Topics.Sources
	if len(sourceTopics) == 0 {
		sourceTopics = m.selectedTopics
	}
	*isDue = false
	m.mu.Unlock()
	if !wasDue {
		return nil
	}
	repeat, err := check(ctx, inspector, sourceTopics)
	m.mu.Lock()
	defer m.mu.Unlock()
	*isDue = *isDue || repeat || err != nil
	return err
}

// retentionCheck reports the topics whose retention is too short. The
// TopicMonitor's goroutine owns it.
type retentionCheck struct {
	topics   *Topics
	report   func(topic string, err error)
	reported map[string]error
}

func (c *retentionCheck) checkTopics(ctx context.Context, inspector source.TopicInspector, sourceTopics []string) (repeat bool, err error) {
	var specs []source.TopicSpec
	if !c.topics.IsDiscarding {
		for _, sourceTopic := range sourceTopics {
			specs = append(specs, c.topics.buildDeadLetterSpec(sourceTopic))
		}
	}
	for name, topic := range c.topics.MapRetryTopics() {
		specs = append(specs, topic.buildSpec(name))
	}
	tooShort, err := inspector.CheckRetention(ctx, specs)
	if err != nil {
		return false, err
	}
	for topic := range c.reported {
		if tooShort[topic] == nil {
			c.report(topic, nil)
		}
	}
	for topic, err := range tooShort {
		c.report(topic, err)
	}
	c.reported = tooShort
	return len(tooShort) > 0, nil
}
