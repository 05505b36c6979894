package consumer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"github.com/hark-go/hark/internal/commitmeta"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/internal/retry"
)

const (
	// startLookupTimeout bounds a lookup of log ends that has a fallback.
	startLookupTimeout = 2 * time.Second

	// startCommitTimeout bounds how long startPlan delays an assignment.
	startCommitTimeout = 10 * time.Second
)

// needsStartPlan reports whether Start holds only for the partitions that existed
// when the group first subscribed to their topic.
func (c Config) needsStartPlan() bool {
	return c.Start.kind == kindLatest || c.Start.kind == kindOffset
}

// startPlan applies Config.Start. Unless [Config.needsStartPlan], it does no I/O.
//
// The first member to get an assignment commits the start of every subscribed
// partition, its own or not, in one request. So a partition that lacks a commit
// while the others have one is newer than the group, and is read from its
// earliest offset. Members may race to commit: each resolves its offsets before
// it finds the commits absent, and so before any has announced an assignment.
//
// A member with Config.Partitions considers only those. The other partitions
// belong to instances that may start later and have another Start.
type startPlan struct {
	*environment
	client    *groupClient
	metadata  *metadataCache
	resolver  *offsetResolver
	committer *committer

	planMu       sync.Mutex // guards the fields below; held across I/O
	openedAt     time.Time
	positions    map[topicPartition]Position // of the partitions to which Start applies
	isClassified bool                        // positions has no partition that is newer than the group
	isComplete   bool                        // positions are resolved, and committed if the feed commits
}

// initializePositions resolves Start in the partitions that exist at Open, so that
// no record written after Open is skipped.
func (s *startPlan) initializePositions(ctx context.Context) {
	s.planMu.Lock()
	defer s.planMu.Unlock()
	if !s.config.needsStartPlan() {
		s.isComplete = true
		return
	}
	tps := slices.Collect(maps.Keys(s.metadata.initial.leaders))
	if !s.config.joinsGroup() {
		tps = slices.DeleteFunc(tps, func(tp topicPartition) bool { return !slices.Contains(s.config.Partitions, tp) })
	}
	s.openedAt, s.positions, s.isClassified = time.Now(), repeatPosition(s.config.Start, tps), !s.config.commitsOffsets()
	ctx, cancel := context.WithTimeout(ctx, startLookupTimeout)
	defer cancel()
	_, _ = s.resolvePositions(ctx) // prepareAssignment retries
}

// prepareAssignment completes the plan before an assignment is announced. After
// a failure the partitions are read regardless, and the next assignment retries.
func (s *startPlan) prepareAssignment() {
	ctx, cancel := context.WithTimeout(s.openCtx, min(startCommitTimeout, s.config.RebalanceTimeout/2))
	defer cancel()
	s.planMu.Lock()
	defer s.planMu.Unlock()
	if s.isComplete {
		return
	}
	failureCount := 0
	policy := retry.Policy{IsPermanent: func(err error) bool {
		mustRejoin := kafka.IsAny(err, kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID)
		isLeaderless := failureCount >= failureReportThreshold && errors.Is(err, kerr.LeaderNotAvailable)
		return mustRejoin || isLeaderless || toPermanentError(err) != nil
	}}
	err := retry.Do(ctx, policy, func(ctx context.Context) error {
		err := s.commitPositions(ctx)
		if err != nil {
			failureCount++
			s.metadata.invalidateMetadata()
		}
		return err
	})
	if err == nil {
		s.isComplete = true
		return
	}
	s.sink.Logger().Warn("could not commit the group's start offsets", zap.Error(retry.LastError(err)))
	// A later lookup of the log end would skip what is written from now on.
	for tp, position := range s.positions {
		if position.kind == kindLatest {
			s.positions[tp] = AtTime(s.openedAt)
		}
	}
}

// commitPositions is one attempt to complete the plan. The caller holds planMu.
func (s *startPlan) commitPositions(ctx context.Context) error {
	current := s.metadata.loadCurrent().topics
	maps.DeleteFunc(s.positions, func(tp topicPartition, _ Position) bool {
		topic, exists := current[tp.Topic]
		return !exists || s.metadata.initial.topics[tp.Topic].IsRecreatedAs(topic)
	})
	for {
		if err := s.removeInitialized(ctx); err != nil {
			return err
		}
		resolvedCount, err := s.resolvePositions(ctx)
		if err != nil {
			return err
		}
		if resolvedCount == 0 { // every offset was resolved before the commits were fetched
			return s.committer.commitStartOffsets(ctx, s.positions)
		}
	}
}

// resolvePositions turns positions into offsets, and returns how many it changed.
// The caller holds planMu.
func (s *startPlan) resolvePositions(ctx context.Context) (resolvedCount int, err error) {
	unresolved := maps.Clone(s.positions)
	maps.DeleteFunc(unresolved, func(_ topicPartition, position Position) bool { return position.kind == kindOffset })
	failed := partitionErrors{}
	for tp, offset := range s.resolver.resolvePositions(ctx, unresolved, failed) {
		if failed[tp] == nil {
			s.positions[tp] = AtOffset(offset)
			resolvedCount++
		}
	}
	return resolvedCount, failed.firstError()
}

// removeInitialized removes from positions the partitions that have a commit, and
// on its first success those that are newer than the group. The caller holds planMu.
func (s *startPlan) removeInitialized(ctx context.Context) error {
	if !s.config.commitsOffsets() || len(s.positions) == 0 {
		return nil
	}
	failed := partitionErrors{}
	commits, err := s.client.fetchCommits(ctx, slices.SortedFunc(maps.Keys(s.positions), comparePartitions), failed)
	if err := errors.Join(err, failed.firstError()); err != nil {
		return err
	}
	committedTopics := map[string]bool{}
	var hasOwnTag, hasAnyTag bool
	for tp, commit := range commits {
		delete(s.positions, tp)
		committedTopics[tp.Topic] = true
		hasOwnTag = hasOwnTag || commit.metadata == s.config.subscriptionTag
		hasAnyTag = hasAnyTag || commitmeta.IsSubscriptionTag(commit.metadata)
	}
	if s.isClassified {
		return nil
	}
	s.isClassified = true
	// With no tag to compare, a pattern is taken to be unchanged, and a list to have grown.
	isSameSubscription := hasOwnTag || s.config.pattern != nil && len(commits) > 0 && !hasAnyTag
	maps.DeleteFunc(s.positions, func(tp topicPartition, _ Position) bool {
		return isSameSubscription || committedTopics[tp.Topic]
	})
	return nil
}

// findDefaultPositions returns where each of tps starts without a commit or StartAt.
func (s *startPlan) findDefaultPositions(ctx context.Context, tps []topicPartition) (map[topicPartition]Position, error) {
	if !s.config.needsStartPlan() {
		return repeatPosition(s.config.Start, tps), nil
	}
	s.planMu.Lock()
	defer s.planMu.Unlock()
	if !s.isClassified {
		if err := s.removeInitialized(ctx); err != nil {
			return nil, err
		}
	}
	positions := map[topicPartition]Position{}
	for _, tp := range tps {
		positions[tp] = cmp.Or(s.positions[tp], Earliest())
	}
	return positions, nil
}
