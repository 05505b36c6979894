package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/monitor"
)

// errStartAt marks an error of Config.StartAt.
var errStartAt = errors.New("StartAt")

// offsetInitializer gives a position to partitions that are new or out of range.
// It has no state, and runs on the metadataRefresher's goroutine.
type offsetInitializer struct {
	*environment
	client     *groupClient
	metadata   *metadataCache
	assignment *assignment
	resolver   *offsetResolver
	startPlan  *startPlan
	fetchers   *fetcherPool
	delivery   *deliveryQueue
	lifecycle  *partitionLifecycle
}

// updatePositions gives a valid position to each partition that lacks one, and
// reports whether all have one now. If shouldReport, each failure is a problem.
func (o *offsetInitializer) updatePositions(shouldReport bool) bool {
	var uninitialized, outOfRange []*partition
	isComplete := true
	o.mu.Lock()
	for _, p := range o.assignment.partitions {
		topic, exists := o.metadata.current.topics[p.Topic]
		switch {
		case p.isHalted || !p.isAnnounced:
		case !exists:
			isComplete = isComplete && o.metadata.current.missing[p.Topic] != nil
		case !p.isInitialized:
			p.topicID = topic.ID
			uninitialized = append(uninitialized, p)
		case p.isOutOfRange && p.backlog.isEmpty():
			outOfRange = append(outOfRange, p)
		}
	}
	o.mu.Unlock()

	failed := partitionErrors{}
	o.initializeOffsets(uninitialized, failed)
	o.resetOutOfRange(outOfRange, failed)
	for tp, err := range failed {
		if !errors.Is(err, errStartAt) { // its store need not be Kafka
			err = kafka.ClassifyError(err)
		}
		if shouldReport && o.fetchCtx.Err() == nil {
			o.reportFetchProblem(tp, fmt.Errorf("finding its position: %w", err))
		}
	}
	return isComplete && len(failed) == 0
}

// initializeOffsets starts partitions at the position from StartAt, their commit or Start.
func (o *offsetInitializer) initializeOffsets(partitions []*partition, failed partitionErrors) {
	if len(partitions) == 0 {
		return
	}
	positions, commits, err := o.selectStarts(partitions, failed)
	if err != nil {
		for _, p := range partitions {
			failed[p.TopicPartition] = err
		}
		return
	}
	offsets := o.resolver.resolvePositions(o.fetchCtx, positions, failed)
	corrected := o.validateCommits(commits, failed)

	for _, p := range partitions {
		tp := p.TopicPartition
		if failed[tp] != nil {
			continue
		}
		endOffset := int64(noEndOffset)
		if o.config.bounds != nil {
			endOffset = o.config.bounds.End(tp)
		}
		o.mu.Lock()
		start := commits[tp].checkpoint
		if offset, ok := offsets[tp]; ok {
			start = checkpoint{UpperBound: offset}
		} else {
			p.stored, p.isUncertain, p.commitEpoch = start, corrected[tp], commits[tp].leaderEpoch
		}
		p.completionTracker, p.isInitialized, p.endOffset = newCompletionTracker(start), true, endOffset
		p.inheritMarker(commits[tp].marker, o.config.Order)
		o.delivery.enqueuePartition(p)
		o.mu.Unlock()
	}
	o.mu.Lock()
	o.fetchers.startFetchers()
	o.mu.Unlock()
	o.delivery.wakeLoop.notify()
}

// selectStarts returns either a position or a commit for each of partitions that
// it does not add to failed.
func (o *offsetInitializer) selectStarts(partitions []*partition, failed partitionErrors) (map[topicPartition]Position, map[topicPartition]storedCommit, error) {
	tps := collectNames(partitions)
	overrides, err := o.callStartAt(tps)
	var defaults map[topicPartition]Position
	if err == nil {
		defaults, err = o.startPlan.findDefaultPositions(o.fetchCtx, tps)
	}
	var commits map[topicPartition]storedCommit
	if err == nil && o.config.commitsOffsets() {
		commits, err = o.client.fetchCommits(o.fetchCtx, tps, failed)
	}
	if err != nil {
		return nil, nil, err
	}

	positions := map[topicPartition]Position{}
	for _, p := range partitions {
		tp := p.TopicPartition
		_, hasCommit := commits[tp]
		switch override, hasOverride := overrides[tp]; {
		case failed[tp] != nil:
			continue
		case p.isRecreated:
			positions[tp] = Earliest()
		case hasOverride && override.kind == kindLatest:
			positions[tp] = cmp.Or(p.endAtAssignment, override)
		case hasOverride:
			positions[tp] = override
		case hasCommit:
			continue
		case o.config.needsStartPlan() && o.metadata.initial.isTopicRecreated(p):
			positions[tp] = Earliest()
		default:
			positions[tp] = defaults[tp]
		}
		delete(commits, tp)
	}
	return positions, commits, nil
}

