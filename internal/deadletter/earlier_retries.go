package deadletter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/source"
)

var retryTopicName = regexp.MustCompile(`^(.+)-retry(-\d+)?$`)

// earlierRetrySearch finds the retry topics that the group wrote to under other
// RetryTopics settings, and consumes them for the rest of the run. The
// TopicMonitor's goroutine owns it.
//
// It looks for a record of the group, not for commits: the retry group may have
// made none, and they expire. A topic whose retries are all handled is consumed
// too, until retention deletes them, because otherwise its commits would expire
// first and those retries would run again.
type earlierRetrySearch struct {
	config      *TopicMonitorConfig
	scanOffsets map[string]map[int32]int64 // below these, each candidate has no record of the group
	isConsumed  map[string]bool
}

// searchTopics is repeated while another member may yet write to a topic that is not consumed.
func (s *earlierRetrySearch) searchTopics(ctx context.Context, inspector source.TopicInspector, sourceTopics []string) (repeat bool, err error) {
	topics := s.config.Topics
	names, err := inspector.ListTopics(ctx)
	if err != nil {
		return false, err
	}
	candidates, usesRetryTopics := s.selectCandidates(names, sourceTopics), len(topics.RetryDelays) > 0
	if len(candidates) == 0 {
		return usesRetryTopics, s.consumeTopics(ctx, nil) // which clears the problem of a deleted topic
	}
	hasRetryGroup, err := inspector.HasGroup(ctx, topics.RetryGroup())
	errs, found := []error{err}, map[string]RetryTopic{}
	for name, topic := range candidates {
		if s.scanOffsets[name] == nil {
			s.scanOffsets[name] = map[int32]int64{}
		}
		hasRetry, err := inspector.HasRecord(ctx, name, s.scanOffsets[name], func(headers []Header) bool {
			retry := ReadRetry(headers)
			return retry.Group == topics.Group && !retry.Due.IsZero()
		})
		errs = append(errs, err)
		if hasRetry {
			found[name] = topic
		}
	}
	errs = append(errs, s.consumeTopics(ctx, found))
	return usesRetryTopics || hasRetryGroup && len(found) < len(candidates), errors.Join(errs...)
}

// selectCandidates returns those of names that are retry topic names of
// sourceTopics, and have no other use in the listener.
func (s *earlierRetrySearch) selectCandidates(names, sourceTopics []string) map[string]RetryTopic {
	isSource, isDeadLetterTopic := map[string]bool{}, map[string]bool{}
	for _, sourceTopic := range sourceTopics {
		isSource[sourceTopic] = true
		isDeadLetterTopic[s.config.Topics.NameDeadLetterTopic(sourceTopic)] = true
	}
	current, candidates := s.config.Topics.MapRetryTopics(), map[string]RetryTopic{}
	for _, name := range names {
		_, isCurrent := current[name]
		match := retryTopicName.FindStringSubmatch(name)
		if match != nil && isSource[match[1]] && !isCurrent && !s.isConsumed[name] && !isSource[name] && !isDeadLetterTopic[name] {
			candidates[name] = RetryTopic{Source: match[1]}
		}
	}
	return candidates
}

// consumeTopics starts to consume topics, if there are any, and reports the result.
func (s *earlierRetrySearch) consumeTopics(ctx context.Context, topics map[string]RetryTopic) (err error) {
	names := slices.Sorted(maps.Keys(topics))
	if len(names) > 0 {
		err = s.config.ConsumeRetryTopics(topics)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		err = fmt.Errorf("consuming the earlier retry topics %q: %w", names, err)
	case len(names) > 0:
		s.config.Log.Info("draining earlier retry topics", zap.Strings("topics", names))
	}
	for _, name := range names {
		s.isConsumed[name] = err == nil
	}
	s.config.ReportRetryGroup(err)
	return err
}
