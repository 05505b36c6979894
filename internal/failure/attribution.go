package failure

import (
	"errors"
	"maps"
	"slices"

	"github.com/hark-go/hark/internal/record"
)

// ErrNotReached is the error of a record of a batch that the handler did not
// receive. The record is requeued, and uses no attempt.
var ErrNotReached = errors.New("an earlier record could not be decoded")

// Position identifies a record.
type Position struct {
	record.TopicPartition
	Offset int64
}

// PositionOf returns the position of r.
func PositionOf[T any](r *record.Record[T]) Position {
	return Position{record.TopicPartition{Topic: r.Topic, Partition: r.Partition}, r.Offset}
}

// RecordError is an error that names one record of a batch.
type RecordError interface {
	error
	RecordPosition() Position
}

// SplitBatchError splits the tree of err into the branches that have a
// [RecordError], which it adds to named, and the other branches. Each branch keeps
// the outermost mark of package ack above it.
func SplitBatchError(err error, named map[Position]error) (unnamed []error) {
	var applyMark func(error) error
	for node := err; node != nil; node = errors.Unwrap(node) {
		switch node := node.(type) { //nolint:errorlint // errors.As would stop at the first match
		case interface{ MarkAlike(error) error }:
			if applyMark == nil {
				applyMark = node.MarkAlike
			}
		case RecordError:
			named[node.RecordPosition()] = err
			return nil
		case interface{ Unwrap() []error }:
			namedCount := len(named)
			for _, branch := range node.Unwrap() {
				if applyMark != nil {
					branch = applyMark(branch)
				}
				unnamed = append(unnamed, SplitBatchError(branch, named)...)
			}
			if len(named) > namedCount {
				return unnamed
			}
		}
	}
	return []error{err}
}

// AttributeErrors splits the error of a batch into the errors that name one of
// records, and a common error for all the others, which is nil if they succeeded.
func AttributeErrors[R any](err error, records []R, positionOf func(R) Position) (named map[Position]error, common error) {
	unmatched, named := map[Position]error{}, map[Position]error{}
	unnamed := SplitBatchError(err, unmatched)
	for _, r := range records {
		if position := positionOf(r); unmatched[position] != nil {
			named[position] = unmatched[position]
			delete(unmatched, position)
		}
	}
	// An error that names a record outside the batch may apply to any record in it.
	return named, errors.Join(slices.AppendSeq(unnamed, maps.Values(unmatched))...)
}
