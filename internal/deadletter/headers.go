// Package deadletter has the stored format of dead letters and of retry-topic
// records, their [Writer], the names of their [Topics], and a [TopicMonitor]. The
// header names and encodings are Spring for Apache Kafka's.
//
//	write := topics.PlanDeadLetter(r, r.Topic, handlerErr, time.Now())
//	err := deadletter.NewWriter(publisher, topics, log).Write(ctx, write)
package deadletter

import (
	"encoding/binary"
	"math/big"
	"slices"
	"time"
)

// Header is a record header.
type Header = struct {
	Key   string
	Value []byte
}

// GroupHeader is on every dead letter and retry. The others are used only with retry topics.
const (
	GroupHeader          = "kafka_dlt-original-consumer-group"
	attemptsHeader       = "retry_topic-attempts"
	dueHeader            = "retry_topic-backoff-timestamp"
	firstTimestampHeader = "retry_topic-original-timestamp"
)

// UnreadableHeader is on the dead letter of a batch that cannot be read. Its
// value is "<first offset>-<last offset>", and the record's value is the raw batch,
// or empty if an earlier dead letter has it.
const UnreadableHeader = "hark_unreadable-offsets"

// HeaderPrefix is the prefix of the origin and exception headers.
type HeaderPrefix string

// A dead letter from a listener with retry topics has the prefix of the retries.
const (
	DirectPrefix HeaderPrefix = "kafka_dlt-"
	RetryPrefix  HeaderPrefix = "kafka_"
)

const (
	topicSuffix         = "original-topic"
	partitionSuffix     = "original-partition"
	offsetSuffix        = "original-offset"
	timestampSuffix     = "original-timestamp"
	timestampTypeSuffix = "original-timestamp-type"
	typeSuffix          = "exception-fqcn"
	causeSuffix         = "exception-cause-fqcn"
	messageSuffix       = "exception-message"
	stackSuffix         = "exception-stacktrace"
)

// headerKeys are the header keys with one prefix.
type headerKeys struct{ origin, exception []string }

var directKeys, retryKeys = DirectPrefix.buildKeys(), RetryPrefix.buildKeys()

// Bounds on what a failure adds to a record.
const (
	maxOrigins      = 10
	maxMessageBytes = 4 << 10
	maxStackBytes   = 16 << 10
)

// Origin is the position of a record that failed, and the group that failed it.
type Origin struct {
	Topic         string
	TopicID       [16]byte // zero if it is unknown
	Partition     int32
	Offset        int64
	Timestamp     time.Time
	LogAppendTime bool
	Group         string
}

// Failure has the values of the exception headers.
type Failure struct {
	Type    string
	Cause   string
	Message string
	Stack   string
}

// BuildHeaders returns the headers of a dead letter: headers with the origin o added, and
// with f replacing any earlier failure. The first origin and the latest
// ones are kept, maxOrigins in all.
func BuildHeaders(headers []Header, o Origin, f Failure) []Header {
	b := newHeaderBuilder(headers)
	b.addDirectFailure(o, f)
	return b.headers
}

// Retry has the values of the headers of a retry-topic record.
type Retry struct {
	Attempt int // 2 on the first retry topic
	Due     time.Time
	Group   string // the group that failed it; empty if not stated
}

// AddRetryOrigin returns the headers of a record at o that is retried for the
// first time. It replaces the origin of any earlier sequence of retries.
func AddRetryOrigin(headers []Header, o Origin) []Header {
	b := newHeaderBuilder(headers)
	b.addRetryOrigin(o)
	return b.headers
}

// BuildRetryHeaders returns the headers of a retried record for its next topic.
func BuildRetryHeaders(headers []Header, r Retry, f Failure) []Header {
	b := newHeaderBuilder(headers)
	b.addRetryFailure(r, f)
	return b.headers
}

