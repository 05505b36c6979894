package consumer

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/hark-go/hark/internal/kafka"
)

// maxCommitVersionByName is the last version of OffsetCommit that has topic names.
const maxCommitVersionByName = 9

// commitEntry is one partition's part of a commit. It is copied from the
// partition under mu, so commitSender reads only the partition's name.
type commitEntry struct {
	checkpoint
	markerCommit
	partition   *partition
	leaderEpoch int32
	topicID     [16]byte // of the topic that was read
	byName      bool     // the cluster reports no ID for the topic
	isRefresh   bool     // the broker has this checkpoint already
	err         error    // why it is not stored; if set beforehand, the entry is not sent
}

// newCommitEntry returns the entry that commits c for p. The caller holds mu.
func newCommitEntry(p *partition, c checkpoint, metadata topicMetadata) *commitEntry {
	topic, exists := metadata.topics[p.Topic]
	entry := &commitEntry{
		checkpoint: c, partition: p, leaderEpoch: p.commitEpoch, topicID: p.topicID,
		byName: p.topicID == noTopicID || exists && topic.ID == noTopicID,
	}
	if p.isRemoved { // it may have another owner
		entry.err = errEvicted
	}
	return entry
}

// commitSender sends OffsetCommit requests, and remembers what the broker
// supports. committer.inFlightCommit guards it.
type commitSender struct {
	*environment
	client   *groupClient
	metadata *metadataCache

	omitsMetadata    bool // the broker has rejected commit metadata as too large
	supportsTopicIDs bool // the last commit was sent with topic IDs
}

// newRequest returns a request with the member's current identity and no topics.
func (s *commitSender) newRequest() *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = s.config.Group
	req.MemberID, req.Generation = s.client.conn.Member()
	if s.config.InstanceID != "" {
		req.InstanceID = &s.config.InstanceID
	}
	return req
}

// sendCommit adds entries to req and sends it once. It sets the err of each entry
// that is not stored, and reduces each checkpoint to what its metadata holds.
func (s *commitSender) sendCommit(ctx context.Context, req *kmsg.OffsetCommitRequest, entries []*commitEntry) {
	if len(entries) == 0 {
		return
	}
	byName := slices.ContainsFunc(entries, func(entry *commitEntry) bool { return entry.byName })
	if byName || !s.supportsTopicIDs { // a commit by name would apply to a recreated topic
		s.checkTopics(ctx, entries)
	}
	sent := s.addEntries(req, entries)
	if len(sent) > 0 {
		resp, err := sendToCoordinator[*kmsg.OffsetCommitResponse](ctx, s.client, capVersionIf(byName, req, maxCommitVersionByName))
		if err != nil {
			failEntries(entries, err)
			return
		}
		failEntries(entries, kafka.ErrPartitionOmitted)
		s.readResponse(resp, sent)
	}
	if slices.ContainsFunc(entries, func(entry *commitEntry) bool { return isUnknownTopic(entry.err) }) {
		s.metadata.invalidateMetadata()
	}
}

// checkTopics fails the entries whose topics are deleted or recreated, and all if that is unknown.
func (s *commitSender) checkTopics(ctx context.Context, entries []*commitEntry) {
	metadata, err := s.metadata.fetchMetadata(ctx)
	if err != nil {
		failEntries(entries, err)
		return
	}
	for _, entry := range entries {
		topic, exists := metadata.topics[entry.partition.Topic]
		if isRecreated, _ := kafka.CompareTopicIDs(entry.topicID, topic.ID); isRecreated || !exists {
			entry.err = kerr.UnknownTopicID
		}
	}
}

// failEntries sets err on the entries that have no error.
func failEntries(entries []*commitEntry, err error) {
	for _, entry := range entries {
		entry.err = cmp.Or(entry.err, err)
	}
}

// addEntries adds to req the entries that have no error, and returns them.
func (s *commitSender) addEntries(req *kmsg.OffsetCommitRequest, entries []*commitEntry) map[responseKey]*commitEntry {
	added, topicIndexes := map[responseKey]*commitEntry{}, map[string]int{}
	for _, entry := range entries {
		if entry.err != nil {
			continue
		}
		tp := entry.partition.TopicPartition
		i, ok := topicIndexes[tp.Topic]
		if !ok {
			i, topicIndexes[tp.Topic] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: tp.Topic, TopicID: entry.topicID})
		}
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, s.encodeEntry(entry))
		added[responseKey{topic: tp.Topic, partition: tp.Partition}] = entry
		added[responseKey{topicID: entry.topicID, partition: tp.Partition}] = entry
	}
	return added
}

// encodeEntry also reduces entry's checkpoint to what the result holds.
func (s *commitSender) encodeEntry(entry *commitEntry) kmsg.OffsetCommitRequestTopicPartition {
	var metadata string
	if s.omitsMetadata {
		entry.checkpoint = checkpoint{UpperBound: entry.Offset()}
	} else {
		metadata, entry.checkpoint = entry.marker.EncodeWith(entry.checkpoint, s.config.subscriptionTag)
	}
	encoded := kmsg.NewOffsetCommitRequestTopicPartition()
	encoded.Partition, encoded.Offset, encoded.LeaderEpoch, encoded.Metadata = entry.partition.Partition, entry.Offset(), entry.leaderEpoch, &metadata
	return encoded
}

// readResponse replaces the err of each entry of sent that resp lists.
func (s *commitSender) readResponse(resp *kmsg.OffsetCommitResponse, sent map[responseKey]*commitEntry) {
	s.supportsTopicIDs = resp.Version > maxCommitVersionByName
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			entry := sent[responseKey{t.Topic, t.TopicID, p.Partition}]
			if entry == nil {
				continue
			}
			entry.err = kerr.ErrorForCode(p.ErrorCode)
			s.client.handleCoordinatorError(entry.err)
			if errors.Is(entry.err, kerr.OffsetMetadataTooLarge) && !s.omitsMetadata {
				s.omitsMetadata = true
				s.sink.Logger().Warn("the broker rejects commit metadata, so a rebalance may repeat records: set its offset.metadata.max.bytes to 4096")
			}
		}
	}
}
