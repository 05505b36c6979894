package record

import "time"

// Message is a record to be written.
type Message struct {
	Topic   string
	Key     []byte
	Value   []byte // nil writes a tombstone
	Headers []Header

	// Partition is used if it is set and the topic has it. Otherwise the key
	// decides, as with Kafka's Java producer.
	Partition *int32

	// Timestamp is stored in milliseconds. The zero value stands for the time of the write.
	Timestamp time.Time
}
