package producer

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/internal/record"
)

const (
	// maxPendingBytes is the size of a topic's pending messages at which Enqueue blocks.
	maxPendingBytes = 32 << 20

	// stickyBytes is how much of the messages without a key goes to one partition in a row.
	stickyBytes = 16 << 10

	// missingPartitionInterval is how often metadata is refreshed, in the background,
	// while messages request a partition that is known to be missing.
	missingPartitionInterval = time.Second

	// maxMissingPartitions bounds their set, since a request's header can name any partition.
	maxMissingPartitions = 4096

	noLeader = -1
)

// topicBuffer has the pending messages of one topic. It does no I/O, and session.mu guards it.
type topicBuffer struct {
	name       string
	id         [16]byte
	partitions []*batchQueue // empty until the first metadata
	unrouted   *batchQueue   // the messages that wait for metadata, and all later ones

	countedAt         time.Time      // when the request for the partition count began
	missingPartitions map[int32]bool // requested, and absent from metadata that was newer than the message

	pendingBytes  int
	spaceReleased chan struct{} // closed when pendingBytes is below the limit again; nil if no call waits
	batchLimit    int           // in bytes; lowered when the topic refuses a batch for its size
	maxEntryCount int           // of a batch

	isRefreshing bool // its metadata loop runs
	refreshedAt  time.Time

	keyPartitioner kgo.TopicPartitioner
	keyRecord      kgo.Record // the argument of keyPartitioner
	sticky         *batchQueue
	stickyCredit   int // the bytes that sticky still takes
}

func newTopicBuffer(name string) *topicBuffer {
	t := &topicBuffer{name: name, batchLimit: maxBatchBytes, maxEntryCount: math.MaxInt, keyPartitioner: kgo.StickyKeyPartitioner(nil).ForTopic(name)}
	t.unrouted = &batchQueue{topic: t, leader: noLeader}
	return t
}

// allQueues yields the partitions and the unrouted queue.
func (t *topicBuffer) allQueues(yield func(*batchQueue) bool) {
	for _, q := range t.partitions {
		if !yield(q) {
			return
		}
	}
	yield(t.unrouted)
}

// appendMessage adds m to the queue that it returns.
func (t *topicBuffer) appendMessage(m *record.Message, payloadSize int, e entry) *batchQueue {
	q := t.selectQueue(m.Key, e, payloadSize)
	var b *batch
	if len(q.batches) > 0 {
		b = q.batches[len(q.batches)-1]
	}
	if b == nil || b.isSealed || len(b.records)+payloadSize > t.batchLimit || len(b.entries) >= t.maxEntryCount {
		previous := b
		b = newBatch()
		if previous != nil && len(previous.records) >= t.batchLimit/2 { // b is likely to be as large
			b.records, b.entries = slices.Grow(b.records, t.batchLimit), slices.Grow(b.entries, len(previous.entries))
		}
		q.batches = append(q.batches, b)
	}
	previousBytes := b.countBytes()
	b.appendMessage(m, payloadSize, e)
	t.pendingBytes += b.countBytes() - previousBytes
	return q
}

// selectQueue uses e.partition if the topic has it, else hashes key as Kafka's
// Java producer does, else prefers a partition that is not failing.
func (t *topicBuffer) selectQueue(key []byte, e entry, payloadSize int) *batchQueue {
	partitionCount := len(t.partitions)
	switch {
	case partitionCount == 0 || len(t.unrouted.batches) > 0:
		return t.unrouted
	case e.partition >= 0 && int(e.partition) < partitionCount:
		return t.partitions[e.partition]
	case e.partition >= 0 && !t.confirmMissingPartition(e):
		return t.unrouted
	case key != nil:
		t.keyRecord.Key = key
		index := t.keyPartitioner.Partition(&t.keyRecord, partitionCount)
		t.keyRecord.Key = nil
		return t.partitions[index]
	}
	if t.stickyCredit <= 0 || len(t.sticky.batches) == 0 || !t.sticky.isAvailable() {
		start := rand.IntN(partitionCount)
		for i := range partitionCount {
			t.sticky = t.partitions[(start+i)%partitionCount]
			if t.sticky.isAvailable() {
				break
			}
		}
		t.stickyCredit = stickyBytes
	}
	t.stickyCredit -= payloadSize + entryOverhead
	return t.sticky
}

