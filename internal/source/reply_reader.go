package source

import (
	"context"

	"github.com/hark-go/hark/internal/record"
)

// ReplySpec describes the replies of one requester.
type ReplySpec struct {
	Topic     string
	Partition *int32 // nil for all

	RequestTopic    string
	CreateIfMissing bool // Topic is created with the partition count of RequestTopic

	// Deliver is called for each record, from several goroutines. It must not block.
	Deliver func(*record.Raw)
}

// ReplyReader follows the end of a reply topic. It is safe for concurrent use.
type ReplyReader interface {
	// Start returns nil once every record that is written from then on will be delivered.
	// It is cheap to call again, and after an error it makes another attempt.
	Start(ctx context.Context) error

	// Err returns the failure that the reader is retrying, or nil.
	Err() error

	// Close stops the reader. Start then returns [record.ErrClosed].
	Close()
}