// callStartAt returns the validated result of Config.StartAt, or nil if it is not set.
func (o *offsetInitializer) callStartAt(tps []topicPartition) (map[topicPartition]Position, error) {
	if o.config.StartAt == nil {
		return nil, nil
	}
	var positions map[topicPartition]Position
	var err error
	hasReturned := runCallback(o.fetchCtx, func() { positions, err = o.config.StartAt(o.fetchCtx, slices.Clone(tps)) })
	if !hasReturned {
		return nil, o.fetchCtx.Err()
	}
	for _, position := range positions {
		err = errors.Join(err, position.validate())
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errStartAt, err)
	}
	return positions, nil
}

// validateCommits corrects the commits that cover offsets which the log has lost,
// and returns their partitions. New records reuse those offsets, so no fetch need
// be out of range. The limits are the end of the commit's leader epoch, and for
// its metadata the end of the log.
func (o *offsetInitializer) validateCommits(commits map[topicPartition]storedCommit, failed partitionErrors) map[topicPartition]bool {
	corrected := map[topicPartition]bool{}
	resetCommit := func(tp topicPartition, offset int64) {
		commits[tp], corrected[tp] = storedCommit{checkpoint: checkpoint{UpperBound: offset}, leaderEpoch: -1}, true
	}
	for tp, end := range o.resolver.fetchEpochEnds(o.fetchCtx, commits, failed) {
		if c := commits[tp]; end >= 0 && c.UpperBound > end {
			offset := min(c.Offset(), end)
			resetCommit(tp, offset)
			o.sink.Logger().Warn("the log was truncated below its commit, so it is read again from where it diverges",
				zap.Stringer("partition", tp), zap.Int64("committed", c.Offset()), zap.Int64("offset", offset))
		}
	}

	var withMetadata []topicPartition
	for tp, c := range commits {
		if len(c.Unfinished) > 0 && failed[tp] == nil {
			withMetadata = append(withMetadata, tp)
		}
	}
	for tp, end := range o.resolver.resolveForAll(o.fetchCtx, Latest(), withMetadata, failed) {
		if c := commits[tp]; c.UpperBound > end {
			resetCommit(tp, c.Offset())
			o.sink.Logger().Warn("the commit metadata extends past the log end, so every record from the committed offset is read",
				zap.Stringer("partition", tp), zap.Int64("offset", c.Offset()), zap.Int64("end", end))
		}
	}
	return corrected
}

// resetOutOfRange moves partitions whose position is not in the log to the log
// start offset, which skips no remaining record.
func (o *offsetInitializer) resetOutOfRange(partitions []*partition, failed partitionErrors) {
	if len(partitions) == 0 {
		return
	}
	logStarts := o.resolver.resolveForAll(o.fetchCtx, Earliest(), collectNames(partitions), failed)
	for _, p := range partitions {
		if failed[p.TopicPartition] == nil {
			o.resetToLogStart(p, logStarts[p.TopicPartition])
		}
	}
	o.delivery.wakeLoop.notify()
}

// resetToLogStart moves p to logStart, and reports any records that retention has
// deleted unread. For a bounded source those are an error, and p stays out of range.
func (o *offsetInitializer) resetToLogStart(p *partition, logStart int64) {
	isBounded := o.config.bounds != nil
	o.mu.Lock()
	position := p.nextOffset
	firstUnread := max(position, p.upperBound) // a previous owner may have finished more
	if len(p.pendingOffsets) > 0 {
		firstUnread = p.pendingOffsets[0]
	}
	hasLostRecords := logStart > firstUnread && firstUnread < p.endOffset
	// The log end is not looked up: it may have passed position since the fetch failed.
	isPastEnd := position >= logStart
	p.isOutOfRange = isPastEnd || hasLostRecords && isBounded
	if !p.isOutOfRange {
		p.addRecords(nil, 0, logStart)
		p.lastEpoch, p.commitEpoch = -1, -1
		o.delivery.enqueuePartition(p)
		o.fetchers.startFetchers()
	}
	o.mu.Unlock()

	switch tp := p.TopicPartition; {
	case isPastEnd:
		o.lifecycle.recoverPartition(p, p.newSuccessor(logStart), fmt.Errorf("%w: offset %d is past the end of the log", ErrOutOfRange, position))
	case hasLostRecords:
		err := o.config.wrapError(fmt.Errorf("%s: %w: offsets %d to %d were deleted before they were read", tp, ErrOutOfRange, firstUnread, logStart-1))
		if isBounded {
			o.sink.Fail(err)
		} else {
			o.sink.Emit(monitor.Event{Kind: monitor.Skipped, Partitions: []topicPartition{tp}, Count: int(logStart - firstUnread), Err: err})
		}
	}
}
