package inbox

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"sync"

	"github.com/google/uuid"

	"github.com/hark-go/hark/internal/deadletter"
	"github.com/hark-go/hark/internal/record"
)

// identity is what all copies of a record have in common. It is a stored format.
//
// The topic ID is not part of key, because one copy may have it and another not: a
// cluster can report none, and older dead letters lack it. The timestamp in key tells
// most records of a recreated topic apart, and known topic IDs that differ tell the rest.
type identity struct {
	scope   int64  // a hash of the group, the topic and the type of key
	topicID int64  // a hash; zero if it is unknown, or if key is a message ID
	key     string // ASCII
}

// qualifyKey returns the key to use if id.key has a mark with another topic ID.
func (id identity) qualifyKey() string { return fmt.Sprintf("%s/%016x", id.key, uint64(id.topicID)) }

// isOtherTopic reports whether a mark with storedTopicID is known to be for another topic with the same name.
func (id identity) isOtherTopic(storedTopicID int64) bool {
	return id.topicID != 0 && storedTopicID != 0 && id.topicID != storedTopicID
}

// topicScopes are the scopes of one group and topic. Their marks are pruned at different ages.
type topicScopes struct{ byPosition, byMessageID int64 }

// identifier computes the identities of one group's records. It is safe for concurrent use.
type identifier struct {
	group         string
	findMessageID func(*record.Raw) string // may be nil
	scopes        sync.Map                 // the topicScopes of each topic that has been seen, by name
}

func (i *identifier) loadScopes(topic string) topicScopes {
	scopes, ok := i.scopes.Load(topic)
	if !ok {
		computeScope := func(keyType string) int64 { return hashToInteger([]byte(keyType + "\x00" + topic + "\x00" + i.group)) }
		scopes, _ = i.scopes.LoadOrStore(topic, topicScopes{computeScope("position"), computeScope("id")})
	}
	return scopes.(topicScopes)
}

// listTopics returns the arguments of loadScopes so far.
func (i *identifier) listTopics() (topics []string) {
	for topic := range i.scopes.Range {
		topics = append(topics, topic.(string))
	}
	return topics
}

// identifyRecord returns the identity of r, whose topic has topicID.
func (i *identifier) identifyRecord(r *record.Raw, topicID [16]byte) identity {
	origin := deadletter.FindFirstOrigin(r, topicID)
	scopes := i.loadScopes(origin.Topic)
	if i.findMessageID != nil {
		if messageID := i.findMessageID(r); messageID != "" {
			digest := sha256.Sum256([]byte(messageID))
			return identity{scope: scopes.byMessageID, key: hex.EncodeToString(digest[:16])}
		}
	}
	if value, ok := r.Header(record.MessageIDHeader); ok {
		if messageID, err := uuid.ParseBytes(value); err == nil {
			return identity{scope: scopes.byMessageID, key: messageID.String() + "/" + hashContent(r)}
		}
	}
	key := strconv.AppendInt(make([]byte, 0, 48), int64(origin.Partition), 10)
	key = strconv.AppendInt(append(key, '/'), origin.Offset, 10)
	key = strconv.AppendInt(append(key, '/'), origin.Timestamp.UnixMilli(), 10)
	id := identity{scope: scopes.byPosition, key: string(key)}
	if origin.TopicID != [16]byte{} {
		id.topicID = int64(binary.BigEndian.Uint64(origin.TopicID[:8]) ^ binary.BigEndian.Uint64(origin.TopicID[8:]))
	}
	return id
}

// hashContent tells apart the messages to which a handler has copied one record's headers.
func hashContent(r *record.Raw) string {
	hash := sha256.New()
	hash.Write(binary.BigEndian.AppendUint32(nil, uint32(len(r.Key))))
	hash.Write(r.Key)
	hash.Write(r.Value)
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

func hashToInteger(data []byte) int64 {
	digest := sha256.Sum256(data)
	return int64(binary.BigEndian.Uint64(digest[:]))
}
