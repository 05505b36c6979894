package share

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/listener"
)

// partitionID identifies a partition by topic ID, so that a recreated topic is a different topic.
type partitionID struct {
	topic [16]byte
	index int32
}

// partition is the state of one partition in a session. flowControl.mu guards it.
type partition struct {
	name         listener.TopicPartition
	isAssigned   bool
	isInSession  bool // the broker includes it in the session's fetches
	failureCount int
	fetchAt      time.Time // no fetch before this
	ackAt        time.Time // no acknowledgment before this

	nextOffset int64 // follows the highest offset that the session has acquired; 0 before the first
	hasBacklog bool  // it has returned records since the session's last empty response

	lastFetchAt time.Time
	emptySince  time.Time // the first of the consecutive fetches that returned nothing

	deadLetteredChecksum uint32 // of the last unreadable batch that was copied into a dead letter

	probe    *batchProbe // nil unless a throttled fetch may have been for a batch that exceeds the quota
	trigger  probeTrigger
	finished offsetSet // offsets whose outcome has been sent, from about the group's start offset on
}

func (p *partition) isFetchable(now time.Time) bool {
	return p.isAssigned && p.probe == nil && !now.Before(p.fetchAt)
}

// pruneFinished drops the finished offsets below the group's start offset. Until
// the log's start is known, they are needed to tell read records from skipped ones.
func (p *partition) pruneFinished(current groupOffsets) {
	if current.logStart >= 0 {
		p.finished.removeBelow(current.start)
	}
}

// partitionMap is the partitions of one session.
type partitionMap map[partitionID]*partition

// sessionChanges is the partition list of an incremental ShareFetch, by topic ID.
type sessionChanges struct {
	added     map[[16]byte][]kmsg.ShareFetchRequestTopicPartition // new in the session, or with outcomes
	forgotten map[[16]byte][]int32
	requested map[partitionID]listener.TopicPartition // all that the session has afterwards
}

// selectForFetch updates isInSession for a fetch that carries outcomes. If only is
// not nil, no other partition is fetched unless it has outcomes.
func (m partitionMap) selectForFetch(now time.Time, outcomes map[partitionID][]ackRange, only *partitionID) sessionChanges {
	changes := sessionChanges{
		added: map[[16]byte][]kmsg.ShareFetchRequestTopicPartition{}, forgotten: map[[16]byte][]int32{},
		requested: map[partitionID]listener.TopicPartition{},
	}
	for id, p := range m {
		ranges := outcomes[id]
		isRequested := len(ranges) > 0 || p.isFetchable(now) && (only == nil || *only == id)
		if len(ranges) > 0 || isRequested && !p.isInSession {
			entry := kmsg.ShareFetchRequestTopicPartition{Partition: id.index}
			entry.AcknowledgementBatches = encodeAckBatches[kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch](ranges)
			changes.added[id.topic] = append(changes.added[id.topic], entry)
		}
		if isRequested {
			changes.requested[id] = p.name
		} else if p.isInSession {
			changes.forgotten[id.topic] = append(changes.forgotten[id.topic], id.index)
		}
		p.isInSession = isRequested
	}
	return changes
}
