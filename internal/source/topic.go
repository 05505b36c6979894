package source

import (
	"context"
	"time"

	"github.com/hark-go/hark/internal/record"
)

// TopicSpec describes a dead-letter or retry topic.
type TopicSpec struct {
	Name string

	// Source is the topic whose partition count, replication factor and record
	// size limit a new topic inherits.
	Source string

	// Retention is that of a new topic. Zero leaves it to the broker.
	// MinRetention is the minimum that an existing topic needs.
	Retention, MinRetention time.Duration

	// InheritRetention raises both to the retention of Source, if that is longer.
	InheritRetention bool
}

// TopicInfo is the configuration of a topic that [Publisher.Ensure] found or created.
type TopicInfo struct {
	PartitionCount int  // zero if unknown
	Compacted      bool // cleanup.policy includes compact, or the request for it failed
	ConfigUnknown  bool // the topic's configs could not be read
}

// TopicInspector is a short-lived connection over which a container examines
// its dead-letter and retry topics. What an ACL hides is treated as absent.
type TopicInspector interface {
	// CheckRetention returns, by name, what is wrong with each topic of specs
	// that exists and deletes records too soon.
	CheckRetention(ctx context.Context, specs []TopicSpec) (map[string]error, error)

	// ListTopics returns the names of all topics.
	ListTopics(ctx context.Context) ([]string, error)

	// HasGroup reports whether the broker knows group. It creates no group.
	HasGroup(ctx context.Context, group string) (bool, error)

	// HasRecord reports whether topic has a record whose headers match. It starts
	// each partition at its entry in offsets, if there is one, and advances it.
	HasRecord(ctx context.Context, topic string, offsets map[int32]int64, match func([]record.Header) bool) (bool, error)

	Close()
}
