package batch

import (
	"context"
	"errors"

	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

// Store keeps the plans and checkpoints of jobs. It must be safe for concurrent
// use, by several processes too. An error of its own is treated as an outage and
// retried, unless it wraps [ErrState] or listener.ErrConfig.
type Store interface {
	// Create stores plan, unless its job has one. Of concurrent calls, one takes effect.
	Create(ctx context.Context, plan Plan) error

	// Load returns a job's plan and checkpoints, or the zero Plan if it has none.
	Load(ctx context.Context, job string) (Plan, Checkpoints, error)

	// Claim takes ownership of partitions and returns their checkpoints. A store that
	// fences gives each a new Epoch.
	Claim(ctx context.Context, plan Plan, partitions []listener.TopicPartition) (Checkpoints, error)

	// Save calls work once at most, and makes the moves if it returns nil. A
	// store that fences does both or neither, and returns [ErrFenced] without
	// calling work if a checkpoint is no longer its move's From. An error marked
	// with ack.Permanent means that the store rejects what work has written. A
	// chunk's handler gets the values of work's context. If it ignores the end
	// of ctx, work fails a few seconds later without waiting for it.
	Save(ctx context.Context, plan Plan, moves []Move, work func(context.Context) error) error

	// Reset deletes a job's plan and checkpoints.
	Reset(ctx context.Context, job string) error
}

// Plan is one pass of a job over its range. It never changes.
type Plan struct {
	Job   string
	ID    string // a UUID: it changes after a reset
	Range string // JSON with a format version, which a store keeps as it is
}

// Checkpoint is the position of a job in one partition. The zero value is its start.
type Checkpoint struct {
	Offset  int64 // every record of the range below it is handled or skipped
	Skipped int64 // how many were skipped
	Epoch   int64 // identifies the owner, in a store that fences
}

// Checkpoints are those of several partitions.
type Checkpoints = map[listener.TopicPartition]Checkpoint

// Move advances the checkpoint of one partition.
type Move struct {
	listener.TopicPartition
	From, To Checkpoint
}

var (
	// ErrFinished means that the job had nothing left to do. See [Job.Reset].
	ErrFinished = errors.New("the job has finished already")

	// ErrSkipLimit means that one more record failed than Config.SkipLimit allows.
	ErrSkipLimit = errors.New("too many records were skipped")

	// ErrFenced means that another worker has claimed a partition.
	ErrFenced = errors.New("another worker has taken the partition over")

	// ErrState means that the stored state cannot be used: it has an unknown
	// format, is for other topics, or was reset under a running worker.
	ErrState = errors.New("the job's stored state cannot be used")
)

// isFatal reports whether err ends a worker instead of being retried.
func isFatal(err error) bool { return kafka.IsAny(err, ErrState, listener.ErrConfig) }
