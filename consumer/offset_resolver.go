package consumer

import (
	"context"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

// lookupTimeout keeps one unresponsive broker from delaying the others' partitions.
const lookupTimeout = 10 * time.Second

// offsetResolver looks up offsets at the cached leaders, with no retry. It has no
// state. Its methods take mu, and add to failed each partition whose lookup fails.
type offsetResolver struct {
	*environment
	client   *groupClient
	metadata *metadataCache
}

// resolveForAll returns the offset of position in each of tps.
func (r *offsetResolver) resolveForAll(ctx context.Context, position Position, tps []topicPartition, failed partitionErrors) map[topicPartition]int64 {
	return r.resolvePositions(ctx, repeatPosition(position, tps), failed)
}

// resolvePositions returns the offset of each position. The offset of a partition
// in failed is absent or invalid.
func (r *offsetResolver) resolvePositions(ctx context.Context, positions map[topicPartition]Position, failed partitionErrors) map[topicPartition]int64 {
	offsets, timestamps, endTimestamps := map[topicPartition]int64{}, map[topicPartition]int64{}, map[topicPartition]int64{}
	for tp, position := range positions {
		if position.kind == kindOffset {
			offsets[tp] = position.value
		} else {
			timestamps[tp] = position.lookupTimestamp()
		}
		if position.kind == kindTime {
			endTimestamps[tp] = kafka.LatestTimestamp
		}
	}
	// The log ends are listed first, so that a record written between the two
	// lookups is not skipped.
	ends := r.listOffsets(ctx, endTimestamps, failed)
	maps.Copy(offsets, r.listOffsets(ctx, timestamps, failed))
	for tp, offset := range offsets {
		if offset < 0 { // no record is that recent
			offsets[tp] = ends[tp]
		}
	}
	return offsets
}

func (r *offsetResolver) listOffsets(ctx context.Context, timestamps map[topicPartition]int64, failed partitionErrors) map[topicPartition]int64 {
	offsets := r.client.newRouter(lookupTimeout).ListOffsets(ctx, r.metadata.loadCurrent().leaders, r.config.isolationLevel(), timestamps)
	maps.Copy(failed, offsets.Errors)
	return offsets.Values
}

// fetchEpochEnds returns the offset at which each commit's leader epoch ends in
// the leader's log (KIP-320). A partition is absent, or has -1, if that is unknown.
func (r *offsetResolver) fetchEpochEnds(ctx context.Context, commits map[topicPartition]storedCommit, failed partitionErrors) map[topicPartition]int64 {
	leaders, epochs := r.metadata.loadCurrent().leaders, map[topicPartition]int32{}
	for tp, commit := range commits {
		if commit.leaderEpoch >= 0 && leaders[tp].Epoch >= 0 && failed[tp] == nil {
			epochs[tp] = commit.leaderEpoch
		}
	}
	ends := r.client.newRouter(lookupTimeout).ListEpochEndOffsets(ctx, leaders, epochs)
	for tp, err := range ends.Errors {
		// Before Kafka 2.3 the request is for brokers only, and some services lack it.
		if !kafka.IsAny(kafka.ClassifyError(err), listener.ErrUnsupported, kerr.ClusterAuthorizationFailed) {
			failed[tp] = err
		}
	}
	return ends.Values
}

// repeatPosition returns a map from each of tps to position.
func repeatPosition(position Position, tps []topicPartition) map[topicPartition]Position {
	positions := make(map[topicPartition]Position, len(tps))
	for _, tp := range tps {
		positions[tp] = position
	}
	return positions
}
