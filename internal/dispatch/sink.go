package dispatch

import (
	"context"
	"fmt"
	"math"
	"slices"

	"go.uber.org/zap"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/monitor"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/scheduler"
	"github.com/hark-go/hark/internal/source"
	"github.com/hark-go/hark/internal/topicname"
)

// sink is the [source.Sink] of one feed. Its methods take the container's mutex,
// which guards invalidTopics.
type sink struct {
	feed         feedInfo
	config       *Config
	lock         *runLock
	lifecycle    *lifecycle
	flow         *flowControl
	admission    *admission
	drainer      *drainer
	monitor      *monitor.Monitor
	reporter     *monitor.Reporter
	topicMonitor *deadletter.TopicMonitor

	invalidTopics map[string]error // of the latest SelectTopics
}

func (s *sink) Demand() int         { return int(s.flow.demand.Load()) }
func (s *sink) Logger() *zap.Logger { return s.config.Wiring.Logger }

func (s *sink) ListWatchedTopics(subscribedTopics []string) []string {
	if s.feed.watcher == nil {
		return nil
	}
	return s.feed.watcher.ListWatchedTopics(subscribedTopics)
}

func (s *sink) ObserveWatchedTopics(existingTopics []string) {
	if s.feed.watcher != nil {
		s.feed.watcher.ObserveWatchedTopics(existingTopics)
	}
}

func (s *sink) RecordsPerCall() int {
	if s.config.isPuller() {
		return math.MaxInt32 // a poll may request any number
	}
	return s.config.countRecordsPerCall()
}

func (s *sink) Deliver(chunks ...*source.Chunk) {
	groups := make([]*taskGroup, 0, len(chunks))
	for _, chunk := range chunks {
		if len(chunk.Records) == 0 {
			continue
		}
		group := scheduler.NewTaskGroup[taskState](chunk, s.feed.order)
		if s.config.FairKey != nil {
			group.Tenants = computeTenants(s.config, chunk.Records)
		}
		groups = append(groups, group)
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.admission.admitGroups(&s.feed, groups)
}

func (s *sink) Revoke(ctx context.Context, partitions ...record.TopicPartition) {
	ctx, cancel := context.WithTimeout(ctx, s.config.DrainTimeout)
	defer cancel()
	s.lock.Lock()
	defer s.lock.Unlock()
	s.drainer.revokePartitions(ctx, partitions, errRevoked)
}

func (s *sink) Abandon(cause error, partitions ...record.TopicPartition) {
	cancelledCtx, cancel := context.WithCancel(context.Background())
	cancel()
	s.lock.Lock()
	defer s.lock.Unlock()
	s.drainer.revokePartitions(cancelledCtx, partitions, fmt.Errorf("%w: %w", ack.ErrLost, cause))
}

func (s *sink) Lose(chunk *source.Chunk, from, to int, cause error) {
	cause = fmt.Errorf("%w: %w", ack.ErrLost, cause)
	s.lock.Lock()
	defer s.lock.Unlock()
	s.monitor.Totals.LostLocks += int64(to - from)
	s.monitor.Emit(monitor.Event{Kind: monitor.LockLost, Record: &chunk.Records[from], Count: to - from, Err: cause})
	s.drainer.dropRecords(chunk, from, to, cause)
}

func (s *sink) SelectTopics(topics []string, matchesPattern func(topic string) bool) []string {
	topics = slices.DeleteFunc(slices.Clone(topics), topicname.IsInternal)
	selected, invalid := s.config.Topics.SelectSources(topics, matchesPattern)
	s.topicMonitor.SetSelectedTopics(selected)

	s.lock.Lock()
	defer s.lock.Unlock()
	for topic := range s.invalidTopics {
		if invalid[topic] == nil {
			s.reporter.Report(monitor.Problem{Cause: monitor.DeadLettersFailing, Subject: topic})
		}
	}
	for topic, err := range invalid {
		err = fmt.Errorf("%w: %w", record.ErrConfig, err)
		if s.lifecycle.state == StateStarting {
			s.lifecycle.failRun(err)
		} else {
			s.reporter.Report(monitor.Problem{Cause: monitor.DeadLettersFailing, Subject: topic, Err: fmt.Errorf("the topic is not consumed: %w", err)})
		}
	}
	s.invalidTopics = invalid
	return selected
}

func (s *sink) Emit(e monitor.Event) {
	e.Partitions = slices.Clone(e.Partitions)
	s.lock.Lock()
	defer s.lock.Unlock()
	s.monitor.Emit(e)
	if s.feed.watcher != nil {
		s.flow.circuit.observeAssignment(e.Kind)
	}
	if e.Kind == monitor.Assigned {
		s.topicMonitor.RequestChecks()
	}
}

func (s *sink) Report(p monitor.Problem) {
	if s.feed.isEarlierRetries && p.Cause == monitor.TopicMissing {
		return // an operator may delete a drained topic
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.reporter.Report(p)
}

// Count and SetLag affect no decision, so they use the plain mutex.
func (s *sink) Count(delta monitor.Totals) {
	s.lock.mu.Lock()
	defer s.lock.mu.Unlock()
	s.monitor.Totals.Add(delta)
}

func (s *sink) SetLag(tp record.TopicPartition, lag int64) {
	s.lock.mu.Lock()
	defer s.lock.mu.Unlock()
	s.monitor.SetLag(tp, lag)
}

func (s *sink) Fail(err error) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.lifecycle.failRun(err)
}
