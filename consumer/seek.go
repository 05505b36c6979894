package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/hark-go/hark/listener"
)

var errSeek = errors.New("its partition was moved by a seek")

// Seek moves partitions of a running container to a position: with none named,
// all that it owns. Their queued records are dropped and their running handlers
// cancelled, with half a second to return. The next commit stores the new
// position. A handler or a callback may call it.
//
// The error wraps [ErrNotAssigned] or [ErrOutOfRange] where that is the cause.
func Seek(ctx context.Context, c *listener.Container, to Position, partitions ...listener.TopicPartition) error {
	s, ok := c.Source().(*groupSource)
	if !ok {
		return fmt.Errorf("seek: %w: only a consumer group has positions", listener.ErrUnsupported)
	}
	return s.seekPartitions(ctx, to, partitions)
}

// Assignment returns the partitions that a container currently owns, sorted.
func Assignment(c *listener.Container) []listener.TopicPartition {
	s, ok := c.Source().(*groupSource)
	if !ok {
		return nil
	}
	return s.listAssigned()
}

// seeker implements [Seek]. It has no state, and runs on the caller's goroutine.
type seeker struct {
	*environment
	metadata   *metadataCache
	assignment *assignment
	resolver   *offsetResolver
	lifecycle  *partitionLifecycle
}

func (s *seeker) seekPartitions(ctx context.Context, to Position, tps []topicPartition) error {
	if len(tps) == 0 {
		tps = s.assignment.listPartitions()
	}
	if _, err := s.assignment.requireActive(tps); err != nil {
		return err
	}
	offsets, err := s.resolveTarget(ctx, to, tps)
	if err != nil {
		return err
	}
	for isReplaced := false; !isReplaced; { // a concurrent seek causes another iteration
		current, err := s.assignment.requireActive(tps)
		if err != nil {
			return err
		}
		successors := map[*partition]*partition{}
		s.mu.Lock()
		for _, p := range current {
			successors[p] = p.newSuccessor(offsets[p.TopicPartition])
			successors[p].topicID = s.metadata.current.topics[p.Topic].ID // p may not be initialized yet
		}
		s.mu.Unlock()
		isReplaced = s.lifecycle.replacePartitions(errSeek, successors)
	}
	return nil
}

// resolveTarget returns the offset of to in each of tps, and checks that it is in the log.
func (s *seeker) resolveTarget(ctx context.Context, to Position, tps []topicPartition) (map[topicPartition]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var offsets, logStarts, logEnds map[topicPartition]int64
	err := retryWithBackoff(ctx, func(ctx context.Context) error {
		failed := partitionErrors{}
		offsets = s.resolver.resolveForAll(ctx, to, tps, failed)
		if to.kind == kindOffset {
			logStarts = s.resolver.resolveForAll(ctx, Earliest(), tps, failed)
			logEnds = s.resolver.resolveForAll(ctx, Latest(), tps, failed)
		}
		if len(failed) > 0 {
			s.metadata.invalidateMetadata()
		}
		return failed.firstError()
	})
	if err != nil {
		return nil, err
	}
	for tp, logStart := range logStarts {
		if to.value < logStart || to.value > logEnds[tp] {
			err = errors.Join(err, fmt.Errorf("%s: %w: the log starts at %d and ends at %d", tp, ErrOutOfRange, logStart, logEnds[tp]))
		}
	}
	return offsets, err
}
