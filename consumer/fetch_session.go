package consumer

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// responseKey is a partition as a response names it: by topic, or by topic ID.
type responseKey struct {
	topic     string
	topicID   [16]byte
	partition int32
}

// fetchCursor is where and how to fetch one partition.
type fetchCursor struct {
	topicID     [16]byte // as in the current metadata
	offset      int64
	leaderEpoch int32
	lastEpoch   int32
	maxBytes    int32
}

// fetchSession is a fetch session with one broker (KIP-227): a request names only
// what has changed, so its cost follows the busy partitions. A fetcher owns it.
// It reads only the name of a partition, which is immutable.
type fetchSession struct {
	id, epoch       int32
	byName          bool                       // some topic has no ID, so requests are limited to kafka.MaxFetchVersionByName
	cursors         map[*partition]fetchCursor // as the broker knows them
	partitionsByKey map[responseKey]*partition
}

// buildRequest returns a request for exactly the partitions in cursors, which it
// retains. It also returns the map that it retained before, for reuse.
func (s *fetchSession) buildRequest(cursors map[*partition]fetchCursor) (*kmsg.FetchRequest, map[*partition]fetchCursor) {
	byName := false
	for p, c := range cursors {
		byName = byName || c.topicID == noTopicID
		if _, known := s.cursors[p]; known {
			continue
		}
		// An incremental response would omit what the broker has sent to the replaced partition.
		if old := s.partitionsByKey[responseKey{topic: p.Topic, partition: p.Partition}]; old != nil && old != p {
			s.resetEpoch()
		}
	}
	if byName != s.byName { // a broker rejects a session that mixes names and IDs
		s.byName = byName
		s.resetEpoch()
	}
	if s.epoch == 0 {
		clear(s.cursors)
		s.partitionsByKey = make(map[responseKey]*partition, 2*len(cursors))
	}

	req := kmsg.NewPtrFetchRequest()
	req.SessionID, req.SessionEpoch = s.id, s.epoch
	topicIndexes := map[string]int{}
	for p, c := range cursors {
		old, known := s.cursors[p]
		if known && old == c {
			continue
		}
		if !known {
			s.partitionsByKey[responseKey{topic: p.Topic, partition: p.Partition}] = p
			s.partitionsByKey[responseKey{topicID: c.topicID, partition: p.Partition}] = p
		}
		i, ok := topicIndexes[p.Topic]
		if !ok {
			i, topicIndexes[p.Topic] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: p.Topic, TopicID: c.topicID})
		}
		entry := kmsg.NewFetchRequestTopicPartition()
		entry.Partition, entry.FetchOffset, entry.PartitionMaxBytes = p.Partition, c.offset, c.maxBytes
		entry.CurrentLeaderEpoch, entry.LastFetchedEpoch = c.leaderEpoch, c.lastEpoch
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, entry)
	}
	for p, c := range s.cursors {
		if _, ok := cursors[p]; !ok {
			req.ForgottenTopics = append(req.ForgottenTopics,
				kmsg.FetchRequestForgottenTopic{Topic: p.Topic, TopicID: c.topicID, Partitions: []int32{p.Partition}})
			delete(s.partitionsByKey, responseKey{topic: p.Topic, partition: p.Partition})
			delete(s.partitionsByKey, responseKey{topicID: c.topicID, partition: p.Partition})
		}
	}
	previous := s.cursors
	s.cursors = cursors
	return req, previous
}

// advanceEpoch applies a response's session id, which is zero if the broker keeps
// no session or has throttled the fetch.
func (s *fetchSession) advanceEpoch(id int32) {
	s.id = id
	if id == 0 {
		s.resetEpoch()
	} else {
		s.epoch = s.epoch%math.MaxInt32 + 1
	}
}

// resetEpoch makes the next request a full one, which replaces the broker's session.
func (s *fetchSession) resetEpoch() { s.epoch = 0 }
