package deadletter

import (
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/hark-go/hark/internal/record"
)

// ReplayHeader is on a dead letter that was written back to its topic. Its value is
// "1 <topic> <topic ID> <partition> <offset> <timestamp> <checksum>": the format
// version, the position at which the record was first written, with the topic ID in
// hexadecimal and the timestamp in milliseconds since the Unix epoch, and the CRC-32
// of the key and the value. The topic and the checksum invalidate the header on
// another message to which a handler has copied it.
const ReplayHeader = "hark_replay-of"

// AddReplayHeader returns the headers with which content, a record that failed at
// origin, is written back to origin.Topic. A record that is a replay itself keeps its header.
func AddReplayHeader(content DeadLetter, origin Origin) []Header {
	if _, isReplay := readReplayHeader(content, origin.Topic); isReplay {
		return content.Headers
	}
	value := fmt.Appendf(nil, "1 %s %x %d %d %d %d",
		origin.Topic, origin.TopicID, origin.Partition, origin.Offset, origin.Timestamp.UnixMilli(), computeChecksum(content))
	return append(deleteKeys(slices.Clone(content.Headers), ReplayHeader), Header{ReplayHeader, value})
}

func readReplayHeader(content DeadLetter, topic string) (origin Origin, ok bool) {
	value := findLastValue(content.Headers, ReplayHeader)
	if value == nil {
		return Origin{}, false
	}
	var topicID string
	var timestampMillis int64
	var checksum uint32
	_, err := fmt.Sscanf(string(value), "1 %s %s %d %d %d %d", &origin.Topic, &topicID, &origin.Partition, &origin.Offset, &timestampMillis, &checksum)
	if err != nil || origin.Topic != topic || len(topicID) != hex.EncodedLen(len(origin.TopicID)) || checksum != computeChecksum(content) {
		return Origin{}, false
	}
	_, err = hex.Decode(origin.TopicID[:], []byte(topicID))
	origin.Timestamp = time.UnixMilli(timestampMillis)
	return origin, err == nil
}

func computeChecksum(content DeadLetter) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(content.Key), crc32.IEEETable, content.Value)
}

// IsRetryTopic reports whether topic is named as a retry topic of sourceTopic, for any delays.
func IsRetryTopic(topic, sourceTopic string) bool {
	if !strings.HasPrefix(topic, sourceTopic) {
		return false
	}
	match := retryTopicName.FindStringSubmatch(topic)
	return match != nil && match[1] == sourceTopic
}

// FindFirstOrigin returns the position at which r was first written, before any retry
// topic or replay. topicID is that of r.Topic. The result's TopicID is zero if it is unknown.
func FindFirstOrigin(r *record.Raw, topicID [16]byte) Origin {
	origin := Origin{Topic: r.Topic, TopicID: topicID, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp}
	if strings.Contains(r.Topic, "-retry") {
		if failedAt, _, ok := ReadHeaders(r.Headers); ok && failedAt.Offset >= 0 && IsRetryTopic(r.Topic, failedAt.Topic) {
			origin = failedAt
		}
	}
	if replayed, ok := readReplayHeader(DeadLetter{Key: r.Key, Value: r.Value, Headers: r.Headers}, origin.Topic); ok {
		return replayed
	}
	return origin
}
