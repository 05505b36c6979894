package dltsummary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/admin/browse"
	"github.com/hark-go/hark/internal/admin/dlt"
	"github.com/hark-go/hark/internal/admin/replay"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/kafka/scan"
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/topicname"
)

const (
	// An outdated summary is scanned again once its age is rescanFactor times the duration of its scans, or maxRescanDelay.
	rescanFactor   = 10
	maxRescanDelay = 10 * time.Minute

	// splitWriteTime bounds the time between the first and the last part of a split dead letter.
	splitWriteTime = time.Minute

	// relativeTimeTolerance is how far a relative time such as "2h" moves before a summary is outdated.
	relativeTimeTolerance = 30 * time.Second
)

// The values of Query.Status.
const (
	StatusPending  = "pending"
	StatusReplayed = "replayed"
)

// Query selects dead letters, as the user entered it. Its zero value selects all.
type Query struct {
	dlt.FilterText
	Topic  string
	Status string
}

// Validate returns why q is malformed, or nil.
func (q Query) Validate() error {
	if q.Status != "" && q.Status != StatusPending && q.Status != StatusReplayed {
		return fmt.Errorf("status: %q is neither %s nor %s", q.Status, StatusPending, StatusReplayed)
	}
	_, err := q.Parse(time.Now())
	if q.Topic != "" {
		err = cmp.Or(err, topicname.Validate(q.Topic))
	}
	return err
}

// Reader reads dead letters, and whether they were replayed. It is safe for concurrent use.
type Reader struct {
	client  *kgo.Client
	journal *replay.HistoryReader
}

// NewReader does no I/O. journal is the name of the replay journal.
func NewReader(client *kgo.Client, journal string) *Reader {
	return &Reader{client, replay.NewHistoryReader(client, journal)}
}

// topicState is a dead-letter topic as it is now.
type topicState struct {
	name    string
	id      [16]byte
	ranges  map[int32]scan.OffsetRange
	history replay.History
	err     error // why ranges is incomplete
}

// UpdateSummary returns the summary of the dead letters in topics that match query.
// previous is nil or an earlier result for query, partial or complete, which it
// continues if it can. It passes partial summaries to publish meanwhile.
func (r *Reader) UpdateSummary(ctx context.Context, query Query, topics []kmsg.MetadataResponseTopic, previous *Summary, publish func(*Summary)) (*Summary, error) {
	now := time.Now()
	filter, err := query.Parse(now)
	if err != nil {
		return nil, err
	}
	states := r.fetchTopicStates(ctx, topics)
	replayStateErr := r.loadHistories(ctx, states)
	if previous == nil || previous.isOutdated(filter, states) && now.Sub(previous.createdAt) > min(rescanFactor*previous.scanDuration, maxRescanDelay) {
		previous = &Summary{filter: filter, createdAt: now}
	}
	u := &update{summaryBuilder: newSummaryBuilder(previous), client: r.client, status: query.Status, publish: publish, startTime: now}
	u.ReplayStateErr = replayStateErr
	unread := u.planRanges(ctx, states)
	for i, state := range states {
		err := cmp.Or(state.err, u.readTopic(ctx, state, unread[i]))
		if ctx.Err() != nil || errors.Is(err, record.ErrUnreachable) || err != nil && query.Topic != "" {
			return nil, cmp.Or(ctx.Err(), err)
		}
		if err != nil {
			u.Errors = append(u.Errors, err)
		}
	}
	return u.buildResult(), nil
}

// fetchTopicStates lists the offsets of all topics with two requests to each broker.
func (r *Reader) fetchTopicStates(ctx context.Context, topics []kmsg.MetadataResponseTopic) []*topicState {
	partitions := kafka.Metadata{Topics: topics}.Partitions()
	starts := kafka.ListOffsets(ctx, r.client, kafka.ReadUncommitted, kafka.EarliestTimestamp, partitions)
	ends := kafka.ListOffsets(ctx, r.client, kafka.ReadCommitted, kafka.LatestTimestamp, partitions)
	var states []*topicState
	for _, topic := range topics {
		state := &topicState{name: *topic.Topic, id: topic.TopicID, ranges: map[int32]scan.OffsetRange{}}
		for _, p := range topic.Partitions {
			key := record.TopicPartition{Topic: state.name, Partition: p.Partition}
			if err := cmp.Or(starts.Errors[key], ends.Errors[key]); err != nil {
				state.err = fmt.Errorf("listing the offsets of %v: %w", key, kafka.ClassifyError(err))
			}
			state.ranges[p.Partition] = scan.OffsetRange{Start: starts.Values[key], End: ends.Values[key]}
		}
		states = append(states, state)
	}
	return states
}