// confirmMissingPartition reports whether e.partition, which exceeds the cached partitions,
// is known to be missing. It remembers that, so that only the first message waits for metadata.
func (t *topicBuffer) confirmMissingPartition(e entry) bool {
	if t.countedAt.Before(e.enqueuedAt) {
		return t.missingPartitions[e.partition]
	}
	if t.missingPartitions == nil || len(t.missingPartitions) >= maxMissingPartitions {
		t.missingPartitions = map[int32]bool{}
	}
	t.missingPartitions[e.partition] = true
	return true
}

// setPartitionCount adds or removes partitions, of which none is in flight, and routes
// the messages that then have no partition. The request for count began at sentAt.
func (t *topicBuffer) setPartitionCount(count int, sentAt time.Time) {
	t.countedAt = sentAt
	for len(t.partitions) < count {
		t.partitions = append(t.partitions, &batchQueue{topic: t, index: int32(len(t.partitions)), leader: noLeader})
	}
	orphans := append(slices.Clone(t.partitions[count:]), &batchQueue{topic: t, batches: t.unrouted.batches})
	t.unrouted.batches, t.unrouted.failure = nil, queueFailure{}
	t.partitions, t.stickyCredit = t.partitions[:count], 0
	for _, q := range orphans {
		for len(q.batches) > 0 {
			b := q.batches[0]
			for i, m := range b.decodeMessages() {
				if b.entries[i].observer != nil {
					t.appendMessage(m, measurePayload(m), b.entries[i])
				}
			}
			q.replaceBatch(0)
		}
	}
}

// batchQueue is the pending batches of one partition, in order. Only the first is ever in flight.
type batchQueue struct {
	topic    *topicBuffer
	index    int32
	leader   int32 // noLeader after a failure, until the next metadata
	batches  []*batch
	sequence sequenceState

	isScheduled bool // it is in a broker's ready list, or in flight
	isInFlight  bool
	confirmedAt time.Time // of the last batch
	examinedAt  time.Time // by the watchdog
	failure     queueFailure
}

// queueFailure is the consecutive failures of a queue that is not empty.
type queueFailure struct {
	err          error // the latest; nil if there is none
	count        int
	firstAt      time.Time
	lastSentAt   time.Time // when the attempt with err began
	isPersistent bool      // see isPersistentError
}

func (q *batchQueue) isAvailable() bool { return q.leader >= 0 && q.failure.err == nil }

// isBlocked reports whether q has messages that wait for metadata.
func (q *batchQueue) isBlocked() bool { return q.leader < 0 && len(q.batches) > 0 && !q.isInFlight }

func (q *batchQueue) recordFailure(err error, sentAt time.Time) {
	if q.failure.err == nil {
		q.failure.firstAt = sentAt
	}
	q.failure.err, q.failure.isPersistent, q.failure.lastSentAt = err, isPersistentError(err), sentAt
	q.failure.count++
	q.leader = noLeader
}

// replaceBatch replaces the batch at index with those of replacements that are not nil.
func (q *batchQueue) replaceBatch(index int, replacements ...*batch) {
	t := q.topic
	replacements = slices.DeleteFunc(replacements, func(b *batch) bool { return b == nil })
	t.pendingBytes -= q.batches[index].countBytes()
	for _, b := range replacements {
		t.pendingBytes += b.countBytes()
	}
	q.batches = slices.Replace(q.batches, index, index+1, replacements...)
	if len(q.batches) == 0 {
		q.failure = queueFailure{}
	}
	if t.spaceReleased != nil && t.pendingBytes < maxPendingBytes {
		close(t.spaceReleased)
		t.spaceReleased = nil
	}
}
