package listener

import (
	"fmt"

	"github.com/hark-go/hark/internal/failure"
)

// Failed names a record of a [Batch] that failed, and why. Return several with
// errors.Join. The records that are not named are accepted, except in an ordered
// listener: those behind a failed record, in its partition or with its key, are
// handled again after it. Failed(r, nil) is nil.
func Failed[T any](r *Record[T], err error) error {
	if err == nil {
		return nil
	}
	return &recordError{failure.PositionOf(r), err}
}

// recordError is a [failure.RecordError]. Its type name is a value of the
// telemetry attribute error.type, so it must keep its name and its package.
type recordError struct {
	position failure.Position
	err      error
}

func (e *recordError) Error() string {
	return fmt.Sprintf("%v@%d: %v", e.position.TopicPartition, e.position.Offset, e.err)
}

func (e *recordError) Unwrap() error                    { return e.err }
func (e *recordError) RecordPosition() failure.Position { return e.position }

var errNotReached = holdBack(failure.ErrNotReached)
