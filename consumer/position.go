package consumer

import (
	"fmt"
	"time"

	"github.com/hark-go/hark/internal/kafka"
)

// Position selects an offset of a partition. The zero value reads as [Earliest], but
// is not equal to it, so that a default can replace a Position that is not set.
type Position struct {
	kind  positionKind
	value int64 // an offset, or milliseconds since the epoch
}

type positionKind uint8

const (
	kindUnset positionKind = iota
	kindEarliest
	kindLatest
	kindOffset
	kindTime
)

// Earliest is the oldest record that the partition still has.
func Earliest() Position { return Position{kind: kindEarliest} }

// Latest is the end of the partition: the next record to be written.
func Latest() Position { return Position{kind: kindLatest} }

// AtOffset is the first record at or after offset.
func AtOffset(offset int64) Position { return Position{kindOffset, offset} }

// AtTime is the first record with a timestamp of t or later, or [Latest] if there is none.
func AtTime(t time.Time) Position { return Position{kindTime, max(t.UnixMilli(), 0)} }

func (p Position) String() string {
	switch p.kind {
	case kindLatest:
		return "latest"
	case kindOffset:
		return fmt.Sprintf("offset %d", p.value)
	case kindTime:
		return time.UnixMilli(p.value).UTC().Format(time.RFC3339Nano)
	}
	return "earliest"
}

func (p Position) validate() error {
	if p.value < 0 {
		return fmt.Errorf("%w: %v is negative: use Earliest or Latest", ErrOutOfRange, p)
	}
	return nil
}

// lookupTimestamp returns the ListOffsets timestamp for p, which is not an offset.
func (p Position) lookupTimestamp() int64 {
	switch p.kind {
	case kindUnset, kindEarliest:
		return kafka.EarliestTimestamp
	case kindLatest:
		return kafka.LatestTimestamp
	}
	return p.value
}
