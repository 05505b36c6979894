package engine

import (
	"github.com/hark-go/hark/internal/record"
)

// Bounds makes a consumer source read a fixed range of each partition, from the
// position that its Config.StartAt gives. A position that is no longer in the
// log, or a topic that is recreated, then stops the container.
type Bounds struct {
	// End is the first offset not to be read. It is called at each assignment,
	// after StartAt.
	End func(record.TopicPartition) int64

	// Reached, if set, is called once for each assignment of a partition, when
	// the position has passed End and every record below it has gone to
	// Sink.Deliver. Finished, if set, follows when all of those are accepted or
	// rejected. Deliveries and revocations wait for both, so they must not block.
	Reached, Finished func(record.TopicPartition)

	// NoCommits leaves the group's offsets in Kafka unread and unwritten.
	NoCommits bool
}