// ReadRetry reads a retry-topic record. Missing or malformed headers give a
// first retry that is due at once.
func ReadRetry(headers []Header) Retry {
	r := Retry{Attempt: 2, Group: string(findLastValue(headers, GroupHeader))}
	if v := findLastValue(headers, attemptsHeader); len(v) == 4 {
		r.Attempt = max(2, int(int32(binary.BigEndian.Uint32(v))))
	}
	if v := findLastValue(headers, dueHeader); len(v) > 0 && len(v) <= 8 && v[0] < 0x80 {
		r.Due = time.UnixMilli(new(big.Int).SetBytes(v).Int64())
	}
	return r
}

// ReadHeaders returns the latest origin and failure of a dead letter with either prefix.
// ok is false if headers name no origin. A malformed number reads as -1.
func ReadHeaders(headers []Header) (o Origin, f Failure, ok bool) {
	var prefix HeaderPrefix
	for _, h := range headers {
		for _, candidate := range []HeaderPrefix{DirectPrefix, RetryPrefix} {
			if h.Key == string(candidate)+topicSuffix {
				prefix = candidate
			}
		}
	}
	if prefix == "" {
		return Origin{}, Failure{}, false
	}
	readText := func(name string) string { return string(findLastValue(headers, string(prefix)+name)) }
	o = Origin{
		Topic: readText(topicSuffix), Partition: -1, Offset: -1,
		LogAppendTime: readText(timestampTypeSuffix) == "LogAppendTime",
		Group:         string(findLastValue(headers, GroupHeader)),
	}
	if v := readText(partitionSuffix); len(v) == 4 {
		o.Partition = int32(binary.BigEndian.Uint32([]byte(v)))
	}
	if v := readText(offsetSuffix); len(v) == 8 {
		o.Offset = int64(binary.BigEndian.Uint64([]byte(v)))
	}
	if v := readText(timestampSuffix); len(v) == 8 {
		o.Timestamp = time.UnixMilli(int64(binary.BigEndian.Uint64([]byte(v))))
	}
	o.TopicID = findTopicID(headers, o)
	return o, Failure{readText(typeSuffix), readText(causeSuffix), readText(messageSuffix), readText(stackSuffix)}, true
}

// HasFailedInGroup reports whether group is among those that have failed the record.
func HasFailedInGroup(headers []Header, group string) bool {
	return slices.ContainsFunc(findValues(headers, GroupHeader), func(v []byte) bool { return string(v) == group })
}

// StripHeaders returns headers without those that this package writes.
func StripHeaders(headers []Header) []Header {
	return slices.DeleteFunc(slices.Clone(headers), func(h Header) bool { return isReservedKey(h.Key) })
}

var reservedKeys = slices.Concat(
	directKeys.origin, directKeys.exception, retryKeys.origin, retryKeys.exception,
	[]string{GroupHeader, attemptsHeader, dueHeader, firstTimestampHeader, partHeader, topicIDHeader})

func isReservedKey(key string) bool { return slices.Contains(reservedKeys, key) }

func (prefix HeaderPrefix) buildKeys() headerKeys {
	p := string(prefix)
	return headerKeys{
		origin:    []string{p + topicSuffix, p + partitionSuffix, p + offsetSuffix, p + timestampSuffix, p + timestampTypeSuffix},
		exception: []string{p + typeSuffix, p + causeSuffix, p + messageSuffix, p + stackSuffix},
	}
}

func deleteKeys(headers []Header, keys ...string) []Header {
	return slices.DeleteFunc(headers, func(h Header) bool { return slices.Contains(keys, h.Key) })
}

func findValues(headers []Header, key string) (values [][]byte) {
	for _, h := range headers {
		if h.Key == key {
			values = append(values, h.Value)
		}
	}
	return values
}

func findLastValue(headers []Header, key string) []byte {
	for _, h := range slices.Backward(headers) {
		if h.Key == key {
			return h.Value
		}
	}
	return nil
}
