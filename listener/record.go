package listener

import (
	"github.com/hark-go/hark/internal/record"
	"github.com/hark-go/hark/internal/source"
)

// Record is one Kafka record with its value decoded. A handler may keep it after
// returning. If T is []byte, Value, Key and Headers share memory with the fetch, which
// a retry or a dead letter uses: do not write into them, and clone what you keep.
//
// Its fields are:
//
//	Topic         string
//	Partition     int32
//	Offset        int64
//	Key           []byte    // nil for a null key
//	Value         T
//	Headers       []Header
//	Timestamp     time.Time
//	LogAppendTime bool      // the broker set Timestamp, not the producer
//	Tombstone     bool      // the value is null rather than empty; Value is T's zero value
//	DeliveryCount int16     // from 1: the broker's count in a share group; in a consumer group it grows with each release
//	Attempt       int       // the handler's attempts at this delivery, from 1
//
// Its methods keep keys, values and headers out of logs:
//
//	Header(key string) ([]byte, bool) // the value of the last header with this key
//	String() string                   // topic/partition@offset
//	Format(fmt.State, rune)           // prints String for every verb, %+v and %#v included
//	LogValue() slog.Value             // String, for slog
//	MarshalJSON() ([]byte, error)     // always fails: marshal the fields that you need
type Record[T any] = record.Record[T]

// Raw is a [Record] whose value is not decoded.
type Raw = Record[[]byte]

// Header is a record header. A key may occur more than once.
type Header = struct {
	Key   string
	Value []byte
}

// TopicPartition names one partition. Its fields and its method are:
//
//	Topic     string
//	Partition int32
//
//	String() string // topic/partition
type TopicPartition = record.TopicPartition

// Message is a record to be written. Its fields are:
//
//	Topic     string
//	Key       []byte
//	Value     []byte   // nil writes a tombstone
//	Headers   []Header
//	Partition *int32   // used if it is set and the topic has it; otherwise the key decides, as in Kafka's Java producer
//	Timestamp time.Time // the zero value stands for the time of the write
//
// Its methods keep keys, values and headers out of logs:
//
//	String() string               // the topic, and the partition if it is set
//	Format(fmt.State, rune)       // prints String for every verb, %+v and %#v included
//	LogValue() slog.Value         // String, for slog
//	MarshalJSON() ([]byte, error) // always fails: marshal the fields that you need
type Message = record.Message

// Order says which records must be handled sequentially. It is an integer type
// with no methods.
type Order = source.Order

// The orders. Records of different partitions never wait for each other.
//
// With ByKey, a slow key delays no other key until its partition has 3,000 unfinished
// records (1,500 if they lie over 127 offsets apart, and fewer from 16,384), or has used its
// share of consumer.Config's MaxInFlight or MaxBufferedBytes. [KeyBacklogFull] reports that.
const (
	ByPartition Order = source.ByPartition // all records of a partition
	ByKey       Order = source.ByKey       // those with equal keys; a record with a null key waits for none
	Unordered   Order = source.Unordered   // none
)