func (r *Reader) loadHistories(ctx context.Context, states []*topicState) error {
	if len(states) == 0 {
		return nil
	}
	firstErr := r.journal.ReadToEnd(ctx)
	for _, state := range states {
		var err error
		state.history, err = r.journal.FindHistory(state.name, state.id, state.ranges)
		firstErr = cmp.Or(firstErr, err)
	}
	return firstErr
}

// isOutdated reports whether what s has counted would be counted differently now.
func (s *Summary) isOutdated(filter dlt.Filter, states []*topicState) bool {
	knownCount := 0
	for _, state := range states {
		topic, ok := s.Topics[state.name]
		if !ok {
			continue
		}
		knownCount++
		if state.err != nil {
			continue
		}
		if isRecreated, _ := kafka.CompareTopicIDs(topic.id, state.id); isRecreated || topic.historyVersion != state.history.Version {
			return true
		}
		for partition, offsets := range state.ranges {
			if first, ok := topic.firstMatch[partition]; ok && first < offsets.Start || topic.Next[partition] > offsets.End {
				return true
			}
		}
	}
	return s.isInexact || knownCount < len(s.Topics) ||
		filter.Since.Sub(s.filter.Since) > relativeTimeTolerance || filter.Until.Sub(s.filter.Until) > relativeTimeTolerance
}

// update is the state of one call of UpdateSummary.
type update struct {
	*summaryBuilder
	client    *kgo.Client
	status    string
	startTime time.Time
	timer     browse.PublishTimer
	publish   func(*Summary)
}

// planRanges returns the offsets to read for each of states, and adds them to the total.
func (u *update) planRanges(ctx context.Context, states []*topicState) []map[int32]scan.OffsetRange {
	var newPartitions []record.TopicPartition
	for _, state := range states {
		if _, ok := u.Topics[state.name]; ok || state.err != nil {
			continue
		}
		u.Topics[state.name] = Topic{Next: map[int32]int64{}, firstMatch: map[int32]int64{}, id: state.id, historyVersion: state.history.Version}
		for partition := range state.ranges {
			newPartitions = append(newPartitions, record.TopicPartition{Topic: state.name, Partition: partition})
		}
	}
	var byTime kafka.Offsets // a partition with an error is read from its start
	if since := u.filter.Since; !since.IsZero() {
		byTime = kafka.ListOffsets(ctx, u.client, kafka.ReadUncommitted, max(since.Add(-splitWriteTime).UnixMilli(), 0), newPartitions)
	}
	unread := make([]map[int32]scan.OffsetRange, len(states))
	for i, state := range states {
		if state.err != nil {
			continue
		}
		unread[i] = map[int32]scan.OffsetRange{}
		next := u.Topics[state.name].Next
		for partition, offsets := range state.ranges {
			firstOffset := byTime.Values[record.TopicPartition{Topic: state.name, Partition: partition}]
			if firstOffset < 0 { // no record is that recent
				firstOffset = offsets.End
			}
			next[partition] = max(offsets.Start, next[partition], min(firstOffset, offsets.End))
			if next[partition] < offsets.End {
				unread[i][partition] = scan.OffsetRange{Start: next[partition], End: offsets.End}
				u.TotalCount += offsets.End - next[partition]
			}
		}
	}
	return unread
}

func (u *update) readTopic(ctx context.Context, state *topicState, ranges map[int32]scan.OffsetRange) error {
	next := u.Topics[state.name].Next
	advanceTo := func(partition int32, offset int64) {
		u.ReadCount += max(offset-next[partition], 0)
		next[partition] = max(offset, next[partition])
	}
	for r, err := range dlt.ReadRanges(ctx, u.client, state.name, ranges) {
		if err != nil {
			return err
		}
		// A split dead letter that lacks a part may be in the middle of its write, or
		// may have begun before a scan that this one continues.
		if r.Incomplete && r.PartCount > 0 && (u.scanDuration > 0 || u.startTime.Sub(r.Timestamp).Abs() < splitWriteTime) {
			u.isInexact = true
		}
		if u.filter.Match(r) {
			if isReplayed := state.history.HasReplayed(r); u.status == "" || isReplayed == (u.status == StatusReplayed) {
				u.addDeadLetter(r, isReplayed)
			}
		}
		advanceTo(r.Partition, r.Offset+1)
		if u.timer.IsDue() {
			u.publish(u.buildResult())
		}
	}
	for partition, offsets := range ranges {
		advanceTo(partition, offsets.End)
	}
	return nil
}

func (u *update) buildResult() *Summary {
	summary := u.buildSummary()
	summary.scanDuration += max(time.Since(u.startTime), 1)
	return summary
}

// ListMatchedTopics returns the topics that have a matching dead letter, sorted.
func (s *Summary) ListMatchedTopics() (names []string) {
	for name, topic := range s.Topics {
		if topic.MatchCount > 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
