// Package record has the data types and the sentinel errors that package listener
// exports and every internal package uses.
package record

import (
	"fmt"
	"time"
)

// Record is one Kafka record with its value decoded. The comment of its alias,
// listener.Record, is its user documentation.
type Record[T any] struct {
	Topic     string
	Partition int32

	// Tombstone is true when the value is null rather than empty. Value is
	// then T's zero value.
	Tombstone bool

	// LogAppendTime is true when the broker set Timestamp, not the producer.
	LogAppendTime bool

	// DeliveryCount is 1 on the first delivery. In a share group it is the
	// broker's count. In a consumer group it grows with each release.
	DeliveryCount int16

	Offset    int64
	Key       []byte
	Value     T
	Headers   []Header
	Timestamp time.Time

	// Attempt counts the handler's attempts at this delivery, from 1.
	Attempt int
}

// Raw is a record whose value is not decoded.
type Raw = Record[[]byte]

// Header is a record header. A key may occur more than once.
type Header = struct {
	Key   string
	Value []byte
}

// Header returns the value of the last header with this key.
func (r *Record[T]) Header(key string) ([]byte, bool) {
	for i := len(r.Headers) - 1; i >= 0; i-- {
		if r.Headers[i].Key == key {
			return r.Headers[i].Value, true
		}
	}
	return nil, false
}

// PayloadSize is the number of bytes in a record's key, value and headers.
func PayloadSize(r *Raw) int {
	n := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

// TopicPartition names one partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns topic/partition.
func (tp TopicPartition) String() string { return fmt.Sprintf("%s/%d", tp.Topic, tp.Partition) }
