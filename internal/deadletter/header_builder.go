package deadletter

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"strings"
	"time"
)

// headerBuilder makes the headers of a dead letter or a retry. The values that it adds
// share one buffer, so a builder that is used again allocates nothing.
type headerBuilder struct {
	headers []Header
	values  []byte // not nil after reset, since a nil value is stored as null
}

func newHeaderBuilder(headers []Header) *headerBuilder {
	b := new(headerBuilder)
	b.reset(headers)
	return b
}

// reset starts with a copy of headers, and invalidates the earlier result.
func (b *headerBuilder) reset(headers []Header) {
	const addedCount, addedBytes = 16, 512 // enough for most failures
	b.headers = append(slices.Grow(b.headers[:0], len(headers)+addedCount), headers...)
	b.values = slices.Grow(b.values[:0], addedBytes)
}

// addHeader adds a header whose value is what extended has beyond b.values.
func (b *headerBuilder) addHeader(key string, extended []byte) {
	b.headers, b.values = append(b.headers, Header{key, slices.Clip(extended[len(b.values):])}), extended
}

func (b *headerBuilder) addText(key, text string) { b.addHeader(key, append(b.values, text...)) }

// addMillis encodes the epoch milliseconds of t as Java's BigInteger.toByteArray does.
func (b *headerBuilder) addMillis(key string, t time.Time) {
	var encoded [8]byte
	millis := uint64(max(t.UnixMilli(), 0))
	binary.BigEndian.PutUint64(encoded[:], millis)
	b.addHeader(key, append(b.values, encoded[7-bits.Len64(millis)/8:]...))
}

func (b *headerBuilder) removeKeys(keys ...string) { b.headers = deleteKeys(b.headers, keys...) }

// addDirectFailure implements [BuildHeaders].
func (b *headerBuilder) addDirectFailure(o Origin, f Failure) {
	b.removeKeys(directKeys.exception...)
	hasEarlierOrigins := len(b.headers) >= maxOrigins
	b.addOrigin(directKeys, o)
	if hasEarlierOrigins {
		for _, key := range directKeys.origin {
			b.dropMiddleOrigins(key)
		}
		b.dropMiddleOrigins(GroupHeader)
	}
	b.addException(directKeys, f)
}

// addRetryOrigin implements [AddRetryOrigin].
func (b *headerBuilder) addRetryOrigin(o Origin) {
	b.removeKeys(retryKeys.origin...)
	b.removeKeys(firstTimestampHeader)
	b.addOrigin(retryKeys, o)
	b.addMillis(firstTimestampHeader, o.Timestamp)
}

// addRetryFailure implements [BuildRetryHeaders].
func (b *headerBuilder) addRetryFailure(r Retry, f Failure) {
	b.removeKeys(retryKeys.exception...)
	b.removeKeys(attemptsHeader, dueHeader, GroupHeader)
	b.addText(GroupHeader, r.Group)
	b.addHeader(attemptsHeader, binary.BigEndian.AppendUint32(b.values, uint32(r.Attempt)))
	b.addMillis(dueHeader, r.Due)
	b.addException(retryKeys, f)
}

func (b *headerBuilder) addOrigin(keys headerKeys, o Origin) {
	timestampType := "CreateTime"
	if o.LogAppendTime {
		timestampType = "LogAppendTime"
	}
	b.addText(keys.origin[0], o.Topic)
	b.addHeader(keys.origin[1], binary.BigEndian.AppendUint32(b.values, uint32(o.Partition)))
	b.addHeader(keys.origin[2], binary.BigEndian.AppendUint64(b.values, uint64(o.Offset)))
	b.addHeader(keys.origin[3], binary.BigEndian.AppendUint64(b.values, uint64(o.Timestamp.UnixMilli())))
	b.addText(keys.origin[4], timestampType)
	b.addText(GroupHeader, o.Group)
	b.addTopicID(o)
}

func (b *headerBuilder) addException(keys headerKeys, f Failure) {
	b.addText(keys.exception[0], truncateUTF8(f.Type, maxMessageBytes))
	b.addText(keys.exception[1], truncateUTF8(f.Cause, maxMessageBytes))
	b.addText(keys.exception[2], truncateUTF8(f.Message, maxMessageBytes))
	b.addText(keys.exception[3], truncateUTF8(f.Stack, maxStackBytes))
}

// dropMiddleOrigins keeps the first header with key and the latest ones, maxOrigins in all.
func (b *headerBuilder) dropMiddleOrigins(key string) {
	excessCount, seenCount := -maxOrigins, 0
	for _, h := range b.headers {
		if h.Key == key {
			excessCount++
		}
	}
	if excessCount <= 0 {
		return
	}
	b.headers = slices.DeleteFunc(b.headers, func(h Header) bool {
		if h.Key != key {
			return false
		}
		seenCount++
		return seenCount > 1 && seenCount <= excessCount+1
	})
}

// truncateUTF8 returns at most byteLimit bytes of s as valid UTF-8.
func truncateUTF8(s string, byteLimit int) string {
	return strings.ToValidUTF8(s[:min(len(s), byteLimit)], "?")
}
