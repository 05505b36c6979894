package consumer

import (
	"cmp"
	"math"
	"slices"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

type topicPartition = listener.TopicPartition

// noEndOffset is the endOffset of a partition that is read indefinitely.
const noEndOffset = math.MaxInt64

// partition is the state of reading one partition from one starting position.
// A new assignment or a seek creates a new value, so fetches and claims of the
// previous one cannot affect it. TopicPartition is immutable, and environment.mu
// guards the rest.
type partition struct {
	listener.TopicPartition
	completionTracker
	fetchState       // updated by the fetchers
	planState        // updated by fetchPlanner
	deliveryState    // updated by deliveryQueue
	commitState      // updated by committer
	crashState       // updated by deliveryQueue and committer
	snoozeState      // updated by claims and committer
	transactionState // updated by transactionCommitter

	backlog         backlog  // updated by fetchBuffer
	topicID         [16]byte // zero until the cluster reports one
	endOffset       int64    // the first offset not to read, or noEndOffset
	endAtAssignment Position // what Latest means in a result of StartAt
	reportedLag     int64    // as last passed to the sink, or -1

	isAnnounced   bool // OnAssigned has returned
	isInitialized bool // completionTracker has a position
	isRecreated   bool // the topic was recreated, so commits do not apply
	isHalted      bool // no more records are fetched or delivered
	isRemoved     bool // no longer in the assignment
}

func newPartition(tp topicPartition) *partition {
	return &partition{
		TopicPartition: tp, endOffset: noEndOffset, reportedLag: -1,
		fetchState:  fetchState{lastEpoch: -1, logEndOffset: -1},
		commitState: commitState{stored: noCheckpoint, commitEpoch: -1},
	}
}

// newSuccessor returns a partition that replaces p and starts at offset.
func (p *partition) newSuccessor(offset int64) *partition {
	next := newPartition(p.TopicPartition)
	next.topicID, next.isInitialized = p.topicID, true
	next.completionTracker = newCompletionTracker(checkpoint{UpperBound: offset})
	return next
}

// fetchPosition returns the offset to fetch from, and the leader epoch before it.
func (p *partition) fetchPosition() (offset int64, epoch int32) {
	if p.backlog.isEmpty() {
		return p.nextOffset, p.lastEpoch
	}
	return p.backlog.nextOffset, p.backlog.leaderEpoch
}

// heldBytes is the memory of p's unfinished records, decoded or not.
func (p *partition) heldBytes() int { return p.decodedBytes + p.backlog.bytes }

func (p *partition) isFetchable() bool {
	offset, _ := p.fetchPosition()
	return p.isAnnounced && p.isInitialized && !p.isHalted && !p.isOutOfRange && offset < p.endOffset
}

// computeLag returns the number of unfinished offsets. p.logEndOffset must be known.
func (p *partition) computeLag() int64 {
	unreadCount := max(min(p.logEndOffset, p.endOffset)-max(p.nextOffset, p.upperBound), 0)
	return unreadCount + int64(p.queuedCount+p.inFlightCount+len(p.pendingOffsets))
}

// collectNames returns the topic and index of each of partitions, sorted.
func collectNames(partitions []*partition) []topicPartition {
	tps := make([]topicPartition, len(partitions))
	for i, p := range partitions {
		tps[i] = p.TopicPartition
	}
	slices.SortFunc(tps, comparePartitions)
	return tps
}

func comparePartitions(a, b topicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// partitionErrors collects the errors of a sequence of lookups.
type partitionErrors map[topicPartition]error

// firstError returns one of the errors, prefixed with its partition, or nil.
func (e partitionErrors) firstError() error { return kafka.Offsets{Errors: e}.Err() }
