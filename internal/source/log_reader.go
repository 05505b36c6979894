package source

import (
	"context"

	"github.com/hark-go/hark/internal/record"
)

// LogReader is a [TopicInspector] with which an inbox finds the records that Kafka still holds.
type LogReader interface {
	TopicInspector

	// DescribeLog lists the start offsets of topic, and then its end offsets.
	DescribeLog(ctx context.Context, topic string) (LogBounds, error)

	// ReadLog passes visit every record that topic had at the call and still has, aborted
	// ones included. It returns the first error, also for a topic that it may not read.
	ReadLog(ctx context.Context, topic string, visit func(*record.Raw) error) error
}

// LogBounds is the range of offsets that a topic holds.
type LogBounds struct {
	TopicID                  [16]byte // zero if the cluster reports none
	StartOffsets, EndOffsets []int64  // by partition
	IsCompacted              bool     // false if it is unknown
}
