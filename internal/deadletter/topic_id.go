package deadletter

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
)

// topicIDHeader has the topic ID of an [Origin], for which Spring has no header.
// Its value is "1 <topic>/<partition>@<offset> <ID>": the format version, the
// origin, and 32 hexadecimal digits. Another client may add an origin with no ID,
// so a value is matched by the origin that it names and not by its index.
const topicIDHeader = "hark_original-topic-id"

// appendTopicIDPrefix appends the part of the value before the ID.
func appendTopicIDPrefix(dst []byte, o Origin) []byte {
	dst = append(append(dst, "1 "...), o.Topic...)
	dst = strconv.AppendInt(append(dst, '/'), int64(o.Partition), 10)
	return append(strconv.AppendInt(append(dst, '@'), o.Offset, 10), ' ')
}

// addTopicID adds o.TopicID, unless it is zero. It keeps the first
// value and the latest ones, maxOrigins in all.
func (b *headerBuilder) addTopicID(o Origin) {
	if o.TopicID != [16]byte{} {
		b.addHeader(topicIDHeader, hex.AppendEncode(appendTopicIDPrefix(b.values, o), o.TopicID[:]))
		b.dropMiddleOrigins(topicIDHeader)
	}
}

// findTopicID returns the topic ID that headers have for the position of o, or zero.
func findTopicID(headers []Header, o Origin) [16]byte {
	for _, value := range slices.Backward(findValues(headers, topicIDHeader)) {
		digits, isMatch := strings.CutPrefix(string(value), string(appendTopicIDPrefix(nil, o)))
		if id, err := hex.DecodeString(digits); isMatch && err == nil && len(id) == 16 {
			return [16]byte(id)
		}
	}
	return [16]byte{}
}
